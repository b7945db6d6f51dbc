"""How fast the machine was while a run was timed, so that a busy day is not taken for a slow model.

A fixed piece of work is timed between the runs. It is a checksum from zlib, as that comes with neither
onnxruntime nor numpy: an upgrade that slows the model must not slow its yardstick too.
"""

import math
import zlib
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from lar import Key, Option, Run, hookimpl, stats
from lar.timing.measure import iterations_overlap
from lar.timing.starvation import LEAST_CPU_NS, CpuCounters, Starvation

WORK = "crc32 of 128 kB"
"""Calibrations of different work are not compared, so change this name along with the work."""
_BLOCK, _BLOCKS = bytes(range(256)) * 16, 32
EVERY_S = 0.025
LEAST_SAMPLES = 9
LEAST_CPU_OF_BASELINE_NS = 5 * 10**6
"""Even a short run notes that it has waited, as its times would hide a later regression."""

CALIBRATION: "Key[Calibration | None]" = Key(lambda: None)


class MachineSpeed(NamedTuple):
    """The report's `calibration`."""

    work: str
    median_us: float
    calm_us: float
    """The time of the work in the calmest stretch."""
    starved_percent: float
    """The share of their time for which the timed runs waited for a core."""
    calm_starved_percent: float
    """The least such share, of those runs or of a burst after them."""

    @classmethod
    def of_report(cls, report: Mapping[str, Any]) -> "MachineSpeed | None":
        """Return a report's calibration, or None if it has none of this work."""
        if not (stored := report.get("calibration")) or stored["work"] != WORK:
            return None
        speed = cls(WORK, *(float(stored[name]) for name in cls._fields[1:]))
        if not 0 < speed.calm_us <= speed.median_us < math.inf:
            raise ValueError
        if not 0 <= speed.calm_starved_percent <= speed.starved_percent <= 100:
            raise ValueError
        return speed


class Calibration(Option):
    """It takes about 0.3% of the time between the runs, and none of their latency."""

    def __init__(self) -> None:
        self._timed_ns: list[int] = []
        self._later_ns: list[int] = []
        """The samples beside the bursts that follow the timed runs."""
        self._due = self._starved = self._calm_starved = 0.0

    def lar_configure(self, run: Run) -> None:
        run.stash[CALIBRATION] = self

    @hookimpl(wrapper=True)
    def lar_execute(self, run: Run) -> Generator[None, Any, Any]:
        if run.executor.is_remote:  # The runs are on other machines.
            return (yield)
        # Beside other callers, it would measure lar's own load. So it is taken before them and after.
        if iterations_overlap(run) or run.executor.flag:
            self._due = math.inf
            self._timed_ns += (_time_work(run) for _ in range(LEAST_SAMPLES // 2))
        start = CpuCounters.now()
        result = yield
        least_ns = LEAST_CPU_NS if run.flags["baseline"] else LEAST_CPU_OF_BASELINE_NS
        self._starved = self._calm_starved = Starvation.between(start, CpuCounters.now(), least_ns).share
        self._timed_ns += [_time_work(run) for _ in range(LEAST_SAMPLES - len(self._timed_ns))]
        self._store(run)
        return result

    def lar_after_iteration(self, run: Run) -> None:
        if self._due < math.inf and (now := run.pace.clock.now()) >= self._due:
            self._timed_ns.append(_time_work(run))
            self._due = now + EVERY_S

    @contextmanager
    def beside_burst(self, run: Run) -> Iterator[None]:
        start = CpuCounters.now() if self._calm_starved else None
        yield
        if start:
            starved = Starvation.between(start, CpuCounters.now(), least_cpu_ns=1).share
            self._calm_starved = min(self._calm_starved, starved)
        if self._timed_ns:
            self._later_ns.append(_time_work(run))
            self._store(run)

    def _store(self, run: Run) -> None:
        if (calm_ns := stats.quantile(self._timed_ns + self._later_ns, 0.1)) > 0:
            median_ns = max(calm_ns, stats.quantile(self._timed_ns, 0.5))
            speed = MachineSpeed(
                WORK, median_ns / 1e3, calm_ns / 1e3, 100 * self._starved, 100 * self._calm_starved
            )
            run.report["calibration"] = speed._asdict()


def _time_work(run: Run) -> int:
    zlib.crc32(_BLOCK)  # The model has pushed its tables out of the cache.
    start = run.pace.clock.now_ns()
    for _ in range(_BLOCKS):
        zlib.crc32(_BLOCK)
    return run.pace.clock.now_ns() - start
