"""Transposes that move several axes and the last one, as a pixel shuffle does."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.operands import operand, order_of
from lar.remedies.speed.tools.sizes import is_small, product_of, sizes_of
from lar.remedies.tools.indices import integers

MAX_SWAPS = 3
MIN_BLOCK = 8
"""The engine's general kernel is fast enough if it can copy this many elements at a time."""

Groups = Sequence[Sequence[int]]
"""Axes, of which each group is to become one."""


class SlowTransposes(NodeRemedy):
    name = "slow-transposes"
    cause = "A Transpose or DepthToSpace moves several axes, which the engine does element by element."
    cure = "It is a few Transposes that each move one axis, for which the engine has a fast kernel."
    order = 85
    op_types = ("DepthToSpace", "Transpose")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        source, sizes = operand(node), sizes_of(operand(node))
        if not sizes or 0 in sizes or source.const_value is not None or is_small(source):
            return None
        if node.op_type == "DepthToSpace":
            return _pixel_shuffle(editor, node, sizes)
        order = order_of(node)
        if not order or not _is_slow(order, sizes):
            return None
        shuffle = Shuffle(editor, source, sizes, range(len(sizes)))
        return shuffle.to([[axis] for axis in order])


def _is_slow(order: Sequence[int], sizes: Sequence[int | None]) -> bool:
    for moved in order:
        if (rest := [axis for axis in order if axis != moved]) == sorted(rest):
            return False
    last_moved = max(place for place, axis in enumerate(order) if place != axis)
    return (product_of(sizes[last_moved + 1 :]) or MIN_BLOCK) < MIN_BLOCK


def _pixel_shuffle(editor: Editor, node: ir.Node, sizes: Sequence[int | None]) -> ir.Value | None:
    block, (batch, channels, height, width) = node.attributes.get_int("blocksize", 1), sizes
    if not channels or block >= MIN_BLOCK:
        return None
    if node.attributes.get_string("mode", "DCR") == "CRD":
        parts, result = [channels // block**2, block, block], [[0], [1], [4, 2], [5, 3]]
    else:
        parts, result = [block, block, channels // block**2], [[0], [3], [4, 1], [5, 2]]
    return Shuffle(editor, operand(node), [batch, *parts, height, width], [0, 1, 1, 1, 2, 3]).to(result)


class Shuffle:
    """Reorders the axes of a tensor by swapping neighbouring groups of them.

    The tensor is seen with these `sizes`, and `origins` are the axes of its own shape that hold them.
    """

    def __init__(
        self, editor: Editor, source: ir.Value, sizes: Sequence[int | None], origins: Sequence[int]
    ) -> None:
        self._editor, self._source, self._sizes, self._origins = editor, source, sizes, origins

    def to(self, result: Groups) -> ir.Value | None:
        swaps = self._swaps([axis for group in result for axis in group])
        if not 0 < len(swaps) <= MAX_SWAPS:
            return None
        if None in self._sizes and not self._editor.reaches_opset(14):  # A size may be zero.
            return None
        value = self._source
        for groups in swaps:  # The Reshapes also keep the engine from joining the Transposes again.
            order = [0, 2, 1, 3][: len(groups)]
            value = self._editor.op.Transpose(self._reshaped(value, groups), perm=order)
        return self._reshaped(value, result)

    def _swaps(self, order: Sequence[int]) -> list[Groups]:
        """Return the steps, which put the last axes in place first, so that later ones copy whole blocks."""
        wanted = [axis for axis in order if self._sizes[axis] != 1]
        current, placed, swaps = sorted(wanted), list[int](), list[Groups]()
        while wanted:
            end = start = current.index(wanted[-1]) + 1
            while start and wanted and current[start - 1] == wanted[-1]:
                start -= 1
                wanted.pop()
            if current[end:]:
                swaps.append([current[:start], current[start:end], current[end:], *filter(None, [placed])])
            current, placed = current[:start] + current[end:], current[start:end] + placed
        return swaps

    def _reshaped(self, value: ir.Value, groups: Groups) -> ir.Value:
        editor = self._editor
        fixed = [math.prod(self._sizes[axis] or 1 for axis in group) for group in groups]
        if None not in self._sizes:
            return editor.op.Reshape(value, integers(*fixed))
        # Each row of the table picks the free sizes of a group, and is filled up with ones.
        free = [[self._origins[axis] for axis in group if self._sizes[axis] is None] for group in groups]
        sizes = editor.op.Concat(editor.op.Shape(self._source), integers(1), axis=0)
        shape = editor.store(integers(*fixed))
        for column in range(max(map(len, free))):
            places = integers(*(axes[column] if column < len(axes) else -1 for axes in free))
            shape = editor.op.Mul(shape, editor.op.Gather(sizes, places))
        return editor.op.Reshape(value, shape, allowzero=1)
