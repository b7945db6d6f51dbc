"""A Pow with a small constant exponent."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.exact_values import needs_last_bit
from lar.remedies.speed.tools.sizes import keeps_shape

_MAX_EXPONENT = 8


class PowerAsProducts(GraphRemedy):
    name = "power-as-products"
    cause = "Pow calls the math library for each element, unless its exponent is 2 or 3."
    cure = "A small whole or half exponent is computed by products, a square root and a reciprocal."
    order = 52

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("Pow"):
            base, constant = node.inputs[0], editor.constant(node.inputs[1])
            if base is None or base.dtype not in (ir.DataType.FLOAT, ir.DataType.DOUBLE):
                continue
            if constant is None or constant.size != 1 or not keeps_shape(np.shape(constant), base):
                continue
            if needs_last_bit(node.outputs[0]):
                continue
            exponent = float(constant.item())
            # Squares and cubes are fast, and the engine's fusions look for them.
            if exponent not in (0, 2, 3) and abs(exponent) <= _MAX_EXPONENT and (2 * exponent).is_integer():
                power = _power(editor, base, abs(exponent))
                yield editor.replace(node.outputs[0], power if exponent > 0 else editor.op.Reciprocal(power))


def _power(editor: Editor, base: ir.Value, exponent: float) -> ir.Value:
    result = base
    if exponent == 0.5:
        result = editor.op.Sqrt(base)
    elif exponent % 2 == 0:
        root = _power(editor, base, exponent / 2)
        result = editor.op.Mul(root, root)
    elif exponent != 1:
        rest = exponent % 1 or 1
        result = editor.op.Mul(_power(editor, base, exponent - rest), _power(editor, base, rest))
    return result
