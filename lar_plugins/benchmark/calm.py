"""The latency when the machine is calm.

A shared machine has spells of seconds in which everything is slower. No interval within one spell shows that,
so medians from two processes cannot be held against each other. Noise only ever adds time, though, so the
best of many short bursts can.
"""

import time
from collections.abc import Callable

import numpy as np

from lar import Run, stats

SHARE_OF_MAX_TIME, MAX_SECONDS = 0.3, 3
BURST_RUNS, MAX_BURST_S = 10, 1
REST_S = 0.02
"""An idle core may be moved to a better place."""
QUICK_LOAD_MS = 100
"""A model that loads this fast gets a fresh session for each burst."""
MIN_UNCERTAINTY = 0.02


class Calm:
    def __init__(self, run: Run) -> None:
        """It starts from the timed runs."""
        self._run, times = run, np.asarray(run.latencies_ns)
        least = max(BURST_RUNS, 2 * len(run.input_sets))
        blocks = np.array_split(times, min(stats.BLOCKS, max(1, len(times) // least)))
        self._levels_ms = [stats.median(block).value / 1e6 for block in blocks]

    @property
    def latency(self) -> stats.Estimate:
        """It is the more certain, the closer the next two bursts came."""
        best = sorted(self._levels_ms)[:3]
        return stats.around(best[0], max(MIN_UNCERTAINTY, (best[-1] / best[0] - 1) / 2))

    def sample(self) -> None:
        self.sample_while(lambda: True, min(MAX_SECONDS, SHARE_OF_MAX_TIME * self._run.pace.limits.seconds))

    def sample_while(self, is_open: Callable[[], bool], seconds: float) -> None:
        model, deadline = self._run.model, time.perf_counter() + seconds
        # A burst has one caller and no pipeline, which would be unlike the timed runs.
        while not self._run.pace.overlaps and time.perf_counter() < deadline and is_open():
            if (model.load_ms or 0) < QUICK_LOAD_MS:
                model.release()
            time.sleep(REST_S)
            self._levels_ms.append(self._burst())

    def _burst(self) -> float:
        """The median of a few runs, in milliseconds. Each input set has an equal part in it."""
        infer, delay, times = self._run.model.inference(), self._run.pace.delay_seconds, list[float]()
        while len(times) < BURST_RUNS and sum(times) < MAX_BURST_S:
            for inputs in self._run.input_sets:
                if delay:
                    time.sleep(delay)
                start = time.perf_counter()
                infer(inputs)
                times.append(time.perf_counter() - start)
        return 1e3 * stats.quantile(times, 0.5)
