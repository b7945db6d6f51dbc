"""A dilated convolution as TensorFlow writes it: SpaceToBatch, a plain convolution, and BatchToSpace."""

from dataclasses import replace

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import transposed
from lar.remedies.speed.tools.convolution import Convolution
from lar.remedies.speed.tools.operands import made_by, operand, order_of

_BATCH_AS_DEPTH = [1, 0, 2, 3]


class DilationByBatches(NodeRemedy):
    name = "dilation-by-batches"
    cause = "A picture is dealt out into a batch and put together again, to dilate the convolution between."
    cure = "The convolution has that dilation."
    order = 38
    op_types = ("DepthToSpace",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        conv, block = _before_swap(operand(node), "Conv"), node.attributes.get_int("blocksize", 1)
        dealing = _before_swap(operand(conv), "SpaceToDepth") if conv else None
        if not dealing or dealing.attributes.get_int("blocksize") != block:
            return None
        layer, modes = (
            Convolution.of(editor, conv),
            {n.attributes.get_string("mode") for n in (node, dealing)},
        )
        if not layer or layer.strides != (1, 1) or "CRD" in modes:
            return None
        dilations, pads = (tuple(block * each for each in sizes) for sizes in (layer.dilations, layer.pads))
        picture = transposed(editor, operand(dealing), _BATCH_AS_DEPTH)
        result = replace(layer, dilations=dilations, pads=pads).on(editor, picture)
        return transposed(editor, result, _BATCH_AS_DEPTH)


def _before_swap(value: ir.Value, op_type: str) -> ir.Node | None:
    """Return the node before Transposes that together exchange the first two of four axes."""
    order = [0, 1, 2, 3]
    while (transpose := made_by(value, "Transpose")) and (earlier := order_of(transpose)):
        value, order = operand(transpose), [earlier[axis] for axis in order]
    return made_by(value, op_type) if order == _BATCH_AS_DEPTH else None
