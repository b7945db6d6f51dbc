"""Timing and memory, on the page."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from lar import text
from lar.page import Block, Chart, Facts, Section, Series
from lar.timing.figures import Timing

STAGES = {
    "before_load": "reading the flags",
    "load": "reading the model",
    "after_load": "making the inputs",
    "before_outspec": "preparing the graph",
    "compile": "loading the model",
    "after_outspec": "preparing the checks",
    "execute": "running and checking",
    "after_run": "profiling and summing up",
}
"""What lar is doing in each stage of a run."""


def sections(report: Mapping[str, Any]) -> Iterator[Section]:
    timing, history = Timing.of_report(report), report.get("history", {})
    yield Section("timing", "Latency", list(_latency(timing, history, "benchmark" in report)), rank=20)
    yield Section("history", "Memory", [_memory(history["memory"])] if "memory" in history else [], rank=50)


def _latency(timing: Timing | None, history: Mapping[str, Any], is_benchmark: bool) -> Iterator[Block]:
    if not (timing and timing.iterations):
        return
    if not is_benchmark:  # A benchmark's Result has these already.
        known = timing.durations("p90", "p99", "first")
        figures = {name.replace("first", "first run"): text.duration(ms) for name, ms in known.items()}
        interval = " to ".join(map(text.duration, timing.median_interval_ms or ()))
        yield Facts(figures | {"the median's 95% interval": interval or None})
    if timing.iterations > 1 and "latency" in history:
        yield _over_time(history["latency"], timing.iterations)
        yield from _histogram(history["histogram"])


def _over_time(latency: Mapping[str, Any], count: int) -> Chart:
    def series(name: str, key: str, x: Sequence[int], places: Sequence[str], style: Any) -> Series:
        labels = [f"{place}: {text.duration(ms)}" for place, ms in zip(places, latency[key], strict=True)]
        return Series(name, x, latency[key], style=style, labels=labels)

    starts, stretch = latency["iteration"], latency["stretch"]
    if stretch == 1:
        shown = [series("latency", "median_ms", starts, [f"iteration {n:,}" for n in starts], "line")]
    else:
        spans = [f"iterations {n:,} to {min(n + stretch, starts[0] + count) - 1:,}" for n in starts]
        medians = [f"median of {span}" for span in spans]
        slowest = [f"iteration {n:,}" for n in latency["slowest"]] or [
            f"the slowest of {span}" for span in spans
        ]
        shown = [
            series(f"median of each {stretch:,} runs", "median_ms", starts, medians, "line"),
            series("slowest of them", "max_ms", latency["slowest"] or starts, slowest, "dots"),
        ]
    return Chart("Over time", shown, x_title="iteration", is_log=stretch > 1, y_format=text.duration)


def _histogram(histogram: Mapping[str, Any]) -> Iterator[Block]:
    bins, counts = list(pairwise(histogram["edges_ms"])), histogram["counts"]
    labels = [
        f"{text.duration(low)} to {text.duration(high)}: {text.count(count, 'run')}"
        for (low, high), count in zip(bins, counts, strict=True)
    ]
    bars = Series("runs", [(low + high) / 2 for low, high in bins], counts, style="bars", labels=labels)
    yield Chart("Histogram", [bars], x_title="latency", y_title="runs", x_format=text.duration)
    if histogram["slower"]:
        yield f"{text.count(histogram['slower'], 'run')} took longer than the histogram reaches."


def _memory(memory: Mapping[str, Any]) -> Chart:
    sizes = memory["resident_bytes"]
    stages = (STAGES.get(stage, stage) for stage in memory["stage"])
    labels = [f"{text.size(size)}, while {stage}" for size, stage in zip(sizes, stages, strict=True)]
    line = Series("resident", memory["seconds"], sizes, style="line", labels=labels)
    title = "Resident memory of the process, checks included"
    return Chart(title, [line], x_title="seconds since the start", y_format=text.size)
