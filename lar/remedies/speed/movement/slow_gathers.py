"""Gathers that copy one element at a time."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import sliced
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import from_end, is_small, product_of, rank_of, sizes_of
from lar.remedies.tools.indices import END, integers
from lar.tensors import Array

MIN_INDICES = 8


class SlowGathers(NodeRemedy):
    name = "slow-gathers"
    cause = "A Gather takes a regular range, or single elements of the last axis, with a copy for each index."
    cure = "It is a Slice or a GatherElements."
    order = 84
    op_types = ("Gather",)
    since = 11

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        source, indices, axis = operand(node), operand(node, 1), node.attributes.get_int("axis", 0)
        if not rank_of(indices) or source.const_value is not None or is_small(node.outputs[0]):
            return None
        fixed, count = editor.constant(indices), product_of(indices.shape)
        if fixed is not None and fixed.ndim == 1 and (bounds := as_range(fixed)):
            return sliced(editor, source, axis, *bounds)
        rank, is_flat = rank_of(source) or 0, rank_of(indices) == 1
        if from_end(axis, source) != -1 or rank < 2 or not (is_flat or count):
            return None
        if count is not None and count < MIN_INDICES:
            return None
        flat = indices if is_flat else editor.op.Reshape(indices, integers(-1))
        rows = sliced(editor, editor.op.Shape(source), 0, 0, -1)
        for_each_row = editor.op.Expand(flat, editor.op.Concat(rows, integers(1), axis=0))
        elements = editor.op.GatherElements(source, for_each_row, axis=-1)
        if is_flat:
            return elements
        shape = [0] * (rank - 1) + [size or 0 for size in sizes_of(indices) or []]
        return editor.op.Reshape(elements, integers(*shape))


def as_range(indices: Array) -> tuple[int, int, int] | None:
    """Return the start, end and step of a Slice that takes these indices, whatever the axis's size."""
    if len(indices) < 2 or indices.min() < 0 <= indices.max():
        return None
    first, last, step = int(indices[0]), int(indices[-1]), int(indices[1] - indices[0])
    if not step or (np.diff(indices) != step).any():
        return None
    if step > 0:
        return first, last + 1 or END, step
    return first, last - 1 if last else -END, step
