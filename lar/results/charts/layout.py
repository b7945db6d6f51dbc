"""Placing a chart's points, as shares of its width and its height."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lar import text
from lar.results.blocks import Chart, Series
from lar.results.charts.axes import LARGEST, SMALLEST, ChartAxis, linear_axis, log_axis, spell_tick
from lar.tensors import Array

MAX_POINTS = 10_000
MAX_LABEL = 200
COLOURS = 5


class PlacedSeries(NamedTuple):
    name: str
    style: str
    colour: str
    """A class of the style sheet."""
    x: Array
    y: Array
    labels: list[str]
    is_lost: Array
    """Which values are not finite. A line through them would make them look finite."""


class ChartLayout(NamedTuple):
    chart: Chart
    x_axis: ChartAxis
    y_axis: ChartAxis
    series: list[PlacedSeries]
    levels: dict[str, float]
    bar_width: float
    remarks: list[str]

    @property
    def points(self) -> list[tuple[float, float, str]]:
        """All points that a reader can select, from left to right."""
        rows = (
            zip(one.x.round(4).tolist(), one.y.round(4).tolist(), one.labels, strict=True)
            for one in self.series
        )
        return sorted(itertools.chain(*rows), key=lambda point: point[0])


def lay_out(chart: Chart) -> ChartLayout:
    given = [
        (one, np.array(one.x, np.float64), np.array(one.y, np.float64)) for one in chart.series if len(one.x)
    ]
    levels = {label: y for label, y in chart.levels.items() if np.isfinite(y) and (y > 0 or not chart.is_log)}
    low, high = _edges(chart, [*(y for _, _, y in given), np.array(list(levels.values()), np.float64)])
    bars = [x for one, x, _ in given if one.style == "bars"]
    width = min(
        (float(np.diff(np.unique(x)).min(initial=np.ptp(x) or abs(x[0]) / 50 or 1)) for x in bars), default=0
    )
    x_axis, y_axis = _x_axis(chart, [x for _, x, _ in given], width), _y_axis(chart, low, high, given)

    colours, placed, remarks = itertools.cycle(range(COLOURS)), [], []
    for one, x, y in given:
        kept = np.flatnonzero(~(y <= 0)) if chart.is_log else np.arange(len(y))
        if len(kept) > MAX_POINTS:
            remarks.append(f"Of {len(kept):,} points, the greatest of each stretch is drawn.")
            kept = np.array([part[y[part].argmax()] for part in np.array_split(kept, MAX_POINTS)])
        pinned = np.clip(np.nan_to_num(y[kept], nan=high), low, high)
        if beyond := np.count_nonzero(pinned != y[kept]):
            remarks.append(f"{one.name}: {beyond:,} off the scale or not finite, drawn at its edge.")
        colour = "alarm" if one.is_alarming else f"colour{next(colours)}"
        shares, labels = (x_axis.share(x[kept]), y_axis.share(pinned)), _labels(chart, one, kept.tolist())
        if len(kept):
            placed.append(PlacedSeries(one.name, one.style, colour, *shares, labels, ~np.isfinite(y[kept])))
    heights = {label: float(y_axis.share(min(max(y, low), high))) for label, y in levels.items()}
    return ChartLayout(chart, x_axis, y_axis, placed, heights, width / (x_axis.high - x_axis.low), remarks)


def _edges(chart: Chart, values: Sequence[Array]) -> tuple[float, float]:
    """Return the ends of the y axis. The levels count too, or a limit below all the points would vanish."""
    tops = [box.top for box in chart.boxes]
    every = np.concatenate([*values, tops])
    usable = every[np.isfinite(every) & ((every > 0) | (not chart.is_log))]
    usable = np.clip(usable, *(chart.bounds or (SMALLEST if chart.is_log else -LARGEST, LARGEST)))
    low, high = (float(usable.min()), float(usable.max())) if len(usable) else (1, 1)
    return low, high if np.isfinite(every).all() else high + abs(high) * (9 if chart.is_log else 0.1)


def _x_axis(chart: Chart, values: Sequence[Array], bar_width: float) -> ChartAxis:
    ends = [end for box in chart.boxes for end in box[:2]]
    every = np.concatenate([*values, [] if values else [0.0]])
    low, high = min([every.min(), *ends]), max([every.max(), *ends])
    margin = bar_width / 2 + (high - low) * 0.02
    return linear_axis(low - margin, high + margin, chart.x_format or spell_tick, is_whole=_is_whole(every))


def _y_axis(chart: Chart, low: float, high: float, given: Sequence[tuple[Series, Array, Array]]) -> ChartAxis:
    spell = chart.y_format or spell_tick
    if chart.is_log:
        return log_axis(low, high * (3 if chart.levels else 1), spell)
    starts_at_zero = low >= 0 and any(one.style != "dots" for one, _, _ in given)
    margin = (high if starts_at_zero else high - low) * (0.12 if chart.levels else 0.05)
    is_whole = all(_is_whole(y) for _, _, y in given)
    return linear_axis(0 if starts_at_zero else low - margin, high + margin, spell, is_whole=is_whole)


def _labels(chart: Chart, series: Series, kept: Sequence[int]) -> list[str]:
    if len(series.labels):
        return [text.shortened(series.labels[n], MAX_LABEL) for n in kept]
    spell_x, spell_y = chart.x_format or text.number, chart.y_format or text.number
    words = (f"{chart.x_title} {spell_x(series.x[n])}: {spell_y(float(series.y[n]))}".strip() for n in kept)
    return list(map(text.printable, words))


def _is_whole(values: Array) -> bool:
    return bool((values == values.round()).all())
