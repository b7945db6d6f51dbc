"""Summing the modules that repeat across layers, and profiling the phases of a generation apart."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.context.run import Run
from lar.models.stepped import SteppedModel
from lar.profiling.trace import Trace
from lar.results.findings import Finding

Entry = Mapping[str, Any]

NAME_WIDTH = 52
NO_MODULE = "(no module)"
PATH_DEPTH = 3
"""The parts of a node's path that make a module, unless the user says otherwise."""
# The first index in a path is the layer's. A later one tells its blocks apart, as in T5.
_LAYER_INDEX = re.compile(r"(?<=[./])\d+(?=[./]|$)")
_STEP = re.compile(r"\.(?!\d+(?:\.|$))")


def profile_phases(run: Run, model: SteppedModel, check: str) -> dict[str, Trace]:
    """Profile the run's first inputs, and warn of whatever the profiles leave out."""
    with run.timeline.span("run", "profiled runs"):
        traces = model.profile_phases(run.inputs.sets[0])
    if run.feed or len(run.inputs.sets) > 1:
        for trace in traces.values():
            trace.gaps.append("the profile covers only the first inputs")
    for warning in dict.fromkeys(line for trace in traces.values() for line in (*trace.gaps, *trace.caveats)):
        run.add_finding(Finding(check, "warning", warning))
    return traces


def layer_of(entry: Entry) -> str:
    """Return `/model/layers.*/mlp/down_proj` for a kernel of that module, or else the kernel's type."""
    return any_layer(module_at(entry, None)) or f"({entry['op_type']})"


def module_at(entry: Entry, depth: int | None) -> str:
    """Return a kernel's module, cut to so many steps. A path keeps its slashes, as the node's name has it."""
    if entry.get("is_compiled") and not entry.get("module"):
        return ""
    if path := text.module_of(entry["main_node"] or "", depth or 99):
        return path
    return ".".join(_STEP.split(entry.get("module") or "")[:depth])


def summed_module(entry: Entry, depth: int | None = None) -> str:
    """Return what a kernel is summed by. Without a depth, a path is cut, and an exporter's module is not."""
    is_path = "/" in (entry["main_node"] or "")
    return module_at(entry, depth or (PATH_DEPTH if is_path else None)) or NO_MODULE


def has_layers(operators: Sequence[Entry]) -> bool:
    """Whether the module of any kernel has the number of a layer."""
    return any(_LAYER_INDEX.search(module_at(entry, None)) for entry in operators)


def any_layer(name: str) -> str:
    """Return the name with a `*` for the number of its layer."""
    return _LAYER_INDEX.sub("*", name, count=1)


def sum_layers(operators: Sequence[Entry]) -> list[dict[str, Any]]:
    """Return the typical time of each layer's part in one call, over all layers. The slowest is first."""
    groups: dict[str, list[Entry]] = {}
    for entry in operators:
        groups.setdefault(layer_of(entry), []).append(entry)
    sums = [
        {
            "name": name,
            "kernels": len(group),
            "op_type": max(group, key=lambda entry: entry["typical_us"])["op_type"],
            "typical_us": sum(entry["typical_us"] for entry in group),
            "typical_percent": sum(entry["typical_percent"] for entry in group),
        }
        for name, group in groups.items()
    ]
    return sorted(sums, key=lambda group: -group["typical_us"])


def join_phases(phases: Mapping[str, Entry]) -> list[dict[str, Any]]:
    """Return the operators of all phases, each with its `phase` and its `layer`."""
    return [
        {"layer": layer_of(entry), **entry, "phase": label}
        for label, phase in phases.items()
        for entry in phase["operators"]
    ]


def render_layers(label: str, phase: Entry, limit: int) -> Iterator[str]:
    layers = phase["layers"]
    whole = text.duration(sum(layer["typical_us"] for layer in layers) / 1e3)
    kernels = text.count(sum(layer["kernels"] for layer in layers), "kernel")
    yield f"{label}: {whole} a call in {kernels}, over {text.count(phase['profiled_runs'], 'call')}"
    rows = [
        (
            f"{layer['typical_percent']:.1f}%",
            text.duration(layer["typical_us"] / 1e3),
            f"{layer['kernels']:,}",
            text.shortened(layer["name"], NAME_WIDTH),
        )
        for layer in layers[:limit]
    ]
    yield from text.table([("share", "typical", "kernels", "summed over layers"), *rows], right=[0, 1, 2])
