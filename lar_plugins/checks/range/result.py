"""The range check's data in the report, as a Result."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lar import Finding, Result, Verdict, text
from lar.graph.modules import placed, remark
from lar.judging import computed_on
from lar.results import Block, Chart, Column, Coverage, Series, Table
from lar_plugins.checks.range.effects import Effect
from lar_plugins.checks.range.extent import FLOAT16_MAX, describe_limit

CHECK, TITLE = "range", "Range"
LARGEST_SHOWN, ORIGINS_SHOWN, NAMES_SHOWN = 3, 5, 3
MAX_ROWS, MAX_POINTS = 250, 500
"""These limit a table and a series, as the report has every tensor in the check's own data already."""
LEAST_DRAWN = 1e-4
HEADROOM = 1e4
"""The chart ends this factor above its highest line. A mask of 1e38 would squash all else."""

Entry = Mapping[str, Any]


def describe(data: Entry, coverage: Coverage, findings: Iterable[Finding]) -> Result:
    """Return the Result of the check's data. `findings` tell which weight is behind which offender."""
    checked, wrong, limit = data["checked"], data["out_of_range"], float(data["limit"])
    extent = text.count(checked, "tensor")
    if data["graph"] == "optimized":
        extent += " of the optimised graph"
    healthy, verdict = describe_limit(limit), Verdict.PASSED
    if not data["passed"]:
        summary = f"{wrong:,} of {extent} not {healthy}" if wrong else f"a weight is not {healthy}"
        verdict = Verdict.FAILED
    elif not data["passes"]:
        verdict, summary = Verdict.STOPPED, "nothing was checked"
    elif any(not origin["harmless"] for origin in data["origins"]):
        summary = f"{wrong:,} of {extent} not {healthy}, with an unknown effect"
    elif wrong:
        summary = f"{wrong:,} of {extent} not {healthy}, but harmless on these inputs"
    elif checked:
        summary = f"{extent} {healthy}"
    else:
        verdict, summary = Verdict.UNDECIDED, "no float tensor was checked"

    tensors = [entry for entry in data["tensors"] if entry["min"] is not None]
    stored = [entry for entry in data["constants"] if entry["min"] is not None and _size(entry) >= limit]
    blocks: list[Block] = [_counts(data), *computed_on.paragraphs(data)] if data["passes"] else []
    details: list[Block] = []
    # A failure's finding has told the terminal of the origins.
    rest = blocks if data["passed"] else details
    rest += _unexercised(data)
    if data["origins"]:
        rest.append(_origins(data["origins"], "" if data["passed"] else "Origins"))
        details.append(
            "An origin goes out of range by itself, and spreads to the tensors that inherit its values. "
            "It is harmless if the outputs stay the same when it is clamped to the limit."
        )
    elif data["passed"]:
        largest = sorted((entry for entry in tensors if not entry["ignored"]), key=_size, reverse=True)
        peaks = [(_size(e), placed(e, "name"), e["op_type"] or "input") for e in largest[:LARGEST_SHOWN]]
        blocks.append(Table(["max |x|", "largest tensors", "type"], peaks))
    if tensors:
        blames = {f.data["likely_cause"]: f.tensor for f in findings if f.data.get("likely_cause")}
        details += _chart(tensors, stored, blames, limit)
        rows = [
            (placed(e, "name"), e["op_type"] or e["kind"], e["dtype"], e["min"], e["max"], _state(e, limit))
            for e in sorted([*tensors, *stored], key=_size, reverse=True)
        ]
        details.append(_capped(["tensor", "from", "type", "min", "max", "state"], rows, "Largest first"))
    if skipped := [(entry["name"], entry["reason"]) for entry in data["skipped"]]:
        details.append(_capped(["tensor", "reason"], skipped, "Skipped"))
    return Result(
        CHECK, TITLE, summary, blocks, details=details, verdict=verdict, coverage=coverage, data=data, rank=40
    )


def _counts(data: Entry) -> str:
    counts = [
        f"{data['checked']:,} checked in {text.count(data['passes'], 'pass', 'passes')}",
        f"{len(data['skipped']):,} skipped",
    ]
    if data["ignored"]:
        counts.append(f"{data['ignored']:,} ignored")
    if data["not_run"]:
        counts.append(f"{len(data['not_run']):,} in subgraphs that did not run")
    return ", ".join(counts)


