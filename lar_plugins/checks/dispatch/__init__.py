"""--check_dispatch: what became of each node."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Check, Flags, Option, Result
from lar.results import Coverage


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "check_dispatch",
        "Account for every node, and warn of those that fell back to the CPU or dispatched nothing.",
    )
    flags.add_switch("fail_on_fallback", "As --check_dispatch, and fail if a node fell back.")


def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["check_dispatch"] or flags["fail_on_fallback"]):
        return None
    from lar_plugins.checks.dispatch.check import DispatchCheck

    return DispatchCheck()


def lar_checks() -> Iterator[Check]:
    from lar_plugins.checks.dispatch.check import DispatchCheck

    yield DispatchCheck()


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "check_dispatch" in report:
        from lar_plugins.checks.dispatch.result import describe

        yield describe(report["check_dispatch"], Coverage.of_report(report, "check_dispatch"))
