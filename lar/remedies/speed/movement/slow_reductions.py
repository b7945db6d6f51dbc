"""Reductions that the engine computes one element at a time."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along
from lar.remedies.speed.tools.operands import axes_of, operand
from lar.remedies.speed.tools.sizes import is_small, rank_of

_PLAIN = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
_FINITE = np.array(np.finfo(np.float32).min), np.array(np.finfo(np.float32).max)


class SlowReductions(NodeRemedy):
    name = "slow-reductions"
    cause = "A norm, a log-sum-exp or a reduction over axes that lie apart has no vectorised kernel."
    cure = "It is made of plain sums and maxima over neighbouring axes."
    order = 85
    op_types = (*_PLAIN, "LpNormalization", "ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceSumSquare")
    since = 11

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        source, rank = operand(node), rank_of(operand(node))
        if not rank or source.dtype != ir.DataType.FLOAT or is_small(source):
            return None
        if node.op_type == "LpNormalization":
            return _normalised(editor, node)
        axes = axes_of(editor, node, rank)
        if not axes or (node.op_type in _PLAIN and len(_runs(axes)) == 1):
            return None
        result = _reduced(editor, node.op_type, source, axes)
        return along(editor, "Squeeze", result, [] if node.attributes.get_int("keepdims", 1) else axes)


def _runs(axes: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for axis in sorted(set(axes)):
        if runs and runs[-1][-1] == axis - 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _reduced(editor: Editor, op_type: str, value: ir.Value, axes: Sequence[int]) -> ir.Value:
    """Return a reduction that keeps its axes."""
    match op_type:
        case "ReduceL1":
            return _reduced(editor, "ReduceSum", editor.op.Abs(value), axes)
        case "ReduceSumSquare":
            return _reduced(editor, "ReduceSum", editor.op.Mul(value, value), axes)
        case "ReduceL2":
            return editor.op.Sqrt(_reduced(editor, "ReduceSumSquare", value, axes))
        case "ReduceLogSumExp":
            # An infinite shift would turn a row of masked scores into NaN.
            shift = editor.op.Clip(_reduced(editor, "ReduceMax", value, axes), *_FINITE)
            powers = editor.op.Exp(editor.op.Sub(value, shift))
            return editor.op.Add(editor.op.Log(_reduced(editor, "ReduceSum", powers, axes)), shift)
    for run in _runs(axes):
        value = along(editor, op_type, value, run)
    return value


def _normalised(editor: Editor, node: ir.Node) -> ir.Value:
    op_type = "ReduceL1" if node.attributes.get_int("p", 2) == 1 else "ReduceL2"
    norm = _reduced(editor, op_type, operand(node), [node.attributes.get_int("axis", -1)])
    is_zero = editor.op.Equal(norm, np.zeros((), np.float32))  # Such a row stays zero.
    return editor.op.Div(operand(node), editor.op.Where(is_zero, np.array(np.inf, np.float32), norm))
