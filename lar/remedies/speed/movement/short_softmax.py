"""A Softmax over a few classes at many places."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along, transposed
from lar.remedies.speed.tools.operands import made_by, operand, order_of, softmax_axis
from lar.remedies.speed.tools.sizes import from_end, is_small, product_of, sizes_of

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
    cause = "A Softmax over a short inner axis needs two Transposes, and handles a few values at a time."
    cure = "Plain operators compute it in place, for all positions at once."
    order = 23  # Before the Transposes round it are merged.
    op_types = ("LogSoftmax", "Softmax")
    since = 11

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        scores = operand(node)
        axis = from_end(softmax_axis(editor, node), scores)
        if axis is None or (editor.opset < 13 and axis != -1):  # It then takes all later axes too.
            return None
        if is_short_softmax(scores, axis):
            return spelled_softmax(editor, node, scores, axis)
        # Exporters move the axis to the end first, as they must before opset 13.
        moved = made_by(scores, "Transpose")
        if moved and (order := order_of(moved)) and is_short_softmax(operand(moved), order[axis]):
            return transposed(editor, spelled_softmax(editor, node, operand(moved), order[axis]), order)
        return None


def spelled_softmax(editor: Editor, node: ir.Node, scores: ir.Value, axis: int) -> ir.Value:
    """Return what a Softmax or LogSoftmax node gives for these scores, in plain operators."""
    shifted = editor.op.Sub(scores, along(editor, "ReduceMax", scores, [axis]))
    powers = editor.op.Exp(shifted)
    total = along(editor, "ReduceSum", powers, [axis])
    if node.op_type == "LogSoftmax":
        return editor.op.Sub(shifted, editor.op.Log(total))
    return editor.op.Div(powers, total)
