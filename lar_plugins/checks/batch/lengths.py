"""Giving an item the padding that an input of lengths marks, as models of speech have it."""

from collections.abc import Mapping, Sequence

import numpy as np

from lar import FreeDim
from lar.tensors import Value
from lar_plugins.checks.batch.batches import Inputs
from lar_plugins.checks.batch.layout import shape_of

LEAST_LENGTH = 3


def cut_and_padded(
    name: str, inputs: Inputs, dims: Sequence[FreeDim], item_axes: Mapping[str, int]
) -> tuple[Inputs, Inputs] | None:
    """Return two thirds of an item, bare and followed by zeros, if `name` holds the length of a free axis."""
    lengths = np.asarray(inputs[name])
    if lengths.dtype.kind not in "iu" or len(np.unique(lengths)) != 1 or lengths.max() < LEAST_LENGTH:
        return None
    length = int(lengths.max())
    sizes = {
        (port, axis): shape[axis]
        for dim in dims
        for port, axis in dim.places
        if axis != item_axes.get(port) and (shape := shape_of(inputs.get(port))) and shape[axis] >= length
    }
    if not sizes:
        return None
    kept, whole = length - length // 3, min(sizes.values())
    cut = {**inputs, name: np.full_like(lengths, kept)}
    padded = dict(cut)
    for port, axis in (place for place, size in sizes.items() if size == whole):
        cut[port] = np.asarray(cut[port]).take(range(kept), axis)
        padded[port] = values = np.array(padded[port])
        np.moveaxis(values, axis, 0)[kept:] = 0
    return cut, padded


def early_parts(cut: Value, padded: Value) -> tuple[Value, Value]:
    """Return an output's first half along each axis that padding lengthens, as filters see past the end."""
    if not (isinstance(cut, np.ndarray) and isinstance(padded, np.ndarray) and cut.ndim == padded.ndim > 0):
        return cut, padded
    sizes = zip(cut.shape, padded.shape, strict=True)
    index = tuple(slice(None if one == other else (min(one, other) + 1) // 2) for one, other in sizes)
    return cut[index], padded[index]
