"""`x + x * gate`, with a gate for each channel."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.operands import is_standard
from lar.remedies.speed.tools.sizes import size_of


class GateWithShortcut(GraphRemedy):
    name = "gate-with-shortcut"
    cause = "A picture is multiplied by a gate for each channel and added to itself, in two passes."
    cure = "The gate is raised by 1, and one pass remains."
    order = 55

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("Add"):
            for x, gated in (node.inputs, node.inputs[::-1]):
                if x and gated and (gate := _gate(editor, x, gated)) and gate.dtype == ir.DataType.FLOAT:
                    yield editor.replace(
                        node.outputs[0], editor.op.Mul(x, editor.op.Add(gate, np.float32(1)))
                    )
                    break


def _gate(editor: Editor, x: ir.Value, gated: ir.Value) -> ir.Value | None:
    product = gated.producer()
    if (
        product is None
        or not is_standard(product, "Mul")
        or x not in product.inputs
        or not editor.only_reader(gated)
    ):
        return None
    gate = product.inputs[product.inputs[0] is x]
    is_small = gate is not None and size_of(gate, 2) == size_of(gate, 3) == 1 != size_of(x, 3)
    return gate if is_small else None
