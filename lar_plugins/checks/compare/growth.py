"""Each tensor's figures for the report, with how much error its own node adds."""

import math
from collections.abc import Mapping
from typing import Any

from lar.graph import Graph, Tensor
from lar.tensors import Discrepancy, decibels


def entries(
    graph: Graph, totals: Mapping[Tensor, Discrepancy], onset: Mapping[Tensor, float]
) -> list[dict[str, Any]]:
    """Return an entry for each compared tensor. The noise in `onset` stands in for that of all trips."""
    overall = {tensor: total.noise_ratio for tensor, total in totals.items()}
    noise = {**overall, **onset}
    incoming, outputs = _incoming_noise(graph, noise, overall), set(graph.main.outputs)
    return [
        {
            "name": tensor.name,
            "node": tensor.producer and tensor.producer.name,
            "op_type": tensor.producer and tensor.producer.op_type,
            "scope": tensor.place(),
            "module": tensor.module and tensor.module.name,
            "is_output": tensor in outputs,
            **totals[tensor].as_json(),
            "input_snr_db": decibels(incoming[tensor]),
            "output_snr_db": decibels(noise[tensor]),
            # Nothing is added to an error that is infinite already.
            "growth": noise[tensor] - incoming[tensor] if math.isfinite(incoming[tensor]) else 0,
        }
        for tensor in graph.tensors.values()
        if tensor in totals
    ]


def _incoming_noise(
    graph: Graph, noise: Mapping[Tensor, float], overall: Mapping[Tensor, float]
) -> dict[Tensor, float]:
    """Return, for each tensor, the most noise among the nearest compared tensors that it is made of."""
    incoming: dict[Tensor, float] = {}
    for tensor in graph.tensors.values():
        node = tensor.producer or (tensor.scope.owner if tensor.kind == "argument" else None)
        sources = list(filter(None, node.inputs)) if node else []
        bodies = tensor.producer.bodies if tensor.producer else []
        noises = [noise.get(source, incoming.get(source, 0.0)) for source in sources]
        noises += (overall.get(end, incoming.get(end, 0.0)) for body in bodies for end in body.outputs)
        incoming[tensor] = max(noises, default=0.0)
    return incoming
