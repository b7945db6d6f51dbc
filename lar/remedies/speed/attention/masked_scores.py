"""`masked_fill` on the scores of an attention that no fused operator has taken."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import made
from lar.remedies.speed.tools.operands import is_standard, made_by, operand, scalar_of
from lar.remedies.speed.tools.sizes import is_small, rank_of, same_size, size_at
from lar.tensors import Array


class MaskedScores(NodeRemedy):
    name = "masked-scores"
    cause = "A Where masks the scores before a Softmax, and its kernel makes three passes over them."
    cure = "The mask becomes a bound for a Min, and one for a Max unless it hides with minus infinity."
    order = 84
    op_types = ("Where",)
    since = 9

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        mask, result = operand(node), node.outputs[0]
        reader = editor.only_reader(result)
        if not (reader and is_standard(reader, "Softmax")) or result.dtype != ir.DataType.FLOAT:
            return None
        for place in (1, 2):
            scores, fill = operand(node, place), operand(node, 3 - place)
            number = scalar_of(fill)
            if number is None or np.isnan(number) or is_small(scores):
                continue
            if not (_is_product(scores) and _is_shared(mask, scores)):
                continue
            masked = made(editor, "Min", scores, _bound(editor, node, place, np.inf))
            if number > -np.inf:
                masked = made(editor, "Max", masked, _bound(editor, node, place, -np.inf))
            return masked
        return None


def _bound(editor: Editor, where: ir.Node, place: int, limit: float) -> ir.Value:
    """Return what a Where gives with a limit in the place of the scores."""
    inputs: list[ir.Value | Array | None] = list(where.inputs)
    inputs[place] = np.array(limit, np.float32)
    return made(editor, "Where", *inputs)


def _is_product(scores: ir.Value) -> bool:
    """Other data may hold NaN where the mask hides it, which a Min would let through."""
    if (scaling := made_by(scores, "Div", "Mul")) and scalar_of(scaling.inputs[1]):
        scores = operand(scaling)
    return made_by(scores, "MatMul") is not None


def _is_shared(mask: ir.Value, scores: ir.Value) -> bool:
    """Return whether the mask is the same for several rows or heads, so that its bounds are small."""
    axes = range(-(rank_of(scores) or 0), -1)
    return any(same_size(size_at(mask, a), 1) and not same_size(size_at(scores, a), 1) for a in axes)
