"""How long a run goes on."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lar.context.clock import SYSTEM_CLOCK, Clock


class Limits(NamedTuple):
    iterations: int
    warmup_iterations: int
    seconds: float
    """The time limit of each phase."""


QUICK = Limits(10, 1, math.inf)
# The engine lays out its memory anew in a session's second run.
THOROUGH = Limits(100, 3, 10)
# One generation is many calls already.
QUICK_GENERATION, THOROUGH_GENERATION = Limits(3, 1, math.inf), Limits(20, 1, 20)
# At a rate, a run has enough requests for a p99, unless those would take longer than a user will wait.
FEWEST_REQUESTS, MOST_REQUESTS = 1000, 100_000
SHORTEST_LOAD_S, LONGEST_LOAD_S = 10, 60


@dataclass
class Pace:
    """How often and how long the model is to run. None leaves a limit to the defaults."""

    iterations: int | None = None
    warmup_iterations: int | None = None
    max_seconds: float | None = None
    delay_seconds: float = 0
    """The wait between two runs."""
    pause_seconds: float = 0
    """The wait between two phases."""
    callers: int = 1
    """How many threads or workers run iterations at once."""
    is_thorough: bool = False
    """Whether it is a benchmark, which runs longer by default and shows more figures."""
    clock: Clock = field(default=SYSTEM_CLOCK, kw_only=True, repr=False, compare=False)
    max_regression: float | None = field(default=None, kw_only=True)
    """The slowdown to allow, in percent, if the user gave it."""
    is_generation: bool = field(default=False, kw_only=True)
    rate: float | None = field(default=None, kw_only=True)
    """The requests that arrive in a second, whether or not the earlier ones have been answered."""
    lengths: int = field(default=1, kw_only=True)
    """How many times its usual length such a run takes. It grows while the verdict is open."""

    @property
    def limits(self) -> Limits:
        quick, thorough = (QUICK_GENERATION, THOROUGH_GENERATION) if self.is_generation else (QUICK, THOROUGH)
        defaults = thorough if self.is_thorough else quick
        return Limits(
            self.iterations or defaults.iterations * self.callers,
            defaults.warmup_iterations if self.warmup_iterations is None else self.warmup_iterations,
            self.max_seconds or defaults.seconds,
        )

    def requests(self, items: int = 0) -> int:
        """Return how many requests to send at `rate` by default. `items` are those of a feed."""
        assert self.rate
        if self.max_seconds:
            return math.ceil(self.rate * self.max_seconds)
        wanted = max(FEWEST_REQUESTS, items, min(self.rate * SHORTEST_LOAD_S, MOST_REQUESTS))
        return math.ceil(min(wanted, self.rate * LONGEST_LOAD_S)) * self.lengths

    def thorough(self) -> "Pace":
        """Return a copy for a measurement of one's own, which takes a benchmark's defaults."""
        pace = copy.copy(self)
        pace.is_thorough = True
        return pace

    def turns(self, count: int) -> Iterator[int]:
        """Count up, with the delay in between, until the time of a phase is over."""
        deadline = self.clock.now() + self.limits.seconds
        for turn in range(count):
            if turn and self.clock.now() >= deadline:
                return
            if turn:
                self.delay()
            yield turn

    def delay(self) -> None:
        """Wait between two runs."""
        if self.delay_seconds:
            self.clock.sleep(self.delay_seconds)

    def pause(self) -> None:
        """Wait between two phases."""
        self.clock.sleep(self.pause_seconds)
