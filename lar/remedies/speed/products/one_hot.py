"""An embedding, or a bag of them, that is written as a product with one-hot rows."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along, cast, clone
from lar.remedies.speed.tools.operands import axes_of, is_standard, made_by, operand, scalar_of
from lar.remedies.speed.tools.sizes import from_end, rank_of, same_size, size_at


class OneHotProduct(NodeRemedy):
    name = "one-hot-product"
    cause = "Indices become one-hot rows for a MatMul, which then multiplies mostly by zero."
    cure = "A Gather takes the rows of the weight. Those of a bag are then added up."
    op_types = ("MatMul",)
    since = 11

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        bag = made_by(operand(node), "ReduceMean", "ReduceSum")
        axes = axes_of(editor, bag, rank_of(operand(bag))) if bag else None
        if bag and not (axes and max(axes) < -1 and operand(bag).dtype == ir.DataType.FLOAT):
            return None
        maker = operand(bag or node).producer()
        while maker and is_standard(maker, "Cast"):
            maker = operand(maker).producer()
        if not (maker and is_standard(maker, "Equal", "OneHot")):
            return None
        weight = editor.constant(node.inputs[1])
        if weight is None or weight.ndim != 2 or not np.isfinite(weight).all():
            return None
        find = _compared_indices if maker.op_type == "Equal" else _encoded_indices
        if (indices := find(editor, maker, len(weight))) is None:
            return None
        # An index that is out of range gives a row of zeros, which the table gets as its last.
        op, depth = editor.op, np.int64(len(weight))
        is_valid = op.And(op.Greater(indices, np.int64(-1)), op.Less(indices, depth))
        table = np.concatenate([weight, np.zeros_like(weight[:1])])
        rows = op.Gather(table, op.Where(is_valid, indices, depth))
        return clone(editor, bag, rows, *bag.inputs[1:]) if bag else rows


def _encoded_indices(editor: Editor, node: ir.Node, depth: int) -> ir.Value | None:
    levels = editor.constant(node.inputs[2])
    if levels is None or levels.tolist() != [0, 1] or scalar_of(node.inputs[1]) != depth:
        return None
    if from_end(node.attributes.get_int("axis", -1), node.outputs[0]) != -1:
        return None
    op, indices = editor.op, cast(editor, operand(node), ir.DataType.INT64)
    return editor.op.Where(op.Less(indices, np.int64(0)), op.Add(indices, np.int64(depth)), indices)


def _compared_indices(editor: Editor, node: ir.Node, depth: int) -> ir.Value | None:
    """Return the indices that an Equal compares with 0, 1, 2 and so on."""
    for place in (0, 1):
        column, classes = operand(node, place), editor.constant(node.inputs[1 - place])
        if classes is None or classes.dtype.kind not in "iu" or not same_size(size_at(column, -1), 1):
            continue
        is_row = 1 <= classes.ndim <= (rank_of(column) or 0) and classes.shape[-1] == depth
        if is_row and np.array_equal(classes.ravel(), np.arange(depth)):
            return along(editor, "Squeeze", cast(editor, column, ir.DataType.INT64), [-1])
    return None
