"""The mean and the gate of a squeeze-and-excite block."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.convolutions.resizing import repeated
from lar.remedies.speed.tools.convolution import BLOCK, is_blocked
from lar.remedies.speed.tools.kinds import is_plain
from lar.remedies.speed.tools.operands import axes_of, operand
from lar.remedies.speed.tools.sizes import rank_of, size_of, sizes_of


class SqueezeAndExcite(NodeRemedy):
    name = "squeeze-and-excite"
    cause = (
        "To average a picture and to weigh its channels, the engine leaves its blocked layout and returns."
    )
    cure = "A GlobalAveragePool takes the mean, and a Resize spreads the weights, both within that layout."
    op_types = ("Mul", "ReduceMean")
    since = 11
    order = 67

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        x = operand(node)
        if not is_plain(node):
            return None
        if node.op_type == "Mul":
            return _gated(editor, x, operand(node, 1)) or _gated(editor, operand(node, 1), x)
        if not _is_in_whole_blocks(x) or axes_of(editor, node, 4) != (-2, -1):
            return None
        mean = editor.op.GlobalAveragePool(x)
        return mean if node.attributes.get_int("keepdims", 1) == 1 else editor.op.Flatten(mean)


def _gated(editor: Editor, x: ir.Value, gate: ir.Value) -> ir.Value | None:
    height, width = size_of(x, 2), size_of(x, 3)
    if not (height and width and height * width > 1 and _is_in_whole_blocks(x) and is_blocked(gate)):
        return None
    if (sizes_of(gate) or [])[1:] != [size_of(x, 1), 1, 1]:
        return None
    return editor.op.Mul(x, repeated(editor, gate, (height, width)))


def _is_in_whole_blocks(x: ir.Value) -> bool:
    channels = size_of(x, 1)
    return rank_of(x) == 4 and channels is not None and channels % BLOCK == 0 and is_blocked(x)
