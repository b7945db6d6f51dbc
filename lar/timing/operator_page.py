"""The kernels of a benchmark or a profile, and their time by type and by module."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lar import text
from lar.graph import modules
from lar.page import Block, Column, Section, Table
from lar.profiling.operators import is_launched
from lar.timing.layers import NO_MODULE, any_layer, has_layers, module_at, summed_module

SHARE = Column("share", lambda percent: f"{percent:.1f}%", bar=True)
TIME = Column("typical", lambda microseconds: text.duration(microseconds / 1e3))

Entry = Mapping[str, Any]


class OperatorSection(Section):
    """A page shows only the first of these, as each profile of a run has the same kernels."""


def section(key: str, results: Entry) -> Section:
    """`results` is the report's section of a profile or of a benchmark."""
    operators, phases = results["operators"], results.get("phases", {})
    blocks = [] if phases else list(_blocks(operators, results["profiled_runs"]))
    for label, phase in phases.items():
        entries = [entry for entry in operators if entry["phase"] == label]
        blocks += (_sums(entries, "layer", lambda entry: entry["layer"], f"{label.title()}: time by"),)
        blocks += (_sums(entries, "type", lambda entry: entry["op_type"], f"{label.title()}: time by"),)
        blocks += (replace(_kernels(entries, phase["profiled_runs"]), title=f"{label.title()}: kernels"),)
    return OperatorSection(key, "Operators", blocks, rank=30)


def _blocks(entries: Sequence[Entry], runs: int) -> Iterator[Block]:
    if not entries:
        return
    # A report of an earlier version has only means.
    entries = [{"typical_us": e["total_us"] / runs, "typical_percent": e["percent"], **e} for e in entries]
    yield f"{text.count(len(entries), 'kernel')}, over {text.count(runs, 'run')} with the profiler on."
    yield "The figures are for one run, over all of a kernel's calls in it."
    if is_launched(entries):
        yield "These times are what the host took to launch the kernels, and not the device's work."
    yield _kernels(entries, runs)
    yield _sums(entries, "type", lambda entry: entry["op_type"])
    if any(_module(entry) != NO_MODULE for entry in entries):
        yield _sums(entries, "module", _module)
    if has_layers(entries):
        yield replace(_sums(entries, "module", _layer), title="Time by module, summed over layers")


def _kernels(entries: Sequence[Entry], runs: int) -> Table:
    time = replace(TIME, title="launch") if is_launched(entries) else TIME
    columns: list[Column | str] = [
        *("node", SHARE, time, "stage", "type", "fused with it"),
        *(Column("MACs", text.magnitude), Column("GMAC/s", "{:,.1f}".format)),
        *("output", "calls", "provider", Column("starts at", TIME.format), "source"),
    ]
    rows: list[tuple[Any, ...]] = [
        (
            (entry["main_node"] or f"{entry['name']} (added by the engine)")
            + modules.remark(entry["main_node"], entry.get("module")),
            *(entry["typical_percent"], entry["typical_us"], entry.get("stage"), entry["op_type"]),
            [name for name in entry["source_nodes"] if name != entry["main_node"]] or None,
            entry["macs"] and round(entry["macs"] * entry["calls"] / runs),
            entry.get("gmacs_per_second"),
            " ".join(map(text.shape, entry["output_shapes"])),
            *(entry["calls"] / runs, entry["provider"].removesuffix("ExecutionProvider")),
            entry["start_us"],
            entry.get("source") and modules.short_source(entry["source"]),
        )
        for entry in entries
    ]
    return Table(columns, sorted(rows, key=lambda row: -row[1]))


def _sums(entries: Sequence[Entry], noun: str, key: Callable[[Entry], str], lead: str = "Time by") -> Table:
    groups: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    rows = [
        (name, sum(e["typical_percent"] for e in group), sum(e["typical_us"] for e in group), len(group))
        for name, group in groups.items()
    ]
    return Table([noun, SHARE, TIME, "kernels"], sorted(rows, key=lambda row: -row[1]), f"{lead} {noun}")


def _module(entry: Entry) -> str:
    """A benchmark has its own, at the depth that the user chose."""
    return str(entry["module"]) if "run_us" in entry else summed_module(entry)


def _layer(entry: Entry) -> str:
    return any_layer(module_at(entry, None)) or NO_MODULE
