"""Upsampling by hand, with Reshapes round an Expand, a Tile or a Concat."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.convolutions.resizing import repeated
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.speed.tools.sizes import product_of, rank_of, same_size, size_of, sizes_of


class RepeatedPixels(NodeRemedy):
    name = "repeated-pixels"
    cause = "A picture is enlarged by reshaping it and repeating its pixels, which copies them one at a time."
    cure = "A Resize repeats them, within the convolutions' blocked layout."
    op_types = ("Reshape",)
    since = 11
    order = 35

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        repeat, result = made_by(node.inputs[0], "Concat", "Expand", "Tile"), node.outputs[0]
        if repeat is None or (repeat.op_type == "Concat" and len(set(repeat.inputs)) > 1):
            return None
        x = operand(repeat)
        while view := made_by(x, "Reshape", "Unsqueeze"):
            x = operand(view)
            if rank_of(x) == 4:
                break
        channels, height, width = (size_of(x, axis) for axis in (1, 2, 3))
        if x.dtype != ir.DataType.FLOAT or rank_of(x) != 4 or not (channels and height and width):
            return None
        factors = _factors(operand(repeat), repeat.outputs[0], width)
        if not factors or (sizes_of(result) or [])[1:] != [channels, height * factors[0], width * factors[1]]:
            return None
        return repeated(editor, x, factors)


def _factors(before: ir.Value, after: ir.Value, width: int) -> tuple[int, int] | None:
    """Return how often each row and each pixel is repeated, if nothing else is."""
    if before.shape is None or after.shape is None or len(before.shape) != len(after.shape):
        return None
    rows = pixels = 1
    for axis, (old, new) in enumerate(zip(before.shape, after.shape, strict=True)):
        if same_size(old, new):
            continue
        run = product_of(list(before.shape)[axis + 1 :])
        if old != 1 or not isinstance(new, int) or run not in (1, width):
            return None
        if run == 1:
            pixels *= new
        else:
            rows *= new
    return (rows, pixels) if rows * pixels > 1 else None
