"""Casts that widen a tensor only for another to change it again."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.kinds import MOVING
from lar.remedies.speed.tools.operands import is_standard, operand

_TYPES = ir.DataType
_PLAIN = (
    _TYPES.BOOL, _TYPES.INT8, _TYPES.UINT8, _TYPES.INT16, _TYPES.UINT16, _TYPES.INT32, _TYPES.UINT32,
    _TYPES.INT64, _TYPES.UINT64, _TYPES.FLOAT16, _TYPES.FLOAT, _TYPES.DOUBLE,
)  # fmt: skip


class CastPairs(NodeRemedy):
    name = "cast-pairs"
    cause = "A tensor is cast to a wider type, at most moved about, and cast again."
    cure = "It is moved in its own type, and cast once or not at all."
    order = 25
    op_types = ("Cast",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        moves, value = [], operand(node)
        while (maker := value.producer()) and is_standard(maker, *MOVING) and editor.only_reader(value):
            moves.append(maker)
            value = operand(maker)
        if not (maker and is_standard(maker, "Cast")):
            return None
        source, last = operand(maker), node.outputs[0].dtype
        if not (source.dtype in _PLAIN and value.dtype in _PLAIN and last in _PLAIN):
            return None
        assert source.dtype and value.dtype
        # Out of its range, a float becomes another integer than the integer that it stood for would.
        changes_kind = source.dtype.is_integer() and value.dtype.is_floating_point() and last.is_integer()
        if not holds_all(value.dtype, source.dtype) or (changes_kind and not holds_all(last, source.dtype)):
            return None
        if moves and last != source.dtype:  # The engine may lack kernels that move the narrow type.
            return None
        result = source
        for move in reversed(moves):
            result = clone(editor, move, result, *move.inputs[1:])
        return result if last == source.dtype else editor.op.Cast(result, to=int(last))


def holds_all(wide: ir.DataType, narrow: ir.DataType) -> bool:
    """Return whether each value of one type is a value of the other."""
    if narrow.is_integer() and wide.is_floating_point():  # numpy deems int64 safe in float64.
        return narrow.bitwidth < wide.bitwidth
    return bool(np.can_cast(narrow.numpy(), wide.numpy()))
