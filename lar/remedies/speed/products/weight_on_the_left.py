"""`W @ x`, as mathematics writes a layer."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import transposed
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import SHORT_ROW, is_small, rank_of, size_at


class WeightOnTheLeft(NodeRemedy):
    name = "weight-on-the-left"
    cause = "A MatMul has its weight on the left, where the engine does not pack it."
    cure = "The product is transposed."
    order = 63
    op_types = ("MatMul",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        weight, x = operand(node, 0), operand(node, 1)
        if weight.const_value is None or rank_of(weight) != 2 or is_small(weight):
            return None
        rank, columns = rank_of(x), size_at(x, -1)
        if not rank or x.const_value is not None or x.dtype != ir.DataType.FLOAT:
            return None
        if rank > 1 and isinstance(columns, int) and columns >= SHORT_ROW:
            return None
        swap = [*range(rank - 2), rank - 1, rank - 2] if rank > 1 else [0]
        product = editor.op.MatMul(transposed(editor, x, swap), transposed(editor, weight, [1, 0]))
        return transposed(editor, product, swap)
