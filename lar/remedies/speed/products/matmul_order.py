"""A product of three matrices that is bracketed the dear way, as linear attention often is."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.speed.tools.sizes import sizes_of

FREE_SIZE = 512
"""What a free size counts for. It is mostly a length, which is what makes one order dear."""
MIN_SAVING = 2


class MatMulOrder(NodeRemedy):
    name = "matmul-order"
    cause = "Three matrices are multiplied in an order that makes a large one in between."
    cure = "They are multiplied in the other order."
    order = 62
    op_types = ("MatMul",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        if node.outputs[0].dtype not in (ir.DataType.FLOAT, ir.DataType.DOUBLE):
            return None
        for place in (0, 1):
            inner = made_by(node.inputs[place], "MatMul")
            if not inner or editor.only_reader(inner.outputs[0]) is not node:
                continue
            factors = [operand(inner, 0), operand(inner, 1)]
            factors.insert(0 if place else 2, operand(node, 1 - place))
            costs = _costs(factors)
            if costs and costs[place] >= MIN_SAVING * costs[1 - place] > 0:
                first, second, third = factors
                if place:
                    return editor.op.MatMul(editor.op.MatMul(first, second), third)
                return editor.op.MatMul(first, editor.op.MatMul(second, third))
        return None


def _costs(factors: list[ir.Value]) -> tuple[int, int] | None:
    """Return the multiplications if the left pair comes first, and if the right one does."""
    shapes = [sizes_of(factor) or [] for factor in factors]
    if min(map(len, shapes)) < 2:
        return None
    (rows, first), (inner, second), (last, columns) = (shape[-2:] for shape in shapes)
    a, b, c, d = (size or FREE_SIZE for size in (rows, first or inner, second or last, columns))
    return a * c * (b + d), b * d * (a + c)
