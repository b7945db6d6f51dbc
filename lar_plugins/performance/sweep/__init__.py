"""--sweep: latency and throughput over a named dimension, the engine's threads, the callers or the rate."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pluggy

from lar import Flags, Option, Result
from lar.flags import integer
from lar.inputs.sizes import named_sizes


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "sweep",
        "Time and check each size of a dimension, like batch=1,8,32, or of threads, callers or rate.",
        metavar="NAME=N,N,...",
        parse=partial(named_sizes, parse=_size),
    )


def _size(word: str) -> float:
    """Parse a whole number, or a fraction, which only a rate may be."""
    with suppress(ValueError):
        if 0 < (size := float(word)) < math.inf and not size.is_integer():
            return size
    try:
        return integer(1)(word)
    except ValueError as error:
        raise ValueError(f"{error}, or for a rate any number above 0") from error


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
