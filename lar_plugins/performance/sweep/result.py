"""The figures of each size."""

from collections.abc import Mapping
from typing import Any

from lar import Result, text
from lar.results import Block, Chart, Column, Figure, Series, Table
from lar.timing.figures import Timing
from lar_plugins.performance.sweep.knee import describe_knee

Point = Mapping[str, Any]

FORMATS = {
    **dict.fromkeys(("median", "p90", "first token", "each token"), text.duration),
    "runs": "{:,}".format,
    "±": "{:.1%}".format,
    "CPU": "{:.0f}%".format,
    "cache": text.size,
}
"""How each figure is spelt, but for the rates."""
LATENCIES = {"median": "Median latency", "first token": "Time to the first token"}
LEGEND = (
    "± is half the width of the median's 95% interval, and CPU is the use of one core. "
    "A rate follows from the median, unless its title says that it was measured."
)


def describe(data: Mapping[str, Any]) -> Result:
    """Return the Result of the report's `sweep`, which has a row for each size that was tried.

    It has no verdict, as a size's failure counts for the check that found it.
    """
    if any("serving" in point for point in data["points"]):
        return describe_knee(data)
    name, sizes = data["name"], data["sizes"]
    overlaps = any(Timing.of_json(point).overlaps for point in data["points"])
    figures = {point["size"]: _figures(point, overlaps) for point in data["points"]}
    failed = {entry["size"]: entry["reason"] for entry in data["failed"]}
    titles = list(next(iter(figures.values()), ()))
    rows = [
        (size, *map(figures.get(size, {}).get, titles), failed.get(size))
        for size in sizes
        if size in figures or size in failed
    ]
    columns = [name, *(Column(title, FORMATS.get(title, text.rate)) for title in titles), "failure"]
    blocks: list[Block] = [Table(columns, rows, brief=len(rows))]
    if data["checks"]:
        share = f"{len(figures.keys() - failed):,} of {text.count(len(sizes), 'size')}"
        blocks.append(f"{share} ran without a failure, under {text.listing(data['checks'])}.")

    curves = {
        title: {size: figures[size][title] for size in sorted(figures) if figures[size][title]}
        for title in titles
    }
    rates = [title for title in titles if title not in FORMATS and curves[title]][-1:]
    summary, highlights = f"{text.count(len(figures), 'size')} timed", {}
    for title in rates:
        size, rate = max(curves[title].items(), key=lambda pair: pair[1])
        summary = f"at best {text.rate(rate)} {title}, at {name}={size}"
        highlights = {f"{title} at best, at {name}={size}": Figure(rate, text.rate(rate))}
    if failed:
        summary = f"FAILED at {text.listing([f'{name}={size}' for size in failed])}"
    drawn = (title for title in (*LATENCIES, *rates) if len(curves.get(title, ())) > 1)
    return Result(
        "sweep",
        "Sweep",
        summary,
        blocks,
        details=[*([LEGEND] if "±" in titles else []), *(_chart(name, t, curves[t]) for t in drawn)],
        data=data,
        highlights=highlights,
        label=f"sweep over {name}",
        rank=22,
    )


def _figures(point: Point, overlaps: bool) -> dict[str, Any]:
    """Return a size's figures by their titles. If any size has several callers, all rates are measured."""
    if "per_token_ms" in point:
        step_ms = point["per_token_ms"]
        return {
            "runs": point["iterations"],
            "first token": point["first_token_ms"],
            "each token": step_ms,
            "tokens/s": step_ms and 1e3 * point["tokens_per_step"] / step_ms,
            "cache": point["cache_bytes"],
        }
    median, bounds, kind = point["median_ms"], point["median_interval_ms"], "measured " if overlaps else ""
    rate = point["runs_per_second"] if overlaps else 1e3 / median
    return {
        "runs": point["iterations"],
        "median": median,
        "±": bounds and (bounds[1] - bounds[0]) / 2 / median,
        "p90": point["p90_ms"],
        "CPU": point["cpu_percent"],
        f"{kind}runs/s": rate,
        f"{kind}items/s": point["items_per_second"] and rate * point["size"],
    }


def _chart(name: str, figure: str, curve: Mapping[int, float]) -> Chart:
    title, spell = LATENCIES.get(figure, figure.capitalize()), FORMATS.get(figure, text.rate)
    line = Series(title, list(curve), list(curve.values()), style="line")
    return Chart(title, [line], x_title=name, y_format=spell)
