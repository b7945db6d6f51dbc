"""Each tensor's range, on the page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.graph.modules import placed
from lar.page import Block, Chart, Section, Series, Table
from lar.results.page_parts import VerdictLine, coverage_of, sentences
from lar_plugins.checks.range.summary import render_verdict
from lar_plugins.checks.range.unexercised import describe_unexercised

FLOAT16_MAX = 65504
LEAST_SHOWN = 1e-4
HEADROOM = 1e4
"""Above the highest line. A mask of 1e38 would squash all else."""

Entry = Mapping[str, Any]


def section(report: Entry) -> Section:
    return Section("range", "Range", list(_blocks(report)), rank=40)


def _blocks(report: Entry) -> Iterator[Block]:
    results = {
        "passed": not report["range"]["out_of_range"],
        **report["range"],
    }  # The first release had none.
    limit = float(results["limit"])
    tensors = [entry for entry in results["tensors"] if entry["min"] is not None]
    stored = [entry for entry in results["constants"] if entry["min"] is not None and _size(entry) >= limit]
    verdict, *extent = render_verdict(results, coverage_of(report, "range").passed)
    yield VerdictLine(verdict)
    yield from sentences([*extent, *describe_unexercised(results)])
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
        blames = {f["likely_cause"]: f["tensor"] for f in report["findings"] if f.get("likely_cause")}
        yield _chart(tensors, stored, blames, limit)
        rows = [
            (placed(e, "name"), e["op_type"] or e["kind"], e["dtype"], e["min"], e["max"], _state(e, limit))
            for e in sorted([*tensors, *stored], key=lambda entry: -_size(entry))
        ]
        yield Table(["tensor", "from", "type", "min", "max", "state"], rows, "Largest first")
    if results["skipped"]:
        yield Table(["tensor", "reason"], [(e["name"], e["reason"]) for e in results["skipped"]], "Skipped")


def _state(entry: Entry, limit: float) -> str | None:
    return "ignored" if entry["ignored"] else "out of range" if _size(entry) >= limit else None


def _chart(
    tensors: Sequence[Entry], stored: Sequence[Entry], blames: Mapping[str, str], limit: float
) -> Chart:
    """Return the chart of the tensors' ranges.

    A weight that is out of range stands at the tensor that `blames` has for it, or else at the start.
    """

    def series(name: str, points: Sequence[tuple[int, Entry]], **look: Any) -> Series:
        labels = [f"{entry['name']}: {_ends(entry)}{' (ignored)' * entry['ignored']}" for _, entry in points]
        return Series(
            name, [x for x, _ in points], [_size(entry) for _, entry in points], labels=labels, **look
        )

    def having(state: str | None) -> list[tuple[int, Entry]]:
        return [(place, entry) for place, entry in enumerate(tensors) if _state(entry, limit) == state]

    places = {entry["name"]: place for place, entry in enumerate(tensors)}
    weights = [(places.get(blames.get(entry["name"]), 0), entry) for entry in stored]
    levels = {f"the limit, {limit:g}": limit, f"float16's maximum, {FLOAT16_MAX}": FLOAT16_MAX}
    levels = dict(
        sorted(((label, y) for label, y in levels.items() if y < math.inf), key=lambda pair: pair[1])
    )
    return Chart(
        "Along the graph",
        [
            series("within the limit", having(None)),
            series("out of range", having("out of range"), is_alarming=True),
            series("a weight or a constant that is out of range", weights, style="rings"),
            series("ignored", having("ignored")),
        ],
        x_title="tensors, in the order of the graph",
        y_title="greatest magnitude",
        is_log=True,
        levels=levels,
        bounds=(min(LEAST_SHOWN, limit / 10), HEADROOM * max(levels.values())),
    )


def _size(entry: Entry) -> float:
    size = max(abs(float(entry["min"])), abs(float(entry["max"])))
    return math.inf if math.isnan(size) else size


def _ends(entry: Entry) -> str:
    return " to ".join(dict.fromkeys(text.number(float(entry[end])) for end in ("min", "max")))
