"""The cores that this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Return the physical cores that this process may use, or 0 if the system does not tell.

    The engine's own default, which 0 selects, counts the whole machine and swamps a container or a `taskset`.
    """
    if not hasattr(os, "sched_getaffinity"):
        return 0
    cores = {
        _read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu
        for cpu in os.sched_getaffinity(0)
    }
    return min([len(cores), *_quotas(root)])


def usable_cpus(root: Path = Path("/")) -> int:
    """Return how many threads of this process can work at once, which counts a core's siblings too."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 0
    return min([cpus, *_quotas(root)])


def _quotas(root: Path) -> list[int]:
    """Return the CPU limits, in cores, of this process's control group and of those above it."""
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
