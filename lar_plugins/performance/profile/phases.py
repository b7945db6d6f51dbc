"""The profile of a generation, with its phases one after the other."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lar import Run
from lar.files import write_json
from lar.models.stepped import SteppedModel
from lar.profiles import Trace
from lar.timing import layers
from lar_plugins.performance.profile import operators


def write_profile(run: Run, model: SteppedModel, path: Path) -> None:
    traces = layers.profile_phases(run, model, "profile")
    phases = {label: operators.summarize(trace) for label, trace in traces.items()}
    summary = {
        "schema": operators.SCHEMA,
        **{key: sum(phase[key] for phase in phases.values()) for key in ("profiled_runs", "kernel_us")},
        "truncated": any(phase["truncated"] for phase in phases.values()),
        "warnings": list(dict.fromkeys(line for phase in phases.values() for line in phase["warnings"])),
        "operators": layers.join_phases(phases),
    }
    summary["phases"] = sums = {
        label: {
            "profiled_runs": phase["profiled_runs"],
            "kernel_us": phase["kernel_us"],
            "layers": layers.sum_layers(phase["operators"]),
        }
        for label, phase in phases.items()
    }
    write_json(path, {**summary, "traceEvents": list(_events(traces))}, compact=True)
    run.report["profile"] = {"path": path, **summary}
    run.console.show(f"profile: {' and '.join(', '.join(sums).rsplit(', ', 1))}, written to {path}")
    for label, phase in sums.items():
        run.console.show(*layers.render_layers(label, phase, operators.SLOWEST_SHOWN))


def _events(traces: Mapping[str, Trace]) -> Iterator[dict[str, Any]]:
    """Yield the events of all phases, one after the other. Each phase's own times start at 0."""
    start = 0
    for label, trace in traces.items():
        events = operators.trace_events(trace, label)
        yield from (event | {"ts": event["ts"] + start} if "ts" in event else event for event in events)
        start += max((event["ts"] + event["dur"] for event in events if "ts" in event), default=0)
