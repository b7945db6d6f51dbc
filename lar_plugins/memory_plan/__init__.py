"""--get_static_mem_info: when each tensor lives, and how tightly they could be packed."""

from lar import Flags, Option, hookimpl


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "get_static_mem_info",
        "Write each tensor's size, lifetime and place in a packed plan, and a picture of it.",
        kind="directory",
    )


@hookimpl
def lar_create_option(flags: Flags) -> Option | None:
    if flags["get_static_mem_info"] is None:
        return None
    from lar_plugins.memory_plan.option import MemoryInfo

    return MemoryInfo()
