"""A chart as SVG that fits any width without shrinking its text.

Text is placed by percentages, and the marks lie in a square that is stretched, with strokes that are not.
No script and no library is needed to show it, so the page and a file of its own share it.
"""

from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from lar import text
from lar.results.blocks import Chart
from lar.results.charts.layout import ChartLayout, PlacedSeries, lay_out

SIDE = 1000
FEW = 20
"""A line of so few points has a dot on each."""
STYLE = """
.plot { overflow: visible; font: 12px system-ui, sans-serif; }
.plot text { fill: var(--grey, #5d6878); }
.plot .grid { stroke: var(--line, #e1e5eb); }
.plot path, .plot .box { vector-effect: non-scaling-stroke; }
.plot path { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linecap: round; }
.plot .line { stroke-linejoin: round; }
.plot .bars { fill: currentColor; stroke: none; }
.plot .box { fill: var(--wash, #d5e4f4); stroke: #8fb0d6; stroke-width: 0.5; }
.plot .rings circle { fill: none; stroke: currentColor; stroke-width: 2; }
.plot .level line { stroke: currentColor; stroke-dasharray: 6 4; }
.plot .level text { fill: currentColor; paint-order: stroke; stroke: var(--paper, white); stroke-width: 4; }
.colour0 { color: #3d7cc9; } .colour1 { color: #c98a1b; } .colour2 { color: #2c9a68; }
.colour3 { color: #9a6cd2; } .colour4 { color: #8792a2; } .alarm { color: var(--alarm, #d03232); }
"""
_LEVEL_COLOURS = ("alarm", "colour1", "colour4")


def plot(layout: ChartLayout) -> str:
    """Return the plot, which fills the element round it. The labels of its axes lie outside that."""
    return tostring(_plot(layout, width="100%", height="100%"), "unicode")


def standalone(chart: Chart, width: int = 960, height: int = 500) -> bytes:
    """Return a whole file, with the title and the legend."""
    layout = lay_out(chart)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    svg.attrib |= {"font-family": "sans-serif", "font-size": "13"}
    SubElement(svg, "style").text = STYLE
    _add(svg, "rect", width=width, height=height, fill="white")
    _add(svg, "text", chart.title, x=80, y=28, font_size=18)
    for row, one in enumerate(layout.series):
        _add(svg, "text", f"● {one.name}", x=80, y=50 + 18 * row, fill="currentColor", class_=one.colour)
    top = 66 + 18 * len(layout.series)
    svg.append(_plot(layout, x=80, y=top, width=width - 100, height=height - top - 50))
    return bytes(tostring(svg, "utf-8"))


def _plot(layout: ChartLayout, **place: Any) -> Element:
    chart, svg = layout.chart, Element("svg", {"class": "plot", **{k: str(v) for k, v in place.items()}})
    for value, label in layout.y_axis.ticks:
        y = _percent(1 - layout.y_axis.share(value))
        _add(svg, "line", x2="100%", y1=y, y2=y, class_="grid")
        _add(svg, "text", label, x=-6, y=y, dy=4, text_anchor="end", class_="y-tick")
    for value, label in layout.x_axis.ticks:
        x = _percent(layout.x_axis.share(value))
        _add(svg, "line", x1=x, x2=x, y2="100%", class_="grid")
        _add(svg, "text", label, x=x, y="100%", dy=16, text_anchor="middle", class_="x-tick")
    _add(svg, "text", chart.y_title, y=-8, class_="y-title")
    _add(svg, "text", chart.x_title, x="50%", y="100%", dy=34, text_anchor="middle")

    marks = _add(svg, "svg", viewBox=f"0 0 {SIDE} {SIDE}", preserveAspectRatio="none", overflow="visible")
    for box in chart.boxes:
        left, right = (SIDE * float(layout.x_axis.share(end)) for end in (box.left, box.right))
        bottom, top = (SIDE * (1 - float(layout.y_axis.share(end))) for end in (box.bottom, box.top))
        rectangle = _add(marks, "rect", x=left, y=top, width=right - left, height=bottom - top, class_="box")
        _add(rectangle, "title", box.label)
    for one in layout.series:
        _draw(svg if one.style == "rings" else marks, one, layout)
    for number, (label, share) in enumerate(layout.levels.items()):
        level, y = _add(svg, "g", class_=f"level {_LEVEL_COLOURS[number % 3]}"), _percent(1 - share)
        _add(level, "line", x2="100%", y1=y, y2=y)
        # Two levels are often close, so a label stands below its line if another line is just above.
        is_crowded = any(0 < other - share < 0.1 for other in layout.levels.values())
        _add(level, "text", label, x=6, y=y, dy=14 if is_crowded else -5)
    return svg


def _draw(parent: Element, series: PlacedSeries, layout: ChartLayout) -> None:
    points = list(zip((SIDE * series.x).tolist(), (SIDE * (1 - series.y)).tolist(), strict=True))
    look = f"{series.style} {series.colour}"
    if series.style == "rings":
        rings = _add(parent, "g", class_=look)
        for x, y in points:
            _add(rings, "circle", cx=_percent(x / SIDE), cy=_percent(y / SIDE), r=7)
    elif series.style == "bars":
        half = 0.46 * SIDE * layout.bar_width
        floor = SIDE if layout.chart.is_log else min(SIDE, SIDE * (1 - float(layout.y_axis.share(0))))
        bars = (f"M{x - half:.1f} {floor:.1f}V{y:.1f}h{2 * half:.1f}V{floor:.1f}z" for x, y in points)
        _add(parent, "path", d="".join(bars), class_=look)
    elif series.style == "line" and len(points) > 1:
        lost = series.is_lost.tolist()
        steps = zip(points, [True, *lost], lost, strict=False)
        course = (
            f"{'M' if is_new else 'L'}{x:.1f} {y:.1f}h0" for (x, y), is_new, is_lost in steps if not is_lost
        )
        _add(parent, "path", d="".join(course), class_=look)
        _dots(parent, points if len(points) <= FEW else (), f"dots {series.colour}", 6)
        _dots(
            parent, (point for point, is_lost in zip(points, lost, strict=True) if is_lost), "dots alarm", 8
        )
    else:
        _dots(parent, points, look, 8 if series.colour == "alarm" else 6 if len(points) < 300 else 3.5)


def _dots(parent: Element, points: Iterable[tuple[float, float]], look: str, size: float) -> None:
    """Draw dots as strokes of next to no length, which stay round in the stretched square."""
    if course := "".join(f"M{x:.1f} {y:.1f}h.01" for x, y in points):
        _add(parent, "path", d=course, class_=look, style=f"stroke-width: {size}")


def _percent(share: Any) -> str:
    return f"{100 * float(share):.2f}%"


def _add(parent: Element, tag: str, content: str | None = None, /, **attributes: Any) -> Element:
    shown = {
        name.rstrip("_").replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    element = SubElement(parent, tag, shown)
    element.text = content and text.printable(content)
    return element
