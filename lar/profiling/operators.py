"""A profile, kernel by kernel."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_low
from typing import Any

from lar.graph import modules
from lar.profiling.calls import KernelCall, is_compiled
from lar.profiling.kernels import Kernel
from lar.profiling.macs import ShapedKernel, count_macs, filter_shape
from lar.profiling.trace import Trace, TracedRun

Path = tuple[str, ...]


def tabulate_operators(trace: Trace) -> list[dict[str, Any]]:
    """Return an entry of plain data for each kernel, in the order in which they first ran.

    A Loop's time is without that of its body. `typical_us` is its time in one run if each call took as long
    as the median one, which a few slow calls do not move.
    """
    groups: defaultdict[Path, list[KernelCall]] = defaultdict(list)
    starts: defaultdict[Path, list[int]] = defaultdict(list)
    for run in trace.runs:
        for path, calls in _group(trace, run).items():
            groups[path] += calls
            starts[path].append(calls[0].start_us - run.start_us)
    earliest = _group(trace, (trace.first_run or trace.runs[0])) if trace.runs else {}
    total_us = sum(call.own_us for calls in groups.values() for call in calls)
    typical = {
        # Of two calls the lower counts, as a call can be held up, but never hurried.
        path: median_low(call.own_us for call in calls)
        * (len(calls) / len(trace.runs) * trace.scales.get(calls[0].name, 1))
        for path, calls in groups.items()
    }
    typical_us = sum(typical.values())

    entries = []
    for path, calls in groups.items():
        first, own_us = calls[0], sum(call.own_us for call in calls)
        entries.append(
            {
                "name": "/".join(path),
                "op_type": first.op_type,
                "provider": first.provider,
                "source_nodes": trace.source_names(first.name),
                "main_node": trace.main_node(first.name, first.op_type),
                **modules.as_json(trace.module(first.name, first.op_type)),
                "calls": len(calls),
                "mean_us": own_us / len(calls),
                "total_us": own_us,
                "first_us": sum(call.own_us for call in earliest[path]) if path in earliest else None,
                "start_us": sum(starts[path]) / len(starts[path]),
                "percent": 100 * own_us / total_us if total_us else 100 / len(groups),
                "typical_us": typical[path],
                "typical_percent": 100 * typical[path] / typical_us if typical_us else 100 / len(groups),
                **_work(trace.kernels.get(first.name), calls),
                "output_bytes": first.output_bytes,
                "input_shapes": first.input_shapes,
                "output_shapes": first.output_shapes,
                **({"is_compiled": True} if is_compiled(first.name, first.provider) else {}),
                **({"is_launch_time": True} if first.is_launch else {}),
                **({} if first.track is None else {"stage": first.track}),
            }
        )
    return entries


def operator_label(entry: Mapping[str, Any]) -> str:
    """Return an entry's name in the user's terms."""
    sources = entry["source_nodes"]
    if not sources:
        return f"{entry['name']} (added by the engine)"
    place = modules.remark(entry["main_node"], entry.get("module"))
    if len(whole := " + ".join(sources)) <= 44 or len(sources) == 1:
        return whole + place
    return f"{entry['main_node']} + {len(sources) - 1} more{place}"


def _group(trace: Trace, run: TracedRun) -> dict[Path, list[KernelCall]]:
    groups: defaultdict[Path, list[KernelCall]] = defaultdict(list)
    for call in sorted(run.calls, key=lambda call: (call.start_us, call.parent is not None)):
        # Only unique names come with lineage. The engine's own repeat in each subgraph.
        groups[(call.name,) if call.name in (trace.lineage or ()) else _path(call)].append(call)
    return groups


def _path(call: KernelCall) -> Path:
    return (*_path(call.parent), call.name) if call.parent else (call.name,)


def _work(kernel: Kernel | None, calls: Sequence[KernelCall]) -> dict[str, Any]:
    if kernel is None:
        return {"macs": None, "convolution": None}
    shapes = Counter((call.input_shapes, call.output_shapes) for call in calls)
    distinct = [
        ShapedKernel(calls[0].op_type, kernel, kernel.input_shapes(seen), made) for seen, made in shapes
    ]
    counts = [count_macs(call) for call in distinct]
    total = sum(macs * times for macs, times in zip(counts, shapes.values(), strict=True) if macs)
    return {
        "macs": None if None in counts else round(total / len(calls)),
        "convolution": _geometry(distinct[0]),
    }


def _geometry(call: ShapedKernel) -> dict[str, Any] | None:
    if (shape := filter_shape(call)) is None:
        return None
    attributes, axes = call.kernel.attributes, len(shape) - 2
    automatic = attributes.get("auto_pad", b"").decode()
    return {
        "filter": shape,
        "strides": attributes.get("strides") or [1] * axes,
        "pads": automatic if automatic.startswith("SAME") else attributes.get("pads") or [0] * 2 * axes,
    }


def is_launched(entries: Iterable[Mapping[str, Any]]) -> bool:
    """Return whether the time of any of these kernels is only that of its launch."""
    return any(entry.get("is_launch_time") for entry in entries)
