"""Each tensor's range, on the page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.graph.modules import placed
from lar.page import Block, Chart, Section, Series, Table
from lar_plugins.checks.range.unexercised import describe_unexercised

FLOAT16_MAX = 65504
LEAST_SHOWN = 1e-4
HEADROOM = 1e4
"""Above the highest line. A mask of 1e38 would squash all else."""

Entry = Mapping[str, Any]


def section(results: Mapping[str, Any]) -> Section:
    return Section("range", "Range", list(_blocks(results)), rank=40)


def _blocks(results: Mapping[str, Any]) -> Iterator[Block]:
    limit = float(results["limit"])
    tensors = [entry for entry in results["tensors"] if entry["min"] is not None]
    yield (
        f"{text.count(results['checked'], 'tensor')} checked: {results['out_of_range']:,} out of range, "
        f"{len(results['skipped']):,} skipped, {results['ignored']:,} ignored "
        f"and {len(results['not_run']):,} in subgraphs that did not run."
    )
    yield from (f"{line[0].upper()}{line[1:]}." for line in describe_unexercised(results))
    if origins := results.get("origins"):
        words = {True: "harmless", None: "undecided", False: "harmful"}
        effects = [
            (
                e["name"],
                placed(e) if e["node"] else "input",
                words[e["harmless"]],
                e["reason"],
                len(e["spreads_to"]),
            )
            for e in origins
        ]
        yield Table(["tensor", "node", "effect", "reason", "spreads to"], effects, "Origins")
    if tensors:
        yield _chart(tensors, limit)
        largest = sorted(enumerate(tensors), key=lambda pair: -_size(pair[1]))
        rows = [
            (n, placed(e, "name"), e["op_type"] or e["kind"], e["dtype"], e["min"], e["max"])
            for n, e in largest
        ]
        yield Table(["place", "tensor", "from", "type", "min", "max"], rows, "Largest first")
    if results["skipped"]:
        yield Table(["tensor", "reason"], [(e["name"], e["reason"]) for e in results["skipped"]], "Skipped")


def _chart(tensors: Sequence[Entry], limit: float) -> Chart:
    def series(name: str, sizes: Mapping[int, float], *, is_alarming: bool = False) -> Series:
        labels = [f"{tensors[place]['name']}: {_ends(tensors[place])}" for place in sizes]
        return Series(name, list(sizes), list(sizes.values()), labels=labels, is_alarming=is_alarming)

    wrong = {n: _size(e) for n, e in enumerate(tensors) if _size(e) >= limit and not e["ignored"]}
    rest = {place: entry for place, entry in enumerate(tensors) if place not in wrong}
    levels = {f"the limit, {limit:g}": limit, f"float16's maximum, {FLOAT16_MAX}": FLOAT16_MAX}
    levels = dict(
        sorted(((label, y) for label, y in levels.items() if y < math.inf), key=lambda pair: pair[1])
    )
    return Chart(
        "Along the graph",
        [
            series("max", {place: float(entry["max"]) for place, entry in rest.items()}),
            series("−min", {place: -float(entry["min"]) for place, entry in rest.items()}),
            series("out of range", wrong, is_alarming=True),
        ],
        x_title="tensors, in the order of the graph",
        y_title="magnitude",
        is_log=True,
        levels=levels,
        bounds=(min(LEAST_SHOWN, limit / 10), HEADROOM * max(levels.values())),
    )


def _size(entry: Entry) -> float:
    size = max(abs(float(entry["min"])), abs(float(entry["max"])))
    return math.inf if math.isnan(size) else size


def _ends(entry: Entry) -> str:
    return " to ".join(dict.fromkeys(text.number(float(entry[end])) for end in ("min", "max")))
