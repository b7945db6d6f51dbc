"""Memory over the steps of a run, as SVG."""

import math
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from lar import text

WIDTH, HEIGHT = 960, 500
LEFT, RIGHT, TOP, BOTTOM = 80, 940, 100, 450
MAX_BLOCKS = 2000
INK, GRID, BLOCK, BLOCK_EDGE, LIVE, PLAN, MEASURED = (
    "#222",
    "#e4e4e4",
    "#d5e4f4",
    "#a5c0de",
    "#17529b",
    "#666",
    "#c4460d",
)


def draw(name: str, info: Mapping[str, Any]) -> bytes:
    plan, steps, measured = info["plan"], info["steps"], info["measured"]
    arena = measured["arena_peak_bytes"] and measured["arena_peak_bytes"] - measured["arena_at_start_bytes"]
    ceiling = 1.05 * max(plan["packed_bytes"], arena or 0, 1)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {HEIGHT}")
    svg.attrib |= {"font-family": "sans-serif", "font-size": "13", "fill": INK}

    def x(step: float) -> float:
        return LEFT + (RIGHT - LEFT) * step / max(1, len(steps))

    def y(size: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * size / ceiling

    _add(svg, "rect", width=WIDTH, height=HEIGHT, fill="white")
    _add(svg, "text", f"Activations of {text.shortened(name, 70)}", x=LEFT, y=28, font_size=18)
    for size in _ticks(ceiling):
        _add(svg, "line", x1=LEFT, x2=RIGHT, y1=y(size), y2=y(size), stroke=GRID)
        _add(svg, "text", text.size(size), x=LEFT - 8, y=y(size) + 4, text_anchor="end")
    for step in _ticks(len(steps) - 1):
        _add(svg, "text", f"{step:,}", x=x(step + 0.5), y=BOTTOM + 18, text_anchor="middle")
    _add(svg, "text", "step", x=(LEFT + RIGHT) / 2, y=BOTTOM + 40, text_anchor="middle")

    activations = (tensor for tensor in info["tensors"] if tensor["kind"] == "activation")
    for tensor in sorted(activations, key=lambda tensor: -tensor["size"])[:MAX_BLOCKS]:
        left, top = x(tensor["first_step"]), y(tensor["offset"] + tensor["size"])
        sides = {"width": x(tensor["last_step"] + 1) - left, "height": y(tensor["offset"]) - top}
        box = _add(svg, "rect", None, x=left, y=top, **sides, fill=BLOCK, stroke=BLOCK_EDGE, stroke_width=0.5)
        _add(box, "title", f"{tensor['name']}: {text.size(tensor['size'])}")
    stairs = (
        f"{x(n + edge):.1f},{y(step['live_bytes']):.1f}" for n, step in enumerate(steps) for edge in (0, 1)
    )
    _add(svg, "polyline", points=" ".join(stairs), fill="none", stroke=LIVE, stroke_width=1.5)

    at = f" at {text.shortened(steps[plan['peak_step']]['name'], 70)}" if steps else ""
    legend = [
        (f"live, in lar's plan: at most {text.size(plan['peak_live_bytes'])}{at}", LIVE, None),
        (
            f"lar's packed plan, a box for each tensor: {text.size(plan['packed_bytes'])}",
            PLAN,
            plan["packed_bytes"],
        ),
        *(
            [(f"measured, what runs added to the engine's arena: {text.size(arena)}", MEASURED, arena)]
            if arena
            else []
        ),
    ]
    for row, (label, colour, level) in enumerate(legend):
        pen = {"stroke": colour, "stroke_width": 1.5, "stroke_dasharray": "none" if level is None else "6 4"}
        _add(svg, "line", None, x1=LEFT, x2=LEFT + 26, y1=46 + 18 * row, y2=46 + 18 * row, **pen)
        _add(svg, "text", label, x=LEFT + 34, y=50 + 18 * row)
        if level is not None:
            _add(svg, "line", None, x1=LEFT, x2=RIGHT, y1=y(level), y2=y(level), **pen)
    return bytes(tostring(svg, "utf-8"))


def _add(parent: Element, tag: str, content: str | None = None, /, **attributes: Any) -> Element:
    shown = {
        k.replace("_", "-"): f"{v:.1f}" if isinstance(v, float) else str(v) for k, v in attributes.items()
    }
    element = SubElement(parent, tag, shown)
    element.text = content and text.printable(content)
    return element


def _ticks(end: float) -> Iterator[int]:
    """Three to eight round numbers from 0."""
    unit = 10 ** math.floor(math.log10(max(1, end / 8)))
    spacing = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 8 > end)
    yield from range(0, int(end) + 1, spacing)
