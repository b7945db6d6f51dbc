"""Probabilities of which only the place of the largest is used."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.operands import made_by, operand, softmax_axis
from lar.remedies.speed.tools.sizes import from_end


class SoftmaxBeforeArgMax(NodeRemedy):
    name = "softmax-before-argmax"
    cause = "A Softmax is computed only for an ArgMax, although it keeps the order of the scores."
    cure = "The ArgMax reads the scores."
    order = 21
    op_types = ("ArgMax",)  # The smallest probabilities may all be zero, so an ArgMin would differ.

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        softmax = made_by(node.inputs[0], "LogSoftmax", "Softmax")
        if not softmax or editor.only_reader(softmax.outputs[0]) is not node:
            return None
        scores = operand(softmax)
        axis = from_end(softmax_axis(editor, softmax), scores)
        if axis is None or axis != from_end(node.attributes.get_int("axis", 0), scores):
            return None
        if editor.opset < 13 and axis != -1:  # It then normalises over all later axes too.
            return None
        return clone(editor, node, scores)
