"""Several narrow layers on one input."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.operands import operand
from lar.remedies.tools.indices import integers

MAX_COLUMNS = 32
"""Wider layers fill the kernel's registers by themselves, and gain nothing from being joined."""


class NarrowMatMuls(GraphRemedy):
    name = "narrow-matmuls"
    cause = "Several MatMuls with few columns each read the same input."
    cure = "They are one MatMul, whose result is split."
    order = 75

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        siblings = defaultdict[Hashable, dict[ir.Node, int]](dict)
        for node in editor.nodes("MatMul"):
            weight = operand(node, 1).const_value
            if weight is not None and len(weight.shape) == 2 and 0 < weight.shape.numpy()[1] <= MAX_COLUMNS:
                siblings[node.graph, node.inputs[0]][node] = weight.shape.numpy()[1]
        for widths in siblings.values():
            if len(widths) < 2 or editor.opset < 11:
                continue
            joined = editor.op.Concat(*(node.inputs[1] for node in widths), axis=1)
            product = editor.op.MatMul(next(iter(widths)).inputs[0], joined)
            if editor.opset < 13:
                parts = editor.op.Split(product, axis=-1, split=list(widths.values()), _outputs=len(widths))
            else:
                parts = editor.op.Split(product, integers(*widths.values()), axis=-1, _outputs=len(widths))
            for node, part in zip(widths, parts, strict=True):
                yield editor.replace(node.outputs[0], part)
