"""The benchmark's tables, as text that the terminal and Markdown both show."""

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lar import text
from lar.profiles import operator_label
from lar.profiling.operators import is_launched
from lar_plugins.performance.benchmark.rollup import Entry

WIDTH = 80
OPERATOR_HEAD = ("type", "start", "first", "typical", "%", "cum %", "MACs", "GMAC/s", "output")
GROUP_HEAD = ("kernels", "typical", "%", "cum %", "MACs", "GMAC/s")


@dataclass
class TextTable:
    title: str
    head: Sequence[str]
    """Empty for pairs of a label and a text. Otherwise the first column is a name, and the others figures."""
    rows: Sequence[Sequence[str]]
    captions: Sequence[tuple[str, str]] = ()
    """For each row, a name and its shapes, for which the terminal has no room in the row."""
    footer: str = ""

    def for_terminal(self) -> list[str]:
        lines = self._grid() if self.head else text.table(_wrapped(self.rows))
        if self.captions:
            below = zip(lines[1:], itertools.starmap(_caption_lines, self.captions), strict=True)
            lines = [lines[0], *(line for row, caption in below for line in (row, *caption))]
        footer = textwrap.wrap(self.footer, WIDTH, initial_indent="  ", subsequent_indent="  ")
        return [self.title, *lines, *footer]

    def _grid(self) -> list[str]:
        rows = [self.head, *self.rows]
        taken = sum(2 + max(map(len, column)) for column in list(zip(*rows, strict=True))[1:])
        room = max(10, WIDTH - 2 - taken)
        return text.table([(text.shortened(name, room), *rest) for name, *rest in rows], right=range(1, 9))


def choose(section: Mapping[str, Any], limits: Mapping[str, int]) -> Iterator[TextTable]:
    caveat = " (launch times)" * is_launched(section["operators"])
    return (replace(table, title=table.title + caveat) for table in _tables(section, limits))


def _tables(section: Mapping[str, Any], limits: Mapping[str, int]) -> Iterator[TextTable]:
    operators = section["operators"]
    for name, limit in limits.items():
        match name:
            case "summary":
                yield TextTable(f"benchmark of {section['name']}", (), totals(section))
            case "time":
                slowest = sorted(operators, key=lambda entry: -entry["typical_us"])
                yield _operators("slowest operators", slowest, limit, "time_limit")
            case "run_order":
                yield _operators("operators in run order", operators, limit, "run_order_limit")
            case "memory":
                largest = sorted(operators, key=lambda entry: -entry["output_bytes"])
                yield _operators("operators with the largest outputs", largest, limit, "memory_limit")
            case "type":
                yield _groups("time by type", "type", section["types"], limit, "type_limit")
            case "modules" if section["modules"]:
                yield _groups("time by module", "module", section["modules"], limit, "module_limit")
                if layers := section["layers"]:
                    yield _groups(
                        "time by module, summed over layers", "module", layers, limit, "module_limit"
                    )
            case "flops":
                yield _flops(section)


def choose_for_phase(label: str, phase: Mapping[str, Any], limits: Mapping[str, int]) -> Iterator[TextTable]:
    """Yield the tables of one phase of a generation, where the layers take the place of the modules."""
    section = {**phase, "name": "one call", "peak_memory_bytes": None, "modules": phase["layers"]}
    section["layers"] = []
    for table in choose(section, limits):
        yield replace(
            table, title=f"{label}: {table.title}" + ", summed over layers" * ("module" in table.head)
        )


def totals(section: Mapping[str, Any]) -> list[tuple[str, str]]:
    share = section["kernel_us"] / max(1, section["profiled_run_us"])
    rows = [
        (
            "kernels",
            f"{len(section['operators']):,}, in {text.count(section['profiled_runs'], 'profiled run')}",
        ),
        ("their time", f"{_time(section['kernel_us'])}, {share:.1%} of a profiled run"),
        ("MACs", "none counted" if section["macs"] is None else f"{section['macs']:,} a run"),
    ]
    if uncounted := section["without_macs"]:
        types = text.listing([group["name"] for group in uncounted], 3)
        rows.append(
            ("not counted", f"{sum(g['typical_percent'] for g in uncounted):.1f}% of the time: {types}")
        )
    if section["peak_memory_bytes"]:
        rows.append(("peak memory", f"{text.size(section['peak_memory_bytes'])}, of the whole process"))
    return rows


