"""The operators with which scikit-learn's converter scales and picks features."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import rank_of
from lar.remedies.tools.ir_graphs import has_references


class ClassicalOperators(GraphRemedy):
    name = "classical-operators"
    cause = "A Scaler or an ArrayFeatureExtractor works one element at a time, and is fused with nothing."
    cure = "It is plain arithmetic or a Gather."
    order = 18

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes():
            if node.domain != "ai.onnx.ml" or editor.opset < 11:
                continue
            if operand(node).dtype != ir.DataType.FLOAT or rank_of(operand(node)) != 2:
                continue
            if (new := _scaled(editor, node) or _picked(editor, node)) is not None:
                yield editor.replace(node.outputs[0], new)


def _scaled(editor: Editor, node: ir.Node) -> ir.Value | None:
    if node.op_type != "Scaler" or has_references(node):
        return None
    offset, scale = (np.array(node.attributes.get_floats(n, ()), np.float32) for n in ("offset", "scale"))
    if not (offset.size and scale.size):
        return None
    return editor.op.Mul(editor.op.Sub(operand(node), offset), scale)


def _picked(editor: Editor, node: ir.Node) -> ir.Value | None:
    columns = editor.constant(node.inputs[1]) if node.op_type == "ArrayFeatureExtractor" else None
    return None if columns is None else editor.op.Gather(operand(node), columns.ravel(), axis=1)
