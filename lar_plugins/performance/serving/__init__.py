"""--rate and --max_p99: requests that arrive at random, as they do at a server."""

from contextlib import suppress

from lar import Flags, Option, Tunable, UsageError
from lar.flags import Trait, seconds

MIN_RATE, MAX_RATE = 0.001, 10**9


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "rate",
        "Send R requests a second at random times to the --thread callers, and time the waiting too.",
        metavar="R",
        parse=_rate,
    )
    flags.add_value(
        "max_p99",
        "Fail if the p99 at --rate is above MS. With --fitting, find the highest rate that keeps to it.",
        metavar="MS",
        parse=_milliseconds,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["rate"] or flags["max_p99"]):
        return None
    from lar_plugins.performance.serving.option import GoalOfSearch, Serving

    if flags["max_p99"] and flags.has(Trait.SEARCHES_SETTINGS):
        return GoalOfSearch()
    if not flags["rate"]:
        raise UsageError("--max_p99 does nothing without --rate or --fitting")
    return Serving()


def lar_tunables() -> list[Tunable]:
    return [Tunable(["rate"], lambda size: {"rate": size}, takes_fractions=True)]


def _rate(word: str) -> float:
    with suppress(ValueError):
        if MIN_RATE <= (rate := float(word.removesuffix("/s"))) <= MAX_RATE:
            return rate
    raise ValueError(f"expected requests a second, from {MIN_RATE} to {MAX_RATE:,}")


def _milliseconds(word: str) -> float:
    with suppress(ValueError):
        limit = 1e3 * seconds(above_zero=True)(word if word.endswith("s") else f"{word}ms")
        return float(f"{limit:.12g}")  # Without the rounding error of the way through seconds.
    raise ValueError("expected milliseconds above 0, like 200 or 1.5s")
