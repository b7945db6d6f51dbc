"""--repro: the smallest model that still shows a finding."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "repro",
        "Write the smallest sub-model that shows a failed check or an error of the engine.",
        kind="results",
    )


def lar_create_option(flags: Flags) -> Option | None:
    if flags["repro"] is None:
        return None
    from lar_plugins.checks.repro.option import Reproduction

    return Reproduction()


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "repro" in report:
        from lar_plugins.checks.repro.result import describe

        yield describe(report["repro"])
