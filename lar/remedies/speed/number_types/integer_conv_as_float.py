"""ConvInteger where the engine has no good kernel for it."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import cast
from lar.remedies.speed.tools.operands import all_inputs, made_by, operand

_FLOAT = ir.DataType.FLOAT


class IntegerConvAsFloat(NodeRemedy):
    name = "integer-conv-as-float"
    cause = "A ConvInteger computes its groups one by one, or falls back from the device to the CPU."
    cure = "A Conv computes the same sums in float32, from the same integers."
    order = 51
    undoes_conversion = True
    op_types = ("Cast",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        conv = made_by(node.inputs[0], "ConvInteger")
        if not conv or node.attributes.get_int("to") != _FLOAT or not editor.only_reader(conv.outputs[0]):
            return None
        if conv.attributes.get_int("group", 1) == 1 and editor.working_copy.engine.device.is_cpu:
            return None
        _, weight, zero, weight_zero = all_inputs(conv, 4)
        stored = editor.constant(weight)
        offsets = editor.constant(weight_zero) if weight_zero else np.zeros(1)
        if stored is None or offsets is None:
            return None
        signal, kernel = cast(editor, operand(conv), _FLOAT), cast(editor, operand(conv, 1), _FLOAT)
        if zero:
            signal = editor.op.Sub(signal, cast(editor, zero, _FLOAT))
        if offsets.any():
            by_channel = offsets.astype(np.float32).reshape([-1] + [1] * (stored.ndim - 1))
            kernel = editor.op.Sub(kernel, by_channel)
        return editor.op.Conv(signal, kernel, **conv.attributes)
