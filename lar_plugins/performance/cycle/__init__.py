"""--cycle: what a change of shape costs within one session."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result
from lar.inputs.sizes import named_sizes


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "cycle",
        "Cycle one session through sizes, like batch=1,8,32, and time first and later visits apart.",
        metavar="NAME=N,N,...",
        parse=named_sizes,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["cycle"]:
        return None

    from lar_plugins.performance.cycle.option import Cycle

    return Cycle(*flags["cycle"])


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "cycle" in report:
        from lar_plugins.performance.cycle.result import describe

        yield describe(report["cycle"])
