"""Where the host's wall time goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple


class Span(NamedTuple):
    category: str
    name: str
    start_ns: int
    duration_ns: int


@dataclass(slots=True)
class Total:
    calls: int = 0
    duration_ns: int = 0


class Timeline:
    """Spans on the `perf_counter_ns` clock. Past `max_spans`, only the totals take in repeats."""

    def __init__(self) -> None:
        self.start_ns = time.perf_counter_ns()
        self.max_spans = 1000
        self.spans: list[Span] = []
        self.totals: dict[tuple[str, str], Total] = {}

    def record(self, category: str, name: str, start_ns: int, duration_ns: int) -> None:
        total = self.totals.get((category, name)) or self.totals.setdefault((category, name), Total())
        total.calls += 1
        total.duration_ns += duration_ns
        if len(self.spans) < self.max_spans or total.calls == 1:
            self.spans.append(Span(category, name, start_ns, duration_ns))

    @contextmanager
    def span(self, category: str, name: str) -> Iterator[None]:
        start = time.perf_counter_ns()
        try:
            yield
        finally:
            self.record(category, name, start, time.perf_counter_ns() - start)
