"""--cycle: what a change of shape costs within one session."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option
from lar.inputs.sizes import named_sizes

if TYPE_CHECKING:
    from lar.page import Section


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


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.performance.cycle.summary import section

    return [section(report["cycle"])] if "cycle" in report else []
