"""The time that one core takes to read what another has written, which is how an engine's threads cooperate.

The host of a virtual machine may move its cores apart for seconds or minutes, so that they share no cache.
This time then rises fourfold, and a model on several threads may take twice as long, while each core alone is
as fast as ever.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle, islice

import numpy as np

from lar import stats

HOPS, LINES, LINE_BYTES = 7, 4096, 64


def handover_ns(now_ns: Callable[[], int]) -> float:
    """Return the time to read 256 kB from another core's cache, or 0 if no thread can be moved to one."""
    # In a thread of its own, so that the caller stays on its core.
    with suppress(OSError), ThreadPoolExecutor(1) as pool:
        return pool.submit(_hop_between_cores, now_ns).result()
    return 0


def _hop_between_cores(now_ns: Callable[[], int]) -> float:
    if not hasattr(os, "sched_setaffinity") or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        return 0
    memory, times = np.zeros(LINES * LINE_BYTES, np.uint8), []
    scattered = np.random.default_rng(0).permutation(LINES) * LINE_BYTES  # Beyond the prefetcher.
    for core in islice(cycle(cores), HOPS):
        os.sched_setaffinity(0, {core})
        places = scattered.copy()
        start = now_ns()
        memory.take(places)
        times.append(now_ns() - start)
        memory.fill(1)
    return stats.quantile(times[1:], 0.25)
