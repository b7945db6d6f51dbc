"""Other inputs, for a model that is not defined on those that lar has generated."""

from collections.abc import Iterator, Mapping

import numpy as np

from lar import Run, text
from lar.experiment.searches import reachable
from lar.graph import Tensor
from lar.graph.strict import COPYING_OPS
from lar.tensors import Array, Value
from lar_plugins.checks.range.intent import PARTIAL_OPS

ORDINARY, ABOVE_ONE = (0.001, 0.999), (1.001, 2)


def suiting_inputs(
    run: Run, origin: Tensor, inputs: Mapping[str, Value]
) -> Iterator[tuple[str, dict[str, Value]]]:
    """Yield input sets that may lie in the domain of an origin's operator, each after words for it.

    Values above 1 are tried only for an operator that reads an input itself. Behind arithmetic, a search
    would find some inputs that spare nearly any faulty model.
    """
    if not origin.producer or origin.producer.op_type not in PARTIAL_OPS or run.model.is_stepped:
        return

    def guessed(tensors: list[Tensor]) -> dict[str, Array]:
        names = (tensor.key for tensor in tensors if tensor.key in run.inputs.guessed)
        return {name: value for name in names if isinstance(value := inputs.get(name), np.ndarray)}

    def copied_from(tensor: Tensor) -> list[Tensor]:
        node = tensor.producer
        return node.needs if node and node.op_type in (*COPYING_OPS, "Cast") else []

    operands = origin.producer.needs
    leading = guessed(reachable(operands, lambda tensor: tensor.producer.needs if tensor.producer else ()))
    floats = {name: value for name, value in leading.items() if value.dtype.kind == "f"}
    direct = guessed(reachable(operands, copied_from))
    for values, (low, high) in ((floats, ORDINARY), (direct, ABOVE_ONE)):
        if values:
            rng = np.random.default_rng(run.engine.seed)
            drawn = {name: np.asarray(rng.uniform(low, high, v.shape), v.dtype) for name, v in values.items()}
            yield f"{text.listing(list(values), 3)} from {low:g} to {high:g}", {**inputs, **drawn}
