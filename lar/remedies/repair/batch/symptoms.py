"""Trying whether a batch that is declared free is so, and finding the size at which the model works."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx

from lar.context.run import Run
from lar.inputs import names
from lar.inputs.frozen import small_integers
from lar.inputs.items import partner_groups
from lar.remedies.repair.batch.declared import input_dims
from lar.remedies.repair.batch.items import ItemPool, LoadedModel, Outputs, item_of, pools
from lar.remedies.repair.batch.places import Place
from lar.remedies.repair.batch.proof import ITEMS, Likeness
from lar.remedies.working_copy import WorkingCopy

FEW = 3
MAX_BATCH = 512


def batch_dims(run: Run, model: onnx.ModelProto) -> list[list[str]]:
    """Return the free dimensions that may stand for the batch together, the likeliest first."""
    dims = run.inputs.maker.dims if run.inputs.maker else ()
    named = [dim for dim in dims if names.is_items(dim.name)]
    inputs = {name for dim in named for name, _ in dim.places}
    others = [dim for dim in dims if dim.is_batch and inputs.isdisjoint(name for name, _ in dim.places)]
    others = [dim for dim in others if not (dim.is_named and (named or names.is_series(dim.name)))]
    if not (batch := [*named, *others]):
        # Sequence layers have their steps first.
        shapes = input_dims(model).values()
        return [["N"]] if any(len(each) == 3 and each[0] != 1 and each[1] == "N" for each in shapes) else []
    groups = [[], *partner_groups(batch, dims)]
    # The first two axes of a state or a list of lengths are for items, unless the inputs say otherwise.
    likely = [g for g in groups if all(dim.size == batch[0].size and dim.places[0][1] < 2 for dim in g)]
    groups.sort(key=lambda group: -len(group) if group in likely else 1)
    # Two axes of one output, such as queries and keys, are not the same batch.
    declared = [{dim.dim_param for dim in info.type.tensor_type.shape.dim} for info in model.graph.output]
    crossed = {name for each in declared if batch[0].name in each for name in each} - {batch[0].name}
    return [[dim.name for dim in (*batch, *group) if dim.name not in crossed] for group in groups]


class BatchSymptoms:
    def __init__(self, run: Run, model: WorkingCopy, dims: Sequence[str], likeness: Likeness) -> None:
        self._run, self._model, self.dims, self._likeness = run, model, dims, likeness
        self.runs_freely = False
        """Whether it runs on one item and on several, and its outputs grow as they declare."""
        self.unchanging: set[str] = set()
        """The outputs that then have the same shape for both."""
        self._has_rows = False

    def is_sound(self) -> bool:
        """Return whether each of a few items gives in their batch what it gives alone, in every branch."""
        model = LoadedModel(self._model)
        for pool in pools(self._run, self._model.input_sets, self.dims, FEW):
            is_tried = False
            for branch in pool.branches():
                alone = [each for item in range(FEW) if (each := self._outputs(model, branch, [item]))]
                if len(alone) == FEW and not self._agrees(alone, self._outputs(model, branch, range(FEW))):
                    return False
                is_tried |= len(alone) == FEW
            if is_tried:
                return True
        return False

    @property
    def looks_like_a_batch(self) -> bool:
        """Return whether the axis is called N or has no name, and each output has a row for each item."""
        assert self._run.inputs.maker
        dim = next(dim for dim in self._run.inputs.maker.dims if dim.name == self.dims[0])
        return self._has_rows and (dim.name == "N" or not dim.is_named)

    def working(self, size: int) -> list[ItemPool]:
        """Return the pools on which the model works at this size."""
        found = pools(self._run, self._model.input_sets, self.dims, -(-ITEMS // size) * size)
        branches = (branch for pool in found for branch in pool.branches())
        return [pool for pool in branches if self._outputs(self._unannotated, pool, range(size))]

    def works_at_twice(self, size: int) -> bool:
        """Return whether, at some setting of the other dimensions, no branch holds on to this size."""
        for pool in pools(self._run, self._model.input_sets, self.dims, 2 * size):
            branches = [b for b in pool.branches() if self._outputs(self._unannotated, b, range(size))]
            if branches and all(self._outputs(self._unannotated, b, range(2 * size)) for b in branches):
                return True
        return False

    def _agrees(self, alone: Sequence[Outputs], together: Outputs | None) -> bool:
        self.runs_freely = bool(together)
        if not together:
            return False
        places = {name: _grown_axis(value, together[name]) for name, value in alone[0].items()}
        self.unchanging = {name for name, place in places.items() if place is None}
        shapes = {name: value.shape for name, value in alone[0].items() if isinstance(value, np.ndarray)}
        merged = [name for name, shape in shapes.items() if (at := places[name]) and shape[at.axis] > 1]
        self._has_rows = not (self.unchanging or merged)
        # The items lie side by side in one row, as a Reshape to [1, -1] leaves them.
        if any(shapes[name][0] == 1 for name in merged):
            return False
        return not any(
            self._likeness.difference(
                {name: item_of(value, places[name], 0, 1) for name, value in own.items()},
                {name: item_of(value, places[name], item, FEW) for name, value in together.items()},
            )
            for item, own in enumerate(alone)
        )

    def likely_sizes(self) -> Iterator[int]:
        """Yield the sizes that tracing may have seen: the usual ones, and those that constants hold."""
        yield from (1, 2, 3, 4)
        held = set[int]()
        for tensor in (t for t in self._run.graph_model.graph.tensors.values() if t.is_fixed):
            readers = {node.op_type for node in tensor.consumers}
            if readers & {"Reshape", "Expand", "Resize", "ConstantOfShape", "Tile", "Concat", "Unsqueeze"}:
                held.update(small_integers(tensor)[:2])
            if readers & {"Add", "Mul", "Concat", "Where", "LSTM", "GRU", "RNN"}:
                held.update((tensor.stored_shape or ())[:-1][:2])
        yield from sorted(size for size in held | {5, 6, 7, 8} if 4 < size <= MAX_BATCH)[:12]

    @cached_property
    def _unannotated(self) -> LoadedModel:
        return LoadedModel(self._model, is_annotated=False)

    def _outputs(self, model: LoadedModel, pool: ItemPool, items: Sequence[int]) -> Outputs | None:
        """Return the outputs, unless the run fails or one of them lacks the batch that it declares."""
        outputs = model(pool.batch(items))
        if outputs and all(self._fits(info, outputs[info.name], len(items)) for info in self._declared):
            return outputs
        return None

    @property
    def _declared(self) -> Sequence[onnx.ValueInfoProto]:
        return self._model.proto.graph.output

    def _fits(self, info: onnx.ValueInfoProto, value: object, count: int) -> bool:
        dims = info.type.tensor_type.shape.dim
        axes = [axis for axis, dim in enumerate(dims) if dim.dim_param in self.dims]
        shape = np.shape(value) if isinstance(value, np.ndarray) else ()
        return not axes or (len(shape) == len(dims) and all(shape[axis] == count for axis in axes))


def _grown_axis(one: object, several: object) -> Place | None:
    if isinstance(one, np.ndarray) and isinstance(several, np.ndarray):
        pairs = enumerate(zip(one.shape, several.shape, strict=False))
        return next((Place(axis) for axis, (size, other) in pairs if size != other), None)
    return Place(0) if isinstance(one, list) and one and isinstance(one[0], dict) else None
