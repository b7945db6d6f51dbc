"""The highest rate at which a simulated queue keeps to a limit on its p99."""

import math
from collections.abc import Callable

import numpy as np

from lar.timing.load.figures import P99
from lar.timing.load.luck import Luck
from lar.timing.load.queueing import Service

MOST_LOAD = 0.95
"""Closer to full load, no run of a usual length could show that the queue does not keep growing."""
HALVINGS = 9
LONG_RUN, SHORT_RUNS = 20_000, 40
MARGIN = 1.1
"""A real run is planned for a p99 this many times the simulated one, or every other one would miss."""


def full_rate(service: Service) -> float:
    """Return the requests a second that the callers answer if they are never idle."""
    return service.callers * 1e9 / float(service.busy.mean())


def highest_rate(service: Service, max_p99_ms: float) -> float:
    """Return the rate at which the p99 of a long run meets the limit, or 0 if it is above that at any."""

    def p99(rate: float) -> float:
        return float(np.quantile(service.simulate(1e9 / rate, LONG_RUN, 1), P99))

    return _highest(p99, max_p99_ms * 1e6, MOST_LOAD * full_rate(service))


def provable_rate(service: Service, max_p99_ms: float, requests: Callable[[float], int]) -> float:
    """Return the highest rate that a run would likely confirm, given its `requests` at each rate, or 0."""

    def likely_bound(rate: float) -> float:
        luck = Luck(service, rate, requests(rate), SHORT_RUNS)
        return luck.interval(MARGIN * luck.typical(P99), P99)[1]

    most = highest_rate(service, max_p99_ms)
    return most and _highest(likely_bound, max_p99_ms * 1e6, most)


def _highest(latency_at: Callable[[float], float], limit: float, most: float) -> float:
    """Bisect for the highest rate within the limit, and round it down to three digits."""
    low, high = 0.0, most
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        if latency_at(middle) <= limit:
            low = middle
        else:
            high = middle
    if not low:
        return 0
    step = 10 ** (math.floor(math.log10(low)) - 2)
    return float(f"{low // step * step:.3g}")
