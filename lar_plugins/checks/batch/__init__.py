"""--check_batch: an item's outputs must be its own."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "check_batch",
        "Fail if an item's outputs depend on its neighbours, on its place in the batch or on masked padding.",
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["check_batch"]:
        return None
    from lar_plugins.checks.batch.check import BatchCheck

    return BatchCheck()


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.checks.batch.summary import section

    return [section(report)] if "check_batch" in report else []
