"""The profile of the host: stages, plugins and runs, and the engine's time outside its kernels."""

import time
from collections.abc import Mapping
from typing import Any

from lar import Result, Timeline, text
from lar.profiles import Trace
from lar.results import Block, Column, Table
from lar_plugins.performance.profile.operators import process_event, span_event

SCHEMA = 1
MIN_SHOWN_PERCENT = 1


def summarize(timeline: Timeline, trace: Trace) -> dict[str, Any]:
    def totals(*categories: str) -> list[dict[str, Any]]:
        return [
            {"name": name, "calls": total.calls, "total_ms": total.duration_ns / 1e6}
            for (category, name), total in timeline.totals.items()
            if category in categories
        ]

    runs = max(1, len(trace.runs))
    run_ms = sum(run.duration_us for run in trace.runs) / runs / 1e3
    kernel_ms = sum(call.own_us for run in trace.runs for call in run.calls) / runs / 1e3
    recorded = sum(total.calls for total in timeline.totals.values())
    return {
        "schema": SCHEMA,
        "total_ms": (time.perf_counter_ns() - timeline.start_ns) / 1e6,
        "stages": totals("stage"),
        "plugins": totals("plugin"),
        "work": totals("model", "input", "run"),
        "engine": {
            "profiled_runs": len(trace.runs),
            "run_ms": run_ms,
            "kernel_ms": kernel_ms,
            "outside_kernels_ms": run_ms - kernel_ms,
        },
        "spans_left_out": recorded - len(timeline.spans),
    }


def trace_events(timeline: Timeline) -> list[dict[str, Any]]:
    events = [process_event("lar")]
    for span in sorted(timeline.spans, key=lambda span: (span.start_ns, -span.duration_ns)):
        start_us = (span.start_ns - timeline.start_ns) / 1e3
        events.append(span_event(span.name, span.category, start_us, span.duration_ns / 1e3, 1))
    return events


def describe(data: Mapping[str, Any]) -> Result:
    """Return the Result of the host's profile in the report."""
    rows = []
    for group, kind in (("stages", "stage"), ("work", "work"), ("plugins", "plugin")):
        for entry in data[group]:
            if (share := 100 * entry["total_ms"] / data["total_ms"]) >= MIN_SHOWN_PERCENT or kind == "work":
                rows.append((kind, entry["total_ms"], share, entry["calls"], entry["name"]))
    share_column = Column("share", "{:.0f}%".format, bar=True)
    columns = ("kind", Column("time", text.duration), share_column, "times", "name")
    blocks: list[Block] = [Table(columns, rows, brief=len(rows))]
    if (engine := data["engine"])["profiled_runs"]:
        outside, whole = text.duration(engine["outside_kernels_ms"]), text.duration(engine["run_ms"])
        blocks.append(
            f"The engine spends {outside} of a profiled run's {whole} outside kernels, profiling included."
        )
    if left_out := data["spans_left_out"]:
        blocks.append(f"The trace leaves out the last {left_out:,} repeats. The totals count them.")
    summary = f"{text.duration(data['total_ms'])} in all, written to {data['path']}"
    return Result("profile_host", "Host profile", summary, blocks, data=data, label="host profile", rank=52)
