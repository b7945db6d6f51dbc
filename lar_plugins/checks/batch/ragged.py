"""Finding an item in an output whose extent depends on the data, as a list of objects or a speech does."""

from collections.abc import Collection, Iterator

import numpy as np

from lar.tensors import Array, Discrepancy, Tolerance, Value
from lar_plugins.checks.batch.layout import Setting, nearest_parts

SELECTING = ("NonMaxSuppression", "NonZero", "Compress", "Unique")
MAX_PAIRS = 2**24

Pair = tuple[Value, Value]


def own_values(
    one: Value, other: Value, settings: tuple[Setting, Setting], tolerance: Tolerance, ops: Collection[str]
) -> tuple[Pair, bool] | None:
    """Return an item's values of an output in two settings, and whether the output has no axis for items.

    `ops` are the model's types of operator, which tell what an output's extent may depend on.
    """
    first, second = settings
    if isinstance(one, list) and isinstance(other, list):
        if (len(one), len(other)) != (first.count, second.count):
            return None
        return ([one[n] for n in first.places], [other[n] for n in second.places]), False
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and first.count == 1:
        one = _unsqueezed(one, other.shape, second.count)
    parts = nearest_parts(one, other, settings, tolerance)
    plain = parts and ((parts.expected, parts.actual), parts.is_whole)
    if (parts and parts.discrepancy.passed) or len(second.places) > 1:
        return plain
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and one.ndim == other.ndim > 0):
        return plain
    pairs: list[tuple[Array, Array]] = []
    if parts and not parts.is_whole and "Loop" in ops:
        pairs += _before_filler(parts.expected, parts.actual)
    pairs += _before_padding(one, other, settings)
    if any(op in ops for op in SELECTING) and one.shape[1:] == other.shape[1:] and one.dtype.kind in "fiu":
        pairs += _among_rows(one, other, settings)
    measured = [(Discrepancy(tolerance).add(*pair), pair) for pair in pairs]
    if plain and parts and not parts.is_whole:
        measured.append((parts.discrepancy, (parts.expected, parts.actual)))
    best = min(measured, key=lambda each: (not each[0].passed, each[0].noise_ratio), default=None)
    return (best[1], False) if best else plain


def _unsqueezed(lone: Array, shape: tuple[int, ...], items: int) -> Array:
    """Return a lone item's output with the first axis that a Squeeze of all axes of 1 has taken from it."""
    return lone[None] if shape == (items, *lone.shape) else lone


def _before_filler(own: Array, other: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the steps that a loop has filled for the item alone. In a batch it runs until all have ended."""
    if own.ndim > 1 and own.size:
        steps = np.moveaxis(own, 1, 0).reshape(own.shape[1], -1)
        if (filled := np.flatnonzero((steps != steps[-1, 0]).any(1))).size and filled[-1] + 1 < len(steps):
            yield own[:, : filled[-1] + 1], other[:, : filled[-1] + 1]


def _before_padding(
    one: Array, other: Array, settings: tuple[Setting, Setting]
) -> Iterator[tuple[Array, Array]]:
    """Yield the start of an item that is padded to the longest. Filters let its end see the padding."""
    first, second = settings
    longer = [axis for axis in range(1, one.ndim) if one.shape[axis] != other.shape[axis]]
    if (len(one), len(other)) == (first.count, second.count) and len(longer) == 1:
        start = np.arange((min(one.shape[longer[0]], other.shape[longer[0]]) + 1) // 2)
        if one.shape[longer[0]] < other.shape[longer[0]]:
            yield (
                one[list(first.places)].take(start, longer[0]),
                other[list(second.places)].take(start, longer[0]),
            )


def _among_rows(one: Array, other: Array, settings: tuple[Setting, Setting]) -> Iterator[tuple[Array, Array]]:
    """Yield the rows of the item alone, each with the nearest of the batch's, which lists those of all items.

    A column may hold the item's number.
    """
    first, second = settings
    if not 0 < one.size * len(other) <= MAX_PAIRS:
        return
    own, rows = one.reshape(len(one), -1), other.reshape(len(other), -1)
    choices = [(own, rows)]
    for column in dict.fromkeys((0, own.shape[1] - 1)) if own.shape[1] > 1 else ():
        if all(np.isin(s[:, column], range(each.count)).all() for s, each in ((own, first), (rows, second))):
            sides = (s[s[:, column] == each.places[0]] for s, each in ((own, first), (rows, second)))
            mine, theirs = (np.delete(side, column, 1) for side in sides)
            choices.append((mine, theirs))
    for mine, theirs in choices:
        if len(mine) and len(theirs):
            with np.errstate(all="ignore"):
                distances = np.abs(mine[:, None].astype(np.float32) - theirs[None].astype(np.float32)).sum(2)
            yield mine, theirs[np.nan_to_num(distances).argmin(1)]
