"""Leaving a search, from any depth, when its time is up or the user ends it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lar.context.run import Run
from lar.errors import EngineError
from lar.stash import Key

GATHERING_SHARE = 0.1
"""The share for running the original on the data. Each verification takes about as long again."""
_BUDGET: "Key[TimeBudget | None]" = Key(lambda: None)


class OutOfTime(Exception):
    """--max_time is over."""


class TimeBudget:
    """Shares out --max_time, which bounds a search from the start of the run to the written file."""

    def __init__(self, now: Callable[[], float], seconds: float | None) -> None:
        self.now, self._end = now, now() + (seconds or math.inf)
        self.is_limited = bool(seconds)
        self.verification_seconds = 0.0
        """The time of the longest verification so far. The search leaves that much for its last one."""
        self.is_cut_short = False
        """Whether any step was left out or stopped for want of time."""

    @staticmethod
    def of(run: Run) -> "TimeBudget":
        """Return the budget of all a run's searches. The first call cuts the iterations to their share."""
        if (budget := run.stash[_BUDGET]) is None:
            budget = run.stash[_BUDGET] = TimeBudget(run.pace.clock.now, seconds := run.pace.max_seconds)
            run.pace.max_seconds = seconds and GATHERING_SHARE * seconds
        return budget

    @property
    def spare(self) -> float:
        """The seconds that are left before a last verification has to begin."""
        return self._end - self.now() - 1.25 * self.verification_seconds

    def allows(self, seconds: float = 0) -> bool:
        """Return whether a step of this length still leaves time for a verification."""
        is_allowed = self.spare > seconds
        self.is_cut_short |= not is_allowed
        return is_allowed

    def check(self) -> None:
        """Raise OutOfTime if the time is over."""
        if self.now() > self._end:
            self.is_cut_short = True
            raise OutOfTime


@contextmanager
def until_interrupted(run: Run) -> Iterator[None]:
    """Let Ctrl-C end only the block, so that the best model so far is still written."""
    try:
        yield
    except (KeyboardInterrupt, EngineError) as error:
        if isinstance(error, EngineError) and not run.engine.is_cancelled:
            raise
        run.interrupted = True
