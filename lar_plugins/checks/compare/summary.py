"""The results of a comparison, over all input sets."""

import math
from collections.abc import Mapping
from typing import Any

from lar import text
from lar.analysis.comparison.lockstep import Measure
from lar.graph import Graph, Tensor
from lar.tensors import Discrepancy, decibels

ROWS_SHOWN = 5


class Onset:
    """The noise in loops at the trip where a difference first shows. Later trips pass it to every node."""

    def __init__(self) -> None:
        self.noise: dict[Tensor, float] = {}
        self._trips: tuple[int, ...] | None = None

    def add(self, measure: Measure) -> None:
        tensor, trips, discrepancy, _ = measure
        if not trips:
            return
        if self._trips is None or tensor not in self.noise or self._trips[: len(trips)] == trips:
            self.noise[tensor] = discrepancy.noise_ratio
        if self._trips is None and not discrepancy.passed:
            self._trips = trips


def entries(graph: Graph, totals: Mapping[Tensor, Discrepancy], onset: Onset) -> list[dict[str, Any]]:
    overall = {tensor: total.noise_ratio for tensor, total in totals.items()}
    noise = overall | onset.noise
    incoming, outputs = _incoming_noise(graph, noise, overall), set(graph.main.outputs)
    return [
        {
            "name": tensor.name,
            "node": tensor.producer and tensor.producer.name,
            "op_type": tensor.producer and tensor.producer.op_type,
            "scope": tensor.place(),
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
    """For each tensor, the most noise among the nearest compared tensors that it is made of."""
    incoming: dict[Tensor, float] = {}
    for tensor in graph.tensors.values():
        node = tensor.producer or (tensor.scope.owner if tensor.kind == "argument" else None)
        sources = list(filter(None, node.inputs)) if node else []
        bodies = tensor.producer.bodies if tensor.producer else []
        noises = [noise.get(source, incoming.get(source, 0.0)) for source in sources]
        noises += (overall.get(end, incoming.get(end, 0.0)) for body in bodies for end in body.outputs)
        incoming[tensor] = max(noises, default=0.0)
    return incoming


def render(section: Mapping[str, Any], tolerance: str) -> list[str]:
    tensors, against = section["tensors"], f"compare with {section['reference']}"
    if not tensors:
        return [f"{against}: nothing was compared before the run stopped"]
    counted, wrong = text.count(len(tensors), "tensor"), sum(not tensor["passed"] for tensor in tensors)
    verdict = f"FAILED, {wrong:,} of {counted} over" if wrong else f"passed, {counted} within"
    coverage = [f"{len(section['skipped']):,} skipped"]
    if section["unmatched"]:
        coverage.append(f"{len(section['unmatched']):,} fused away, folded or not in both")
    if section["not_run"]:
        coverage.append(f"{len(section['not_run']):,} in subgraphs that did not run on both sides")
    if section["sets"] > 1:
        coverage.insert(0, f"{section['sets']:,} input sets")
    lines = [f"{against}: {verdict} {tolerance}", f"  {', '.join(coverage)}"]

    outputs = sorted((t for t in tensors if t["is_output"]), key=lambda t: t["passed"])
    rows = [(*_figures(tensor), tensor["name"]) for tensor in outputs[:ROWS_SHOWN]]
    lines += (
        text.table([("max abs", "max rel", "cosine", "SNR", "output"), *rows], right=range(4)) if rows else []
    )
    if len(outputs) > ROWS_SHOWN:
        lines.append(f"  and {len(outputs) - ROWS_SHOWN:,} more outputs; --report lists all")
    growing = sorted((t for t in tensors if t["growth"] > 0 and t["node"]), key=lambda t: -t["growth"])
    if wrong and growing:
        steps = [
            (_snr(t["input_snr_db"]), _snr(t["output_snr_db"]), t["op_type"], t["node"])
            for t in growing[:ROWS_SHOWN]
        ]
        lines += text.table([("SNR in", "out", "type", "where error grows most"), *steps], right=[0, 1])
    return lines


def _figures(tensor: Mapping[str, Any]) -> list[str]:
    errors = (
        "-" if error is None else f"{error:.3g}"
        for error in (tensor["max_abs_error"], tensor["max_rel_error"])
    )
    return [*errors, "-" if tensor["cosine"] is None else f"{tensor['cosine']:.6f}", _snr(tensor["snr_db"])]


def _snr(value: float | None) -> str:
    return "-" if value is None or value == -math.inf else "exact" if value == math.inf else f"{value:.1f} dB"
