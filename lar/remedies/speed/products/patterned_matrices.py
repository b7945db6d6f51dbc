"""Products with a matrix that only scales, picks or adds up, or that is made of separate blocks."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import sliced
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.plain_layers import is_plain_layer
from lar.tensors import Array

MIN_SIDE = 32
"""A product with a smaller matrix costs no more than a pass over its input."""
MIN_BLOCK = 16


class PatternedMatrices(NodeRemedy):
    name = "patterned-matrices"
    cause = "A matrix is diagonal, triangular or made of blocks, and its zeros are multiplied all the same."
    cure = "The product is a Mul, a Gather, a CumSum, or a small product for each block."
    order = 69  # After the layers round it have had their chance to take it in.
    op_types = ("Gemm", "MatMul")
    since = 11

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        weight = editor.constant(node.inputs[1]) if is_plain_layer(node) else None
        if weight is None or weight.dtype != np.float32 or min(weight.shape) < MIN_SIDE:
            return None
        if weight[0, -1] and weight[-1, 0] and weight[0, 1] and weight[1, 0]:  # Dense ones stay unread.
            return None
        weight = weight.T if node.attributes.get_int("transB") else weight
        for form in (_picked, _running_sum, _by_blocks):
            if (product := form(editor, operand(node), weight)) is not None:
                bias = list(filter(None, node.inputs[2:]))
                return editor.op.Add(product, *bias) if bias else product
        return None


def _picked(editor: Editor, x: ir.Value, weight: Array) -> ir.Value | None:
    """Return the product if each result is a multiple of one element."""
    if np.count_nonzero(weight, axis=0).max() > 1:
        return None
    sources = (weight != 0).argmax(0).astype(np.int64)
    factors = weight[sources, range(len(sources))]
    if not np.array_equal(sources, range(len(weight))):
        x = editor.op.Gather(x, sources, axis=-1)
    return x if (factors == 1).all() else editor.op.Mul(x, factors)


def _running_sum(editor: Editor, x: ir.Value, weight: Array) -> ir.Value | None:
    if weight.shape[0] != weight.shape[1]:
        return None
    for reverse in (0, 1):
        for exclusive in (0, 1):
            if np.array_equal(weight if reverse else weight.T, np.tri(len(weight), k=-exclusive, dtype=bool)):
                return editor.op.CumSum(x, np.array(-1, np.int64), exclusive=exclusive, reverse=reverse)
    return None


def _by_blocks(editor: Editor, x: ir.Value, weight: Array) -> ir.Value | None:
    """Return the product if the matrix is zero but for equal blocks along its diagonal."""
    used = np.count_nonzero(weight)
    for count in range(min(weight.shape) // MIN_BLOCK, 1, -1):
        if weight.shape[0] % count or weight.shape[1] % count or used * count > weight.size:
            continue
        height, width = weight.shape[0] // count, weight.shape[1] // count
        blocks = weight.reshape(count, height, count, width)[range(count), :, range(count)]
        if np.count_nonzero(blocks) == used:
            parts = (sliced(editor, x, -1, n * height, (n + 1) * height) for n in range(count))
            products = [editor.op.MatMul(*pair) for pair in zip(parts, blocks, strict=True)]
            return editor.op.Concat(*products, axis=-1)
    return None
