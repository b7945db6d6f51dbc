"""MatMuls whose second operand is no plain matrix."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import is_small, rank_of, sizes_of


class MatMulRanks(NodeRemedy):
    name = "matmul-ranks"
    cause = "A MatMul's second operand is a vector, or a weight with leading axes of size one, which is slow."
    cure = "The operand is a matrix."
    op_types = ("MatMul",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        left, right = operand(node, 0), operand(node, 1)
        rank, sizes = rank_of(left) or 0, sizes_of(right) or []
        if len(sizes) == 1 and rank >= 2 and not is_small(left):
            product = editor.op.MatMul(left, along(editor, "Unsqueeze", right, [1]))
            return along(editor, "Squeeze", product, [rank - 1])
        if right.const_value is not None and 2 < len(sizes) <= rank and set(sizes[:-2]) == {1}:
            return editor.op.MatMul(left, along(editor, "Squeeze", right, range(len(sizes) - 2)))
        return None
