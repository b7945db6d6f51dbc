"""Putting an item into other company, and with or without padding."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lar import InputMaker, Run
from lar.inputs import names
from lar.inputs.sites import named_shape
from lar.tensors import Port, Value
from lar_plugins.checks.batch.layout import Setting

Inputs = Mapping[str, Value]

ITEMS = 3
TOKENS = 12


class Batch(NamedTuple):
    inputs: Inputs
    axes: Mapping[str, int]
    """The axis of the items, for each input that has items."""

    @property
    def size(self) -> int:
        return next((np.asarray(self.inputs[name]).shape[axis] for name, axis in self.axes.items()), 1)

    def of(self, items: Sequence[int], place: int) -> Setting:
        """Return a batch of these items, of which the one at `place` is watched."""
        taken = {name: np.asarray(self.inputs[name]).take(items, axis) for name, axis in self.axes.items()}
        return Setting({**self.inputs, **taken}, len(items), [place])


def batch_axes(run: Run, maker: InputMaker) -> tuple[str | None, dict[str, int]]:
    """Return the name of the batch dimension, and its axis in each input. A fixed one needs --batch_size."""
    dims, size = [dim for dim in maker.dims if dim.is_batch], run.inputs.batch_size
    plain = {port.name for port in run.model.visible.inputs if not port.containers}
    if axes := {name: axis for dim in dims for name, axis in reversed(dim.places) if name in plain}:
        return dims[0].name, axes
    fixed = {port.name: 0 for port in run.model.visible.inputs if size and (port.shape or ())[:1] == (size,)}
    return ("the first axis", fixed) if fixed else (None, {})


def generated_batches(maker: InputMaker, axes: Mapping[str, int]) -> Iterator[Batch]:
    """Yield batches of unlike items, the most telling first. The model may refuse some."""
    own, apart, (past, _) = {dim.name: dim.size for dim in maker.dims}, maker.apart(), maker.cache_dims
    free = [dim for dim in maker.dims if dim.size == 1]
    items = {dim.name: ITEMS for dim in free if dim.is_batch}
    longer = {dim.name: TOKENS for dim in free if not (dim.is_batch or dim.is_chosen)}
    start = {past: 0} if past in longer and past else {}
    for sizes in (own | items | longer | start, apart | start, own | items, own):
        yield _varied(Batch(maker.at(sizes), axes))


def with_neighbours(maker: InputMaker, item: Batch) -> Batch:
    """Return a batch with a given item between generated ones of its shape."""
    shapes = {name: value.shape for name, value in item.inputs.items() if isinstance(value, np.ndarray)}
    sizes = {dim.name: dim.size for dim in maker.dims}
    sizes |= {d.name: shapes[name][axis] for d in maker.dims for name, axis in d.places if name in shapes}
    sizes |= {dim.name: ITEMS for dim in maker.dims if dim.is_batch}
    others, copies = _varied(Batch(maker.at(sizes), item.axes)).inputs, item.of([0] * ITEMS, 0).inputs
    # Given inputs may have two sizes under one name, which cannot be generated.
    fitting = {name for name in item.axes if np.asarray(others[name]).shape == np.asarray(copies[name]).shape}
    joined = {name: np.array((others if name in fitting else copies)[name]) for name in item.axes}
    for name, axis in item.axes.items():
        np.moveaxis(joined[name], axis, 0)[1] = np.moveaxis(np.asarray(item.inputs[name]), axis, 0)[0]
    return Batch({**item.inputs, **joined}, item.axes)


def _varied(batch: Batch) -> Batch:
    """Return it with its items scaled apart, as like means and extremes would hide a statistic over all."""
    inputs = dict(batch.inputs)
    for name, axis in batch.axes.items():
        values = np.array(inputs[name])
        if values.dtype.kind == "f" and values.size and not names.is_mask(name):
            least = values.min()
            for number, item in enumerate(np.split(values, batch.size, axis)):
                item[...] = least + (item - least) * 0.5 ** (number % 3)
            inputs[name] = values
    return batch._replace(inputs=inputs)


class TokenMask(NamedTuple):
    """An input with a 1 for each real token or, if its name speaks of padding, with a 0."""

    name: str
    axes: Mapping[str, int]
    """The axis of its tokens, in itself and in each input that it describes."""

    def real_places(self, inputs: Inputs) -> list[int] | None:
        """Return where the first item has real tokens, or None if it holds other values than 0 and 1."""
        row = np.moveaxis(np.asarray(inputs[self.name]), self.axes[self.name], 1)[0]
        is_real = (row == 0) if names.marks_padding(self.name) else (row == 1)
        return np.flatnonzero(is_real).tolist() if np.isin(row, (0, 1)).all() else None

    def padded(self, inputs: Inputs, places: Sequence[int]) -> Setting:
        """Return the inputs with all other tokens masked."""
        mask, axis = np.array(inputs[self.name]), self.axes[self.name]
        is_real = np.isin(np.arange(mask.shape[axis]), places)
        np.moveaxis(mask, axis, 1)[...] = is_real != names.marks_padding(self.name)
        return Setting({**inputs, self.name: mask}, len(is_real), places)

    def cut(self, padded: Setting) -> Setting:
        """Return the same tokens without any padding."""
        kept = {name: np.asarray(padded.inputs[name]).take(padded.places, a) for name, a in self.axes.items()}
        return Setting({**padded.inputs, **kept}, len(padded.places), range(len(padded.places)))

    def refilled(self, padded: Setting) -> Setting:
        """Return the same tokens with other values under the mask: those of real tokens, which are valid."""
        order = np.resize(padded.places, padded.count)
        order[padded.places] = padded.places
        others = ((name, axis) for name, axis in self.axes.items() if name != self.name)
        changed = {name: np.asarray(padded.inputs[name]).take(order, axis) for name, axis in others}
        return padded._replace(inputs={**padded.inputs, **changed})


def find_masks(ports: Sequence[Port], batch: Batch, new_tokens: str | None) -> Iterator[TokenMask | str]:
    """Yield each mask of tokens, or the name of an input that marks padding in another way."""
    shapes = {port.name: getattr(batch.inputs.get(port.name), "shape", ()) for port in ports}
    for port in ports:
        if not names.is_mask(port.name) or len(shapes[port.name]) != 2 or port.shape is None:
            if names.is_length(port.name) or names.is_mask(port.name):
                yield port.name
            continue
        axis = 1 - batch.axes.get(port.name, 0)
        dim, size = port.shape[axis], shapes[port.name][axis]
        axes = {
            other.name: place
            for other in ports
            for place, (name, own) in enumerate(zip(named_shape(other), other.shape or (), strict=True))
            if shapes[other.name][place:][:1] == (size,) and place != batch.axes.get(other.name)
            if (name in (dim, new_tokens) and isinstance(name, str))
            or (
                place == axis and not (isinstance(dim, str) and isinstance(own, str) and _are_named(dim, own))
            )
        }
        yield TokenMask(port.name, axes) if len(axes) > 1 and size > 1 else port.name


def _are_named(*dims: str) -> bool:
    return not any(names.is_made_up(dim) or re.search(r"_\d+$", dim) for dim in dims)
