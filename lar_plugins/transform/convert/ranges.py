"""The least and the greatest value of each float tensor, over the examples of a search."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lar import GraphModel, Iteration, Model
from lar.graph import Builder, Merge, Probe, Ref, Tensor, Watch
from lar.judging.examples import Example, predictor
from lar.models.stepped import StandIns, SteppedModel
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


class SpanMeter:
    """Gathers the spans of all files of a model. A tensor that never ran has none."""

    def __init__(self, model: Model, files: Sequence[GraphModel], masks: Container[Tensor]) -> None:
        """The spans of `masks` leave out the values that are masked."""
        self.spans: dict[Tensor, ValueRange] = {}
        self._model = model
        self._watches = {file: file.watch(SpanProbe(masks)) for file in files}

    def add(self, example: Example) -> None:
        stand_ins: StandIns = {
            file: partial(self._read, file, watch) for file, watch in self._watches.items()
        }
        predictor(self._model, stand_ins)(example.inputs)

    def close(self) -> None:
        for file, watch in self._watches.items():
            watch.rest()
            file.release()

    def _read(self, file: GraphModel, watch: Watch, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        readings = watch.read(Iteration(0, dict(inputs)))
        lows, highs = (
            np.nan_to_num(readings.values[end], posinf=np.inf, neginf=-np.inf) for end in ValueRange._fields
        )
        for row in np.flatnonzero(readings.ran).tolist():
            known = self.spans.get(tensor := readings.tensors[row], ValueRange())
            self.spans[tensor] = ValueRange(
                min(known.low, float(lows[row])), max(known.high, float(highs[row]))
            )
        return file.outputs_for(inputs) if isinstance(self._model, SteppedModel) else {}
