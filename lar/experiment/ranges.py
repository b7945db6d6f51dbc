"""The ranges and the values that tensors have on the examples of a search."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from lar.graph import Builder, Graph, Merge, Probe, Ref, Tensor
from lar.iteration import Iteration
from lar.judging.examples import Example
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.tensors import Array, Value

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
    model: Model, graphs: Mapping[GraphModel, Graph], examples: Iterable[Example], masks: Container[Tensor]
) -> dict[Tensor, ValueRange]:
    """Return the span of each tensor that runs, in all files. Those of `masks` leave out what is masked."""
    model.release()
    spans: dict[Tensor, ValueRange] = {}
    watches = {file: file.watch(SpanProbe(masks), graph) for file, graph in graphs.items()}

    def read(file: GraphModel, iteration: Iteration) -> None:
        readings = watches[file].read(iteration)
        lows, highs = (
            np.nan_to_num(readings.values[end], posinf=np.inf, neginf=-np.inf) for end in ValueRange._fields
        )
        for row in np.flatnonzero(readings.ran).tolist():
            low, high = spans.get(tensor := readings.tensors[row], ValueRange())
            spans[tensor] = ValueRange(min(low, float(lows[row])), max(high, float(highs[row])))

    _read_examples(model, examples, read, {file: watch.rest for file, watch in watches.items()})
    return spans


def observe(
    model: Model,
    graphs: Mapping[GraphModel, Graph],
    examples: Iterable[Example],
    tensors: Collection[Tensor],
    take: Callable[[Tensor, Array], None],
) -> None:
    """Call `take` with each value that these tensors have, in all files."""
    model.release()
    # Each step has other shapes, for which sizes would be measured anew.
    shares = 0 if model.is_stepped else 1
    walks = {
        file: file.walk([t for t in graph.tensors.values() if t in tensors], graph, shares=shares)
        for file, graph in graphs.items()
    }

    def read(file: GraphModel, iteration: Iteration) -> None:
        for tensor, _, value in walks[file].fetch(iteration, keep=True) if walks[file].tensors else ():
            take(tensor, np.asarray(value))

    _read_examples(model, examples, read, {file: walk.release for file, walk in walks.items()})


def _read_examples(
    model: Model,
    examples: Iterable[Example],
    read: Callable[[GraphModel, Iteration], None],
    releases: Mapping[GraphModel, Callable[[], None]],
) -> None:
    """Call `read` for each use that the examples make of these files, and then free their sessions."""

    def use(file: GraphModel, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        read(file, Iteration(0, dict(inputs)))
        return file.outputs_for(inputs) if model.is_stepped else {}  # Only a next step needs them.

    try:
        for example in examples:
            model.trial_outputs(example.inputs, {file: partial(use, file) for file in releases})
    finally:
        for file, release in releases.items():
            release()
            file.release()
