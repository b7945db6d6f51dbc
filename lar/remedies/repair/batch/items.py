"""Running a model on batches of unlike items, and comparing each item's outputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx

from lar.context.run import Run
from lar.errors import EngineError, UsageError
from lar.inputs.frozen import Inputs, clear_shapes
from lar.inputs.items import set_apart, with_own_extents
from lar.remedies.repair.batch.places import Place
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import Value

Outputs = dict[str, Value]


class LoadedModel:
    def __init__(self, model: WorkingCopy, *, is_annotated: bool = True, also: Sequence[str] = ()) -> None:
        """`also` names further tensors to return."""
        model = model.copy()
        if not is_annotated:
            clear_shapes(model.proto)
        model.proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in also)
        self._names = [info.name for info in model.proto.graph.output]
        self._engine = model.engine
        self._infer = model.engine.open(model.source(), purpose="checking").inference()
        self.error: EngineError | None = None
        """Why the latest run has failed."""

    def __call__(self, inputs: Inputs) -> Outputs | None:
        try:
            with self._engine.hushed():
                return dict(zip(self._names, self._infer(inputs), strict=True))
        except EngineError as error:
            if self._engine.is_cancelled:
                raise
            self.error = error
            return None


@dataclass(frozen=True)
class ItemPool:
    """Inputs with many items, from which batches are drawn."""

    inputs: Inputs
    axes: Mapping[str, int]

    def batch(self, items: Sequence[int]) -> Inputs:
        taken = {name: np.asarray(self.inputs[name]).take(items, axis) for name, axis in self.axes.items()}
        return {**self.inputs, **taken}

    def branches(self) -> Iterator["ItemPool"]:
        """Yield this pool, and one with each switch among the inputs turned over."""
        yield self
        for name, value in self.inputs.items():
            is_switch = isinstance(value, np.ndarray) and value.dtype == bool and value.size == 1
            if is_switch and name not in self.axes:
                yield replace(self, inputs={**self.inputs, name: np.asarray(~np.asarray(value))})

    def along(self, axes: Mapping[str, int], batch: int) -> "ItemPool":
        """Return the same inputs for a model that has its batch along these axes after all."""
        name, axis = next(iter(self.axes.items()))
        count = np.asarray(self.inputs[name]).shape[axis]
        groups = [self.batch(range(start, start + batch)) for start in range(0, count - batch + 1, batch)]
        joined = {
            name: np.concatenate([np.asarray(g[name]) for g in groups], at) for name, at in axes.items()
        }
        return replace(self, inputs=with_own_extents({**groups[0], **joined}, axes), axes=axes)


def pools(run: Run, given: Sequence[Inputs], dims: Sequence[str], count: int) -> Iterator[ItemPool]:
    """Yield a pool for each setting of the other dimensions. In the first, none of them is 1."""
    assert run.inputs.maker
    maker = run.inputs.maker
    axes = {name: axis for dim in maker.dims if dim.name in dims for name, axis in reversed(dim.places)}
    own, items = {dim.name: dim.size for dim in maker.dims}, dict.fromkeys(dims, count)
    apart = maker.apart() | items
    for sizes in [apart] if apart == own | items else [apart, own | items]:
        with suppress(UsageError):
            inputs = with_own_extents(set_apart(maker.at(sizes), axes), axes)
            if run.inputs.origins:
                _put_first(inputs, given, axes)
            yield ItemPool(inputs, axes)


def _put_first(inputs: Outputs, given: Sequence[Inputs], axes: Mapping[str, int]) -> None:
    """Replace the first generated items by the user's, if those have the same shape."""
    pool = {name: np.moveaxis(np.asarray(inputs[name]), axis, 0) for name, axis in axes.items()}
    start = 0
    for values in (values for values in given if values.keys() >= axes.keys()):
        real = {name: np.moveaxis(np.asarray(values[name]), axis, 0) for name, axis in axes.items()}
        if all(real[name].shape[1:] == items.shape[1:] for name, items in pool.items()):
            # One generated item stays, in case all of the user's are alike.
            count = min(min(len(real[name]), len(items) - 1 - start) for name, items in pool.items())
            for name, items in pool.items():
                items[start : start + count] = real[name][:count]
            start += count


def item_of(value: Value, place: Place | None, item: int, count: int) -> Value:
    """Return an item's part of an output, or the whole of one that has no batch."""
    if place is None:
        return value
    if isinstance(value, list):
        is_of_tensors = bool(value) and isinstance(value[0], np.ndarray)
        return (
            [item_of(each, place, item, count) for each in value] if is_of_tensors else value[item : item + 1]
        )
    array = np.atleast_1d(np.asarray(value))
    before, after = array.shape[: place.axis], array.shape[place.axis + 1 :]
    size = math.prod(array.shape[place.axis : place.axis + 1])
    if place.axis >= array.ndim or size % (place.outer * count):
        return array  # Its shape will not be that of an item.
    parts = array.reshape(*before, place.outer, count, size // place.outer // count, *after)
    return np.take(parts, [item], place.axis + 1).reshape(*before, size // count, *after)
