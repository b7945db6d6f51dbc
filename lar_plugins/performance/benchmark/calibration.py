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
from lar_plugins.performance.benchmark.handover import handover_ns

WORK = "crc32 of 128 kB"
"""Calibrations of different work are not compared, so change this name along with the work."""
_BLOCK, _BLOCKS = bytes(range(256)) * 16, 32
EVERY_S = 0.025
HANDOVER_SHARE = 0.005
"""Of the time between the runs. It takes ten times as long on a busy machine, so it has no fixed period."""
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
    handover_us: float = 0
    """The median time to pass data between two cores, or 0 if the runs did not or that is unknown."""
    calm_handover_us: float = 0

    @classmethod
    def of_report(cls, report: Mapping[str, Any]) -> "MachineSpeed | None":
        """Return a report's calibration, or None if it has none of this work."""
        if not (stored := report.get("calibration")) or stored["work"] != WORK:
            return None
        speed = cls(WORK, **{name: float(stored[name]) for name in cls._fields[1:] if name in stored})
        if not (
            0 < speed.calm_us <= speed.median_us < math.inf
            and 0 <= speed.calm_starved_percent <= speed.starved_percent <= 100
            and 0 <= speed.calm_handover_us <= speed.handover_us < math.inf
        ):
            raise ValueError
        return speed


class Calibration(Option):
    """It takes under 1% of the time between the runs, and none of their latency."""

    def __init__(self) -> None:
        self._work_ns: list[int] = []
        self._handovers_ns: list[float] = []
        self._speed: MachineSpeed | None = None
        self._due = self._handover_due = 0.0

    def lar_configure(self, run: Run) -> None:
        run.stash[CALIBRATION] = self

    @hookimpl(wrapper=True)
    def lar_execute(self, run: Run) -> Generator[None, Any, Any]:
        if run.executor.is_remote:  # The runs are on other machines.
            self._due = math.inf
            return (yield)
        # Beside other callers, it would measure lar's own load. So it is taken before them and after.
        if iterations_overlap(run) or run.executor.flag:
            self._due = math.inf
            self._work_ns += (_time_work(run) for _ in range(LEAST_SAMPLES // 2))
        self._time_handover(run)
        start = CpuCounters.now(run.pace.clock)
        result = yield
        least_ns = LEAST_CPU_NS if run.flags["baseline"] else LEAST_CPU_OF_BASELINE_NS
        starved = 100 * Starvation.between(start, CpuCounters.now(run.pace.clock), least_ns).share
        self._work_ns += [_time_work(run) for _ in range(LEAST_SAMPLES - len(self._work_ns))]
        self._time_handover(run)
        work, handover = (stats.quantile(times, 0.5) / 1e3 for times in (self._work_ns, self._handovers_ns))
        self._store(run, MachineSpeed(WORK, work, work, starved, starved, handover, handover))
        return result

    def lar_after_iteration(self, run: Run) -> None:
        if self._due < math.inf and (now := run.pace.clock.now()) >= self._due:
            self._work_ns.append(_time_work(run))
            self._due = now + EVERY_S
            if now >= self._handover_due:
                self._time_handover(run)

    @contextmanager
    def beside_burst(self, run: Run) -> Iterator[None]:
        clock, speed = run.pace.clock, self._speed
        start = CpuCounters.now(clock) if speed and speed.calm_starved_percent else None
        yield
        if speed:
            if start:
                starved = 100 * Starvation.between(start, CpuCounters.now(clock), least_cpu_ns=1).share
                speed = speed._replace(calm_starved_percent=min(speed.calm_starved_percent, starved))
            self._work_ns.append(_time_work(run))
            self._time_handover(run)
            self._store(run, speed)

    def _time_handover(self, run: Run) -> None:
        clock, start = run.pace.clock, run.pace.clock.now()
        is_shared = run.engine.device.is_cpu and (run.engine.threads != 1 or iterations_overlap(run))
        self._handovers_ns.append(handover_ns(clock.now_ns) if is_shared else 0)
        self._handover_due = start + (clock.now() - start) / HANDOVER_SHARE if is_shared else math.inf

    def _store(self, run: Run, speed: MachineSpeed) -> None:
        """Store the figures, with the calm times of all samples so far."""
        if calm_us := min(speed.median_us, stats.quantile(self._work_ns, 0.1) / 1e3):
            self._speed = speed._replace(calm_us=calm_us, calm_handover_us=min(self._handovers_ns) / 1e3)
            run.report["calibration"] = self._speed._asdict()


def _time_work(run: Run) -> int:
    zlib.crc32(_BLOCK)  # The model has pushed its tables out of the cache.
    start = run.pace.clock.now_ns()
    for _ in range(_BLOCKS):
        zlib.crc32(_BLOCK)
    return run.pace.clock.now_ns() - start
