"""Broadcasting over a short last axis, such as that of the colours in a picture."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone, sliced
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.speed.tools.sizes import (
    has_short_rows,
    is_small,
    product_of,
    rank_of,
    same_size,
    size_at,
    sizes_of,
)
from lar.remedies.tools.indices import END, integers

LONG_ROW = 128
MAX_COPIES = 8
MAX_ELEMENTS = 2**16


class ShortBroadcast(NodeRemedy):
    name = "short-broadcast"
    cause = "Arithmetic broadcasts along a short last axis, so its kernel starts anew every few elements."
    cure = "The smaller operand is repeated to cover longer rows."
    order = 86
    op_types = ("Add", "Div", "Mul", "Sub")
    since = 10

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        if node.outputs[0].dtype == ir.DataType.INT64:  # Such are sizes and indices, which are few.
            return None
        for place in (1, 0):
            small, large = operand(node, place), operand(node, 1 - place)
            if not has_short_rows(large) or small.shape is None or made_by(small, "Expand"):
                continue
            # The engine fuses a bias into the layer before it.
            if made_by(large, "Conv", "MatMul") and small.const_value is not None:
                continue
            if (longer := _repeated(editor, small, large)) is not None:
                return clone(editor, node, *[large, longer] if place else [longer, large])
        return None


def _repeated(editor: Editor, small: ir.Value, large: ir.Value) -> ir.Value | None:
    sizes, count = sizes_of(large) or [], product_of(small.shape)
    length = sizes[-1] or 0
    if length == 1 and (len(sizes) < 4 or made_by(large, "ReduceMean", "ReduceSum")):
        return None  # These are the statistics of a normalisation, which the engine may fuse as they are.
    if small.const_value is None and count != 1 and same_size(size_at(small, -1), 1):
        if not 1 < length <= MAX_COPIES:
            return None
        return editor.op.Concat(*[small] * length, axis=(rank_of(small) or 0) - 1)
    # One number is broadcast quickly, unless the last axis has size one and it lacks some of the others.
    if not is_small(small) or (count == 1 and (length > 1 or rank_of(small) == len(sizes))):
        return None
    axes = 1
    while axes < len(sizes) and (product_of(sizes[-axes:]) or LONG_ROW) < LONG_ROW:
        axes += 1
    spread = (axis for axis in range(-axes, 0) if not same_size(size_at(large, axis), 1))
    if all(same_size(size_at(small, axis), size_at(large, axis)) for axis in spread):
        return None
    if axes == len(sizes):  # The copies would be as large as the tensor, and no quicker to make.
        return None
    span = product_of(sizes[-axes:])
    if (product_of((sizes_of(small) or [])[:-axes]) or 1) * (span or LONG_ROW) > MAX_ELEMENTS:
        return None
    if span is None:
        return editor.op.Expand(small, sliced(editor, editor.op.Shape(large), 0, -axes, END))
    return editor.op.Expand(small, integers(*filter(None, sizes[-axes:])))
