"""--get_static_mem_info: when each tensor lives, and how tightly they could be packed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "get_static_mem_info",
        "Write each tensor's size, lifetime and place in a packed plan, and a picture of it.",
        kind="folder",
    )


def lar_create_option(flags: Flags) -> Option | None:
    if flags["get_static_mem_info"] is None:
        return None
    from lar_plugins.performance.memory_plan.option import MemoryInfo

    return MemoryInfo()


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.performance.memory_plan.summary import section

    return [section(report["static_memory"])] if "static_memory" in report else []
