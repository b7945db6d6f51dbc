"""How many threads the engine uses."""

import math
import os
from contextlib import suppress
from pathlib import Path

from lar import Flags, Option, Run, hookimpl
from lar.flags import integer

MAX_THREADS = 1024


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "multithread",
        "The engine's threads. Default: the physical cores that this process may use.",
        metavar="N",
        parse=integer(1, MAX_THREADS),
        common=True,
    )


@hookimpl
def lar_create_option(flags: Flags) -> Option:
    return Threads()


class Threads(Option):
    @hookimpl(tryfirst=True)
    def lar_before_load(self, run: Run) -> None:
        usable = usable_cores()
        run.engine.threads = run.flags["multithread"] or usable
        run.console.debug(f"{run.engine.threads} threads on {usable} usable cores")


def usable_cores(root: Path = Path("/")) -> int:
    """The engine's own default counts the whole machine, which swamps a container or a `taskset`.

    Where the system has no such limits to read, this is 0, which leaves the choice to the engine.
    """
    if not hasattr(os, "sched_getaffinity"):
        return 0
    cores = {
        _read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu
        for cpu in os.sched_getaffinity(0)
    }
    return min([len(cores), *_quotas(root)])


def _quotas(root: Path) -> list[int]:
    """The CPU limits, in cores, of this process's control group and of those above it."""
    base = root / "sys/fs/cgroup"
    limits = [_read(base / "cpu/cpu.cfs_quota_us") + " " + _read(base / "cpu/cpu.cfs_period_us")]
    own = (line[4:] for line in _read(root / "proc/self/cgroup").splitlines() if line.startswith("0::/"))
    group = Path(next(own, ""))
    limits += [_read(base / folder / "cpu.max") for folder in (group, *group.parents)]
    pairs = (limit.partition(" ") for limit in limits)
    return [math.ceil(int(quota) / int(period)) for quota, _, period in pairs if quota.isdecimal()]


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
