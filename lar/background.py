"""Loading a session on a second thread, which the engine allows as it lets go of the GIL meanwhile."""

import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start the work on a thread of its own. The process does not exit before that has ended."""
    pool = ThreadPoolExecutor(1, "lar-load")
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future


def return_freed_memory() -> None:
    """Hand freed memory back to the system. glibc keeps it for the thread that used it, and for no other."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
