"""Steps that the next one undoes."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import transposed
from lar.remedies.speed.tools.operands import made_by, operand, order_of


class UndoneSteps(NodeRemedy):
    name = "undone-steps"
    cause = "Transposes, quantisers or negations undo each other, in a form that the engine misses."
    cure = "Pairs are merged, and each Transpose states its order, so that the engine can cancel it."
    order = 25
    op_types = ("Neg", "Not", "QuantizeLinear", "Transpose")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        if node.op_type == "QuantizeLinear":
            return _same_steps(editor, node)
        before = made_by(node.inputs[0], node.op_type)
        if node.op_type != "Transpose":
            return before.inputs[0] if before else None
        if not (order := order_of(node)):
            return None
        if before and (first := order_of(before)):
            return transposed(editor, operand(before), [first[axis] for axis in order])
        return None if "perm" in node.attributes else editor.op.Transpose(operand(node), perm=order)


def _same_steps(editor: Editor, node: ir.Node) -> ir.Value | None:
    """Return the integers that a quantiser gets back from their own dequantisation."""
    before = made_by(node.inputs[0], "DequantizeLinear")
    if not before or len(before.inputs) != len(node.inputs) or operand(node, 1).dtype != ir.DataType.FLOAT:
        return None
    steps = operand(before)
    if steps.dtype != node.outputs[0].dtype or steps.dtype not in (ir.DataType.INT8, ir.DataType.UINT8):
        return None
    for name, default in (("axis", 1), ("block_size", 0), ("output_dtype", 0), ("precision", 0)):
        if before.attributes.get_int(name, default) != node.attributes.get_int(name, default):
            return None
    for pair in zip(before.inputs[1:], node.inputs[1:], strict=True):
        first, second = map(editor.constant, pair)
        if first is None or second is None or not np.array_equal(first, second):
            return None
        if first.dtype.kind == "f" and not ((first > 1e-30) & (first < 1e30)).all():
            return None
    return steps
