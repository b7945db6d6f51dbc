"""--max_regression: how much slower a model may be, for every option that compares speeds."""

from lar import Option, Run, UsageError
from lar.timing.keys import COMPARES_SPEED, MAX_REGRESSION


class MaxRegression(Option):
    def lar_configure(self, run: Run) -> None:
        if run.flags.given("max_regression"):
            run.stash[MAX_REGRESSION] = run.flags["max_regression"]

    def lar_before_load(self, run: Run) -> None:
        if run.flags.given("max_regression") and not run.stash[COMPARES_SPEED]:
            raise UsageError("--max_regression does nothing without --baseline or --versus")
