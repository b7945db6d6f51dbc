"""Giving an item masked padding, and taking it away."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lar.inputs import names
from lar.inputs.sites import named_shape
from lar.tensors import Port
from lar_plugins.checks.batch.batches import Batch, Inputs
from lar_plugins.checks.batch.layout import Setting


class TokenMask(NamedTuple):
    """An input with a 1 for each real token, or for each token of padding."""

    name: str
    axes: Mapping[str, int]
    """The axis of its tokens, in itself and in each input that it describes."""
    marks_padding: bool = False

    def real_places(self, inputs: Inputs) -> list[int] | None:
        """Return where the first item has real tokens, or None if it holds other values than 0 and 1."""
        row = np.moveaxis(np.asarray(inputs[self.name]), self.axes[self.name], 1)[0]
        is_real = (row == 0) if self.marks_padding else (row == 1)
        return np.flatnonzero(is_real).tolist() if np.isin(row, (0, 1)).all() else None

    def padded(self, inputs: Inputs, places: Sequence[int]) -> Setting:
        """Return the inputs with all other tokens masked."""
        mask, axis = np.array(inputs[self.name]), self.axes[self.name]
        is_real = np.isin(np.arange(mask.shape[axis]), places)
        np.moveaxis(mask, axis, 1)[...] = is_real != self.marks_padding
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
            if names.is_length(port.name) or _is_padding_mask(port, shapes[port.name]):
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
        is_padding = names.is_about_padding(port.name)
        others = [other for other in ports if other.name in axes and other is not port]
        if size > 1 and others and (is_padding or not all(_has_features(o, axes[o.name]) for o in others)):
            yield TokenMask(port.name, axes, names.marks_padding(port.name))
        elif is_padding:
            yield port.name


def _is_padding_mask(port: Port, shape: Sequence[int]) -> bool:
    is_region = len(shape) > 2 and names.is_region_mask(port.name)
    return names.is_mask(port.name) and names.is_about_padding(port.name) and not is_region


def _has_features(port: Port, axis: int) -> bool:
    """Return whether an input is a fixed row of floats along an axis, as an observation is."""
    is_float = port.dtype is not None and port.dtype.kind == "float"
    return is_float and len(port.shape or ()) == axis + 1 and isinstance((port.shape or ())[axis], int)


def _are_named(*dims: str) -> bool:
    return not any(names.is_made_up(dim) or re.search(r"_\d+$", dim) for dim in dims)
