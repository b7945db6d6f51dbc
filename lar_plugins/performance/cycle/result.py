"""The visits of each size."""

from collections.abc import Mapping
from typing import Any

from lar import Result, text
from lar.results import Chart, Column, Series, Table

KINDS = {"first_visit_ms": "first visit", "later_visit_ms": "later visits", "steady_ms": "steady"}
LEGEND = "A steady run follows one of its own size. The first visit of all is also the session's first run."


def describe(data: Mapping[str, Any]) -> Result:
    """Return the Result of the report's `cycle`."""
    name, points = data["name"], data["points"]
    times = [Column(kind, text.duration) for kind in KINDS.values()]
    rows = [(p["size"], *(p[key] for key in KINDS), p["later_visit_ms"] / p["steady_ms"]) for p in points]
    table = Table([name, *times, Column("later over steady", "{:.2f}×".format)], rows, brief=len(rows))
    sizes, *latencies, _ = zip(*sorted(rows), strict=True)
    lines = [Series(kind, sizes, y, style="line") for kind, y in zip(KINDS.values(), latencies, strict=True)]
    return Result(
        "cycle",
        "Changing shapes",
        f"in one session, with medians of {text.count(points[0]['later_visits'], 'later visit')}",
        [table, LEGEND],
        details=[Chart("Latency", lines, x_title=name, is_log=True, y_format=text.duration)],
        data=data,
        label=f"cycle over {name}",
        rank=23,
    )
