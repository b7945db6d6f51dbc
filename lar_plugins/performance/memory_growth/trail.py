"""The memory that the process holds between iterations."""

import os
from contextlib import suppress

from lar import Run

MAX_SAMPLES = 128
NOISE_BYTES = 2 * 10**6


class MemoryTrail:
    """Samples that are evenly spread over the iterations. When it is full, it drops every other one."""

    def __init__(self, run: Run) -> None:
        self.samples: list[tuple[int, int]] = []
        """The number of iterations that had ended, and the bytes held then."""
        self._progress, self._spacing = run.progress, 1
        run.progress.milestone, run.progress.at_milestone = 1, self._sample

    def _sample(self) -> None:
        done = len(self._progress.latencies_ns)
        self.samples.append((done, held_memory()))
        if len(self.samples) > MAX_SAMPLES:
            self.samples, self._spacing = self.samples[::2], 2 * self._spacing
        self._progress.milestone = done + self._spacing


def held_memory() -> int:
    """Return the resident bytes. On Linux, those of mapped files, such as a feed's, are left out."""
    with suppress(OSError), open("/proc/self/statm", "rb") as file:
        _, resident, shared, *_ = file.read().split()
        return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")
    import psutil

    return int(psutil.Process().memory_info().rss)
