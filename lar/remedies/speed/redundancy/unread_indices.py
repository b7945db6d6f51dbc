"""Searches that note where they found each maximum, although nothing asks."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along
from lar.remedies.speed.tools.operands import operand, scalar_of
from lar.remedies.tools.ir_graphs import is_read


class UnreadIndices(NodeRemedy):
    name = "unread-indices"
    cause = "A MaxPool or TopK also finds the place of each maximum, which is slow, and nothing reads those."
    cure = "It finds only the values."
    order = 16
    op_types = ("MaxPool", "TopK")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        if len(node.outputs) < 2 or is_read(node.outputs[1]) or operand(node).dtype != ir.DataType.FLOAT:
            return None
        settings = node.attributes
        if node.op_type == "MaxPool":
            window = {name: value for name, value in settings.items() if name != "storage_order"}
            return editor.op.MaxPool(operand(node), **window)
        count = scalar_of(node.inputs[1]) if len(node.inputs) > 1 else settings.get_int("k")
        if count != 1 or editor.opset < 11:
            return None
        reduction = "ReduceMax" if settings.get_int("largest", 1) else "ReduceMin"
        return along(editor, reduction, operand(node), [settings.get_int("axis", -1)])
