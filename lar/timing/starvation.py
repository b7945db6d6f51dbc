"""Measuring how much of the processor's time a measurement asked for and did not get."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from lar.context.clock import SYSTEM_CLOCK, Clock
from lar.context.run import Run
from lar.results.findings import Finding

STARVED = 0.1
"""The share of lost time from which on a measurement is called starved."""
LEAST_CPU_NS = 5 * 10**7
"""In a shorter measurement, a single turn of another process would be a large share."""


class CpuCounters(NamedTuple):
    """The counters of Linux at one moment. Other systems have only the two clocks."""

    cpu_ns: int
    waits_ns: Mapping[str, int] = {}
    """For each thread, how long it has been ready to run without a core."""
    throttled_ns: int = 0
    stolen_ticks: int = 0
    busy_ticks: int = 0
    """These two are the whole machine's: the time that its host gave to others, and all that it wanted."""
    wall_ns: int = 0

    @classmethod
    def now(cls, clock: Clock) -> "CpuCounters":
        """Return them, or zeros if the times are not from the system's clock, as they explain no others."""
        if clock is not SYSTEM_CLOCK:
            return cls(0)
        waits = {}
        with suppress(OSError):
            for thread in Path("/proc/self/task").iterdir():
                with suppress(OSError, ValueError, IndexError):  # It may have ended meanwhile.
                    waits[thread.name] = int((thread / "schedstat").read_text("ascii").split()[1])
        stolen = busy = 0
        with suppress(OSError, ValueError), open("/proc/stat", encoding="ascii") as lines:
            user, nice, system, _, _, hard, soft, stolen = map(int, lines.readline().split()[1:9])
            busy = user + nice + system + hard + soft + stolen
        return cls(time.process_time_ns(), waits, _throttled_ns(), stolen, busy, time.perf_counter_ns())


class Starvation(NamedTuple):
    share: float = 0
    """The lost time, over the lost and the used time together."""
    cause: str = ""

    @classmethod
    def between(cls, start: CpuCounters, end: CpuCounters, least_cpu_ns: int = LEAST_CPU_NS) -> "Starvation":
        """Return the gravest loss of time between two moments, or none if that is slight."""
        if (used := end.cpu_ns - start.cpu_ns) < least_cpu_ns:
            return cls()
        waited = sum(ns - start.waits_ns.get(thread, 0) for thread, ns in end.waits_ns.items())
        throttled, busy = end.throttled_ns - start.throttled_ns, end.busy_ticks - start.busy_ticks
        wall = end.wall_ns - start.wall_ns  # It is the longer where a device does the work.
        quota = cls(throttled / max(throttled + used, wall), "its container's quota held it back")
        queue = cls(
            waited / max(waited + used, wall), "other work had the cores, or it has more threads than cores"
        )
        stolen = (end.stolen_ticks - start.stolen_ticks) / max(busy, 1)
        # Throttled threads may count as waiting too, so the quota is named whenever it matters.
        if quota.share >= STARVED:
            return quota._replace(share=max(quota.share, queue.share))
        worst = max(queue, cls(stolen, "the host of this virtual machine gave the cores to others"))
        return worst if worst.share >= STARVED else cls()


@contextmanager
def watch_cpu(run: Run, check: str) -> Iterator[None]:
    """Warn if the measurement in the block is starved of CPU, but only once for a check."""
    start = CpuCounters.now(run.pace.clock)
    yield
    share, cause = Starvation.between(start, CpuCounters.now(run.pace.clock))
    if share and not starved_share((found.as_json() for found in run.findings), check):
        message = f"the timed runs were starved of CPU, and waited for {share:.0%} of their time: {cause}"
        advice = "Their times are too long. Run on an idle machine, or with fewer threads (--multithread)."
        data = {"kind": "starved", "starved_percent": 100 * share}
        run.add_finding(Finding(check, "warning", message, details=[advice], data=data))


def starved_share(findings: Iterable[Mapping[str, Any]], check: str) -> float:
    """Return the share of its time that a measurement has lost, given the findings as a report has them."""
    own = (found for found in findings if found["check"] == check)
    return max((float(found.get("starved_percent", 0)) for found in own), default=0) / 100


def _throttled_ns() -> int:
    """Return how long a quota has stopped the control group of this process, or any group above it."""
    times = [0]
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/cgroup").read_text("utf-8").splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError):
                    file = Path("/sys/fs/cgroup", controllers, folder, "cpu.stat")
                    counts = dict(map(str.split, file.read_text("utf-8").splitlines()))
                    times.append(
                        int(counts.get("throttled_time", 0)) + 1000 * int(counts.get("throttled_usec", 0))
                    )
    return max(times)
