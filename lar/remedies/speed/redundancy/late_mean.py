"""A linear layer on all rows, of which only the mean is used."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along, clone
from lar.remedies.speed.tools.operands import axes_of, made_by, operand
from lar.remedies.speed.tools.sizes import rank_of, same_size, size_at


class LateMean(NodeRemedy):
    name = "late-mean"
    cause = "A linear layer is applied at all positions, and only the mean of its results is used."
    cure = "The layer is applied to the mean."
    order = 62
    op_types = ("GlobalAveragePool", "ReduceMean")
    since = 11

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        source, rank = operand(node), rank_of(operand(node))
        if not rank or source.dtype != ir.DataType.FLOAT or editor.only_reader(source) is not node:
            return None
        axes = tuple(range(2 - rank, 0)) if node.op_type != "ReduceMean" else axes_of(editor, node, rank)
        if not axes or all(same_size(size_at(source, axis), 1) for axis in axes):
            return None
        if conv := made_by(source, "Conv"):
            result = _conv_of_mean(editor, conv) if axes == tuple(range(2 - rank, 0)) else None
        else:
            result = _product_of_mean(editor, source, axes)
        dropped = () if node.attributes.get_int("keepdims", 1) else axes
        return result and along(editor, "Squeeze", result, dropped)


def _conv_of_mean(editor: Editor, conv: ir.Node) -> ir.Value | None:
    kernel, settings = operand(conv, 1).shape, conv.attributes
    if kernel is None or not all(same_size(size, 1) for size in kernel[2:]):
        return None
    if any(settings.get_ints("pads", ())) or set(settings.get_ints("strides", ())) - {1}:
        return None
    return clone(editor, conv, editor.op.GlobalAveragePool(operand(conv)), *conv.inputs[1:])


def _product_of_mean(editor: Editor, source: ir.Value, axes: tuple[int, ...]) -> ir.Value | None:
    bias = None
    if (add := made_by(source, "Add")) and add.inputs[0] is not add.inputs[1]:
        place = 0 if made_by(add.inputs[0], "MatMul") else 1
        source, bias = operand(add, place), operand(add, 1 - place)
        if not all(same_size(size_at(bias, axis), 1) for axis in axes):
            return None
    layer = made_by(source, "MatMul")
    if not (layer and editor.only_reader(layer.outputs[0])) or rank_of(operand(layer, 1)) != 2:
        return None
    if -1 in axes or -min(axes) > (rank_of(operand(layer)) or 0):
        return None
    product = editor.op.MatMul(along(editor, "ReduceMean", operand(layer), axes), layer.inputs[1])
    return editor.op.Add(product, bias) if bias else product
