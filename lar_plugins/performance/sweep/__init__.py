"""--sweep: latency and throughput over a named dimension, the engine's threads or the callers."""

from pathlib import Path

import pluggy

from lar import Flags, Option
from lar.shared.sizes import named_sizes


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
