"""How much memory the process has taken."""

import sys
from contextlib import suppress


def peak_memory() -> int | None:
    """Return this process's peak memory so far, in bytes.

    On Linux, getrusage would start from the parent's.
    """
    with suppress(OSError), open("/proc/self/status") as lines:
        return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), None)
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    return None
