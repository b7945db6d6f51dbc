"""The visits of each size, for the terminal and for the page."""

from collections.abc import Mapping
from typing import Any

from lar import text
from lar.page import Chart, Section, Series, Table

KINDS = {"first_visit_ms": "first visit", "later_visit_ms": "later visits", "steady_ms": "steady"}
LEGEND = "A steady run follows one of its own size. The first visit of all is also the session's first run."


def render(results: Mapping[str, Any]) -> list[str]:
    rows = _rows(results)
    return [_title(results), *text.table(rows, right=range(len(rows[0]))), f"  {LEGEND}"]


def section(results: Mapping[str, Any]) -> Section:
    (head, *rows), points = _rows(results), sorted(results["points"], key=lambda point: point["size"])
    series = [
        Series(
            kind,
            [point["size"] for point in points],
            [point[key] for point in points],
            style="line",
            labels=[f"{results['name']}={p['size']:,}, {kind}: {text.duration(p[key])}" for p in points],
        )
        for key, kind in KINDS.items()
    ]
    chart = Chart("Latency", series, x_title=results["name"], is_log=True, y_format=text.duration)
    return Section("cycle", "Changing shapes", [_title(results), chart, Table(head, rows), LEGEND], rank=23)


def _title(results: Mapping[str, Any]) -> str:
    later = text.count(results["points"][0]["later_visits"], "later visit")
    return f"cycle over {results['name']} in one session, with medians of {later}"


def _rows(results: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [(results["name"], *KINDS.values(), "later over steady")] + [
        (
            f"{p['size']:,}",
            *(text.duration(p[key]) for key in KINDS),
            f"{p['later_visit_ms'] / p['steady_ms']:.2f}×",
        )
        for p in results["points"]
    ]
