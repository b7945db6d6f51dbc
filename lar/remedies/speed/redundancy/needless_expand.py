"""Copies that are made for an operator which would have broadcast by itself."""

from collections.abc import Sequence

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone, sliced
from lar.remedies.speed.tools.kinds import BROADCASTING
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.speed.tools.sizes import has_short_rows, rank_of, same_size, size_at, size_of, sizes_of
from lar.remedies.tools.indices import integers


class NeedlessExpand(NodeRemedy):
    name = "needless-expand"
    cause = "An Expand or Tile writes out copies for an operator that broadcasts."
    cure = "The operator reads the original."
    order = 30
    op_types = (*BROADCASTING, "MatMul")
    since = 10

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        is_product = node.op_type == "MatMul"
        if not is_product and has_short_rows(node.outputs[0]):
            return None
        for place, value in enumerate(node.inputs):
            if not (value and (repeat := _repeat_behind(editor, value))):
                continue
            inputs = [operand(node, index) for index in range(len(node.inputs))]
            inputs[place] = operand(repeat)
            if is_product and not _repeats_whole_matrices(editor, repeat, inputs):
                continue
            if _is_implied(repeat, inputs):
                return clone(editor, node, *inputs)
            if is_product:  # The product is expanded, should it need that.
                batch = sliced(editor, operand(repeat, 1), 0, 0, -2)
                shape = editor.op.Concat(batch, integers(1, 1), axis=0)
                return editor.op.Expand(clone(editor, node, *inputs), shape)
        return None


def _repeat_behind(editor: Editor, value: ir.Value) -> ir.Node | None:
    """Return the Expand that makes a value, or the Tile that repeats only axes of size one."""
    if not (tile := made_by(value, "Tile")):
        return made_by(value, "Expand")
    counts, sizes = _counts(editor, operand(tile, 1)), sizes_of(operand(tile))
    if sizes is None or len(counts) != len(sizes):
        return None
    return tile if all(1 in pair for pair in zip(counts, sizes, strict=True)) else None


def _counts(editor: Editor, value: ir.Value) -> list[int | None]:
    """Return the numbers in a vector, with None for each that is computed, such as the batch.

    A part of unknown length is left out.
    """
    if (fixed := editor.constant(value)) is not None:
        return list(fixed.ravel())
    if concat := made_by(value, "Concat"):
        return [count for part in concat.inputs if part for count in _counts(editor, part)]
    return [None] * (size_of(value, 0) or 0)


def _repeats_whole_matrices(editor: Editor, repeat: ir.Node, operands: Sequence[ir.Value]) -> bool:
    if any((rank_of(value) or 0) < 2 for value in operands):
        return False
    if repeat.op_type == "Tile":
        return _counts(editor, operand(repeat, 1))[-2:] == [1, 1]
    for axis in (-2, -1):
        size = size_at(operand(repeat), axis)
        if not (isinstance(size, int) and size > 1) and not same_size(size, size_at(repeat.outputs[0], axis)):
            return False
    return True


def _is_implied(repeat: ir.Node, operands: Sequence[ir.Value]) -> bool:
    """Return whether broadcasting the operands against each other gives all the sizes of the copies."""
    measured = made_by(repeat.inputs[1], "Shape") if repeat.op_type == "Expand" else None
    if measured and not measured.attributes and measured.inputs[0] in operands:
        return True
    shape = repeat.outputs[0].shape
    if shape is None or len(shape) > max(rank_of(value) or 0 for value in operands):
        return False
    sizes = enumerate(shape, -len(shape))
    return all(any(same_size(size, size_at(value, axis)) for value in operands) for axis, size in sizes)
