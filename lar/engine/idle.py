"""Waiting for the engine's idle threads to stop spinning, so that they leave the cores to another."""

from __future__ import annotations

import time
from collections.abc import Callable

# They spin for some 40 ms, and the system counts their time in ticks of up to 10 ms.
POLL_S, MAX_POLLS = 0.011, 20


def let_threads_rest(sleep: Callable[[float], None] = time.sleep) -> None:
    for _ in range(MAX_POLLS):
        before = time.process_time()
        sleep(POLL_S)
        if time.process_time() - before < POLL_S / 10:
            return
