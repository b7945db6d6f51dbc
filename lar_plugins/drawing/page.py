"""The graph round each finding, on the page."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import UsageError
from lar.extras import require
from lar.page import Block, Picture, Section
from lar_plugins.drawing import layout
from lar_plugins.drawing.sketch import Sketch


def sections(report: Mapping[str, Any]) -> Iterator[Section]:
    if not (scenes := report.get("scenes")):
        return
    blocks: list[Block]
    try:
        require("pygraphviz", "Drawing the graph")
        images = layout.render([Sketch.from_json(scene["sketch"]) for scene in scenes], ["svg"])
    except UsageError as error:
        blocks = [f"{error.message}. {' '.join(error.details)}"]
    else:
        blocks = [
            Picture(svg[svg.index(b"<svg") :].decode(), report["findings"][scene["finding"]]["message"])
            for scene, svg in zip(scenes, images, strict=True)
        ]
    yield Section("scenes", "Where in the graph", blocks, rank=5)
