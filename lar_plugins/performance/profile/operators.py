"""The profile of the kernels: its data, its Chrome trace, and its Result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import Result, text
from lar.profiles import Trace, operator_label, tabulate_operators
from lar.results import Block, Facts, Figure
from lar.timing.layers import Entry, for_one_run, group_by, layer_of
from lar.timing.operator_tables import by_phase, legend, microseconds, operator_tables
from lar.timing.profile_plan import warnings_of

SCHEMA = 1
SLOWEST_SHOWN = 10
UNEVEN_POINTS = 20


def summarize(traces: Mapping[str, Trace]) -> dict[str, Any]:
    """Return the profile's data. The traces are by their phases, or else there is one without a label."""
    operators, phases, tracks = list[Entry](), {}, []
    for label, trace in traces.items():
        entries = sorted(tabulate_operators(trace), key=lambda one: (-one["typical_us"], -one["total_us"]))
        if label:
            entries = [{"layer": layer_of(entry), **entry, "phase": label} for entry in entries]
            phases[label] = {
                "profiled_runs": len(trace.runs),
                "kernel_us": sum(entry["total_us"] for entry in entries),
                "layers": [_layer(*pair) for pair in group_by(entries, "layer").items()],
            }
        operators += entries
        tracks += _loads(trace)
    return {
        "schema": SCHEMA,
        "profiled_runs": sum(len(trace.runs) for trace in traces.values()),
        "truncated": any(trace.gaps for trace in traces.values()),
        "warnings": warnings_of(traces.values()),
        "kernel_us": sum(entry["total_us"] for entry in operators),
        "operators": operators,
        **({"tracks": tracks} if tracks else {}),
        **({"phases": phases} if phases else {}),
    }


def _layer(name: str, kernels: Sequence[Entry]) -> dict[str, Any]:
    """Return the sums of a part of each layer, whose kernels come slowest first."""
    sums = {key: sum(kernel[key] for kernel in kernels) for key in ("typical_us", "typical_percent")}
    return {"name": name, "kernels": len(kernels), "op_type": kernels[0]["op_type"], **sums}


def _loads(trace: Trace) -> list[dict[str, Any]]:
    """Return how busy each device was.

    A device is idle whenever it runs nothing, from the first run's start to the last one's end.
    """
    if not trace.tracks:
        return []
    spans = [span for track in trace.tracks for span in track.spans]
    whole_us = max(s.start_us + s.duration_us for s in spans) - min(s.start_us for s in spans)
    busy = [(track.name, sum(span.duration_us for span in track.spans)) for track in trace.tracks]
    return [{"name": name, "busy_us": us, "idle_share": 1 - us / max(1, whole_us)} for name, us in busy]


def trace_events(traces: Mapping[str, Trace]) -> Iterator[dict[str, Any]]:
    """Yield the events of a Chrome trace, with the phases one after the other."""
    start = 0
    for label, trace in traces.items():
        events = _events(trace, label or "iteration", start)
        yield from events
        start = max((event["ts"] + event["dur"] for event in events if "ts" in event), default=start)


def process_event(name: str) -> dict[str, Any]:
    """Return the event that names a Chrome trace's process."""
    return {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": name}}


def span_event(name: str, category: str, start: float, duration: float, thread: int) -> dict[str, Any]:
    """Return a Chrome trace's event for a span, whose times are in microseconds."""
    return {"ph": "X", "name": name, "cat": category, "ts": start, "dur": duration, "pid": 1, "tid": thread}


def _events(trace: Trace, run_name: str, first_us: int) -> list[dict[str, Any]]:
    events = [process_event("onnxruntime")]
    zero = trace.runs[0].start_us - first_us if trace.runs else 0
    details: dict[str, dict[str, Any]] = {}

    def add(name: str, category: str, start: int, duration: int, thread: int, args: Entry) -> None:
        events.append(span_event(name, category, start - zero, duration, thread) | {"args": args})

    for number, load in enumerate(_loads(trace)):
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


def describe(data: Entry, report: Entry, scales: Mapping[str, float]) -> Result:
    """Return the Result of the profile's data. It has no tables if the report's benchmark has the same."""
    has_tables = not report.get("benchmark", {}).get("operators")
    blocks, details = list[Block](), list[Block]()
    for label, entries, sums in by_phase(data) if has_tables else ():
        runs, limits = sums["profiled_runs"], {"modules" if label else "time": SLOWEST_SHOWN}
        asked, others = operator_tables(for_one_run(entries, runs, scales), runs, limits, label)
        blocks += asked
        details += others
    facts = {
        track["name"]: Figure(track["idle_share"], f"{track['idle_share']:.0%} idle")
        for track in data.get("tracks", ())
    }
    for label, phase in data.get("phases", {}).items():
        time_us, kernels = (sum(layer[key] for layer in phase["layers"]) for key in ("typical_us", "kernels"))
        extent = f"{text.count(kernels, 'kernel')}, over {text.count(phase['profiled_runs'], 'call')}"
        facts[label] = Figure(time_us, f"{microseconds(time_us)} a call in {extent}")
    what = " and ".join(", ".join(data.get("phases", ())).rsplit(", ", 1)) or (
        f"{text.count(len(data['operators']), 'kernel')} over {text.count(data['profiled_runs'], 'run')}"
    )
    return Result(
        "profile",
        "Profile",
        f"{what}, written to {data['path']}",
        [Facts(facts), *blocks] if facts else blocks,
        details=[*details, *legend(data["operators"])] if has_tables else [],
        data=data,
        rank=31,
    )


def uneven(entries: Sequence[dict[str, Any]]) -> list[str]:
    """Return a sentence for each kernel whose slow calls take much more than its typical share shows."""
    return [
        f"{operator_label(entry)} took {entry['percent']:.0f}% of the profiled time, but has "
        f"{entry['typical_percent']:.1f}% of a typical run: a few of its calls were much slower than the rest"
        for entry in entries
        if entry["percent"] - entry["typical_percent"] > UNEVEN_POINTS
        and entry["percent"] > 2 * entry["typical_percent"]
    ]
