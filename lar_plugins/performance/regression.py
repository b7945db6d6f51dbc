"""--max_regression: how much slower a model may be, for every option that compares speeds."""

from lar import Flags, Option, Run, UsageError
from lar.shared import keys
from lar.shared.gates import DEFAULT_MAX_REGRESSION, percent


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "max_regression",
        "The slowdown to allow, like 5%. --versus fails only if this is given.",
        metavar="PERCENT",
        parse=percent,
        default=DEFAULT_MAX_REGRESSION,
    )


def lar_create_option(flags: Flags) -> Option | None:
    return SetMaxRegression() if flags.given("max_regression") else None


class SetMaxRegression(Option):
    def lar_configure(self, run: Run) -> None:
        run.stash[keys.MAX_REGRESSION] = run.flags["max_regression"]

    def lar_before_load(self, run: Run) -> None:
        if not run.stash[keys.COMPARES_SPEED]:
            raise UsageError("--max_regression does nothing without --baseline or --versus")
