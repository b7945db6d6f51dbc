"""`unbind` and `split`, which some exporters write with a sequence."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along, sliced
from lar.remedies.speed.tools.operands import made_by, operand, scalar_of
from lar.remedies.speed.tools.sizes import rank_of


class SplitSequence(NodeRemedy):
    name = "split-sequence"
    cause = "A tensor is copied into a sequence of parts, and each part is copied out again."
    cure = "The parts are taken from the tensor."
    order = 16
    op_types = ("SequenceAt",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        split, position = made_by(node.inputs[0], "SplitToSequence"), operand(node, 1)
        if not split or rank_of(position) != 0:
            return None
        source, axis = operand(split), split.attributes.get_int("axis", 0)
        if not any(split.inputs[1:]):
            part = editor.op.Gather(source, position, axis=axis)
            return along(editor, "Unsqueeze", part, [axis] if split.attributes.get_int("keepdims", 1) else [])
        lengths, given = editor.constant(split.inputs[1]), scalar_of(position)
        if lengths is None or given is None or not split.attributes.get_int("keepdims", 1):
            return None
        index = int(given)
        if lengths.ndim == 0:  # The number of parts depends on the size, and the last may be shorter.
            length = lengths.item()
            return sliced(editor, source, axis, index * length, (index + 1) * length) if index >= 0 else None
        if not -len(lengths) <= index < len(lengths):
            return None
        start = int(lengths[:index].sum())
        return sliced(editor, source, axis, start, start + int(lengths[index]))
