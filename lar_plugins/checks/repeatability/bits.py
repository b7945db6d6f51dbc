"""Comparing values bit for bit, so that a NaN equals itself, and 0 differs from -0."""

from typing import Any, NamedTuple

import numpy as np

from lar import text
from lar.tensors import Array, Value, describe_value


class BitDifference(NamedTuple):
    description: str
    place: tuple[int | str, ...] | None = None
    """The element's index. For a sequence or a map, that starts with the item's position or key."""
    values: tuple[Any, Any] | None = None


def find_change(first: Value, later: Value, place: tuple[int | str, ...] = ()) -> BitDifference | None:
    if isinstance(first, np.ndarray) and isinstance(later, np.ndarray) and first.shape == later.shape:
        return _compare_tensors(first, later, place)
    if isinstance(first, list) and isinstance(later, list) and len(first) == len(later):
        pairs = [(position, *pair) for position, pair in enumerate(zip(first, later, strict=True))]
    elif isinstance(first, dict) and isinstance(later, dict) and first.keys() == later.keys():
        pairs = [(key, np.array(first[key]), np.array(later[key])) for key in first]
    elif first is None and later is None:
        return None
    else:
        return BitDifference(f"the shape was {describe_value(first)}, then {describe_value(later)}")
    return next(filter(None, (find_change(one, other, (*place, key)) for key, one, other in pairs)), None)


def _compare_tensors(first: Array, later: Array, place: tuple[int | str, ...]) -> BitDifference | None:
    if first.dtype.kind in "OU":
        changed = np.asarray(first != later)
    else:
        changed = np.asarray(first.view(f"u{first.itemsize}") != later.view(f"u{later.itemsize}"))
    if not changed.any():
        return None
    index = tuple(map(int, np.unravel_index(changed.argmax(), changed.shape)))
    where = f"at {[*place, *index]} of {first.dtype.name} {text.shape(first.shape)}"
    return BitDifference(
        f"{first[index]!s}, then {later[index]!s} {where}; {np.count_nonzero(changed):,} differ",
        (*place, *index),
        (first.item(index), later.item(index)),
    )
