"""The least and the greatest value of each float tensor, over the examples of a search."""

from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from lar import GraphModel, Iteration, Model
from lar.graph import Builder, Merge, Probe, Ref, Tensor
from lar.judging.examples import Example
from lar.models.stepped import graph_files
from lar.tensors import Value

MASK_VALUE = -32752.0
"""Half of the least float16, which leaves room for the scores that a mask is added to."""


class ValueRange(NamedTuple):
    """A range of values, which always includes 0."""

    low: float = 0.0
    high: float = 0.0

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


class SpanProbe(Probe):
    def __init__(self, masks: Container[Tensor]) -> None:
        self.readings = {"low": Merge.MIN, "high": Merge.MAX}
        self._masks = masks

    def wants(self, tensor: Tensor) -> bool:
        return tensor.is_float and not tensor.is_fixed

    def measure(self, ops: Builder, tensor: Tensor) -> Mapping[str, Ref]:
        values = ops.flat(tensor)
        zero = ops.constant([0], values.dtype)
        if tensor in self._masks:
            is_masked = ops("Less", values, ops.constant([MASK_VALUE], values.dtype))
            values = ops("Where", is_masked, zero, values)
        if not tensor.scope.graph.engine.device.is_cpu:  # WebGPU refuses to reduce an empty tensor.
            values = ops("Concat", values, zero, axis=0)
        return {"low": ops("ReduceMin", values), "high": ops("ReduceMax", values)}


def measure_spans(
    model: Model, examples: Iterable[Example], masks: Container[Tensor], advance: Callable[[], None]
) -> dict[Tensor, ValueRange]:
    """Return the span of each tensor that runs, in all files. Those of `masks` leave out what is masked."""
    model.release()
    spans: dict[Tensor, ValueRange] = {}
    watches = {file: file.watch(SpanProbe(masks)) for file in graph_files(model)}

    def read(file: GraphModel, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        readings = watches[file].read(Iteration(0, dict(inputs)))
        lows, highs = (
            np.nan_to_num(readings.values[end], posinf=np.inf, neginf=-np.inf) for end in ValueRange._fields
        )
        for row in np.flatnonzero(readings.ran).tolist():
            low, high = spans.get(tensor := readings.tensors[row], ValueRange())
            spans[tensor] = ValueRange(min(low, float(lows[row])), max(high, float(highs[row])))
        return file.outputs_for(inputs) if model.is_stepped else {}  # Only a next step needs them.

    try:
        for example in examples:
            model.trial_outputs(example.inputs, {file: partial(read, file) for file in watches})
            advance()
    finally:
        for file, watch in watches.items():
            watch.rest()
            file.release()
    return spans
