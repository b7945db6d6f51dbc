"""Slices and Gathers that take a fixed part of one axis."""

from typing import NamedTuple

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.building import END
from lar.remedies.speed.tools.operands import is_standard, operand, scalar_of
from lar.remedies.speed.tools.sizes import from_end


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
            (self.start, self.end) == (0, 1) or (self.start == -1 and self.end >= 2**31 - 1)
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