def _operators(title: str, entries: Sequence[Entry], limit: int, flag: str) -> TextTable:
    shown = entries[: limit or None]
    rows = [
        (e["op_type"], _time(e["start_us"]), _time(e["first_us"]), *cells, text.size(e["output_bytes"]))
        for e, cells in zip(shown, _shares(shown), strict=True)
    ]
    captions = [(operator_label(entry), _shapes(entry)) for entry in shown]
    return TextTable(title, OPERATOR_HEAD, rows, captions, _rest(entries, shown, flag))


def _groups(title: str, noun: str, groups: Sequence[Entry], limit: int, flag: str) -> TextTable:
    shown = groups[: limit or None]
    rows = [(g["name"], f"{g['kernels']:,}", *cells) for g, cells in zip(shown, _shares(shown), strict=True)]
    return TextTable(title, (noun, *GROUP_HEAD), rows, footer=_rest(groups, shown, flag))


def _flops(section: Mapping[str, Any]) -> TextTable:
    counted = sorted((g for g in section["types"] if g["run_macs"] is not None), key=lambda g: -g["run_macs"])
    rows = [
        (
            group["name"],
            f"{group['kernels']:,}",
            f"{group['run_macs']:,}",
            f"{100 * group['run_macs'] / (section['macs'] or 1):.1f}",
            _time(group["typical_us"]),
            _rate(group),
        )
        for group in counted
    ]
    uncounted = ", ".join(f"{group['name']} ({group['kernels']:,})" for group in section["without_macs"])
    return TextTable(
        "multiply-accumulates a run, of 2 FLOPs each",
        ("type", "kernels", "MACs", "%", "typical", "GMAC/s"),
        rows,
        footer=uncounted and f"No formula, or no shapes to apply it to: {uncounted}",
    )


def _shares(entries: Sequence[Entry]) -> Iterator[tuple[str, ...]]:
    """Yield each entry's columns from `typical` to `GMAC/s`."""
    for entry, total in zip(
        entries, itertools.accumulate(e["typical_percent"] for e in entries), strict=True
    ):
        macs = "-" if entry["run_macs"] is None else text.magnitude(entry["run_macs"])
        yield (
            _time(entry["typical_us"]),
            f"{entry['typical_percent']:.1f}",
            f"{total:.1f}",
            macs,
            _rate(entry),
        )


def _shapes(entry: Entry) -> str:
    parts = [text.listing([text.shape(shape) for shape in entry["output_shapes"]], 2)]
    if geometry := entry["convolution"]:
        pads = geometry["pads"] if isinstance(geometry["pads"], str) else _sizes(geometry["pads"])
        parts += [
            f"filter {text.shape(geometry['filter'])}",
            f"stride {_sizes(geometry['strides'])}",
            f"pad {pads}",
        ]
    return ", ".join(filter(None, parts))


def _sizes(sizes: Sequence[int]) -> str:
    return ",".join(map(str, sizes[:1] if len(set(sizes)) == 1 else sizes))


def _caption_lines(name: str, shapes: str) -> list[str]:
    if len(line := f"    {text.printable(name)}  {shapes}".rstrip()) <= WIDTH:
        return [line]
    return [f"    {text.shortened(part, WIDTH - 4)}" for part in (name, shapes) if part]


def _wrapped(pairs: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    room = WIDTH - 4 - max(len(label) for label, _ in pairs)
    return [row for label, value in pairs for row in text.labelled(label, textwrap.wrap(value, room))]


def _rest(entries: Sequence[Entry], shown: Sequence[Entry], flag: str) -> str:
    return f"and {more:,} more; --{flag} 0 shows all" if (more := len(entries) - len(shown)) else ""


def _time(microseconds: float | None) -> str:
    return "-" if microseconds is None else text.duration(microseconds / 1e3)


def _rate(entry: Entry) -> str:
    return "-" if entry["gmacs_per_second"] is None else f"{entry['gmacs_per_second']:,.1f}"
