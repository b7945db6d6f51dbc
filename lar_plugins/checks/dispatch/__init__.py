"""--check_dispatch: what became of each node."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option

if TYPE_CHECKING:
    from lar.page import Section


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


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.checks.dispatch.summary import section

    return [section(report)] if "check_dispatch" in report else []
