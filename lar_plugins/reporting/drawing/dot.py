"""A sketch in Graphviz's language. Users' text stands only in labels, and is escaped there."""

import html
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from lar import text
from lar_plugins.reporting.drawing.sketch import Arrow, Sketch, SketchBox

MAX_NAME = 90
FONT = "Arial,Liberation Sans,Helvetica,sans-serif"
"""The first three have the same widths, so the text fits its boxes on another machine too."""
INK, GREY, LINE = "#1c2430", "#505b6b", "#8792a2"
MARKS = {
    "offender": ("#c62828", "#fde8e7"),
    "warning": ("#b26a00", "#fff4d6"),
    "fallback": ("#7b3fb8", "#f2e9fb"),
}
PHASES = {
    "forward": ("#3667a6", "#e3eefb"),
    "loss": ("#a8458b", "#fbe6f4"),
    "backward": ("#a36a12", "#fdf0d9"),
    "update": ("#2c7d55", "#e0f4e9"),
}
# Each kind's shape, style, outline and fill.
KINDS = {
    "operator": ("box", "rounded,filled", "#4a5668", "#ffffff"),
    "input": ("invhouse", "filled", "#2c7d55", "#d9f2e3"),
    "output": ("house", "filled", "#3667a6", "#dbe9fb"),
    "weight": ("box", "filled", "#c3cad4", "#edf0f4"),
    "constant": ("note", "filled", "#cfc7a6", "#fbf9ee"),
    "stub": ("box", "rounded,dashed", LINE, "#ffffff"),
}
CLUSTERS = {"subgraph": 'style="rounded,dashed";', "device": 'style="rounded,filled"; fillcolor="#f6f8fb";'}
COLD, HOT = (255, 255, 255), (253, 164, 88)


def to_dot(sketch: Sketch) -> str:
    members: defaultdict[int | None, list[str]] = defaultdict(list)
    for number, box in enumerate(sketch.boxes):
        members[box.cluster].append(f"n{number} [{_box(box)}];")
    # Each comes after its parent, so the innermost are done first.
    for number, cluster in reversed(list(enumerate(sketch.clusters))):
        head = f'label=<{_text(cluster.title, 12, bold=True)}>; labeljust=l; color="{LINE}";'
        inside = _indented([head, CLUSTERS[cluster.kind], *members[number]])
        members[cluster.parent] += [f"subgraph cluster_{number} {{", *inside, "}"]
    spine = _spine(sketch)
    lines = [
        f'graph [fontname="{FONT}", ranksep=0.22, nodesep=0.25, pad=0.2, newrank=true, labelloc=t];',
        f"graph [label=<{_heading(sketch)}>];" if sketch.title else "",
        f'node [fontname="{FONT}", fontcolor="{INK}", margin="0.1,0.05", width=0, height=0];',
        f'edge [fontname="{FONT}", color="{LINE}", arrowsize=0.65];',
        *members[None],
        *(_arrow(arrow, sketch, spine) for arrow in sketch.arrows),
    ]
    return "\n".join(["digraph model {", *_indented(filter(None, lines)), "}", ""])


def _box(box: SketchBox) -> str:
    shape, style, outline, fill = KINDS[box.kind]
    if box.phase:
        outline, fill = PHASES[box.phase]
    if box.kind == "operator":
        head = [_text(box.place, 10, GREY)] if box.place else []
        head += [_text(box.title, 13, bold=True)]
        head += [_text(box.phase, 9, outline)] if box.phase else []
        rows = [_text("  ", 10).join(head), *(_text(line, 9.5) for line in box.lines)]
        rows += [_text(line, 8.5, GREY) for line in box.fused]
    elif box.kind in ("input", "output"):
        rows = [_text(box.title, 11, bold=True)]
    else:
        rows = [_text(box.title, 8.5, GREY if box.kind == "stub" else INK)]
        rows += [_text(line, 8.5, GREY) for line in box.lines]
    if box.mark:
        outline, fill = MARKS[box.mark]
    if box.heat is not None:
        fill = _heat(box.heat)
        rows.append(_text(box.time, 10, bold=True))
    if box.remark:
        rows.append(_text(box.remark, 10, outline, bold=True))
    classes = " ".join(filter(None, (box.kind, box.phase, box.mark)))
    look = f'shape={shape}, style="{style}", color="{outline}", fillcolor="{fill}"'
    if box.kind in ("input", "output"):
        look += ", margin=0, width=0.8"
    return f'class="{classes}", {look}, penwidth={2.5 if box.mark else 1}, label=<{_table(rows)}>'


