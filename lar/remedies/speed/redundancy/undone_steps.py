"""Steps that the next one undoes."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.building import made, transposed
from lar.remedies.speed.node_remedy import NodeRemedy
from lar.remedies.speed.operands import made_by, operand, rank_of


class UndoneSteps(NodeRemedy):
    name = "undone-steps"
    cause = "Transposes or negations undo each other, in a form in which the engine does not see it."
    cure = "Pairs are merged, and each Transpose states its order, so that the engine can cancel it."
    order = 25
    op_types = ("Neg", "Not", "Transpose")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        before = made_by(node.inputs[0], node.op_type)
        if node.op_type != "Transpose":
            return before.inputs[0] if before else None
        if not (order := order_of(node)):
            return None
        if before and (first := order_of(before)):
            return transposed(editor, operand(before), [first[axis] for axis in order])
        return None if "perm" in node.attributes else made(editor, "Transpose", operand(node), perm=order)


def order_of(transpose: ir.Node) -> list[int] | None:
    """Return a Transpose's permutation. Without one it reverses the axes."""
    if (given := transpose.attributes.get("perm")) is not None:
        return None if given.is_ref() else list(given.as_ints())
    return list(reversed(range(rank_of(operand(transpose)) or 0))) or None
