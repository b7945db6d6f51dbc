"""Random arrivals, and the queue that they would form before some callers. Times are in any one unit."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lar.tensors import Array

MAX_DRAWN = 100_000
STREAKS = 20
"""A simulation takes its requests in streaks of this share of the measured ones, which keeps slow spells."""


def arrivals(gap: float, count: int, seed: int) -> Iterator[int]:
    """Yield without end the times of a Poisson process with this mean gap, from 0.

    Each `count` arrivals take exactly `count` gaps. Otherwise a seed's luck would make every run with that
    seed lighter or heavier than its rate.
    """
    random, size, start = np.random.default_rng(seed), min(count, MAX_DRAWN), 0.0
    while True:
        gaps = random.exponential(size=size)
        gaps *= size * gap / gaps.sum()
        yield from map(round, (start + np.cumsum(gaps) - gaps).tolist())
        start += size * gap


def waits(due: Array, costs: Array, callers: int) -> Array:
    """Return how long each request waits, if it goes in its turn to the caller that is free first."""
    if callers == 1:  # Lindley's recursion, solved.
        ahead = np.cumsum(costs) - costs - due
        return np.asarray(ahead - np.minimum.accumulate(ahead))
    free, starts = [float(due[0])] * callers, np.empty(len(due))
    for first in range(0, len(due), MAX_DRAWN):  # As lists, all at once would take many times their memory.
        part, begun = slice(first, first + MAX_DRAWN), []
        for arrival, cost in zip(due[part].tolist(), costs[part].tolist(), strict=True):
            start = arrival if arrival > free[0] else free[0]
            heapq.heapreplace(free, start + cost)
            begun.append(start)
        starts[part] = begun
    return np.asarray(starts - due)


def core_times(starts: Array, lengths: Array, cores: int) -> Array:
    """Return how long each run has had a core, if the runs that overlap share the cores evenly."""
    moments = np.concatenate([starts, starts + lengths])
    order, had = np.argsort(moments, kind="stable"), np.zeros(len(moments))
    running = np.cumsum(np.where(order < len(starts), 1, -1))[:-1]
    had[order[1:]] = np.cumsum(np.diff(moments[order]) * (cores / np.maximum(running, cores)))
    return had[len(starts) :] - had[: len(starts)]


class Service(NamedTuple):
    """What some measured requests took, from the moment that a caller was free for each."""

    busy: Array
    """Until the caller was free again."""
    answer: Array
    """Until the answer, which for a language model is the first token."""
    callers: int

    def simulate(self, gap: float, requests: int, runs: int) -> Array:
        """Return the latencies of simulated runs, a row for each, with new arrivals at this mean gap."""
        random, known = np.random.default_rng(0), len(self.busy)
        streak = min(requests, max(1, known // STREAKS))
        latencies = np.empty((runs, requests))
        for row in latencies:
            firsts = random.integers(known, size=(-(-requests // streak), 1))
            drawn = (firsts + np.arange(streak)).ravel()[:requests] % known
            due = np.cumsum(random.exponential(gap, requests))
            row[:] = waits(due, self.busy[drawn], self.callers) + self.answer[drawn]
        return latencies