def _unexercised(data: Entry) -> Iterator[str]:
    """Yield lines on the branches and masks that the inputs gave nothing to do. A fault there goes unseen."""

    def nesting(entry: Entry) -> Iterator[tuple[str, ...]]:
        return (tuple(entry["scope"][:depth]) for depth in range(1, len(entry["scope"]) + 1))

    ran = {scope for entry in data["tensors"] for scope in nesting(entry)}
    idle = (next((scope[-1] for scope in nesting(e) if scope not in ran), "") for e in data["not_run"])
    if outermost := list(filter(None, dict.fromkeys(idle))):
        yield f"not exercised: {text.listing(outermost, NAMES_SHOWN)}"
    if masks := data["masks_without_padding"]:
        yield f"not exercised: padding, as {text.listing(masks, NAMES_SHOWN)} held only ones"


def _origins(origins: Sequence[Entry], title: str) -> Table:
    rows = [
        (Effect.of(e).word, e["name"], describe_maker(e), e["reason"], len(e["spreads_to"]))
        for e in sorted(origins, key=lambda entry: -Effect.of(entry).gravity)
    ]
    more = Column("reason", is_detail=True), Column("tensors it spreads to", is_detail=True)
    return _capped(["effect", "origin", "comes from", *more], rows, title, brief=ORIGINS_SHOWN)


def describe_maker(origin: Entry) -> str:
    """Return the node that makes an origin, with its type and its module."""
    if not origin["node"]:
        return "an input"
    return f"{origin['node']} ({origin['op_type']}){remark(origin['node'], origin['module'])}"


def _capped(
    columns: Sequence[Column | str], rows: Sequence[Sequence[Any]], title: str = "", **look: Any
) -> Table:
    return Table(columns, rows[:MAX_ROWS], title, left_out=max(0, len(rows) - MAX_ROWS), **look)


def _chart(
    tensors: Sequence[Entry], stored: Sequence[Entry], blames: Mapping[str, str | None], limit: float
) -> Iterator[Block]:
    """Yield the chart of the tensors' ranges, and a sentence if it leaves any out.

    A weight that is out of range stands at the tensor that `blames` has for it, or else at the start.
    """

    def series(name: str, points: Sequence[tuple[int, Entry]], **look: Any) -> Series:
        step = math.ceil(len(points) / MAX_POINTS) or 1
        stretches = (points[start : start + step] for start in range(0, len(points), step))
        peaks = [max(stretch, key=lambda point: _size(point[1])) for stretch in stretches]
        labels = [_label(entry) for _, entry in peaks]
        return Series(name, [x for x, _ in peaks], [_size(e) for _, e in peaks], labels=labels, **look)

    def having(state: str | None) -> list[tuple[int, Entry]]:
        return [(place, entry) for place, entry in enumerate(tensors) if _state(entry, limit) == state]

    places = {entry["name"]: place for place, entry in enumerate(tensors)}
    weights = [(places.get(blames.get(entry["name"]), 0), entry) for entry in stored]
    lines = (limit, f"the limit, {limit:g}"), (FLOAT16_MAX, f"float16's maximum, {FLOAT16_MAX:g}")
    levels = {label: y for y, label in sorted(lines) if y < math.inf}
    drawn = [
        series("within the limit", having(None)),
        series("out of range", having("out of range"), is_alarming=True),
        series("a weight or a constant that is out of range", weights, style="rings"),
        series("ignored", having("ignored")),
    ]
    yield Chart(
        "Along the graph",
        drawn,
        x_title="tensors, in the order of the graph",
        y_title="greatest magnitude",
        is_log=True,
        levels=levels,
        bounds=(min(LEAST_DRAWN, limit / 10), HEADROOM * max(levels.values())),
    )
    if (shown := sum(len(each.x) for each in drawn)) < (total := len(tensors) + len(stored)):
        yield f"The chart shows {shown:,} of {total:,} tensors: of each few neighbours, the largest."


def _state(entry: Entry, limit: float) -> str | None:
    return "ignored" if entry["ignored"] else "out of range" if _size(entry) >= limit else None


def _size(entry: Entry) -> float:
    size = max(abs(float(entry["min"])), abs(float(entry["max"])))
    return math.inf if math.isnan(size) else size


def _label(entry: Entry) -> str:
    ends = " to ".join(dict.fromkeys(text.number(float(entry[end])) for end in ("min", "max")))
    return f"{entry['name']}: {ends}" + (" (ignored)" if entry["ignored"] else "")
