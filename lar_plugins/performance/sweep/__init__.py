"""--sweep: latency and throughput over a named dimension, the engine's threads or the callers."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pluggy

from lar import Flags, Option, Result
from lar.inputs.sizes import named_sizes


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


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "sweep" in report:
        from lar_plugins.performance.sweep.result import describe

        yield describe(report["sweep"])
