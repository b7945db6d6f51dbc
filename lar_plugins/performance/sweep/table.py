"""The sweep's table."""

from collections.abc import Mapping, Sequence
from typing import Any

from lar import text


def render(section: Mapping[str, Any], sizes: Sequence[int]) -> list[str]:
    """Return a row for each size that was tried, and the verdict of the checks over all of them."""
    points = {point["size"]: point for point in section["points"]}
    failed = {entry["size"]: entry["reason"] for entry in section["failed"]}
    counts_items = any(point["items_per_second"] for point in points.values())
    head = [section["name"], "runs", "median", "±", "p90", "CPU", "runs/s", *["items/s"] * counts_items]
    if any("per_token_ms" in point for point in points.values()):
        head = [section["name"], "runs", "first token", "each token", "tokens/s", "cache"]
    rows = [[*head, ""]]
    for size in (size for size in sizes if size in points or size in failed):
        figures = _figures(points[size]) if size in points else []
        rows.append([f"{size:,}", *figures, *["-"] * (len(head) - 1 - len(figures)), failed.get(size, "")])
    lines = [f"sweep over {section['name']}", *text.table(rows, right=range(len(head)))]
    if checks := section["checks"]:
        passed = f"{len(points.keys() - failed.keys()):,} of {text.count(len(sizes), 'size')}"
        lines.append(f"  {passed} ran without a failure, under {text.listing(checks)}.")
    return lines


def _figures(point: Mapping[str, Any]) -> list[str]:
    if "per_token_ms" in point:
        step, rate = point["per_token_ms"], point["tokens_per_second"]
        steps = [text.duration(step), text.rate(rate)] if step else ["-", "-"]
        return [
            f"{point['iterations']:,}",
            text.duration(point["first_token_ms"]),
            *steps,
            text.size(point["cache_bytes"]),
        ]
    bounds = point["median_interval_ms"]
    return [
        f"{point['iterations']:,}",
        text.duration(point["median_ms"]),
        f"{(bounds[1] - bounds[0]) / 2 / point['median_ms']:.1%}" if bounds else "-",
        text.duration(point["p90_ms"]) if point["p90_ms"] else "-",
        "-" if point["cpu_percent"] is None else f"{point['cpu_percent']:.0f}%",
        *(text.rate(rate) for rate in (point["runs_per_second"], point["items_per_second"]) if rate),
    ]
