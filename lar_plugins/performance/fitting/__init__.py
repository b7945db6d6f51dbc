"""--fitting: search for the settings that run the model fastest."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "fitting", "Search for faster settings within --max_time. Those that you give stay fixed."
    )
    flags.add_output("fitting_output", "As --fitting, and write the winner as a flag file.")


def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["fitting"] or flags["fitting_output"]):
        return None
    from lar_plugins.performance.fitting.option import Fitting

    return Fitting()


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.performance.fitting.summary import section

    return [section(report["fitting"])] if "fitting" in report else []
