"""Declared shapes that only a run shows to be wrong."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx

from lar.errors import EngineError, UsageError
from lar.graph.protos import dims_of
from lar.remedies.remedy import Change
from lar.remedies.repair.shapes.stale_shapes import declare, without_inner_shapes
from lar.remedies.repairing import Repair
from lar.remedies.tools.scopes import scopes
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import Value

Shapes = list[tuple[int, ...] | None]
"""The shape of each output that is a tensor."""


class ShapesOfOneSize(Repair):
    name = "shapes-of-one-size"
    cause = "The inputs' sizes are free, but inner tensors are declared with the sizes of one run."
    cure = "The shapes of the inner tensors are no longer declared."
    order = 10
    needs_inputs = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        if not _has_sizes_beyond_inference(model.proto):
            return []
        sets, bare = _sets(self, model), without_inner_shapes(model)
        pairs = zip(_output_shapes(model, sets), _output_shapes(bare, sets), strict=True)
        if all(true is None or given == true for given, true in pairs):
            return []
        model.proto = bare.proto
        return [Change()]


class OutputsInUse(Repair):
    name = "outputs-not-as-declared"
    cause = "In a run, an output has another shape than is declared, or none is declared."
    cure = "It is now declared with its rank, and free where the declared size was wrong."
    order = 90
    needs_inputs = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        runs = [shapes for shapes in _output_shapes(model, _sets(self, model)) if shapes is not None]
        known = next(scope for scope in scopes(model.proto) if scope.body is model.proto.graph).types
        for index, port in enumerate(model.proto.graph.output):
            shapes = [shape for shapes in runs if (shape := shapes[index]) is not None]
            if len({len(shape) for shape in shapes}) != 1 or not port.type.HasField("tensor_type"):
                continue
            rank, declared = len(shapes[0]), dims_of(port.type)
            found = dims_of(known.get(port.name))
            found = found if found is not None and len(found) == rank else [None] * rank
            if declared is None or len(declared) != rank:
                changes.append(declare(port, found, model.proto))
                continue
            wrong = [
                axis
                for axis, size in enumerate(declared)
                if isinstance(size, int) and size >= 0 and any(shape[axis] != size for shape in shapes)
            ]
            if wrong:
                changes.append(declare(port, found, model.proto, wrong))
        return changes


def _sets(remedy: Repair, model: WorkingCopy) -> list[Mapping[str, Value]]:
    """Return the model's input sets, and one in which each free dimension has a size of its own."""
    sets = list(model.input_sets)
    if remedy.job.run and (maker := remedy.job.run.inputs.maker) and any(dim.size == 1 for dim in maker.dims):
        with suppress(UsageError):
            sets.append(maker.at(maker.apart()))
    return sets


def _output_shapes(model: WorkingCopy, sets: Sequence[Mapping[str, Value]]) -> list[Shapes | None]:
    """Return the shapes for each input set, or None for one that the model fails on."""
    found: list[Shapes | None] = [None] * len(sets)
    with suppress(EngineError):
        infer = model.engine.open(model.source(), purpose="stepping").inference()
        for index, inputs in enumerate(sets):
            with suppress(EngineError):
                found[index] = [
                    value.shape if isinstance(value, np.ndarray) else None for value in infer(inputs)
                ]
    return found


def _has_sizes_beyond_inference(model: onnx.ModelProto) -> bool:
    """Return whether an inner tensor is declared with a size that does not follow from the inputs."""
    for scope in scopes(model):
        is_subgraph = isinstance(scope.body, onnx.GraphProto) and scope.body is not model.graph
        infos: list[Any] = [*scope.body.value_info, *(scope.body.output if is_subgraph else ())]
        for info in infos:
            pairs = zip_longest(dims_of(info.type) or (), dims_of(scope.types.get(info.name)) or ())
            if any(size not in (None, found) for size, found in pairs):
                return True
    return False
