"""A profile's figures for one run, and their sums by type, by module and over the layers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lar import text
from lar.profiling.operators import is_launched

Entry = Mapping[str, Any]

NO_MODULE = "(no module)"
PATH_DEPTH = 3
"""The parts of a node's path that make a module, unless the user says otherwise."""
# The first index in a path is the layer's. A later one tells its blocks apart, as in T5.
_LAYER_INDEX = re.compile(r"(?<=[./])\d+(?=[./]|$)")
_STEP = re.compile(r"\.(?!\d+(?:\.|$))")


def for_one_run(
    operators: Sequence[Entry], runs: int, scales: Mapping[str, float], depth: int | None = None
) -> list[dict[str, Any]]:
    """Return the entries of `tabulate_operators` with their figures for one run, and what they are summed by.

    `scales` are the trace's, and `depth` is the number of steps that make a module.
    """
    entries = []
    for entry in operators:
        calls = entry["calls"] / runs * scales.get(entry["name"], 1)
        is_path = "/" in (entry["main_node"] or "")
        one = {
            **entry,
            "layer": layer_of(entry),
            "module": _module_at(entry, depth or (PATH_DEPTH if is_path else None)) or NO_MODULE,
            "run_us": entry["total_us"] / runs,
            "run_macs": entry["macs"] and round(entry["macs"] * calls),
        }
        entries.append(one | {"gmacs_per_second": total([one])["gmacs_per_second"]})
    return entries


def total(entries: Sequence[Entry]) -> dict[str, Any]:
    """Return the sums of these kernels' figures.

    The rate is over the typical time of those that have MACs. Launch times give none.
    """
    counted = [entry for entry in entries if entry["run_macs"] is not None]
    macs, time_us = (sum(entry[key] for entry in counted) for key in ("run_macs", "typical_us"))
    summed = ("percent", "typical_us", "typical_percent", "output_bytes", "run_us")
    return {
        "kernels": len(entries),
        **{key: sum(entry[key] for entry in entries) for key in summed},
        "run_macs": macs if counted else None,
        "gmacs_per_second": macs / time_us / 1e3 if macs and time_us and not is_launched(entries) else None,
    }


def group_by(entries: Sequence[Entry], key: str) -> dict[str, list[Entry]]:
    """Return the kernels by their value for a key, with the slowest group first."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry[key], []).append(entry)
    return dict(sorted(groups.items(), key=lambda pair: -sum(entry["typical_us"] for entry in pair[1])))


def sum_by(entries: Sequence[Entry], key: str) -> list[dict[str, Any]]:
    """Return the `total` of each of those groups, with its name."""
    return [{"name": name, **total(group)} for name, group in group_by(entries, key).items()]


def layer_of(entry: Entry) -> str:
    """Return `/model/layers.*/mlp/down_proj` for a kernel of that module, or else the kernel's type."""
    return any_layer(_module_at(entry, None)) or f"({entry['op_type']})"


def has_layers(entries: Sequence[Entry]) -> bool:
    """Return whether the `layer` of any kernel stands for a numbered one."""
    return any("*" in entry["layer"] for entry in entries)


def any_layer(name: str) -> str:
    """Return the name with a `*` for the number of its layer."""
    return _LAYER_INDEX.sub("*", name, count=1)


def _module_at(entry: Entry, depth: int | None) -> str:
    """Return a kernel's module, cut to so many steps. A path keeps its slashes, as the node's name has it."""
    if entry.get("is_compiled") and not entry["module"]:
        return ""
    if path := text.module_of(entry["main_node"] or "", depth or 99):
        return path
    return ".".join(_STEP.split(entry["module"] or "")[:depth])
