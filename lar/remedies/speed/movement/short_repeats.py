"""Repeating each element a few times, as `repeat_interleave` and upsampling by hand do."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.movement.short_broadcast import MAX_COPIES
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import is_small, rank_of, same_size, size_at
from lar.remedies.tools.indices import integers


class ShortRepeats(NodeRemedy):
    name = "short-repeats"
    cause = "An Expand or Tile repeats single elements a few times, with a call for each."
    cure = "A Concat makes the copies along the last axis."
    order = 85
    op_types = ("Expand", "Tile")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        source, copies = operand(node), size_at(node.outputs[0], -1)
        rank, counts = rank_of(source), editor.constant(node.inputs[1])
        if not rank or source.const_value is not None or is_small(source):
            return None
        if not (same_size(size_at(source, -1), 1) and isinstance(copies, int) and 1 < copies <= MAX_COPIES):
            return None
        if node.op_type == "Tile" and counts is None:
            return None
        joined = editor.op.Concat(*[source] * copies, axis=rank - 1)
        if node.op_type == "Tile" and counts is not None:
            return editor.op.Tile(joined, integers(*counts[:-1], 1))
        return editor.op.Expand(joined, node.inputs[1])
