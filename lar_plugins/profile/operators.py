"""The profile of the kernels: a summary, a Chrome trace, and a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lar import Trace, operator_label, tabulate_operators, text

SCHEMA = 1
SLOWEST_SHOWN = 10


def summarize(trace: Trace) -> dict[str, Any]:
    entries = tabulate_operators(trace)
    return {
        "schema": SCHEMA,
        "iterations": len(trace.runs),
        "truncated": bool(trace.gaps),
        "warnings": [*trace.gaps, *trace.caveats],
        "kernel_us": sum(entry["total_us"] for entry in entries),
        "operators": sorted(entries, key=lambda entry: -entry["total_us"]),
    }


def trace_events(trace: Trace) -> list[dict[str, Any]]:
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "onnxruntime"}}
    ]
    zero = trace.runs[0].start_us if trace.runs else 0
    details: dict[str, dict[str, Any]] = {}

    def add(
        name: str, category: str, start: int, duration: int, thread: int, args: Mapping[str, Any]
    ) -> None:
        events.append(
            {
                "ph": "X",
                "name": name,
                "cat": category,
                "ts": start - zero,
                "dur": duration,
                "pid": 1,
                "tid": thread,
                "args": args,
            }
        )

    for number, run in enumerate(trace.runs):
        add(
            f"iteration {number}",
            "Run",
            run.start_us,
            run.duration_us,
            run.calls[-1].thread if run.calls else 1,
            {},
        )
        for call in sorted(run.calls, key=lambda call: (call.start_us, -call.duration_us)):
            args = details.get(call.name)
            if args is None or args["output_shapes"] != call.output_shapes or args["op_type"] != call.op_type:
                args = details[call.name] = {
                    "op_type": call.op_type,
                    "provider": call.provider,
                    "source_nodes": trace.source_names(call.name),
                    "output_shapes": call.output_shapes,
                }
            add(call.name, "Node", call.start_us, call.duration_us, call.thread, args)
    return events


def render(summary: Mapping[str, Any], path: Path) -> list[str]:
    entries, runs = summary["operators"], summary["iterations"]
    title = f"profile: {text.count(len(entries), 'kernel')} over {text.count(runs, 'run')}, written to {path}"
    rows = [
        (
            f"{entry['percent']:.1f}%",
            text.duration(entry["total_us"] / runs / 1e3),
            f"{entry['calls'] / runs:,.6g}",
            entry["op_type"],
            operator_label(entry),
        )
        for entry in entries[:SLOWEST_SHOWN]
    ]
    if not rows:
        return [title]
    rows.insert(0, ("share", "a run", "calls", "type", "slowest operators"))
    if all(row[2] == "1" for row in rows[1:]):
        return [title, *text.table([(*row[:2], *row[3:]) for row in rows], right=[0, 1])]
    return [title, *text.table(rows, right=[0, 1, 2])]
