"""Tensors that are joined only to be parted again, or to be added up."""

from collections.abc import Iterator
from itertools import accumulate

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import along
from lar.remedies.speed.tools.kinds import is_pure
from lar.remedies.speed.tools.operands import axes_of, made_by, operand
from lar.remedies.speed.tools.picks import stretch_of
from lar.remedies.speed.tools.sizes import from_end, is_small, rank_of, size_at
from lar.remedies.tools.ir_graphs import is_read


class NeedlessConcat(GraphRemedy):
    name = "needless-concat"
    cause = "Tensors are copied into one, only to be taken out again or added up."
    cure = "They are read where they are."
    order = 33

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("Gather", "ReduceMean", "ReduceSum", "Slice", "Split"):
            concat = made_by(node.inputs[0], "Concat")
            if editor.opset < 11 or not concat or not is_pure(concat) or is_small(concat.outputs[0]):
                continue
            axis = from_end(concat.attributes.get_int("axis", 0), concat.outputs[0])
            if axis is None or not (pieces := _pieces(concat, axis)):
                continue
            if node.op_type.startswith("Reduce"):
                if (total := _total(editor, node, pieces, axis)) is not None:
                    yield editor.replace(node.outputs[0], total)
                continue
            parts = {out: stretch_of(editor, out, axis) for out in node.outputs if is_read(out)}
            if all(part and part.places in pieces for part in parts.values()):
                for result, part in parts.items():
                    assert part is not None
                    dropped = [axis] if part.drops_axis else []
                    yield editor.replace(result, along(editor, "Squeeze", pieces[part.places], dropped))


def _pieces(concat: ir.Node, axis: int) -> dict[range, ir.Value]:
    """Return the inputs of a Concat by their places along its axis, if those are fixed."""
    values = list(filter(None, concat.inputs))
    sizes = [size for value in values if isinstance(size := size_at(value, axis), int) and size]
    if len(sizes) < len(values):
        return {}
    ends = accumulate(sizes)
    return {range(end - size, end): value for value, size, end in zip(values, sizes, ends, strict=True)}


def _total(editor: Editor, node: ir.Node, pieces: dict[range, ir.Value], axis: int) -> ir.Value | None:
    """Return the sum or the mean across a stack."""
    stack = operand(node)
    if axes_of(editor, node, rank_of(stack)) != (axis,) or any(len(places) > 1 for places in pieces):
        return None
    if stack.dtype != ir.DataType.FLOAT or editor.only_reader(stack) is not node:
        return None
    terms, dropped = list(pieces.values()), [] if node.attributes.get_int("keepdims", 1) else [axis]
    lifts = [lift for value in terms if (lift := made_by(value, "Unsqueeze"))]
    if dropped and [axes_of(editor, lift, rank_of(stack)) for lift in lifts] == [(axis,)] * len(terms):
        terms, dropped = [operand(lift) for lift in lifts], []
    return along(editor, "Squeeze", editor.op[node.op_type.removeprefix("Reduce")](*terms), dropped)
