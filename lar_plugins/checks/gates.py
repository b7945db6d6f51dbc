"""Bounds for models that are meant to differ from their reference, in their outputs or in their speed."""

import math

from lar import Flags, Option, Run, UsageError
from lar.flags import number, regex
from lar.shared import keys
from lar.shared.gates import DEFAULT_MAX_REGRESSION, Gates

VALUE_FLAGS = ("min_snr", "min_agreement", "max_kl", "outputs_only", "compare_ignore")


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "min_snr",
        "For --compare and --expect, judge outputs by their signal-to-noise ratio over all items.",
        metavar="DB",
        parse=_decibels,
    )
    flags.add_value(
        "min_agreement",
        "Likewise, by the share of rows that have the same top class, like 99%.",
        metavar="PERCENT",
        parse=_agreement,
    )
    flags.add_value(
        "max_kl",
        "Likewise, by the mean KL divergence of the softmax over the last axis, in nats.",
        metavar="X",
        parse=number(),
    )
    flags.add_switch("outputs_only", "For --compare and --expect, judge only the outputs.")
    flags.add_value(
        "compare_ignore",
        "For --compare and --expect, pass over tensors whose name has a match. May be repeated.",
        metavar="REGEX",
        parse=regex,
        repeat=True,
    )
    flags.add_value(
        "max_regression",
        "The slowdown to allow, like 5%. --versus fails only if this is given.",
        metavar="PERCENT",
        parse=_percent,
        default=DEFAULT_MAX_REGRESSION,
    )


def lar_create_option(flags: Flags) -> Option | None:
    return SetGates() if any(map(flags.given, (*VALUE_FLAGS, "max_regression"))) else None


class SetGates(Option):
    def lar_configure(self, run: Run) -> None:
        run.stash[keys.GATES] = Gates(*(run.flags[name] for name in VALUE_FLAGS))
        if run.flags.given("max_regression"):
            run.stash[keys.MAX_REGRESSION] = run.flags["max_regression"]

    def lar_before_load(self, run: Run) -> None:
        if (given := list(filter(run.flags.given, VALUE_FLAGS))) and not run.stash[keys.COMPARES_VALUES]:
            raise UsageError(f"--{given[0]} does nothing without --compare or --expect")
        if run.flags.given("max_regression") and not run.stash[keys.COMPARES_SPEED]:
            raise UsageError("--max_regression does nothing without --baseline or --versus")


def _decibels(word: str) -> float:
    try:
        if math.isfinite(value := float(word.lower().removesuffix("db"))):
            return value
    except ValueError:
        pass
    raise ValueError("expected a number of decibels, like 30")


def _percent(word: str) -> float:
    value = number()(word.removesuffix("%"))
    if 0 < value < 1 and not word.endswith("%"):
        raise ValueError(f"write {value:g}% or {100 * value:g}%, whichever is meant")
    return value


def _agreement(word: str) -> float:
    # A bare 1 may be meant as all rows, and 1% of them would pass nearly any model.
    if (value := _percent(word)) == 1 and not word.endswith("%"):
        raise ValueError("write 1% or 100%, whichever is meant")
    if value > 100:
        raise ValueError("expected a percentage from 0 to 100")
    return value
