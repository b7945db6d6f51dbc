"""--get_static_mem_info: when each tensor lives, and how tightly they could be packed."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result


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


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "static_memory" in report:
        from lar_plugins.performance.memory_plan.result import describe

        yield describe(report["static_memory"])
