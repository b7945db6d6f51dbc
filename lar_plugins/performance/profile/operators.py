"""The profile of the kernels: a summary, a Chrome trace, and a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import text
from lar.profiles import Trace, operator_label, tabulate_operators
from lar.profiling.operators import is_launched

SCHEMA = 1
SLOWEST_SHOWN = 10
UNEVEN_POINTS = 20


def summarize(trace: Trace) -> dict[str, Any]:
    entries = tabulate_operators(trace)
    return {
        "schema": SCHEMA,
        "profiled_runs": len(trace.runs),
        "truncated": bool(trace.gaps),
        "warnings": [*trace.gaps, *trace.caveats],
        "kernel_us": sum(entry["total_us"] for entry in entries),
        "operators": sorted(entries, key=lambda entry: (-entry["typical_us"], -entry["total_us"])),
        **({"tracks": _loads(trace)} if trace.tracks else {}),
    }


def _loads(trace: Trace) -> list[dict[str, Any]]:
    """Return how busy each device was.

    A device is idle whenever it runs nothing, from the first run's start to the last one's end.
    """
    spans = [span for track in trace.tracks for span in track.spans]
    whole_us = max(s.start_us + s.duration_us for s in spans) - min(s.start_us for s in spans)
    busy = [(track.name, sum(span.duration_us for span in track.spans)) for track in trace.tracks]
    return [{"name": name, "busy_us": us, "idle_share": 1 - us / max(1, whole_us)} for name, us in busy]


def trace_events(trace: Trace, run_name: str = "iteration") -> list[dict[str, Any]]:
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

    for number, load in enumerate(_loads(trace) if trace.tracks else ()):
        name = f"{load['name']}, {load['idle_share']:.0%} idle"
        events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": number + 1, "args": {"name": name}})
        for span in trace.tracks[number].spans:
            add(f"{span.name} {span.run}", "Run", span.start_us, span.duration_us, number + 1, {})

    for number, run in enumerate(trace.runs):
        if not trace.tracks:
            thread = run.calls[-1].thread if run.calls else 1
            add(f"{run_name} {number}", "Run", run.start_us, run.duration_us, thread, {})
        for call in sorted(run.calls, key=lambda call: (call.start_us, -call.duration_us)):
            args = details.get(call.name)
            if args is None or args["output_shapes"] != call.output_shapes or args["op_type"] != call.op_type:
                args = details[call.name] = {
                    "op_type": call.op_type,
                    "provider": call.provider,
                    "source_nodes": trace.source_names(call.name),
                    "output_shapes": call.output_shapes,
                }
            thread = call.thread if call.track is None else call.track + 1
            add(call.name, "Node", call.start_us, call.duration_us, thread, args)
    return events


def render(summary: Mapping[str, Any], path: Path) -> list[str]:
    entries, runs = summary["operators"], summary["profiled_runs"]
    title = f"profile: {text.count(len(entries), 'kernel')} over {text.count(runs, 'run')}, written to {path}"
    rows = [
        (
            f"{entry['typical_percent']:.1f}%",
            text.duration(entry["typical_us"] / 1e3),
            f"{entry['calls'] / runs:,.6g}",
            entry["op_type"],
            operator_label(entry),
        )
        for entry in entries[:SLOWEST_SHOWN]
    ]
    if not rows:
        return [title]
    typical = "launch" if is_launched(entries) else "typical"
    rows.insert(0, ("share", typical, "calls", "type", "slowest operators"))
    if all(row[2] == "1" for row in rows[1:]):
        table = text.table([(*row[:2], *row[3:]) for row in rows], right=[0, 1])
    else:
        table = text.table(rows, right=[0, 1, 2])
    tracks = [(track["name"], f"{track['idle_share']:.0%} idle") for track in summary.get("tracks", ())]
    return [title, *table, *text.table(tracks, right=[1])]


def uneven(entries: Sequence[dict[str, Any]]) -> list[str]:
    """Return a sentence for each kernel whose slow calls take much more than its typical share shows."""
    return [
        f"{operator_label(entry)} took {entry['percent']:.0f}% of the profiled time, but has "
        f"{entry['typical_percent']:.1f}% of a typical run: a few of its calls were much slower than the rest"
        for entry in entries
        if entry["percent"] - entry["typical_percent"] > UNEVEN_POINTS
        and entry["percent"] > 2 * entry["typical_percent"]
    ]
