"""`x[mask]`, which exporters write with the coordinates of each chosen element."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.operands import made_by, operand, order_of
from lar.remedies.speed.tools.sizes import is_small, same_size, sizes_of
from lar.remedies.tools.indices import integers


class MaskedSelection(NodeRemedy):
    name = "masked-selection"
    cause = "Elements are selected by a mask through NonZero and GatherND, with coordinates for each."
    cure = "A Compress selects them."
    op_types = ("GatherND",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        turned = made_by(node.inputs[1], "Transpose")
        places = turned and made_by(turned.inputs[0], "NonZero")
        if not (turned and places) or order_of(turned) != [1, 0] or node.attributes.get_int("batch_dims"):
            return None
        source, mask = operand(node), operand(places)
        if mask.dtype != ir.DataType.BOOL or not mask.shape or source.shape is None or is_small(mask):
            return None
        rest = (sizes_of(source) or [])[len(mask.shape) :]
        if not all(map(same_size, mask.shape, source.shape)) or not all(rest):
            return None
        is_chosen = editor.op.Reshape(mask, integers(-1))
        if not rest:
            return editor.op.Compress(source, is_chosen)
        rows = editor.op.Reshape(source, integers(-1, *filter(None, rest)))
        return editor.op.Compress(rows, is_chosen, axis=0)
