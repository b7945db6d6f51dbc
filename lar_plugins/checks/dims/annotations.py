"""Shapes that a file notes for its tensors, and that no longer hold.

The engine trusts them: it folds a Shape into a constant, and gives two tensors one buffer.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import onnx

from lar import EngineError, Inference
from lar.graph import Tensor
from lar.graph.normalize import all_graphs
from lar.inputs.frozen import SHAPE_OPS, FreezeFinder, Inputs, without_shapes
from lar.tensors import Dim
from lar_plugins.checks.dims.trials import SizeOutcome, SizeTrials


class StaleShape(NamedTuple):
    tensor: Tensor
    noted: tuple[Dim, ...]
    actual: tuple[int, ...]
    others: int
    """The number of further annotations that are wrong."""
    outcome: SizeOutcome
    """Sizes at which the model is sound without them."""


class Annotations:
    def __init__(self, trials: SizeTrials, finder: FreezeFinder) -> None:
        self._trials, self._finder, self._graph = trials, finder, finder.graph

    @property
    def may_mislead(self) -> bool:
        """Whether one with a fixed first size could change an output's shape without any error."""
        has_fixed = any(shape and isinstance(shape[0], int) for shape in self._noted.values())
        graph = self._graph
        return has_fixed and not graph.is_random and any(node.op_type in SHAPE_OPS for node in graph.nodes)

    def blame(self, outcomes: Iterable[SizeOutcome]) -> StaleShape | None:
        """Return the first wrong annotation, if one of these outcomes is cured by leaving them all out."""
        for outcome in outcomes if self._noted else ():
            inputs = self._trials.maker.at(outcome.sizes)
            if self._is_cured(outcome, inputs) and (stale := self._wrong(inputs)):
                tensor, actual = stale[0]
                return StaleShape(tensor, self._noted[tensor], actual, len(stale) - 1, outcome)
        return None

    def _wrong(self, inputs: Inputs) -> list[tuple[Tensor, tuple[int, ...]]]:
        fixed = [tensor for tensor, shape in self._noted.items() if any(isinstance(n, int) for n in shape)]
        return [
            (tensor, actual)
            for tensor, actual in self._finder.shapes_of(fixed, inputs).items()
            if any(
                isinstance(n, int) and n != size for n, size in zip(self._noted[tensor], actual, strict=False)
            )
        ]

    def _is_cured(self, outcome: SizeOutcome, inputs: Inputs) -> bool:
        try:
            values = zip(self._graph.main.outputs, self._bare(inputs), strict=False)
        except EngineError:
            if self._graph.engine.is_cancelled:
                raise
            return False
        shapes = {tensor.name: getattr(value, "shape", None) for tensor, value in values}
        return bool(outcome.error) or any(outcome.shapes.get(name) != shape for name, shape in shapes.items())

    @cached_property
    def _bare(self) -> Inference:
        """The model as the run has it, but without the annotations."""
        return self._graph.engine.open(without_shapes(self._graph)).inference()

    @cached_property
    def _noted(self) -> dict[Tensor, tuple[Dim, ...]]:
        """The shapes of the tensors that are computed from the inputs' values, and that a node reads."""
        graph, found = self._graph, {}
        for scope in all_graphs(graph.proto.graph):
            for info in (*scope.value_info, *scope.output):
                tensor = graph.tensors.get(info.name)
                maker = tensor.producer if tensor and tensor.consumers else None
                if tensor and maker and not self._finder.is_of_shapes(maker):
                    found[tensor] = tuple(map(_size, info.type.tensor_type.shape.dim))
        return found


def _size(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    return dim.dim_value if dim.dim_value > 0 else dim.dim_param or None
