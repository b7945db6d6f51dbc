"""A report as one page that needs nothing else, or as a fragment for a notebook."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from lar import text
from lar.results import cells
from lar.results.charts import layout, svg
from lar.results.document import Document, outcome_of
from lar.results.result import Result

SIGN = '<a href="#top"><b>lar</b></a>'
MAX_FINDINGS = 200
"""The most kinds of finding that are shown, and the most like findings under each."""


def render(document: Document) -> str:
    """Return the page. A section replaces its key's listing, or else joins the Result of that key."""
    parts = list(document.results)
    for section in document.sections():
        blocks: list[Any] = list(section.blocks)  # Only the page can show a Picture.
        own = next((part for part in parts if part.name == section.key), None)
        if own and section.key not in document.listed:
            parts[parts.index(own)] = replace(own, details=[*own.details, *blocks])
            continue
        if own and own.details:
            parts.remove(own)
        parts.append(Result(section.key, section.title, "", blocks, rank=section.rank))
    shown = (part for part in parts if part.blocks or part.details or part.verdict)
    return _render("page.html", document, sorted(shown, key=lambda part: part.rank))


def fragment(report: Mapping[str, Any]) -> str:
    """Return the verdict, the findings and the Results' tables, with no script and a style of its own."""
    document = Document(report)
    return _render(
        "fragment.html", document, [part for part in document.results if part.blocks or part.details]
    )


def _render(template: str, document: Document, parts: Sequence[Result]) -> str:
    anchors = {part.name: f"section-{number}" for number, part in reversed(list(enumerate(parts, 1)))}
    groups = list(document.fold_findings())
    return (
        _environment()
        .get_template(template)
        .render(document=document, parts=parts, anchors=anchors, groups=groups)
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {"cells": cells, "chart_style": svg.STYLE, "most_findings": MAX_FINDINGS}
    environment.filters |= {
        "bar_shares": _bar_shares,
        "kind": lambda block: type(block).__name__,
        "outcome": outcome_of,
        "place_points": layout.lay_out,
        "plot": svg.plot,
        "quote": shlex.quote,
        "sort_key": lambda value: f"{float(value):.9g}".replace("inf", "Infinity"),
    }
    return environment


def _bar_shares(spelt: cells.SpeltColumn) -> list[float] | None:
    """Return the length of each cell's bar in percent, or None if the column has no bars."""
    if not (spelt.column.bar and spelt.is_numeric):
        return None
    sizes = [abs(float(cell.value or 0)) for cell in spelt.cells]
    most = max(filter(math.isfinite, sizes), default=0) or 1
    return [round(100 * size / most, 1) if math.isfinite(size) else 100 for size in sizes]
