"""Operators that the device lacks, and that a few plain ones can stand for."""

from functools import reduce

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.devices.support import runs_on_device
from lar.remedies.speed.movement.short_softmax import spelled_softmax
from lar.remedies.speed.tools.operands import operand


class MissingOperators(NodeRemedy):
    name = "missing-operators"
    cause = "Nodes fall back to the CPU, as the device lacks their operator, such as Sum, Or or LogSoftmax."
    cure = "They are spelled out in plainer operators."
    order = 88
    op_types = ("LogSoftmax", "Mean", "Or", "Softsign", "Sum", "Xor")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        op, first, dtype = editor.op, operand(node), operand(node).dtype
        if editor.working_copy.engine.device.is_cpu or dtype is None or runs_on_device(editor, node):
            return None
        operands = [operand(node, place) for place in range(len(node.inputs))]
        match node.op_type:
            case "Sum":
                return reduce(op.Add, operands)
            case "Mean":
                return editor.op.Div(reduce(op.Add, operands), np.array(len(operands), dtype.numpy()))
            case "Or":
                return editor.op.Not(op.And(*map(op.Not, operands)))
            case "Xor":
                neither, both = op.And(*map(op.Not, operands)), op.And(*operands)
                return editor.op.And(op.Not(neither), op.Not(both))
            case "Softsign":
                return editor.op.Div(first, op.Add(op.Abs(first), np.ones((), dtype.numpy())))
        if editor.opset < 13:
            return None
        return spelled_softmax(editor, node, first, node.attributes.get_int("axis", -1))
