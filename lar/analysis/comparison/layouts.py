"""Laying a tensor out like its twin. The engine transposes and pads, and keeps no record of it."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from lar.tensors import Array

MAX_RANK = 6
MAX_PADDING = 64
SAMPLE = 4096


def align(theirs: Array, ours: Array, their_padding: bool, our_padding: bool) -> tuple[Array, Array] | None:
    """Both in the arrangement in which they agree best, or None if none gives them one shape.

    Wrong values are wrong in every arrangement. A wrong transposition shows in the next tensor that kept
    its name, and so its layout.
    """
    candidates = [
        (cropped, permuted)
        for cropped in _crops(theirs, ours.shape, their_padding)
        for mine in _crops(ours, theirs.shape, our_padding)
        for permuted in _permutations(mine, cropped.shape)
    ]
    return (
        min(candidates, key=lambda pair: _distance(*pair))
        if len(candidates) > 1
        else next(iter(candidates), None)
    )


def _crops(array: Array, sizes: tuple[int, ...], is_padded: bool) -> Iterator[Array]:
    yield array
    if is_padded and array.ndim == 4:
        yield from (array[:, :size] for size in set(sizes) if 0 < array.shape[1] - size < MAX_PADDING)


def _permutations(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    moving = [axis for axis, size in enumerate(array.shape) if size != 1]
    wanted = [size for size in shape if size != 1]
    orders = itertools.permutations(moving) if len(moving) <= MAX_RANK else [tuple(moving)]
    still = [axis for axis in range(array.ndim) if axis not in moving]
    for order in orders:
        if [array.shape[axis] for axis in order] == wanted:
            yield array.transpose([*order, *still]).reshape(shape)


def _distance(theirs: Array, ours: Array) -> float:
    """On a sample of the elements."""
    if theirs.dtype == object or ours.dtype == object:
        return float(np.count_nonzero(theirs != ours))
    offsets = (
        np.random.default_rng(0).integers(theirs.size, size=SAMPLE) if theirs.size > SAMPLE else slice(None)
    )
    expected, actual = (array.flat[offsets].astype(np.float64) for array in (theirs, ours))
    with np.errstate(all="ignore"):
        errors = np.abs(expected - actual) / (np.abs(expected) + np.abs(actual))
        errors[(expected == actual) | (np.isnan(expected) & np.isnan(actual))] = 0
    return math.fsum(np.nan_to_num(errors, nan=1))
