"""A residual sum before a LayerNorm.

onnxruntime joins the two into SkipLayerNormalization, whose CPU kernel can take six times as long as both.
"""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.operands import all_inputs, is_standard
from lar.remedies.speed.tools.sizes import rank_of
from lar.remedies.tools.ir_graphs import is_read

DEFAULT_EPSILON = 1e-12


class ResidualNorm(GraphRemedy):
    name = "residual-norm"
    cause = "An Add and a layer normalisation run as SkipLayerNormalization, which is slow on the CPU."
    cure = "The Add becomes a Sum, which the engine does not fuse with the LayerNormalization."
    order = 85

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        if not editor.working_copy.engine.device.is_cpu:
            return
        for node in editor.nodes():
            if (node.domain, node.op_type) == ("com.microsoft", "SkipLayerNormalization"):
                yield from _split(editor, node)
            elif is_standard(node, "Add") and editor.opset >= 8 and _would_be_joined(node):
                yield editor.replace(node.outputs[0], editor.op.Sum(*node.inputs))


def _would_be_joined(add: ir.Node) -> bool:
    total = add.outputs[0]
    if total.dtype != ir.DataType.FLOAT or any(v and v.const_value is not None for v in add.inputs):
        return False
    readers = [reader.op_type for reader in total.consumers()]
    is_spelled_out = "ReduceMean" in readers and "Sub" in readers  # The engine fuses that first.
    return rank_of(total) in (3, None) and ("LayerNormalization" in readers or is_spelled_out)


def _split(editor: Editor, node: ir.Node) -> Iterator[Change]:
    x, skip, scale, shift, bias = all_inputs(node, 5)
    used = [index for index, value in enumerate(node.outputs) if is_read(value)]
    if used not in ([0], [0, 3]) or not editor.reaches_opset(17):
        return
    total = editor.op.Sum(editor.op.Add(x, bias) if bias else x, skip)
    epsilon = node.attributes.get_float("epsilon", DEFAULT_EPSILON)
    normalised = editor.op.LayerNormalization(total, scale, shift, axis=-1, epsilon=epsilon)
    if 3 in used:
        editor.replace(node.outputs[3], total)
    yield editor.replace(node.outputs[0], normalised)
