"""--check_var_value: equal inputs must give equal tensors."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Check, Flags, Option, Result
from lar.results import Coverage


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "check_var_value",
        "Fail unless every tensor is the same, bit for bit, in N more runs on the same inputs. "
        "FIRST is the number of the tensor to start from.",
        metavar="N[:FIRST]",
        parse=_repeats_and_start,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if flags["check_var_value"] is None:
        return None
    from lar_plugins.checks.repeatability.check import RepeatabilityCheck

    return RepeatabilityCheck(*flags["check_var_value"])


def lar_checks() -> Iterator[Check]:
    from lar_plugins.checks.repeatability.outputs import RepeatedOutputs

    yield RepeatedOutputs()


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "check_var_value" in report:
        from lar_plugins.checks.repeatability.check import describe

        yield describe(report["check_var_value"], Coverage.of_report(report, "check_var_value"))


def _repeats_and_start(text: str) -> tuple[int, int]:
    repeats, colon, start = text.partition(":")
    if not (repeats.isdecimal() and int(repeats) > 0 and (start.isdecimal() or not colon)):
        raise ValueError("expected a number of repeats above 0, like 3 or 3:100")
    return int(repeats), int(start or 0)
