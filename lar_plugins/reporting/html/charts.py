"""Charts, through Bokeh. Users' text reaches it only as data for tooltips, which it escapes."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from bokeh.embed import json_item
from bokeh.models import ColumnDataSource, HoverTool, PlainText
from bokeh.models.annotations.geometry import Span
from bokeh.models.annotations.labels import Label
from bokeh.plotting import figure
from bokeh.resources import Resources

from lar import text
from lar.page import Chart, Series
from lar.tensors import Array

COLOURS = ("#2f6db5", "#8fb8e0", "#2c9a68", "#8a5cc2", "#c98a1b")
ALARM, LEVELS, INK, GRID = "#d03232", ("#d03232", "#b26a00", "#5d6878"), "#5d6878", "#e8ebf0"
MAX_POINTS = 10_000
MAX_LABEL = 200


class Plot(NamedTuple):
    item: Any
    """For Bokeh's script."""
    legend: list[tuple[str, str]]
    """Colours, and what they stand for."""
    remarks: list[str]


def script() -> str:
    return Resources(mode="inline", components=["bokeh"], log_level="warn").render_js()


def plot(chart: Chart) -> Plot:
    canvas: Any = figure(
        height=280,
        sizing_mode="stretch_width",
        y_axis_type="log" if chart.is_log else "linear",
        x_axis_label=PlainText(text=chart.x_title),
        y_axis_label=PlainText(text=chart.y_title),
        tools="xbox_zoom,reset",
    )
    _style(canvas)
    series = [(one, np.array(one.y, np.float64)) for one in chart.series if len(one.x)]
    low, high = _edges(chart, [y for _, y in series])
    colours, legend, remarks = itertools.cycle(COLOURS), [], []
    for one, y in series:
        legend.append((ALARM if one.is_alarming else next(colours), one.name))
        kept = np.flatnonzero(~(y <= 0)) if chart.is_log else np.arange(len(y))
        if len(kept) > MAX_POINTS:
            remarks.append(f"Of {len(kept):,} points, the greatest of each stretch is drawn.")
            kept = np.array([part[y[part].argmax()] for part in np.array_split(kept, MAX_POINTS)])
        pinned = np.clip(np.nan_to_num(y[kept], nan=high), low, high)
        if beyond := np.count_nonzero(pinned != y[kept]):
            remarks.append(f"{one.name}: {beyond:,} off the scale or not finite, drawn at its edge.")
        # A line through them would pass for values.
        is_lost = ~np.isfinite(y[kept]) & (one.style == "line")
        _draw(canvas, one, kept, np.where(is_lost, np.nan, pinned), legend[-1][0])
        if is_lost.any():
            _draw(canvas, replace(one, style="dots", is_alarming=True), kept[is_lost], pinned[is_lost], ALARM)
    levels = {label: y for label, y in chart.levels.items() if 0 < y < np.inf}
    for (label, level), colour, side in zip(levels.items(), itertools.cycle(LEVELS), itertools.cycle((0, 1))):
        _draw_level(canvas, label, level, colour, side)
    if levels and chart.is_log:
        canvas.y_range.end = 8 * high
    elif any(one.style != "dots" for one, _ in series) and low >= 0 and not chart.is_log:
        canvas.y_range.start = 0
    return Plot(json_item(canvas), legend if len(legend) > 1 else [], remarks)


def _edges(chart: Chart, values: Sequence[Array]) -> tuple[float, float]:
    every = np.concatenate([*values, np.array(list(chart.levels.values()), np.float64)])
    usable = every[np.isfinite(every) & ((every > 0) | (not chart.is_log))]
    usable = np.clip(usable, *chart.bounds) if chart.bounds else usable
    low, high = (float(usable.min()), float(usable.max())) if len(usable) else (1, 1)
    return low, high if np.isfinite(every).all() else high + abs(high) * (9 if chart.is_log else 0.1)


def _draw(canvas: Any, series: Series, kept: Array, y: Array, colour: str) -> None:
    x = np.array(series.x, np.float64)[kept]
    labels = [
        text.shortened(series.labels[n], MAX_LABEL)
        if len(series.labels)
        else f"{text.number(series.x[n])}: {text.number(float(series.y[n]))}"
        for n in kept.tolist()
    ]
    source = ColumnDataSource({"x": x, "y": y, "label": labels})
    if series.style == "line" and len(x) > 1:
        marks = canvas.line("x", "y", source=source, color=colour, line_width=1.6)
    elif series.style == "bars":
        width = float(np.diff(np.sort(x)).min()) if len(x) > 1 else abs(x[0]) / 50 or 1
        marks = canvas.vbar("x", top="y", width=0.92 * width, source=source, color=colour, line_color=None)
    else:
        size = 8 if series.is_alarming else 6 if len(x) < 500 else 3.5
        marks = canvas.scatter("x", "y", source=source, color=colour, line_color=None, size=size, alpha=0.85)
    canvas.add_tools(HoverTool(renderers=[marks], tooltips="@label", visible=False, limit=5))


def _draw_level(canvas: Any, label: str, y: float, colour: str, side: int) -> None:
    """Labels alternate between above and below, as two levels are often close."""
    canvas.add_layout(Span(location=y, line_color=colour, line_dash="dashed", line_width=1.2))
    words = Label(text=PlainText(text=label), x=8, x_units="screen", y=y, y_offset=3 if side else -15)
    words.update(text_color=colour, text_font_size="11px", background_fill_color=(255, 255, 255, 0.75))
    canvas.add_layout(words)


def _style(canvas: Any) -> None:
    canvas.toolbar.logo, canvas.toolbar.autohide, canvas.outline_line_color = None, True, None
    canvas.grid.grid_line_color = GRID
    canvas.x_range.range_padding = 0.03
    axes = canvas.axis
    axes.axis_line_color = axes.major_tick_line_color = "#c3cad4"
    axes.minor_tick_line_color = None
    axes.axis_label_text_color = axes.major_label_text_color = INK
    axes.axis_label_text_font_style, axes.axis_label_text_font_size = "normal", "12px"
