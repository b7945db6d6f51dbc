"""Putting an item into other company."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lar import FreeDim, InputMaker
from lar.inputs.items import set_apart
from lar.tensors import Value
from lar_plugins.checks.batch.layout import Setting

Inputs = Mapping[str, Value]

ITEMS = 3
TOKENS = 12
MAX_SIDE = 320


class Batch(NamedTuple):
    inputs: Inputs
    axes: Mapping[str, int]
    """The axis of the items, for each input that has items."""

    @classmethod
    def along(cls, inputs: Inputs, axes: Mapping[str, int]) -> "Batch":
        """Return the batch of these inputs. One of another size than the first is the same for all items."""
        sizes = {name: np.asarray(inputs[name]).shape[axis] for name, axis in axes.items() if name in inputs}
        size = next((size for size in sizes.values() if size > 1), 1)
        return cls(inputs, {name: axes[name] for name in sizes if sizes[name] == size})

    @property
    def size(self) -> int:
        return next((np.asarray(self.inputs[name]).shape[axis] for name, axis in self.axes.items()), 1)

    @property
    def has_one_item(self) -> bool:
        """Whether all its items are copies of the first."""
        copies = self.of([0] * self.size, 0).inputs
        pairs = ((np.asarray(self.inputs[name]), np.asarray(copies[name])) for name in self.axes)
        return all(np.array_equal(one, other, equal_nan=one.dtype.kind == "f") for one, other in pairs)

    def of(self, items: Sequence[int], place: int) -> Setting:
        """Return a batch of these items, of which the one at `place` is watched."""
        taken = {name: np.asarray(self.inputs[name]).take(items, axis) for name, axis in self.axes.items()}
        return Setting({**self.inputs, **taken}, len(items), [place])


def generated_batches(maker: InputMaker, axes: Mapping[str, int], dims: Sequence[FreeDim]) -> Iterator[Batch]:
    """Yield batches of unlike items along `dims`, the most telling first. The model may refuse some."""
    own, (past, _) = {dim.name: dim.size for dim in maker.dims}, maker.cache_dims
    size = next((dim.size for dim in dims if dim.size > 1 and dim.is_chosen), ITEMS)
    items = {dim.name: size for dim in dims}
    longer = {dim.name: TOKENS for dim in maker.dims if dim.size == 1 and not dim.is_chosen}
    start = {past: 0} if past and past not in (dim.name for dim in maker.dims if dim.is_chosen) else {}
    single = own | longer | start | dict.fromkeys(items, 1)
    apart = maker.apart()
    smaller = {
        dim: MAX_SIDE for dim, size in own.items() if apart[dim] < MAX_SIDE < size
    }  # A picture's sides.
    choices = [single | smaller | items, single | items, apart | start | items, own | items, single, own]
    for number, sizes in enumerate(choices):
        if sizes not in choices[:number]:
            yield _varied(Batch.along(maker.at(sizes), axes))


def with_neighbours(maker: InputMaker, item: Batch, dims: Sequence[FreeDim]) -> Batch:
    """Return a batch with a given item between generated ones of its shape."""
    shapes = {name: value.shape for name, value in item.inputs.items() if isinstance(value, np.ndarray)}
    sizes = {dim.name: dim.size for dim in maker.dims}
    sizes |= {d.name: shapes[name][axis] for d in maker.dims for name, axis in d.places if name in shapes}
    sizes |= {dim.name: ITEMS for dim in dims}
    others, copies = _varied(Batch(maker.at(sizes), item.axes)).inputs, item.of([0] * ITEMS, 0).inputs
    # Given inputs may have two sizes under one name, which cannot be generated.
    fitting = {name for name in item.axes if np.asarray(others[name]).shape == np.asarray(copies[name]).shape}
    joined = {name: np.array((others if name in fitting else copies)[name]) for name in item.axes}
    for name, axis in item.axes.items():
        np.moveaxis(joined[name], axis, 0)[1] = np.moveaxis(np.asarray(item.inputs[name]), axis, 0)[0]
    return Batch({**item.inputs, **joined}, item.axes)


def _varied(batch: Batch) -> Batch:
    return batch._replace(inputs=set_apart(batch.inputs, batch.axes))
