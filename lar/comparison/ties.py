"""Outputs that are sorted by a score, whose rows may come in either order where the scores tie."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lar.comparison.movement import is_chosen
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.tensors import Array, Discrepancy, Tolerance, Value

MAX_TIED = 1000
"""Pairing the rows of a tie takes the square of their number."""
_TIE = 0.1
"""Scores tie within this share of the tolerance's limit."""

Pairs = Mapping[str, tuple[Value, Value]]


def with_ties_in_order(model: Model, pairs: Pairs, tolerance: Tolerance) -> dict[str, tuple[Value, Value]]:
    """Return the expected and actual outputs, with the actual rows of tied scores in the expected order.

    A row moves as a whole, in all outputs that a TopK or a NonMaxSuppression has had a part in. So a box that
    no longer goes with its score still differs.
    """
    arrays = {
        name: (e, g)
        for name, (e, g) in pairs.items()
        if isinstance(e, np.ndarray) and isinstance(g, np.ndarray) and e.shape == g.shape and e.size > 1
        if e.dtype.kind in "fiub" and g.dtype.kind in "fiub"
    }
    if not isinstance(model, GraphModel) or model.is_stepped or _agree(arrays, tolerance):
        return dict(pairs)
    chosen = {name: pair for name, pair in arrays.items() if is_chosen(model.graph.tensors[name])}
    found = dict(pairs)
    for leading in dict.fromkeys(e.shape[: n + 1] for e, _ in chosen.values() for n in range(e.ndim)):
        group = {name: pair for name, pair in chosen.items() if pair[0].shape[: len(leading)] == leading}
        if leading[-1] > 1 and not _agree(group, tolerance):
            ordered = _ordered(group, leading, _TIE * tolerance.rounding)
            if _agree(ordered, tolerance):
                found |= ordered
    return found


def _agree(pairs: Pairs, tolerance: Tolerance) -> bool:
    return all(Discrepancy(tolerance).add(*pair).passed for pair in pairs.values())


def _ordered(group: Mapping[str, tuple[Array, Array]], leading: Sequence[int], tie: float) -> Pairs:
    """Return the group with its ties in order, given the shape up to and with the sorted axis."""

    def table(value: Array) -> Array:
        return value.reshape(int(np.prod(leading[:-1])), leading[-1], -1)

    expected, actual = (
        np.concatenate([table(pair[side]) for pair in group.values()], 2, dtype=float) for side in (0, 1)
    )
    widths = [table(e).shape[2] for e, _ in group.values()]
    is_float = np.repeat([e.dtype.kind == "f" for e, _ in group.values()], widths)
    is_alone = np.repeat(np.equal(widths, 1), widths)[is_float]
    order = np.tile(np.arange(leading[-1]), (len(expected), 1))
    with np.errstate(all="ignore"):
        for item, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
            for rows in _ties(_scores(wanted[:, is_float], got[:, is_float], is_alone, tie), tie):
                order[item, rows] = rows[_nearest(wanted[rows], got[rows])]
    return {
        name: (e, np.take_along_axis(table(g), order[..., None], 1).reshape(g.shape))
        for name, (e, g) in group.items()
    }


def _scores(wanted: Array, got: Array, is_alone: Array, tie: float) -> Array:
    """Return the columns that the rows may be sorted by. `is_alone` marks those that are a whole output.

    Among a few rows, a box's side may be sorted by chance, but it is then out of order on the other side.
    """
    falls, rises = (_is_sorted(sign * wanted, tie) for sign in (1, -1))
    is_label = (wanted == wanted[0]).all(0) & (wanted[0] % 1 == 0)
    is_sorted = (falls | rises) & ~is_label
    if (is_sorted & is_alone).any():
        return wanted[:, is_sorted & is_alone]
    on_both_sides = (falls & _is_sorted(got, tie)) | (rises & _is_sorted(-got, tie))
    return wanted[:, is_sorted & (on_both_sides | ((wanted >= 0) & (wanted <= 1)).all(0))]


def _is_sorted(columns: Array, tie: float) -> Array:
    return np.asarray((np.diff(columns, axis=0) <= tie * abs(columns[1:])).all(0))


def _ties(scores: Array, tie: float) -> Iterator[Array]:
    """Yield each run of rows that tie in all these columns."""
    if scores.size:
        starts = np.flatnonzero((abs(np.diff(scores, axis=0)) > tie * abs(scores[1:])).any(1)) + 1
        yield from (rows for rows in np.split(np.arange(len(scores)), starts) if 1 < len(rows) <= MAX_TIED)


def _nearest(wanted: Array, got: Array) -> list[int]:
    """Return, for each wanted row, the nearest of the others that is still free."""
    free, taken = list(range(len(got))), []
    for row in wanted:
        taken.append(free.pop(int(abs(got[free] - row).max(1).argmin())))
    return taken
