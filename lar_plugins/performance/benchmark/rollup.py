"""The operators' figures for one run, and their sums by type and by module."""

from collections.abc import Callable, Sequence
from typing import Any

from lar.profiles import Trace
from lar.profiling.operators import is_launched
from lar.timing.layers import NO_MODULE, has_layers, layer_of, summed_module

Entry = dict[str, Any]


def summarize(trace: Trace, operators: list[Entry], depth: int | None) -> dict[str, Any]:
    runs = max(1, len(trace.runs))
    repeats = has_layers(operators)
    for entry in operators:
        macs = entry["macs"] and round(entry["macs"] * entry["calls"] / runs)
        entry["layer"] = layer_of(entry)
        entry["module"] = summed_module(entry, depth)
        entry |= _rates(
            entry["total_us"] / runs, macs, 0 if is_launched([entry]) else entry["total_us"] / runs
        )
    kernel_us, run_us = sum(e["run_us"] for e in operators), sum(run.duration_us for run in trace.runs) / runs
    uncounted = _sum_by([entry for entry in operators if entry["macs"] is None], lambda e: e["op_type"])
    has_modules = any(entry["module"] != NO_MODULE for entry in operators)
    return {
        "profiled_runs": len(trace.runs),
        "profiled_run_us": run_us,
        "kernel_us": kernel_us,
        "macs": _total_macs(operators),
        "without_macs": [
            {key: group[key] for key in ("name", "kernels", "percent", "typical_percent")}
            for group in uncounted
        ],
        "operators": operators,
        "types": _sum_by(operators, lambda entry: entry["op_type"]),
        "modules": _sum_by(operators, lambda entry: entry["module"]) if has_modules else [],
        "layers": _sum_by(operators, lambda entry: entry["layer"]) if repeats else [],
    }


def summarize_phase(trace: Trace, operators: list[Entry], depth: int | None) -> dict[str, Any]:
    return summarize(trace, operators, depth) | {"layers": _sum_by(operators, lambda e: e["layer"])}


def _sum_by(operators: Sequence[Entry], key: Callable[[Entry], str]) -> list[Entry]:
    groups: dict[str, list[Entry]] = {}
    for entry in operators:
        groups.setdefault(key(entry), []).append(entry)
    sums = [
        {
            "name": name,
            "kernels": len(group),
            "percent": sum(entry["percent"] for entry in group),
            "typical_us": sum(entry["typical_us"] for entry in group),
            "typical_percent": sum(entry["typical_percent"] for entry in group),
            "output_bytes": sum(entry["output_bytes"] for entry in group),
            **_rates(
                sum(entry["run_us"] for entry in group),
                _total_macs(group),
                0 if is_launched(group) else sum(e["run_us"] for e in group if e["macs"] is not None),
            ),
        }
        for name, group in groups.items()
    ]
    return sorted(sums, key=lambda group: -group["typical_us"])


def _total_macs(operators: Sequence[Entry]) -> int | None:
    counts = [entry["run_macs"] for entry in operators if entry["run_macs"] is not None]
    return sum(counts) if counts else None


def _rates(run_us: float, macs: int | None, counted_us: float) -> Entry:
    """The rate is over the time of the kernels that have MACs. Launch times give none."""
    return {
        "run_us": run_us,
        "run_macs": macs,
        "gmacs_per_second": macs / counted_us / 1e3 if macs and counted_us else None,
    }