def _spine(sketch: Sketch) -> dict[int, int]:
    """Return each box of the longest path, with the box before it.

    A straight spine keeps the graph upright.
    """
    depth: defaultdict[int, int] = defaultdict(int)
    before, spine = {}, {}
    for arrow in sketch.arrows:  # They are in the order of the schedule.
        is_stored = sketch.boxes[arrow.source].kind in ("weight", "constant")
        if not is_stored and depth[arrow.source] >= depth[arrow.target]:
            depth[arrow.target], before[arrow.target] = depth[arrow.source] + 1, arrow.source
    box = max(before, key=depth.__getitem__, default=-1)
    while box in before and box not in spine:
        spine[box], box = before[box], before[box]
    return spine


def _arrow(arrow: Arrow, sketch: Sketch, spine: Mapping[int, int]) -> str:
    colour = MARKS[arrow.mark][0] if arrow.mark else None
    look = [f'class="{arrow.mark}", color="{colour}", penwidth=2'] if colour else []
    if "stub" in (sketch.boxes[arrow.source].kind, sketch.boxes[arrow.target].kind):
        look.append("style=dashed")
    if spine.get(arrow.target) == arrow.source:
        look.append("weight=50")
    if arrow.lines:
        rows = [_text(f" {line}", 9, colour or (GREY if n else INK)) for n, line in enumerate(arrow.lines)]
        look.append(f"label=<{_table(rows, 'left')}>")
    return f"n{arrow.source:d} -> n{arrow.target:d} [{', '.join(look)}];"


def _heading(sketch: Sketch) -> str:
    kinds, phases = {box.kind for box in sketch.boxes}, {box.phase for box in sketch.boxes}
    keys: list[tuple[str, str]] = [
        (kind, look[3]) for kind, look in KINDS.items() if kind in kinds - {"operator", "stub"}
    ]
    if any(box.heat is not None for box in sketch.boxes):
        keys += [("quick", _heat(0.05)), ("slowest", _heat(1))]
    else:
        keys += [(phase, fill) for phase, (_, fill) in PHASES.items() if phase in phases]
    cells = "".join(f'<td bgcolor="{fill}">{_text(word, 9)}</td>' for word, fill in keys)
    legend = [f'<table border="0" cellspacing="4" cellpadding="3"><tr>{cells}</tr></table>'] if keys else []
    return _table([_text(sketch.title, 16, bold=True), _text(sketch.subtitle, 10, GREY), *legend, " "])


def _heat(share: float) -> str:
    mixed = (round(cold + (hot - cold) * min(1, share) ** 0.7) for cold, hot in zip(COLD, HOT, strict=True))
    return f"#{bytes(mixed).hex()}"


def _table(rows: Iterable[str], align: str = "center") -> str:
    cells = "".join(f'<tr><td align="{align}">{row}</td></tr>' for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="1">{cells}</table>'


def _text(words: str, size: float, colour: str = INK, *, bold: bool = False) -> str:
    """Return words as part of an HTML label. Graphviz expands \\N even there, and refuses an empty one."""
    escaped = html.escape(text.shortened(words, MAX_NAME), quote=False).replace("\\", "\\\\") or " "
    return f'<font point-size="{size}" color="{colour}">{f"<b>{escaped}</b>" if bold else escaped}</font>'


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
