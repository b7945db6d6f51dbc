"""A rising function of all elements, of which only the largest are used."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone, clone_outputs
from lar.remedies.speed.tools.operands import axes_of, made_by, operand
from lar.remedies.speed.tools.sizes import is_small, product_of, rank_of, size_at

_RISING = ("Erf", "Exp", "Sigmoid", "Softplus", "Softsign", "Tanh")


class LateMaximum(NodeRemedy):
    name = "late-maximum"
    cause = "A rising function, such as a Sigmoid, is applied to all elements before the largest are chosen."
    cure = "It is applied to the chosen ones."
    order = 62
    op_types = ("MaxPool", "ReduceMax", "ReduceMin")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        function = made_by(node.inputs[0], *_RISING)
        if not function or editor.only_reader(function.outputs[0]) is not node or len(node.outputs) > 1:
            return None
        if is_small(operand(node)) or not _chooses_among_several(editor, node):
            return None
        return clone(editor, function, *clone_outputs(editor, node, [operand(function), *node.inputs[1:]]))


def _chooses_among_several(editor: Editor, node: ir.Node) -> bool:
    """Return whether there are fewer results than elements, and none is the maximum of nothing."""
    if node.op_type == "MaxPool":
        is_dense = set(node.attributes.get_ints("dilations", [1])) == {1}
        is_plain = is_dense and not node.attributes.get_int("ceil_mode")
        return is_plain and max(node.attributes.get_ints("strides", [1])) > 1
    axes = axes_of(editor, node, rank_of(operand(node)))
    if not axes or max(axes) >= 0:
        return False
    return (product_of([size_at(operand(node), axis) for axis in axes]) or 0) > 1
