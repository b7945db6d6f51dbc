"""How long a run goes on, and the clocks that time it."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lar.models.trace import Trace
from lar.tensors import Value


class Limits(NamedTuple):
    iterations: int
    warmup_iterations: int
    seconds: float
    """For each phase."""


QUICK = Limits(10, 1, math.inf)
# The engine lays out its memory anew in a session's second run.
THOROUGH = Limits(100, 3, 10)


@dataclass
class Pace:
    """What the user asked for. None leaves it to the defaults."""

    iterations: int | None = None
    warmup_iterations: int | None = None
    max_seconds: float | None = None
    delay_seconds: float = 0
    """Between two runs."""
    pause_seconds: float = 0
    """Between two phases."""
    crew: Literal["callers", "workers", "pipeline"] = "callers"
    """Who runs the iterations: threads that share a session, other processes, or devices in a row."""
    callers: int = 1
    """Or workers."""
    stages: int = 1
    """Of a pipeline."""
    profiler: Callable[[Iterable[Mapping[str, Value]], int], Trace] | None = None
    """Takes the place of `Model.profile`, if that is not how the crew runs the model."""
    period: int = 0
    """The plugins' states are saved after each iteration whose index is a multiple of it."""
    is_thorough: bool = False
    """Whether it is a benchmark, which runs longer by default and shows more figures."""

    @property
    def overlaps(self) -> bool:
        """Whether several iterations run at once, so that latencies do not add up to the time of all."""
        return self.callers > 1 or self.crew == "pipeline"

    @property
    def limits(self) -> Limits:
        defaults = THOROUGH if self.is_thorough else QUICK
        return Limits(
            self.iterations or defaults.iterations * self.callers,
            defaults.warmup_iterations if self.warmup_iterations is None else self.warmup_iterations,
            self.max_seconds or defaults.seconds,
        )

    def thorough(self) -> "Pace":
        """A copy for a measurement of one's own, which takes a benchmark's defaults."""
        return replace(self, is_thorough=True)

    def turns(self, count: int) -> Iterator[int]:
        """Count up, with the delay in between, until the time of a phase is over."""
        deadline = time.perf_counter() + self.limits.seconds
        for turn in range(count):
            if turn and time.perf_counter() >= deadline:
                return
            if turn and self.delay_seconds:
                time.sleep(self.delay_seconds)
            yield turn

    def pause(self) -> None:
        time.sleep(self.pause_seconds)


class Stopwatch:
    """For the timed phase, with all that happens between its iterations."""

    def __init__(self) -> None:
        self.wall_ns = self.cpu_ns = 0
        self.deadline = math.inf
        """On the `perf_counter` clock."""
        self._started: tuple[int, int] | None = None

    def start(self, seconds: float) -> None:
        self._started = time.perf_counter_ns(), time.process_time_ns()
        self.deadline = time.perf_counter() + seconds

    def stop(self) -> None:
        if self._started:
            self.wall_ns = time.perf_counter_ns() - self._started[0]
            self.cpu_ns = time.process_time_ns() - self._started[1]
