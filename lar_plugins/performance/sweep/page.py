"""A sweep on the page: the terminal's table, and charts of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.page import Block, Chart, Section, Series, Table
from lar.results.page_parts import VerdictLine, sentences
from lar_plugins.performance.sweep import table

Entry = Mapping[str, Any]


def section(stored: Entry) -> Section:
    results = {"failed": [], "checks": [], **stored}  # A report of the first release has neither.
    points = sorted(results["points"], key=lambda point: point["size"])
    sizes = sorted({entry["size"] for entry in (*points, *results["failed"])})
    head, *rows = table.rows(results, sizes)
    blocks: list[Block] = list(sentences(table.verdict(results, sizes)))
    if results["failed"]:
        failed = text.listing([f"{results['name']}={entry['size']}" for entry in results["failed"]])
        blocks.insert(0, VerdictLine(f"sweep: FAILED at {failed}"))
    blocks += _charts(results["name"], points) if len(points) > 1 else ()
    blocks.append(Table([*head[:-1], "failure"], [[*row[:-1], row[-1] or None] for row in rows]))
    return Section("sweep", "Sweep", blocks, rank=22)


def _charts(name: str, points: Sequence[Entry]) -> Iterator[Chart]:
    figures: list[tuple[str, str, Callable[[float], str]]] = [
        ("first_token_ms", "time to the first token", text.duration),
        ("tokens_per_second", "tokens a second", text.rate),
    ]
    if "per_token_ms" not in points[0]:
        unit = "items" if points[0]["items_per_second"] else "runs"
        figures = [
            ("median_ms", "median latency", text.duration),
            (f"{unit}_per_second", f"{unit} a second", text.rate),
        ]
    for key, title, spell in figures:
        if known := [point for point in points if point[key]]:
            line = Series(
                title, [point["size"] for point in known], [point[key] for point in known], style="line"
            )
            yield Chart(title.capitalize(), [line], x_title=name, y_format=spell)
