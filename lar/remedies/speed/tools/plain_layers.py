"""Linear layers, whether they are a MatMul or a Gemm."""

from collections.abc import Sequence

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.building import transposed
from lar.remedies.speed.tools.operands import is_standard, operand
from lar.remedies.speed.tools.sizes import rank_of


def is_plain_layer(node: ir.Node) -> bool:
    """Return whether a node multiplies the rows of its first input by a matrix, and at most adds a bias."""
    if not is_standard(node, "Gemm", "MatMul") or node.attributes.get_int("transA"):
        return False
    scales = {node.attributes.get_float(name, 1.0) for name in ("alpha", "beta")}
    return scales == {1} and rank_of(operand(node, 1)) == 2


def applied_to(
    editor: Editor, layer: ir.Node, rows: ir.Value, weights: Sequence[ir.Value | None]
) -> ir.Value:
    """Return what a plain layer with this weight and bias gives for rows of any rank."""
    weight, *bias = filter(None, weights)
    if layer.attributes.get_int("transB"):
        weight = transposed(editor, weight, [1, 0])
    product = editor.op.MatMul(rows, weight)
    return editor.op.Add(product, *bias) if bias else product
