"""The experiment that tells a module's own error from what it inherits.

Each paired tensor becomes an input with the reference's value, and what its node makes becomes an output. So
one run shows how every module does on the right inputs.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from lar.comparison.by_module.pairing import ValuePair
from lar.errors import EngineError
from lar.graph import Graph, Tensor, extract
from lar.iteration import Iteration
from lar.tensors import Array, Value

OWN = "lar:own:"


def own_values(graph: Graph, iteration: Iteration, pairs: Sequence[ValuePair]) -> dict[Tensor, Array]:
    """Return each pair's tensor as its nodes make it from the reference's values, as far as that runs."""
    given: dict[Tensor, Value] = {
        t: iteration.inputs[t.key] for t in graph.main.given if t.key in iteration.inputs
    }
    inputs = dict(given)
    # After a tensor of another shape, the reference's values no longer fit.
    fitting = list(itertools.takewhile(lambda pair: not pair.agreement.discrepancy.mismatch, pairs))
    measured = list(dict.fromkeys(pair.tensor for pair in pairs[: len(fitting) + 1] if pair.tensor.producer))
    for pair in (pair for pair in fitting if pair.tensor.producer and not pair.is_step_missing):
        if dtype := pair.tensor.dtype:
            inputs.setdefault(pair.tensor, np.asarray(pair.claim.value, dtype.numpy).reshape(pair.shape))
    found = {tensor: np.asarray(value) for tensor, value in given.items()}
    if not measured:
        return found

    before = graph.main.nodes[: measured[-1].main_position + 1]
    nodes = [node for node in before if node.op_type != "Constant"]
    model = extract(graph, nodes, inputs, measured, is_sized=True)
    renamed = {tensor.key: OWN + tensor.key for tensor in measured if tensor in inputs}
    for node in model.graph.node:
        node.output[:] = [renamed.get(key, key) for key in node.output]
    for info in model.graph.output:
        info.name = renamed.get(info.name, info.name)
    try:
        session = graph.engine.open(graph.source(model), optimize=False, purpose="stepping")
        values = session.inference()({tensor.key: value for tensor, value in inputs.items()})
    except EngineError:
        if graph.engine.is_cancelled:
            raise
        return found
    return found | {tensor: np.asarray(value) for tensor, value in zip(measured, values, strict=True)}
