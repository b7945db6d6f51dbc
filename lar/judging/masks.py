"""Which values count as a mask: a large negative number that rules a position out."""

import math

import numpy as np

from lar.tensors import DTYPES, Array

MASK_LEVEL = -9e3
"""The shallowest mask in use is BERT's -10000. A score is added to it, and bfloat16 rounds it to -9984."""
APART = 10
"""Masks are at least this many times the size of the values beside them, unlike the troughs of a signal."""


def is_float(values: Array) -> bool:
    """Return whether these are floats, which numpy does not say of bfloat16 and the smaller types."""
    return values.dtype != object and DTYPES[values.dtype.name].kind == "float"


def is_mask(values: Array) -> Array:
    """Return which elements are deep enough for a mask, as -inf is.

    A real value can be as deep. So this may keep an element from drowning the others, but is never enough to
    excuse a difference in it.
    """
    if not is_float(values):
        return np.zeros(values.shape, bool)
    with np.errstate(invalid="ignore"):
        return np.asarray(widened(values) <= MASK_LEVEL)


def shared_masks(one: Array, other: Array) -> Array:
    """Return which elements are masks in both arrays: equal ones, or ones far below all other values."""
    deep = is_mask(one)
    if not (deep.any() and (deep := np.asarray(deep & is_mask(other))).any()):
        return deep
    one, other = widened(one), widened(other)
    rest = math.inf if deep.all() else min(float(np.abs(side[~deep]).max()) for side in (one, other))
    with np.errstate(all="ignore"):
        return np.asarray(deep & ((one == other) | (np.maximum(one, other) <= -APART * rest)))


def widened(values: Array) -> Array:
    return values if values.itemsize >= 4 else values.astype(np.float32)
