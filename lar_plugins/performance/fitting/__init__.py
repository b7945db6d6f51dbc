"""--fitting: search for the settings that run the model fastest."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result
from lar.flags import Trait


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "fitting",
        "Search for faster settings within --max_time. Those that you give stay fixed.",
        traits=Trait.SEARCHES_SETTINGS,
    )
    flags.add_output(
        "fitting_output", "As --fitting, and write the winner as a flag file.", traits=Trait.SEARCHES_SETTINGS
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["fitting"] or flags["fitting_output"]):
        return None
    from lar_plugins.performance.fitting.option import Fitting

    return Fitting()


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "fitting" in report:
        from lar_plugins.performance.fitting.result import describe

        yield describe(report["fitting"], is_generation="generation" in report)
