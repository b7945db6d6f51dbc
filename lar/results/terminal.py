"""A Result as lines for the terminal."""

import math
from collections.abc import Iterator
from itertools import pairwise

from lar import text
from lar.results import cells
from lar.results.blocks import Block, Chart, Facts, Gallery, Series, Table
from lar.results.result import Result

SPARKS, SPARKLINE_WIDTH = "▁▂▃▄▅▆▇█", 48


def render(result: Result) -> list[str]:
    """Return the result's first line and its blocks. Its findings are shown when they arise."""
    lines = [result.headline] if result.headline else []
    for before, block in pairwise(["", *result.blocks]):
        if body := render_block(block):
            title = [block.title] if not isinstance(block, str) and block.title else []
            # Facts below a table would read as its rows.
            is_apart = title or (isinstance(before, Table) and before.title and isinstance(block, Facts))
            lines += ["", *title, *body] if lines and is_apart else [*title, *body]
    return lines


def render_block(block: Block) -> list[str]:
    """Return the indented lines of a block, without its title."""
    if isinstance(block, str):
        return [f"  {block}"] if block else []
    if isinstance(block, Facts):
        facts = cells.spell_facts(block).items()
        return text.table(row for label, words in facts for row in text.labelled(label, words.split("\n")))
    if isinstance(block, Table):
        return list(_table(block))
    if isinstance(block, Chart):
        return text.table(sparklines(block))
    if isinstance(block, Gallery):
        return [f"  {picture.caption}" for picture in block.pictures]
    return [f"  {line}" for line in block.text.expandtabs(4).split("\n")]


def sparklines(chart: Chart) -> list[tuple[str, str, str]]:
    """Return a chart as rows of text: each series' name, its course, and the range of its values."""
    return [_sparkline(series, chart) for series in chart.series if len(series.y)]


def _table(table: Table) -> Iterator[str]:
    columns = [one for one in cells.spell_columns(table, table.brief) if not one.column.is_detail]
    if not columns:
        return
    words = [[cell.words or ("-" if one.is_numeric else "") for cell in one.cells] for one in columns]
    head = [one.column.title for one in columns]
    right = [index for index, one in enumerate(columns) if one.is_numeric]
    yield from text.table([head, *zip(*words, strict=True)], right=right)
    if more := cells.rows_beyond(table, table.brief):
        yield f"  and {more:,} more; --report lists all"


def _sparkline(series: Series, chart: Chart) -> tuple[str, str, str]:
    """Return a row whose course has a bar for the greatest value of each stretch."""
    points = sorted(zip(series.x, map(float, series.y), strict=True), key=lambda point: point[0])
    finite, spell = [y for _, y in points if math.isfinite(y)], chart.y_format or text.number
    heights = [math.log(y) if chart.is_log and y > 0 else -math.inf if chart.is_log else y for y in finite]
    drawn = list(filter(math.isfinite, heights)) or [0.0]
    low = min(0, *drawn) if series.style == "bars" and not chart.is_log else min(drawn)
    span = max(drawn) - low or 1
    step = math.ceil(len(heights) / SPARKLINE_WIDTH) or 1
    peaks = (max(low, *heights[start : start + step]) for start in range(0, len(heights), step))
    bars = "".join(SPARKS[round((peak / span - low / span) * (len(SPARKS) - 1))] for peak in peaks)
    extent = [" to ".join(dict.fromkeys(map(spell, (min(finite), max(finite)))))] if finite else []
    if lost := len(points) - len(finite):
        extent.append(f"{lost:,} not finite")
    return series.name, bars, ", ".join(extent)
