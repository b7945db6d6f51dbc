"""The profile of the kernels: a summary, a Chrome trace, and a table."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lar import KernelCall, Trace, text

SCHEMA = 1
SLOWEST_SHOWN = 10


def summarize(trace: Trace) -> dict[str, Any]:
    """One entry for each kernel, slowest first. A Loop's time is without that of its body."""
    groups: defaultdict[tuple[str, ...], list[KernelCall]] = defaultdict(list)
    for run in trace.runs:
        for call in run.calls:
            # Only unique names come with sources. The engine's own repeat in each subgraph.
            groups[(call.name,) if call.name in (trace.lineage or ()) else _path(call)].append(call)
    total_us = sum(call.own_us for calls in groups.values() for call in calls)

    entries = []
    for path, calls in groups.items():
        first, own_us = calls[0], sum(call.own_us for call in calls)
        entries.append(
            {
                "name": "/".join(path),
                "op_type": first.op_type,
                "provider": first.provider,
                "source_nodes": trace.source_names(first.name),
                "calls": len(calls),
                "mean_us": own_us / len(calls),
                "total_us": own_us,
                "percent": 100 * own_us / total_us if total_us else 100 / len(groups),
                "macs": None,
                "output_bytes": first.output_bytes,
                "input_shapes": first.input_shapes,
                "output_shapes": first.output_shapes,
            }
        )
    return {
        "schema": SCHEMA,
        "iterations": len(trace.runs),
        "truncated": bool(trace.gaps),
        "warnings": [*trace.gaps, *trace.caveats],
        "kernel_us": total_us,
        "operators": sorted(entries, key=lambda entry: -entry["total_us"]),
    }


def _path(call: KernelCall) -> tuple[str, ...]:
    return (*_path(call.parent), call.name) if call.parent else (call.name,)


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
            _users_name(entry),
        )
        for entry in entries[:SLOWEST_SHOWN]
    ]
    if not rows:
        return [title]
    rows.insert(0, ("share", "a run", "calls", "type", "slowest operators"))
    if all(row[2] == "1" for row in rows[1:]):
        return [title, *text.table([(*row[:2], *row[3:]) for row in rows], right=[0, 1])]
    return [title, *text.table(rows, right=[0, 1, 2])]


def _users_name(entry: Mapping[str, Any]) -> str:
    sources = entry["source_nodes"]
    if not sources:
        return f"{entry['name']} (added by the engine)"
    if len(sources) > 1 and len(whole := " + ".join(sources)) <= 44:
        return whole
    # The engine names most kernels after the node that matters most in them.
    lead = max(filter(entry["name"].startswith, sources), key=len, default=sources[-1])
    return f"{lead} + {len(sources) - 1} more" if len(sources) > 1 else str(lead)
