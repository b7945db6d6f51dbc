"""The latency when the machine is calm.

A shared machine has spells of seconds in which everything is slower. No interval within one spell shows that,
so medians from two processes cannot be held against each other. Noise only ever adds time, though, so the
best of many short bursts can.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np

from lar import Run, stats
from lar.timing.measure import burst_median_ms, iterations_overlap
from lar_plugins.performance.benchmark.calibration import CALIBRATION

BURST_RUNS, MAX_BURST_S = 10, 1
REST_S = 0.02
"""An idle core may be moved to a better place."""
QUICK_LOAD_MS = 100
"""A model that loads this fast gets a fresh session for each burst."""
MIN_UNCERTAINTY = 0.02


def least_level(levels: Sequence[float]) -> stats.Estimate:
    """Return the least level as an estimate, which is more certain the closer the next two came."""
    best = sorted(levels)[:3]
    return stats.around(best[0], max(MIN_UNCERTAINTY, (best[-1] / best[0] - 1) / 2))


class BestBurst:
    """The least median of any short stretch of runs."""

    def __init__(self, run: Run) -> None:
        """Take the first levels from the timed runs."""
        self._run, times = run, np.asarray(run.progress.latencies_ns)
        least = max(BURST_RUNS, 2 * len(run.inputs.sets))
        blocks = np.array_split(times, min(stats.BLOCKS, max(1, len(times) // least)))
        self._levels_ms = [stats.median(block).value / 1e6 for block in blocks]

    @property
    def latency(self) -> stats.Estimate:
        return least_level(self._levels_ms)

    def sample_while(self, is_open: Callable[[], bool], seconds: float) -> None:
        run, pace = self._run, self._run.pace
        # A burst is plain calls by one caller, which would be unlike the timed runs of any other executor.
        if run.executor.flag or iterations_overlap(run):
            return
        deadline = pace.clock.now() + seconds
        while pace.clock.now() < deadline and is_open():
            if (run.model.load_ms or 0) < QUICK_LOAD_MS:
                run.model.release()
            pace.clock.sleep(REST_S)
            infer, calibration = run.model.inference(), run.stash[CALIBRATION]
            with calibration.beside_burst(run) if calibration else nullcontext():
                self._levels_ms.append(burst_median_ms(pace, infer, run.inputs.sets, BURST_RUNS, MAX_BURST_S))
