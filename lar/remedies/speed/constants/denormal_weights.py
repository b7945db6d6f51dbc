"""Weights so near to zero that the processor leaves its fast path."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone
from lar.tensors import Array

SAMPLES = 512
_LIMITS = np.finfo(np.float32)


class DenormalWeights(NodeRemedy):
    name = "denormal-weights"
    cause = "Weights hold denormal numbers, which many processors multiply far more slowly."
    cure = "Values within 1.2e-38 of zero become zero."
    order = 70
    op_types = ("Conv", "ConvTranspose", "Gemm", "MatMul")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        flushed = [_flushed(editor, value) for value in node.inputs]
        if all(values is None for values in flushed):
            return None
        inputs = [old if new is None else new for old, new in zip(node.inputs, flushed, strict=True)]
        return clone(editor, node, *inputs)


def _flushed(editor: Editor, value: ir.Value | None) -> Array | None:
    if value is None or value.dtype != ir.DataType.FLOAT or (values := editor.constant(value)) is None:
        return None
    # A sample finds any share that costs time, and leaves a sound weight nearly unread.
    if not _is_denormal(values.ravel()[:: values.size // SAMPLES | 1]).any():
        return None
    if np.abs(values).max() * _LIMITS.eps < _LIMITS.tiny:  # They are not lost in rounding beside the others.
        return None
    return np.where(_is_denormal(values), np.float32(0), values)


def _is_denormal(values: Array) -> Array:
    exponent, fraction = (values.view(np.uint32) & bits for bits in (0x7F800000, 0x007FFFFF))
    return np.asarray((exponent == 0) & (fraction != 0))
