"""Weights that are stored as integers, and turned into floats in each run."""

import onnx_ir as ir

from lar.engine.versions import FUSES_8_BIT_WEIGHTS
from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along, cast
from lar.remedies.speed.tools.kinds import MOVING
from lar.remedies.speed.tools.operands import is_standard, made_by, operand, scalar_of

_FOLDABLE = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16, ir.DataType.INT32)


class DequantisedWeights(NodeRemedy):
    name = "dequantised-weights"
    cause = "Weights of layers that compute in floats are dequantised anew in each run."
    cure = "The engine dequantises them once, as it loads. The file stays small, but they take more memory."
    order = 22
    undoes_conversion = True
    op_types = ("DequantizeLinear",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        given = [value for value in node.inputs if value is not None]
        if any(value.const_value is None for value in given) or node.attributes.get_int("block_size"):
            return None
        weight, scale, *zero = given
        if weight.dtype not in _FOLDABLE or {scale.dtype, node.outputs[0].dtype} != {ir.DataType.FLOAT}:
            return None
        if weight.shape is None or _feeds_quantised_layer(node.outputs[0]):
            return None
        rank = len(weight.shape)
        later_axes = rank - 1 - node.attributes.get_int("axis", 1) % max(rank, 1)
        is_by_column = later_axes == 0 or scalar_of(scale) is not None
        if rank == 2 and is_by_column and _is_fused(editor, node):
            return None

        def aligned(value: ir.Value) -> ir.Value:
            assert value.const_value is not None
            if value.const_value.size == 1:
                return along(editor, "Squeeze", value, range(len(value.const_value.shape)))
            return along(editor, "Unsqueeze", value, range(1, 1 + later_axes))

        # The engine folds these operators, whereas it keeps every DequantizeLinear.
        steps = cast(editor, weight, ir.DataType.FLOAT)
        if zero:
            steps = editor.op.Sub(steps, cast(editor, aligned(zero[0]), ir.DataType.FLOAT))
        return editor.op.Mul(steps, aligned(scale))


def _is_fused(editor: Editor, node: ir.Node) -> bool:
    """Return whether the engine makes a MatMulNBits of a weight and its layer, which is faster still."""
    layer = editor.only_reader(node.outputs[0])
    if not (FUSES_8_BIT_WEIGHTS and editor.working_copy.engine.device.is_cpu and layer):
        return False
    is_product = is_standard(layer, "Gemm", "MatMul") and not layer.attributes.get_int("transB")
    return is_product and layer.inputs[1] is node.outputs[0] and operand(node).dtype in _FOLDABLE[:2]


def _feeds_quantised_layer(weight: ir.Value) -> bool:
    """Return whether a reader also takes a dequantised activation, so that it may compute in integers."""
    for reader in weight.consumers():
        if is_standard(reader, *MOVING) and _feeds_quantised_layer(reader.outputs[0]):
            return True
        makers = (made_by(value, "DequantizeLinear") for value in reader.inputs)
        if any(maker and maker.inputs[0] and maker.inputs[0].const_value is None for maker in makers):
            return True
    return False
