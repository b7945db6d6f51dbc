"""--range: every float tensor must stay below a limit."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Check, Finding, Flags, Option, Result, UsageError
from lar.flags import Trait, choice, regex
from lar.results import Coverage


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "range",
        "Fail unless |x| < R in every float tensor. inf finds only NaN and infinities.",
        metavar="R",
        parse=_limit,
        common=True,
    )
    flags.add_switch(
        "range_harmful", "Pass over offenders, such as masks, that leave the outputs alone when clamped."
    )
    flags.add_value(
        "range_ignore",
        "Pass over tensors whose name or module has a match. May be repeated.",
        metavar="REGEX",
        parse=regex,
        repeat=True,
    )
    flags.add_value(
        "range_graph",
        "original checks the model as written; optimized, the kernels that really run.",
        metavar="WHICH",
        parse=choice("original", "optimized"),
        default="original",
    )


def lar_create_option(flags: Flags) -> Option | None:
    if flags["range"] is None:
        for name in ("range_ignore", "range_graph", "range_harmful"):
            if flags.given(name) and not flags.has(Trait.ALL_CHECKS):
                raise UsageError(f"--{name} does nothing without --range")
        return None
    from lar_plugins.checks.range.check import RangeCheck

    return RangeCheck(flags, limit=flags["range"], only_harmful=flags["range_harmful"])


def lar_checks(flags: Flags) -> Iterator[Check]:
    from lar_plugins.checks.range.finite import FiniteCheck

    yield FiniteCheck(flags)


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "range" in report:
        from lar_plugins.checks.range.result import describe

        findings = map(Finding.from_json, report["findings"])
        yield describe(report["range"], Coverage.of_report(report, "range"), findings)


def _limit(text: str) -> float:
    try:
        if (limit := float(text)) > 0:
            return limit
    except ValueError:
        pass
    raise ValueError("expected a number above 0, like 1e4, or inf")
