"""LRN, as AlexNet and GoogLeNet have it."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.kinds import is_plain
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import rank_of, size_of

_MAX_CHANNELS = 512


class LocalResponseNorm(NodeRemedy):
    name = "local-response-norm"
    cause = "The engine's LRN calls the math library for each element."
    cure = "A 1×1 convolution sums the squares of neighbouring channels, and square roots take the power."
    op_types = ("LRN",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        x, attributes, op = operand(node), node.attributes, editor.op
        channels = size_of(x, 1)
        if not (is_plain(node) and x.dtype == ir.DataType.FLOAT and rank_of(x) == 4 and channels):
            return None
        size, beta = attributes["size"].as_int(), attributes.get_float("beta", 0.75)
        if beta not in (0.5, 0.75) or size % 2 == 0 or channels > _MAX_CHANNELS:
            return None
        is_near = np.abs(np.subtract.outer(np.arange(channels), np.arange(channels))) <= size // 2
        weight = (is_near * attributes.get_float("alpha", 1e-4) / size).astype(np.float32)
        bias = np.full(channels, attributes.get_float("bias", 1.0), np.float32)
        root = op.Sqrt(op.Conv(op.Mul(x, x), weight[..., None, None], bias))
        return editor.op.Div(x, root if beta == 0.5 else op.Mul(root, op.Sqrt(root)))
