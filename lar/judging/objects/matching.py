"""Suppressing a detector's duplicates, and matching the objects of two detectors."""

from typing import NamedTuple

import numpy as np

from lar.judging.objects.layout import LEAST_PIXELS, MOST_QUERIES, Proposals
from lar.tensors import Array

SAME_OBJECT = 0.5
"""The least overlap, as intersection over union, of two boxes around one object."""
SUPPRESSED = 0.45
"""The overlap above which the weaker of two objects of a class is a duplicate."""
AT_THRESHOLD, NEAR_TIE = 0.02, 0.05
"""Scores within these distances are at the threshold, or could have come in either order."""
LONG_LIST = 20
"""A list of this length may have been cut off between two objects that tie."""
_SAME_BOX = 0.8
_SUNK = 0.9
"""Scores that are mostly below this share of the other side's have sunk together."""
_MOST_CANDIDATES, _MOST_OBJECTS = 3000, 300
_FAINT = 0.1
_SCORE_SCALE, _OVERLAP_SCALE = 0.3, 0.5
"""Errors of these sizes are about as likely as not to lose an object."""


class Objects(NamedTuple):
    """What one side has found in a picture, the surest first."""

    rows: Array
    boxes: Array
    scores: Array
    labels: Array


class Detections(NamedTuple):
    """One side's objects, and what became of each."""

    objects: Objects
    is_shared: Array
    is_disputed: Array
    """The other side lacks it. An object that is neither shared nor disputed was a close call."""


class Match(NamedTuple):
    original: Detections
    other: Detections
    pairs: tuple[Array, Array]
    """The rows of the shared objects, on each side."""


def overlaps(one: Array, two: Array) -> Array:
    """Return the intersection over union of boxes along the last axis, which broadcast."""
    # Boxes without an area would not overlap with themselves.
    slack = 1e-6 * (1 + abs(one[..., 2:]))

    def area(low: Array, high: Array) -> Array:
        sides = np.maximum(high - low + slack, 0)
        return np.asarray(sides[..., 0] * sides[..., 1])

    both = area(np.maximum(one[..., :2], two[..., :2]), np.minimum(one[..., 2:], two[..., 2:]))
    return np.asarray(both / (area(one[..., :2], one[..., 2:]) + area(two[..., :2], two[..., 2:]) - both))


def find_objects(rows: Proposals) -> Objects:
    """Return the rows above the threshold, without the duplicates that anchors give."""
    scores, labels = rows.best()
    left = np.flatnonzero(scores > rows.threshold)
    left = left[np.argsort(-scores[left], kind="stable")][:_MOST_CANDIDATES]
    if rows.is_anchored:
        kept: list[int] = []
        while len(left) and len(kept) < _MOST_OBJECTS:
            kept.append(first := left[0])
            left = left[1:]
            is_near = overlaps(rows.boxes[first], rows.boxes[left]) > SUPPRESSED
            left = left[~(is_near & (labels[left] == labels[first]))]
        left = np.array(kept, int)
    return Objects(left, rows.boxes[left], scores[left], labels[left])


def match(original: Proposals, other: Proposals) -> Match:
    """Return which objects two sides share: those of one class that overlap by half, and agree in extras."""
    ours, theirs = find_objects(original), find_objects(other)
    shares = overlaps(ours.boxes[:, None], theirs.boxes)
    is_like = (ours.labels[:, None] == theirs.labels) & (shares >= SAME_OBJECT)
    first, second = _pair_up(np.where(is_like, -shares, np.inf))
    # Which of two neighbouring anchors wins must not matter.
    is_by_anchor = original.is_anchored and len(original) == len(other)
    twins = ours.rows[first] if is_by_anchor else theirs.rows[second]
    agree = _extras_error(original, ours.rows[first], other, twins) <= 1

    drift = float(np.median(theirs.scores[second] / ours.scores[first])) if len(first) else 1

    def settle(
        own: Proposals, objects: Objects, paired: Array, rival: Proposals, found: Objects, drift: float
    ) -> Detections:
        is_shared = np.isin(np.arange(len(objects.rows)), paired[agree])
        is_disputed = ~is_shared
        if len(unpaired := np.setdiff1d(np.arange(len(objects.rows)), paired)):
            is_disputed[unpaired] = ~_are_close_calls(own, objects, unpaired, rival, found, drift < _SUNK)
        return Detections(objects, is_shared, is_disputed)

    return Match(
        settle(original, ours, first, other, theirs, drift),
        settle(other, theirs, second, original, ours, 1 / drift),
        (ours.rows[first[agree]], theirs.rows[second[agree]]),
    )


def pair_rows(original: Proposals, other: Proposals) -> tuple[Array, Array]:
    """Return the rows of two sides that stand for each other, as many as the shorter side has."""
    if original.is_anchored and len(original) == len(other):
        return np.arange(len(original)), np.arange(len(other))
    (our_scores, our_labels), (their_scores, their_labels) = original.best(), other.best()
    our_order, their_order = (np.argsort(-each, kind="stable") for each in (our_scores, their_scores))
    ours, theirs = np.sort(our_order[:MOST_QUERIES]), np.sort(their_order[:MOST_QUERIES])
    distances = sum(abs(original.boxes[ours, None, n] - other.boxes[theirs, n]) for n in range(4))
    costs = distances / (abs(original.boxes).max(initial=0) or 1)
    costs += abs(our_scores[ours, None] - their_scores[theirs])
    if original.labels is not None:
        costs += our_labels[ours, None] != their_labels[theirs]
    first, second = _pair_up(costs + 1e-12 * abs(ours[:, None] - theirs))
    rest = slice(MOST_QUERIES, min(len(original), len(other)))
    return np.r_[ours[first], our_order[rest]], np.r_[theirs[second], their_order[rest]]


