"""--check_dims: each free dimension must really be free."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "check_dims",
        "Run each free dimension at several sizes, and fail if the export has frozen one.",
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["check_dims"]:
        return None
    from lar_plugins.checks.dims.check import DimsCheck

    return DimsCheck()


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.checks.dims.summary import section

    return [section(report)] if "check_dims" in report else []
