"""Timing and memory, on the page."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from lar import text
from lar.page import Block, Chart, Facts, Section, Series
from lar.shared.timing import Timing


def sections(report: Mapping[str, Any]) -> Iterator[Section]:
    timing, history = Timing.of_report(report), report.get("history", {})
    yield Section("timing", "Latency", list(_latency(timing, history)), rank=20)
    yield Section("history", "Memory", [_memory(history["memory"])] if "memory" in history else [], rank=50)


def _latency(timing: Timing | None, history: Mapping[str, Any]) -> Iterator[Block]:
    if not (timing and timing.iterations):
        return
    names = {"stddev": "standard deviation", "first": "first run"}
    known = timing.durations("median", "mean", "stddev", "min", "p90", "p99", "max", "first")
    figures = {names.get(name, name): text.duration(ms) for name, ms in known.items() if ms}
    interval = " to ".join(map(text.duration, timing.median_interval_ms or ()))
    yield Facts(figures | {"the median's 95% interval": interval or None})
    if timing.iterations > 1 and "latency" in history:
        yield _over_time(history["latency"])
        yield from _histogram(history["histogram"])


def _over_time(latency: Mapping[str, Any]) -> Chart:
    def series(name: str, key: str) -> Series:
        points = zip(latency["iteration"], latency[key], strict=True)
        labels = [f"iteration {iteration:,}: {text.duration(ms)}" for iteration, ms in points]
        style: Any = "line" if key == "median_ms" else "dots"
        return Series(name, latency["iteration"], latency[key], style=style, labels=labels)

    stretch = latency["stretch"]
    both = [series(f"median of each {stretch:,} runs", "median_ms"), series("slowest of them", "max_ms")]
    return Chart(
        "Over time", both[: 1 + (stretch > 1)], x_title="iteration", y_title="ms", is_log=stretch > 1
    )


def _histogram(histogram: Mapping[str, Any]) -> Iterator[Block]:
    bins, counts = list(pairwise(histogram["edges_ms"])), histogram["counts"]
    labels = [
        f"{text.duration(low)} to {text.duration(high)}: {text.count(count, 'run')}"
        for (low, high), count in zip(bins, counts, strict=True)
    ]
    bars = Series("runs", [(low + high) / 2 for low, high in bins], counts, style="bars", labels=labels)
    yield Chart("Histogram", [bars], x_title="ms", y_title="runs")
    if histogram["slower"]:
        yield f"{text.count(histogram['slower'], 'run')} took longer than the histogram reaches."


def _memory(memory: Mapping[str, Any]) -> Chart:
    sizes = memory["resident_bytes"]
    labels = [f"{text.size(size)}, in {stage}" for size, stage in zip(sizes, memory["stage"], strict=True)]
    line = Series("resident", memory["seconds"], [size / 1e6 for size in sizes], style="line", labels=labels)
    return Chart("Resident memory of the process, checks included", [line], x_title="seconds", y_title="MB")
