"""Finding one item's elements in a tensor whose layout is not known.

A batch's axis may have moved, or have been merged with the heads or the tokens. So each way in which the item
could lie in the tensor is tried, and the tensor differs only if it does in all of them.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lar.tensors import Array, Discrepancy, Tolerance, Value

MAX_LAYOUTS = 48

Picks = tuple[Array, Array]


class Setting(NamedTuple):
    """Inputs in which an item, or the real tokens of one, take these places of so many."""

    inputs: Mapping[str, Value]
    count: int  # type: ignore[assignment]
    places: Sequence[int]


class ItemParts(NamedTuple):
    expected: Array
    actual: Array
    discrepancy: Discrepancy
    layout: Mapping[int, Picks]
    """The item's indices in both tensors, along each axis that has others too."""

    @property
    def is_whole(self) -> bool:
        """Whether the tensor has no axis for the items."""
        return not self.layout

    def take_from(self, first: Array) -> Array:
        """Return the item's elements of a tensor that is laid out as in the first setting."""
        return np.asarray(first[self._index(first)])

    def put_into(self, first: Array) -> Array:
        """Return a copy of such a tensor, with the item's elements from the second setting."""
        changed = first.copy()
        changed[self._index(first)] = self.actual
        return changed

    def _index(self, first: Array) -> tuple[Array, ...]:
        picks = (
            self.layout[n][0] if n in self.layout else np.arange(size) for n, size in enumerate(first.shape)
        )
        return np.ix_(*picks)


def nearest_parts(
    one: Value,
    other: Value,
    settings: tuple[Setting, Setting],
    tolerance: Tolerance,
    *,
    is_shared: bool = False,
) -> ItemParts | None:
    """Return the item's elements in the layout that agrees best, or None if it fits the tensors in none.

    A tensor that `is_shared` by all items is taken whole.
    """
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and one.ndim == other.ndim):
        return None
    best: ItemParts | None = None
    layouts = [{}] if is_shared else _layouts(one.shape, other.shape, *settings)
    for layout in itertools.islice(layouts, MAX_LAYOUTS):
        expected, actual = one, other
        for axis, (these, those) in layout.items():
            expected, actual = expected.take(these, axis), actual.take(those, axis)
        parts = ItemParts(expected, actual, Discrepancy(tolerance).add(expected, actual), layout)
        if best is None or _badness(parts) < _badness(best):
            best = parts
        if best.discrepancy.passed and best.discrepancy.noise_ratio < 1e-5:
            break
    return best


def shape_of(value: Value) -> tuple[int, ...] | None:
    return value.shape if isinstance(value, np.ndarray) else None


def _badness(parts: ItemParts) -> tuple[bool, float, int]:
    return not parts.discrepancy.passed, parts.discrepancy.noise_ratio, parts.discrepancy.over


def _layouts(
    one: Sequence[int], other: Sequence[int], first: Setting, second: Setting
) -> Iterator[dict[int, Picks]]:
    ways = {
        axis: list(_picks(*sizes, first, second)) for axis, sizes in enumerate(zip(one, other, strict=True))
    }
    changed = [axis for axis in ways if one[axis] != other[axis]]
    if first.count != second.count:
        for picks in itertools.product(*(ways[axis] for axis in changed)):
            yield dict(zip(changed, picks, strict=True))
    elif not changed:
        # Attention has the tokens along two axes.
        exact = {axis: ways[axis][0] for axis in ways if one[axis] == first.count}
        single = [{axis: picks} for axis in ways for picks in ways[axis]]
        yield from single or [{}]
        if len(exact) > 1:
            yield exact


def _picks(size: int, other: int, first: Setting, second: Setting) -> Iterator[Picks]:
    each = size // first.count
    if each and (size, other) == (each * first.count, each * second.count):
        for inner in dict.fromkeys([each, *(n for n in range(1, min(each, 4096)) if each % n == 0)]):
            these, those = (
                np.arange(each * setting.count).reshape(-1, setting.count, inner)[:, setting.places].ravel()
                for setting in (first, second)
            )
            yield these, those
    if size < other and list(first.places) == list(second.places) == list(range(first.count)) != [0]:
        yield np.arange(size), np.arange(size)  # A class token or a stride has changed the number of tokens.
