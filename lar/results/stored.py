"""A Result as JSON, for the report's `results`. Every document is rendered from that, stored or not."""

from collections.abc import Iterable, Mapping
from typing import Any

from lar import text
from lar.results import cells
from lar.results.blocks import (
    Block,
    Box,
    Chart,
    Column,
    Facts,
    Figure,
    Gallery,
    Series,
    Table,
    Thumbnail,
    Verbatim,
)
from lar.results.coverage import Coverage
from lar.results.findings import Finding
from lar.results.result import Result, Verdict

Entry = Mapping[str, Any]

_FORMATS = {name: getattr(text, name) for name in ("duration", "magnitude", "number", "rate", "size")}
_PLAIN_FIELDS = ("name", "title", "summary", "label", "also_shows", "rank")


def restore(report: Entry) -> list[Result]:
    """Return the Results that a report holds, with their findings."""
    findings = list(map(Finding.from_json, report["findings"]))
    return [_from_json(entry).settled(findings) for entry in report.get("results", ())]


def as_json(result: Result) -> dict[str, Any]:
    """Return an entry of the report's `results`. Its findings and its data have keys of their own there."""
    return {
        **{name: getattr(result, name) for name in _PLAIN_FIELDS},
        "verdict": result.verdict and result.verdict.value,
        "coverage": result.coverage and result.coverage._asdict(),
        "highlights": _store_facts(Facts(result.highlights)),
        "blocks": list(map(_store_block, result.blocks)),
        "details": list(map(_store_block, result.details)),
    }


def _from_json(entry: Entry) -> Result:
    return Result(
        **{name: entry[name] for name in _PLAIN_FIELDS},
        verdict=entry["verdict"] and Verdict(entry["verdict"]),
        coverage=entry["coverage"] and Coverage(**entry["coverage"]),
        highlights=_restore_facts(entry["highlights"]),
        blocks=list(map(_restore_block, entry["blocks"])),
        details=list(map(_restore_block, entry["details"])),
    )


def _store_block(block: Block) -> dict[str, Any]:
    if isinstance(block, str):
        return {"type": "paragraph", "text": block}
    if isinstance(block, Verbatim):
        return {"type": "verbatim", **block._asdict()}
    if isinstance(block, Gallery):
        return {"type": "gallery", **block._asdict(), "pictures": [one._asdict() for one in block.pictures]}
    if isinstance(block, Facts):
        return {"type": "facts", "title": block.title, "facts": _store_facts(block)}
    if isinstance(block, Table):
        columns = list(map(_store_column, cells.spell_columns(block)))
        extent = {"brief": block.brief, "left_out": cells.rows_beyond(block)}
        return {"type": "table", "title": block.title, "columns": columns, **extent}
    if isinstance(block, Chart):
        names = {id(function): name for name, function in _FORMATS.items()}
        formats = {axis: names.get(id(getattr(block, axis))) for axis in ("x_format", "y_format")}
        return {"type": "chart", **vars(block), **formats, "series": list(map(_store_series, block.series))}
    raise TypeError(f"a Result cannot hold a {type(block).__name__}")


def _restore_block(entry: Entry) -> Block:
    fields = {name: value for name, value in entry.items() if name != "type"}
    match entry["type"]:
        case "verbatim":
            return Verbatim(**fields)
        case "gallery":
            return Gallery([Thumbnail(**one) for one in fields.pop("pictures")], **fields)
        case "facts":
            return Facts(_restore_facts(entry["facts"]), entry["title"])
        case "table":
            stored = fields.pop("columns")
            columns = [Column(one["title"], bar=one["bar"], is_detail=one["is_detail"]) for one in stored]
            values = (
                map(Figure, one["values"], one["words"]) if "words" in one else one["values"]
                for one in stored
            )
            return Table(columns, list(zip(*values, strict=True)), **fields)
        case "chart":
            fields |= {axis: _FORMATS.get(entry[axis]) for axis in ("x_format", "y_format")}
            fields["series"] = [Series(**series) for series in entry["series"]]
            fields["levels"] = {label: float(y) for label, y in entry["levels"].items()}
            fields["bounds"] = entry["bounds"] and tuple(map(float, entry["bounds"]))
            fields["boxes"] = [Box(*box) for box in entry["boxes"]]
            return Chart(**fields)
    return str(entry["text"])


def _store_column(spelt: cells.SpeltColumn) -> dict[str, Any]:
    column, values = spelt.column, [cell.value for cell in spelt.cells]
    stored = {"title": column.title, "bar": column.bar, "is_detail": column.is_detail, "values": values}
    if any(cell.words != cell.value for cell in spelt.cells if cell.value is not None):
        stored["words"] = [cell.words for cell in spelt.cells]
    return stored


def _store_series(series: Series) -> dict[str, Any]:
    return vars(series) | {name: list(getattr(series, name)) for name in ("x", "y", "labels")}


def _store_facts(facts: Facts) -> list[dict[str, Any]]:
    values = {label: one.value if isinstance(one, Figure) else one for label, one in facts.values.items()}
    return [
        {"label": label, "value": values[label], "words": words}
        for label, words in cells.spell_facts(facts).items()
    ]


def _restore_facts(entries: Iterable[Entry]) -> dict[str, Figure]:
    return {entry["label"]: Figure(entry["value"], entry["words"]) for entry in entries}
