"""An attention that a graph spells out, and the parts from which a fused one is built."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.speed.attention.heads import TOKENS_FIRST, Heads, named_sizes, release_repeat
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.operands import is_standard

ABSORBING = -1e30
"""A score that is added to this is lost in rounding, so adding it is the same as filling it in."""


class Fill(NamedTuple):
    """A mask that replaces the scores where its condition is as `hides_if` says."""

    condition: ir.Value
    hides_if: bool
    value: float


@dataclass(frozen=True)
class SpelledAttention:
    editor: Editor
    query: Heads
    key: Heads
    value: Heads
    scale: float
    masks: Sequence[ir.Value | Fill]
    zeroes_nan: bool
    """Whether a row that is all masked by -inf gives zeros."""
    result: ir.Value
    dtype: ir.DataType
    biases: dict[Hashable, Any]
    """Those that were made for earlier layers, which mostly have the same masks."""

    def bias(self) -> Any:
        """Return the sum of the masks, for each pair of tokens and with four axes, or None."""
        if not self.masks:
            return None
        key = self.result.graph, *self.masks, self.query.length_key, self.key.length_key
        if key not in self.biases:
            self.biases[key] = self._make_bias()
        return self.biases[key]

    def _make_bias(self) -> Any:
        op, dtype = self.editor.op, self.dtype.numpy()
        total, *others = (self._additive(mask) for mask in self.masks)
        for mask in others:
            total = op.Add(total, mask)
        lengths = self.query.length(self.editor), self.key.length(self.editor)
        # Some kernels take the lowest number for -inf, and then give zeros for a row in which all is masked.
        nearly_one = ir.tensor(np.nextafter(np.ones(1, dtype), np.zeros(1, dtype)))
        shape = op.Concat(np.ones(2, np.int64), *lengths, axis=0)
        return op.Mul(total, op.ConstantOfShape(shape, value=nearly_one))

    def replace_by(self, fused: ir.Value, *, is_packed: bool) -> Change:
        """Put a fused result in its place. A packed one is [batch, token, head * feature]."""
        editor, op, result = self.editor, self.editor.op, self.result
        if self.zeroes_nan and self.masks:
            fused = op.Where(op.IsNaN(fused), np.zeros((), self.dtype.numpy()), fused)
        if is_packed:
            result, fused = self._unpacked(fused)
        for heads in (self.key, self.value):
            release_repeat(editor, heads)
        return editor.replace(result, fused)

    def _unpacked(self, packed: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Return the last value that the graph needs for packing the result, and its new form."""
        editor, op, count = self.editor, self.editor.op, self.query.count
        turn = editor.only_reader(self.result)
        perm = turn.attributes.get_ints("perm") if turn and is_standard(turn, "Transpose") else None
        is_turned = tuple(perm or ()) == TOKENS_FIRST
        join = editor.only_reader(turn.outputs[0]) if turn and is_turned else None
        # The engine's optimiser goes wrong on some pairs of Reshapes. A third size of 0 would copy the heads.
        sizes = named_sizes(join.outputs[0]) if join and is_standard(join, "Reshape") else []
        if join and 0 < len(sizes) <= 3 and sizes[2:] != [count]:
            return join.outputs[0], clone(editor, join, packed, join.inputs[1])
        split = op.Reshape(packed, np.array([0, 0, count, -1], np.int64))
        if turn and is_turned:
            return turn.outputs[0], split
        return self.result, op.Transpose(split, perm=TOKENS_FIRST)

    def _additive(self, mask: ir.Value | Fill) -> Any:
        if not isinstance(mask, Fill):
            return mask
        hidden, kept = np.array([min(mask.value, ABSORBING), 0], self.dtype.numpy())
        return self.editor.op.Where(mask.condition, *((hidden, kept) if mask.hides_if else (kept, hidden)))
