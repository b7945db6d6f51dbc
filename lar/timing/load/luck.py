"""How far a run's percentiles may be from those of an endless run.

Slow requests come in bunches, each from one burst of arrivals. A run that has met no bad burst cannot tell so
from its own latencies: at 70% load, an interval from 1,000 of those alone misses the p99 a third of the time.
But the arrivals are lar's own, so their luck can be simulated, with the times that the runs have taken.
"""

import math

import numpy as np

from lar import stats
from lar.tensors import Array
from lar.timing.load.queueing import Service

MAX_SIMULATED = 5000
LEAD_IN = 500
"""A real run starts with an empty queue, which an endless one has long forgotten."""


class Luck:
    """Simulated runs of so many requests at a rate."""

    def __init__(self, service: Service, rate: float, requests: int, runs: int = 100) -> None:
        length = min(requests, MAX_SIMULATED)
        self._service = service
        self._power = math.sqrt(length / requests)  # Luck evens out in a run longer than the simulated ones.
        self._usual = service.simulate(1e9 / rate, LEAD_IN + length, runs)[:, LEAD_IN:]
        # The measured runs may have been lucky too. Near full load, a little more work is much more waiting.
        mean, interval = stats.mean(service.busy)
        doubt = interval[1] / mean - 1 if interval and mean else 0
        doubt *= math.sqrt(len(service.busy) / requests)
        slower = Service(service.busy * (1 + doubt), service.answer * (1 + doubt), service.callers)
        self._slow = slower.simulate(1e9 / rate, LEAD_IN + length, runs)[:, LEAD_IN:]

    def typical(self, share: float) -> float:
        """Return a quantile of all simulated requests."""
        return float(np.quantile(self._usual, share))

    def interval(self, value: float, share: float) -> tuple[float, float]:
        """Return the 95% interval of a quantile for which one run has given this value, in nanoseconds."""
        truth, down, up = self._spread(self._usual, share)
        slow_truth, _, slow_up = self._spread(self._slow, share)
        # The first of each pair holds if the simulation is amiss, and the second if the run had rare luck.
        low, high = min(value / up, truth * down), max(value + truth * (1 - down), slow_truth * slow_up)
        # A simulation knows only of the slow runs that were met.
        if (alone := stats.percentile(self._service.answer, share)) and alone.interval:
            high += alone.interval[1] - alone.value
        return max(low, float(self._service.answer.min())), high  # No luck beats the quickest run.

    def _spread(self, runs: Array, share: float) -> tuple[float, float, float]:
        """Return the quantile of all runs, and the factors from it to that of a lucky and an unlucky one."""
        truth = max(1.0, float(np.quantile(runs, share)))
        lucky, unlucky = np.quantile(np.quantile(runs, share, axis=1), [0.025, 0.975]).tolist()
        return truth, min(1, max(1, lucky) / truth) ** self._power, max(1, unlucky / truth) ** self._power
