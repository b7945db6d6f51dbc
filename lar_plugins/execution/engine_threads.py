"""How many threads the engine uses, and on which cores."""

import os
import re
import sys
from collections.abc import Iterator

from lar import Alternative, Flags, Option, Run, Tunable, UsageError, stats, text
from lar.flags import Trait, integer
from lar.timing.cores import usable_cores

MAX_THREADS = 1024
AMPLE_WORK_NS = 5 * 10**6
"""A run that takes longer than this for each of its threads seldom gains from fewer."""


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "multithread",
        "The engine's threads. Default: the physical cores that this process may use.",
        metavar="N",
        parse=integer(1, MAX_THREADS),
        common=True,
        setup=True,
        traits=Trait.NUMBERS | Trait.SPEED,
    )
    flags.add_value(
        "multi_thread_core_ids",
        "Pin the threads to these cores, like 0,1 or 4-7. --multithread defaults to their number.",
        metavar="IDS",
        parse=_core_ids,
        setup=True,
        traits=Trait.SPEED,
    )


def lar_create_option(flags: Flags) -> Option:
    return Threads()


def lar_tunables() -> list[Tunable]:
    return [
        Tunable(["threads", "multithread"], lambda size: {"multithread": size}, _counts, most=MAX_THREADS)
    ]


def _counts(run: Run) -> Iterator[Alternative]:
    """Offer the logical cores, and the powers of two below the default."""
    if run.flags["multithread"]:
        return
    default = run.engine.threads
    logical = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    most = min(logical, 2 * default or logical)
    counts = [most, *(2**power for power in reversed(range(((default or most) - 1).bit_length())))]
    latencies = run.progress.latencies_ns
    has_ample_work = bool(latencies) and stats.median(latencies).value > AMPLE_WORK_NS * default
    for count in filter(None, dict.fromkeys([default, *counts])):
        fields = {} if count == default else {"threads": count}
        rank = 47 if has_ample_work and count < default else 20
        yield Alternative([("multithread", str(count))], fields, rank)


class Threads(Option):
    def lar_configure(self, run: Run) -> None:
        if cores := run.flags["multi_thread_core_ids"]:
            _confine(run, cores)
        usable = len(cores) if cores else usable_cores()
        run.engine.threads = run.flags["multithread"] or usable
        if run.flags["multithread"]:
            run.set_by["threads"] = "--multithread"
        run.console.debug(f"{run.engine.threads} threads on {usable} usable cores")


def _core_ids(words: str) -> list[int]:
    cores: list[int] = []
    for word in words.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", word)
        if not (span := match and range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ValueError("expected numbers of cores, like 0,1 or 4-7")
        cores += span
        if len(set(cores)) < len(cores):
            raise ValueError("expected each core once")
    return cores


def _confine(run: Run, cores: list[int]) -> None:
    """Confine this thread to some cores. Threads that start later inherit that."""
    if sys.platform != "linux" or not hasattr(os, "sched_setaffinity"):
        raise UsageError("--multi_thread_core_ids works on Linux only")
    allowed = os.sched_getaffinity(0)
    if foreign := [str(core) for core in cores if core not in allowed]:
        raise UsageError(
            f"--multi_thread_core_ids: this process may not use core {text.listing(foreign)}",
            f"Its cores: {text.listing(list(map(str, sorted(allowed))), 32)}",
        )
    os.sched_setaffinity(0, cores)
    run.cleanup.callback(os.sched_setaffinity, 0, allowed)
    run.engine.cores = cores
