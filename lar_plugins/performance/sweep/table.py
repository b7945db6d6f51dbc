"""The sweep's table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text


def render(section: Mapping[str, Any], sizes: Sequence[int]) -> list[str]:
    """Return a row for each size that was tried, and the verdict of the checks over all of them."""
    table = rows(section, sizes)
    lines = text.table(table, right=range(len(table[0]) - 1))
    return [f"sweep over {section['name']}", *lines, *(f"  {line}" for line in verdict(section, sizes))]


def rows(section: Mapping[str, Any], sizes: Sequence[int]) -> list[list[str]]:
    """Return the table's rows, with the head first. The last column has the reason of a failure."""
    points = {point["size"]: point for point in section["points"]}
    failed = {entry["size"]: entry["reason"] for entry in section["failed"]}
    counts_items = any(point["items_per_second"] for point in points.values())
    head = [section["name"], "runs", "median", "±", "p90", "CPU", "runs/s", *["items/s"] * counts_items]
    if any("per_token_ms" in point for point in points.values()):
        head = [section["name"], "runs", "first token", "each token", "tokens/s", "cache"]
    table = [[*head, ""]]
    for size in (size for size in sizes if size in points or size in failed):
        figures = _figures(points[size]) if size in points else []
        table.append([f"{size:,}", *figures, *["-"] * (len(head) - 1 - len(figures)), failed.get(size, "")])
    return table


def verdict(section: Mapping[str, Any], sizes: Sequence[int]) -> Iterator[str]:
    if checks := section["checks"]:
        sound = {point["size"] for point in section["points"]} - {
            entry["size"] for entry in section["failed"]
        }
        share = f"{len(sound):,} of {text.count(len(sizes), 'size')}"
        yield f"{share} ran without a failure, under {text.listing(checks)}."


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
