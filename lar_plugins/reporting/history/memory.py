"""The resident memory of this process, sampled by a thread."""

import threading
import time
from typing import Any

import psutil

from lar import Timeline

FIRST_INTERVAL_S, SETTLED_INTERVAL_S = 0.01, 0.2
"""Each sample holds up one of the engine's threads, so only a short run gets them close together."""
MAX_SAMPLES = 400


class MemoryWatch:
    """A bounded record of the memory over time.

    When it is full, it keeps the greater of each two samples, and goes on at half the rate.
    """

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._samples: list[tuple[int, int]] = []
        self._stopped = threading.Event()
        self._sample()
        self._thread = threading.Thread(target=self._watch, name="lar-memory", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def as_json(self, timeline: Timeline) -> dict[str, Any]:
        stages = [span for span in timeline.spans if span.category == "stage"]

        def stage_at(moment: int) -> str:
            # The last stage has not ended, and so has no span yet.
            return next((s.name for s in stages if moment <= s.start_ns + s.duration_ns), "after_run")

        return {
            "seconds": [round((moment - timeline.start_ns) / 1e9, 4) for moment, _ in self._samples],
            "resident_bytes": [size for _, size in self._samples],
            "stage": [stage_at(moment) for moment, _ in self._samples],
        }

    def _watch(self) -> None:
        interval = FIRST_INTERVAL_S
        while not self._stopped.wait(interval):
            self._sample()
            interval = max(interval, min(1.1 * interval, SETTLED_INTERVAL_S))
            if len(self._samples) == MAX_SAMPLES:
                pairs = zip(self._samples[::2], self._samples[1::2], strict=True)
                self._samples = [max(pair, key=lambda sample: sample[1]) for pair in pairs]
                interval *= 2
        self._sample()

    def _sample(self) -> None:
        self._samples.append((time.perf_counter_ns(), self._process.memory_info().rss))
