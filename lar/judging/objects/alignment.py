"""Arranging the rows of two detectors whose order is free, so that their values can be compared."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lar.judging.objects.layout import ROUNDING, ObjectLayout, Proposals, numbers
from lar.judging.objects.matching import LONG_LIST, SAME_OBJECT, match, overlaps, pair_rows
from lar.judging.task import Values
from lar.tensors import Array

_NONE = np.empty(0, int)


def reordered(
    layout: ObjectLayout, original: Values, other: Values, items: Sequence[tuple[Proposals, Proposals]]
) -> Values:
    """Return the other's outputs with their rows in the original's order, if their shapes are the same."""
    ours, theirs = numbers(original), numbers(other)
    if any(ours[name].shape != theirs[name].shape for name in layout.outputs):
        return other
    truth, source = _by_row(layout, ours), _by_row(layout, theirs)
    result = {name: rows.copy() for name, rows in source.items()}
    for one, two in items:
        if not np.array_equal(one.places, two.places):
            return other
        first, second = pair_rows(one, two)
        cut = one.places[first[_tie_at_the_cut(one, first, two, second)]]
        for name, rows in result.items():
            rows[one.places[first]] = source[name][two.places[second]]
            rows[cut] = truth[name][cut]
    return {name: rows.reshape(theirs[name].shape) for name, rows in result.items()}


def objects_alone(
    layout: ObjectLayout, original: Values, other: Values, items: Sequence[tuple[Proposals, Proposals]]
) -> tuple[Values, Values]:
    """Return each side's rows of the objects, or their faint rows in pairs if there are no objects.

    The faint rows that fill a list are other ones after any change, and would drown the objects' noise.
    An object that one list lacks is there with a score of 0.
    """
    pairs, lone = [], ([_NONE], [_NONE])
    for one, two in items:
        if one.labels is None:
            first, second = pair_rows(one, two)
            is_object = np.maximum(one.best()[0][first], two.best()[0][second]) > one.threshold
            first, second = first[is_object], second[is_object]
        else:
            *found, (first, second) = match(one, two)
            for rows, own, places in zip((one, two), found, lone, strict=True):
                places.append(rows.places[own.objects.rows[own.is_disputed]])
        pairs.append([one.places[first], two.places[second]])
    if not any(map(len, [*(first for first, _ in pairs), *lone[0], *lone[1]])):
        pairs = [
            [one.places[a], two.places[b]] for one, two in items for a, b in [_pair_faint_rows(one, two)]
        ]
    tables = [_by_row(layout, numbers(values)) for values in (original, other)]

    def taken(side: int, places: Iterable[Array]) -> dict[str, Array]:
        chosen = np.concatenate([_NONE, *places])
        return {name: rows[chosen] for name, rows in tables[side].items()}

    missed, added = taken(0, lone[0]), taken(1, lone[1])
    unmissed, unadded = (layout.unscored(each, original) for each in (missed, added))
    sides = []
    for side, rest in enumerate([(missed, unadded), (unmissed, added)]):
        pieces = taken(side, (pair[side] for pair in pairs)), *rest
        joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in layout.by_row}
        joined[layout.outputs[0]] = layout.tidied(joined[layout.outputs[0]], original)
        # The number of objects is for the task to judge.
        sides.append(
            {name: joined[name][None] if name in joined else original[name] for name in layout.outputs}
        )
    return sides[0], sides[1]


def _pair_faint_rows(one: Proposals, two: Proposals) -> tuple[Array, Array]:
    """Return the pairs of rows that have one box, or all pairs if too few do for that to be chance."""
    first, second = pair_rows(one, two)
    is_same = overlaps(one.boxes[first], two.boxes[second]) >= SAME_OBJECT
    if one.labels is not None and two.labels is not None:
        is_same &= one.labels[first] == two.labels[second]
    return (first[is_same], second[is_same]) if is_same.sum() > len(first) / 3 else (first, second)


def _by_row(layout: ObjectLayout, arrays: dict[str, Array]) -> dict[str, Array]:
    first = arrays[layout.outputs[0]]
    count = first.size // first.shape[-1]
    rank = 2 if first.ndim > 2 else 1
    return {n: arrays[n].reshape(count, math.prod(arrays[n].shape[rank:])) for n in layout.by_row}


def _tie_at_the_cut(one: Proposals, first: Array, two: Proposals, second: Array) -> Array:
    """Return which pairs are two different rows that have tied for the last places of a long list."""
    if one.labels is None or two.labels is None or len(one) < LONG_LIST:
        return np.zeros(len(first), bool)
    scores = np.stack([one.scores[first, 0], two.scores[second, 0]])
    is_last = np.isclose(scores, scores[0].min(), rtol=ROUNDING, atol=2e-7).all(0)
    is_other = overlaps(one.boxes[first], two.boxes[second]) < (1 + SAME_OBJECT) / 2
    is_cut = is_last & (is_other | (one.labels[first] != two.labels[second]))
    return np.asarray(is_cut & (is_cut.sum() <= len(one) / 2))