def smooth_error(original: Proposals, other: Proposals) -> tuple[float, float]:
    """Return the sum of the chances that each row's object is lost or made up, and the weight of the rows.

    Faint rows count too, in proportion to their scores, so that a few pictures give a steady figure.
    """
    first, second = pair_rows(original, other)
    (ours, our_labels), (theirs, their_labels) = original.best(), other.best()
    lone = np.r_[np.delete(ours, first), np.delete(theirs, second)]
    is_seen = np.maximum(ours[first], theirs[second]) > _FAINT
    first, second = first[is_seen], second[is_seen]
    ours, theirs = ours[first], theirs[second]
    errors = np.square((original.scores[first] - other.scores[second]) / _SCORE_SCALE).sum(1)
    if original.labels is not None:
        errors += np.where(our_labels[first] == their_labels[second], 0, np.square(ours / _SCORE_SCALE))
    errors += np.square((1 - overlaps(original.boxes[first], other.boxes[second])) / _OVERLAP_SCALE)
    errors += np.square(_extras_error(original, first, other, second))
    errors = np.r_[errors, np.square(np.maximum(lone - original.threshold, 0) / _SCORE_SCALE)]
    weights = np.maximum(np.r_[np.maximum(ours, theirs), lone] - _FAINT, 0)
    return float(weights @ -np.expm1(-np.nan_to_num(errors, nan=np.inf))), float(weights.sum())


def _pair_up(costs: Array) -> tuple[Array, Array]:
    """Return rows and columns in pairs, taking the cheapest first, and none whose cost is infinite."""
    rows, columns = np.arange(costs.shape[0]), np.arange(costs.shape[1])
    found = [np.empty((2, 0), int)]
    while costs.size:
        # A row and a column that are each other's cheapest would be taken in any case.
        best, own = costs.argmin(1), np.arange(len(rows))
        is_taken = (costs.argmin(0)[best] == own) & np.isfinite(costs[own, best])
        if not is_taken.any():
            break
        found.append(np.stack([rows[is_taken], columns[best[is_taken]]]))
        costs = np.delete(costs[~is_taken], best[is_taken], 1)
        rows, columns = rows[~is_taken], np.delete(columns, best[is_taken])
    first, second = np.hstack(found)
    return first, second


def _extras_error(original: Proposals, first: Array, other: Proposals, second: Array) -> Array:
    """Return how far the extras of pairs of rows differ, where 1 makes them another object."""
    ours, theirs = original.extras[first], other.extras[second]
    if not ours.size:
        return np.zeros(len(first))
    boxes = original.boxes[first]
    if original.prototypes is not None:
        ours, theirs = original.masks(first, boxes), other.masks(second, boxes)
    allowed = 0.5 * np.maximum(np.linalg.norm(ours, axis=1), 0.4)
    # Keypoints may each be off by a tenth of their box's diagonal.
    reach = 0.1 * np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1) * np.sqrt(ours.shape[1] / 3)
    allowed = np.where(ours.max(1) > LEAST_PIXELS, np.maximum(reach, 1), allowed)
    return np.asarray(np.linalg.norm(ours - theirs, axis=1) / allowed)


def _are_close_calls(
    own: Proposals, objects: Objects, which: Array, rival: Proposals, found: Objects, has_sunk: bool
) -> Array:
    """Return which of some objects the rival has failed to find by a hair.

    It may have a row much like the object, which has lost to the threshold, to another class or to a
    neighbour. A list without faint rows cannot show that, so there it is enough to be near a limit.
    If the rival's scores have sunk together, it is no chance that one has lost to the threshold.
    """
    scores, (rival_best, _) = objects.scores[which], rival.best()
    is_blind = own.labels is not None and not ((rival_best > 0) & (rival_best <= own.threshold)).any()
    is_close = scores <= own.threshold + (NEAR_TIE if is_blind and not has_sunk else AT_THRESHOLD / 2)
    if not own.is_anchored and len(own) == len(rival) >= (2 if own.is_top_k else LONG_LIST):
        last = own.best()[0].min(), rival_best.min()
        is_last = (scores <= min(last) + AT_THRESHOLD / 2) & (scores >= max(last) - AT_THRESHOLD / 2)
        if len(own) < LONG_LIST:
            # One that has only moved or changed its class would be too large a part of a short list.
            is_last &= overlaps(objects.boxes[which], rival.boxes[rival_best.argmin()]) == 0
        is_close |= is_last & (is_last.sum() <= max(len(own) / 10, 1))
    is_free = rival_best > (own.threshold if has_sunk else -np.inf)
    is_free[found.rows] = rival.is_anchored
    for number, index in enumerate(which):
        box, label = objects.boxes[index], objects.labels[index]
        offered = rival.scores_of(label)
        is_near = is_free & (offered >= scores[number] - NEAR_TIE) & (offered >= rival_best - 2 * NEAR_TIE)
        is_close[number] |= (overlaps(box, rival.boxes[is_near]) >= _SAME_BOX).any()
        if own.overlap_limit is not None:
            stronger = objects.boxes[:index][objects.labels[:index] == label]
            is_close[number] |= (abs(overlaps(box, stronger) - own.overlap_limit) <= AT_THRESHOLD).any()
    return is_close
