"""Slices and Gathers that take a fixed part of one axis."""

from typing import NamedTuple

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.kinds import is_pure
from lar.remedies.speed.tools.operands import is_standard, operand, scalar_of
from lar.remedies.speed.tools.sizes import from_end, size_at
from lar.remedies.tools.indices import END, LEAST_END


class Pick(NamedTuple):
    axis: int
    """Counted from the end."""
    start: int
    end: int
    step: int = 1
    drops_axis: bool = False

    @property
    def is_at_an_end(self) -> bool:
        """Whether it takes the first or the last element alone, which an axis of size one has too."""
        return self.step == 1 and (
            (self.start, self.end) == (0, 1) or (self.start == -1 and self.end >= LEAST_END)
        )


def pick_of(editor: Editor, node: ir.Node) -> Pick | None:
    """Return the part that a Slice along one axis takes, or a Gather of one index."""
    if is_standard(node, "Gather"):
        axis = from_end(node.attributes.get_int("axis", 0), operand(node))
        index = editor.constant(node.inputs[1]) if scalar_of(node.inputs[1]) is not None else None
        if axis is None or index is None or index.ndim > 1:
            return None
        return Pick(axis, index.item(), index.item() + 1 or END, drops_axis=index.ndim == 0)
    if not is_standard(node, "Slice") or len(node.inputs) < 3:
        return None
    settings = [0, 0, 0, 1]
    for place, value in enumerate(node.inputs[1:]):
        if value is not None:
            if (given := editor.constant(value)) is None or given.size != 1:
                return None
            settings[place] = given.item()
    start, end, given_axis, step = settings
    axis = from_end(given_axis, operand(node))
    return None if axis is None else Pick(axis, start, end, step)


class Stretch(NamedTuple):
    """Neighbouring places along one axis of a tensor."""

    source: ir.Value
    places: range
    drops_axis: bool = False


def stretch_of(editor: Editor, part: ir.Value, axis: int) -> Stretch | None:
    """Return what a Gather, Slice or Split takes along an axis of fixed size, counted from the end."""
    node = part.producer()
    if node is None or not is_standard(node, "Gather", "Slice", "Split") or not is_pure(node):
        return None
    source = operand(node)
    if node.op_type == "Split":
        sizes = [size for out in node.outputs if isinstance(size := size_at(out, axis), int)]
        if len(sizes) < len(node.outputs) or from_end(node.attributes.get_int("axis", 0), source) != axis:
            return None
        place = node.outputs.index(part)
        return Stretch(source, range(sum(sizes[:place]), sum(sizes[: place + 1])))
    pick, length = pick_of(editor, node), size_at(source, axis)
    if not pick or (pick.axis, pick.step) != (axis, 1) or not isinstance(length, int):
        return None
    return Stretch(source, range(length)[pick.start : pick.end], pick.drops_axis)
