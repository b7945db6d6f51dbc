"""A Softmax over a few classes at many places."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.building import along, made
from lar.remedies.speed.node_remedy import NodeRemedy
from lar.remedies.speed.operands import operand, sizes_of
from lar.remedies.speed.sizes import is_small, product_of

MAX_CLASSES = 32
MIN_PLACES = 64


def is_short_softmax(scores: ir.Value, axis: int) -> bool:
    """Return whether the plain operators are faster than a Softmax along this axis."""
    sizes = sizes_of(scores)
    if not sizes or is_small(scores) or scores.dtype != ir.DataType.FLOAT:
        return False
    classes, places = sizes[axis], product_of(sizes[axis % len(sizes) + 1 :])
    return classes is not None and 0 < classes <= MAX_CLASSES and (places is None or places >= MIN_PLACES)


class ShortSoftmax(NodeRemedy):
    name = "short-softmax"
    cause = "A Softmax over a short axis that is not the last transposes twice, and works a few at a time."
    cure = "Plain operators compute it in place, for all positions at once."
    order = 85
    op_types = ("LogSoftmax", "Softmax")
    since = 13

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        scores, axis = operand(node), node.attributes.get_int("axis", -1)
        if not is_short_softmax(scores, axis):
            return None
        shifted = made(editor, "Sub", scores, along(editor, "ReduceMax", scores, [axis]))
        powers = made(editor, "Exp", shifted)
        total = along(editor, "ReduceSum", powers, [axis])
        if node.op_type == "LogSoftmax":
            return made(editor, "Sub", shifted, made(editor, "Log", total))
        return made(editor, "Div", powers, total)
