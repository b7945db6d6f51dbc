"""--sweep: latency and throughput over a named dimension, the engine's threads or the callers."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from lar import Flags, Option
from lar.inputs.sizes import named_sizes

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "sweep",
        "Time and check each size of a dimension, like batch=1,8,32, or each number of threads or callers.",
        metavar="NAME=N,N,...",
        parse=named_sizes,
    )


def lar_before_options(path: Path, flags: Flags, hook: pluggy.HookRelay) -> None:
    if flags["sweep"]:
        from lar_plugins.performance.sweep.axes import take_setting

        take_setting(path, flags, hook)


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["sweep"]:
        return None

    from lar_plugins.performance.sweep.option import Sweep

    return Sweep(*flags["sweep"])


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.performance.sweep.page import section

    return [section(report["sweep"])] if "sweep" in report else []
