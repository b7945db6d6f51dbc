"""The profile of the host: stages, plugins and runs, and the engine's time outside its kernels."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lar import Timeline, text
from lar.profiles import Trace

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
    return [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "lar"}},
        *(
            {
                "ph": "X",
                "name": span.name,
                "cat": span.category,
                "ts": (span.start_ns - timeline.start_ns) / 1e3,
                "dur": span.duration_ns / 1e3,
                "pid": 1,
                "tid": 1,
            }
            for span in sorted(timeline.spans, key=lambda span: (span.start_ns, -span.duration_ns))
        ),
    ]


def render(summary: Mapping[str, Any], path: Path) -> list[str]:
    rows = []
    for group in ("stages", "work", "plugins"):
        shares = [(100 * entry["total_ms"] / summary["total_ms"], entry) for entry in summary[group]]
        shown = [(share, entry) for share, entry in shares if share >= MIN_SHOWN_PERCENT or group == "work"]
        for number, (share, entry) in enumerate(shown):
            name = entry["name"] + (f" ({entry['calls']:,} times)" if entry["calls"] > 1 else "")
            rows.append(("" if number else group, text.duration(entry["total_ms"]), f"{share:.0f}%", name))
    lines = [f"host profile: {text.duration(summary['total_ms'])} in all, written to {path}"]
    lines += text.table(rows, right=[1, 2])
    if (engine := summary["engine"])["profiled_runs"]:
        outside, whole = text.duration(engine["outside_kernels_ms"]), text.duration(engine["run_ms"])
        lines.append(
            f"  The engine spends {outside} of a profiled run's {whole} outside kernels, profiling included."
        )
    if summary["spans_left_out"]:
        lines.append(
            f"  The trace leaves out the last {summary['spans_left_out']:,} repeats. The totals count them."
        )
    return lines
