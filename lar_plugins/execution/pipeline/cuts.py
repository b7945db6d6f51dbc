"""Cutting a row of costs into stages."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from lar.tensors import Array

SLACK = 0.1
"""How much dearer than need be the dearest stage may get, for the sake of narrower cuts."""


def choose_cuts(costs: Sequence[int], widths: Sequence[float], count: int) -> list[int]:
    """Return the position at which each of `count` stages starts. `widths[i]` prices a cut before item i.

    Of the splits within SLACK of the best balance, this is the narrowest, and of those the most even.
    Widths are multiples of 0.5, and an infinite one forbids a cut. Enough must be finite.
    """
    ends = np.concatenate([[0], np.cumsum(costs, dtype=np.float64)])
    prices = np.array([0, *widths[1:]], np.float64)
    limit = _least_bottleneck(ends, np.isfinite(prices), count) * (1 + SLACK)

    # best[s, i] is the price of the first i items in s stages.
    best = np.full((count + 1, len(ends)), np.inf)
    best[0, 0] = 0
    starts = np.zeros(best.shape, np.int64)
    for stop in range(1, len(ends)):
        first = int(np.searchsorted(ends, ends[stop] - limit))
        if first < stop:
            # The squared shares add up to at most 1, so they only ever break ties.
            unevenness = ((ends[stop] - ends[first:stop]) / ends[-1]) ** 2 / 4
            options = best[:-1, first:stop] + prices[first:stop] + unevenness
            best[1:, stop], starts[1:, stop] = options.min(axis=1), first + options.argmin(axis=1)
    cuts = [len(costs)]
    for stages in range(count, 0, -1):
        cuts.append(int(starts[stages, cuts[-1]]))
    return cuts[:0:-1]


def _least_bottleneck(ends: Array, is_allowed: Array, count: int) -> int:
    """Return the least possible cost of the dearest stage.

    Further cuts never make a stage dearer, so it is enough to get by with at most `count` stages.
    """
    stops = ends[np.append(is_allowed, True)]

    def suffices(limit: int) -> bool:
        reached = 0.0
        for _ in range(count):
            reached = stops[np.searchsorted(stops, reached + limit, "right") - 1]
        return bool(reached == ends[-1])

    return bisect_left(range(int(ends[-1]) + 1), True, key=suffices)
