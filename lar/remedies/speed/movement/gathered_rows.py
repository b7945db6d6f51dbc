"""`torch.gather` of whole rows, with each index repeated for all elements of its row."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along, cast
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.speed.tools.sizes import rank_of, same_size, size_at


class GatheredRows(NodeRemedy):
    name = "gathered-rows"
    cause = "A GatherElements takes whole rows one element at a time, with indices that are repeated for it."
    cure = "A GatherND copies the rows."
    op_types = ("GatherElements",)
    since = 12

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        source, repeated = operand(node), operand(node, 1)
        repeat, rank = made_by(repeated, "Expand", "Tile"), rank_of(source)
        if not (repeat and rank) or rank_of(indices := operand(repeat)) != rank:
            return None
        axis = node.attributes.get_int("axis", 0) % rank
        for each in range(rank):
            size, wanted, given = (size_at(value, each - rank) for value in (source, repeated, indices))
            if each != axis and not same_size(size, wanted):
                return None
            if not same_size(given, 1 if each > axis else wanted):
                return None
        if axis == rank - 1:
            return None
        places = along(editor, "Squeeze", cast(editor, indices, ir.DataType.INT64), range(axis + 2, rank))
        return editor.op.GatherND(source, places, batch_dims=axis)
