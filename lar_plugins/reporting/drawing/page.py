"""The graph round each finding, on the page."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lar import UsageError
from lar.extras import require
from lar.page import Block, Picture, Section
from lar_plugins.reporting.drawing import layout
from lar_plugins.reporting.drawing.sketch import Sketch


def sections(report: Mapping[str, Any]) -> Iterator[Section]:
    if not (sketches := report.get("sketches")):
        return
    blocks: list[Block | Picture]
    try:
        require("pygraphviz", "Drawing the graph")
        images = layout.render(
            [_unnumbered(Sketch.from_json(entry["sketch"])) for entry in sketches], ["svg"]
        )
    except UsageError as error:
        blocks = [f"{error.message}. {' '.join(error.details)}"]
    else:
        blocks = [
            Picture(svg[svg.index(b"<svg") :].decode(), report["findings"][entry["finding"]]["message"])
            for entry, svg in zip(sketches, images, strict=True)
        ]
    yield Section("sketches", "Where in the graph", blocks, rank=5)


def _unnumbered(sketch: Sketch) -> Sketch:
    """Return the sketch without places in the schedule, which serve --start_op and not the page."""
    for box in sketch.boxes:
        box.place = ""
        if box.kind == "stub":
            box.title = re.sub(r"(?<= )\d[\d.]* (?!more\b)", "", box.title)
    return sketch
