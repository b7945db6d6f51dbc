"""The tables of a profile's kernels, and of their sums by type and by module."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from lar import text
from lar.graph import modules
from lar.profiling.operators import is_launched, operator_label
from lar.results import Block, Column, Table
from lar.timing.layers import NO_MODULE, Entry, has_layers, sum_by, total


def microseconds(time: float) -> str:
    """Spell a time that is given in microseconds."""
    return text.duration(time / 1e3)


_PERCENT = "{:.1f}".format
_COLUMNS = {
    "start_us": Column("start", microseconds),
    "first_us": Column("first", microseconds),
    "typical_us": Column("typical", microseconds),
    "typical_percent": Column("%", _PERCENT, bar=True),
    "cumulative": Column("cum %", _PERCENT),
    "run_macs": Column("MACs", text.magnitude),
    "gmacs_per_second": Column("GMAC/s", "{:,.1f}".format),
    "macs_percent": Column("% of MACs", _PERCENT, bar=True),
    "kernels": Column("kernels"),
    "calls": Column("calls", "{:,.6g}".format),
    "output_bytes": Column("output", text.size),
    "op_type": Column("type"),
    **{name: Column(name) for name in ("shape", "filter", "stride", "pad", "node")},
}
_DETAILS = ("fused with it", "stage", "provider", "source")
"""Only a document has room for these, which follow the name."""
_SHARES = ("typical_us", "typical_percent", "cumulative", "run_macs", "gmacs_per_second")
_LEGEND = (
    "The figures are for one run with the profiler on. A kernel's typical time is that of its median call, "
    "times its calls in a run. GMAC/s is its billions of multiply-accumulates (MACs) for each second of that "
    "time; that of a type or a module leaves out its kernels without MACs. "
    "Start is when it first begins within a run, and first is its time in the session's first run."
)
_LAUNCHED = "These times are what the host took to launch the kernels, and not the device's work."


def by_phase(data: Entry) -> Iterator[tuple[str, Sequence[Entry], Entry]]:
    """Yield the label, the kernels and the sums of each phase. A plain model has one, without a label."""
    if "phases" not in data:
        yield "", data["operators"], data
    for label, phase in data.get("phases", {}).items():
        yield label, [entry for entry in data["operators"] if entry["phase"] == label], phase


def operator_tables(
    entries: Sequence[Entry], runs: int, limits: Mapping[str, int], phase: str = ""
) -> tuple[list[Block], list[Block]]:
    """Return the tables that `limits` names, with so many rows or 0 for all, and the rest as details.

    The entries are those of `for_one_run`.
    """
    if not entries:
        return [], []
    asked, others = list[Block](), list[Block]()
    caveat = " (launch times)" if is_launched(entries) else ""
    for name, table in _tables(entries, runs, limits, is_phase=bool(phase)):
        title = f"{phase}: {table.title}" if phase else table.title
        table = replace(table, title=title + caveat, brief=limits.get(name) or len(table.rows))
        (asked if name in limits else others).append(table)
    return asked, others


def legend(entries: Sequence[Entry]) -> list[Block]:
    """Return the paragraphs that explain the tables of these kernels."""
    return [_LEGEND, _LAUNCHED] if is_launched(entries) else [_LEGEND] if entries else []


def _tables(
    entries: Sequence[Entry], runs: int, limits: Mapping[str, int], *, is_phase: bool
) -> Iterator[tuple[str, Table]]:
    kernels, types = [_kernel(entry, runs) for entry in entries], sum_by(entries, "op_type")
    if all(kernel["calls"] == 1 for kernel in kernels):
        kernels = [kernel | {"calls": None} for kernel in kernels]

    slowest = sorted(kernels, key=lambda kernel: -kernel["typical_us"])
    yield "time", _kernels("slowest operators", slowest, (*_SHARES, "calls", "op_type", "shape"))
    yield "type", _groups("time by type", "type", types)
    # Each phase of a generation goes through the same layers, so their sums take the place of the modules.
    if not is_phase and any(entry["module"] != NO_MODULE for entry in entries):
        yield "modules", _groups("time by module", "module", sum_by(entries, "module"))
    if is_phase or has_layers(entries):
        yield "modules", _groups("time by module, summed over layers", "module", sum_by(entries, "layer"))

    # These repeat the first table's rows, so they hold only what was asked for.
    if "run_order" in limits:
        shown = ("start_us", "first_us", "typical_us", "op_type", "shape", "filter", "stride", "pad")
        yield "run_order", _kernels("operators in run order", kernels, shown, limits["run_order"])
    if "memory" in limits:
        largest = sorted(kernels, key=lambda kernel: -kernel["output_bytes"])
        shown_sizes = ("typical_us", "typical_percent", "output_bytes", "op_type", "shape")
        yield "memory", _kernels("operators with the largest outputs", largest, shown_sizes, limits["memory"])
    if "flops" in limits:
        yield "flops", _macs(types)


def _kernel(entry: Entry, runs: int) -> dict[str, Any]:
    """Return a kernel's value for each column."""
    geometry = entry["convolution"]
    return {
        **entry,
        **total([entry]),
        "kernels": None,
        "calls": entry["calls"] / runs,
        "shape": text.listing(list(map(text.shape, entry["output_shapes"])), 2),
        "filter": geometry and text.shape(geometry["filter"]),
        "stride": geometry and _sizes(geometry["strides"]),
        "pad": geometry and _sizes(geometry["pads"]),
        "node": operator_label(entry),
        "fused with it": [name for name in entry["source_nodes"] if name != entry["main_node"]],
        "provider": entry["provider"].removesuffix("ExecutionProvider"),
        "source": entry["source"] and modules.short_source(entry["source"]),
    }


def _kernels(title: str, kernels: Sequence[Entry], shown: Sequence[str], most: int = 0) -> Table:
    """Return a table with every column, of which the terminal has those that are `shown` and the name."""
    columns = {key: replace(one, is_detail=key not in (*shown, "node")) for key, one in _COLUMNS.items()}
    columns |= {key: Column(key, is_detail=True) for key in _DETAILS}
    held = kernels[: most or None]
    return replace(_table(title, held, columns), left_out=len(kernels) - len(held))


def _groups(title: str, noun: str, groups: Sequence[Entry], keys: Sequence[str] = _SHARES) -> Table:
    return _table(title, groups, {key: _COLUMNS[key] for key in (*keys, "kernels")} | {"name": Column(noun)})


def _macs(types: Sequence[Entry]) -> Table:
    whole = total(types)["run_macs"] or 1
    groups = [
        {**group, "macs_percent": group["run_macs"] and 100 * group["run_macs"] / whole}
        for group in sorted(types, key=lambda group: -(group["run_macs"] or 0))
    ]
    title = "multiply-accumulates a run, of 2 FLOPs each; none where lar has no formula or no shapes"
    return _groups(title, "type", groups, ("run_macs", "macs_percent", "typical_us", "gmacs_per_second"))


def _table(title: str, entries: Sequence[Entry], columns: Mapping[str, Column]) -> Table:
    running = accumulate(entry["typical_percent"] for entry in entries)
    rows = ({**entry, "cumulative": share} for entry, share in zip(entries, running, strict=True))
    return Table(list(columns.values()), [list(map(row.get, columns)) for row in rows], title)


def _sizes(sizes: Sequence[int] | str) -> str:
    """Spell strides or pads, and only one of them if all are equal."""
    return sizes if isinstance(sizes, str) else ",".join(map(str, sizes[:1] if len({*sizes}) == 1 else sizes))
