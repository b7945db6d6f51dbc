"""Tracing the queries, keys and values of an attention back to where they are cheapest to read."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.operands import axes_of, is_standard, made_by, number_of, operand
from lar.remedies.speed.tools.sizes import rank_of

Size: TypeAlias = int | str | None
"""A fixed size, the name of a free one, or None. Sizes of one name are equal."""

HEADS_FIRST, TOKENS_FIRST, LAST_TWO_SWAPPED = (0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2)


@dataclass(frozen=True)
class Heads:
    """A tensor of [batch, head, token, feature], as `Transpose(source, order) * factor`."""

    source: ir.Value
    order: tuple[int, ...] = HEADS_FIRST
    factor: float = 1
    repeated: ir.Value | None = None
    """The tensor in which the graph has each of these heads several times, to match those of the queries."""

    @property
    def sizes(self) -> list[Size]:
        sizes = named_sizes(self.source) or [None] * 4
        return [sizes[axis] for axis in self.order]

    @property
    def count(self) -> int | None:
        """The number of heads, if it is fixed."""
        batch, heads, tokens, features = self.sizes
        if isinstance(heads, int):
            return heads
        # Inference does not work out the -1 of a Reshape that has free sizes too.
        reshape = made_by(self.source, "Reshape")
        whole = named_sizes(operand(reshape)) if reshape and self.order == TOKENS_FIRST else []
        if are_equal(whole[:-1], [batch, tokens]) and isinstance(whole[-1], int):
            return whole[-1] // features if isinstance(features, int) else None
        return None

    def arranged(self, editor: Editor, order: Sequence[int] = HEADS_FIRST) -> Any:
        """Return it, without its factor, with the axes in this order."""
        perm = tuple(self.order[axis] for axis in order)
        return self.source if perm == HEADS_FIRST else editor.op.Transpose(self.source, perm=perm)

    def packed(self, editor: Editor) -> Any:
        """Return it, without its factor, as [batch, token, head * feature]."""
        shape = np.array([0, 0, -1], np.int64)
        return self._unsplit or editor.op.Reshape(self.arranged(editor, TOKENS_FIRST), shape)

    def length(self, editor: Editor) -> Any:
        """Return the number of tokens, as a vector of one element."""
        source, axis = self._tokens
        return editor.op.Gather(editor.op.Shape(source), np.array([axis], np.int64))

    @property
    def length_key(self) -> Hashable:
        """Heads with equal keys have equally many tokens."""
        source, axis = self._tokens
        sizes = named_sizes(source)
        return (sizes and sizes[axis]) or (source, axis)

    @property
    def _tokens(self) -> tuple[ir.Value, int]:
        return (whole, 1) if (whole := self._unsplit) else (self.source, self.order[2])

    @property
    def _unsplit(self) -> ir.Value | None:
        """The tensor of [batch, token, head * feature] that the graph has split into these heads."""
        reshape = made_by(self.source, "Reshape") if self.order == TOKENS_FIRST else None
        whole, (batch, _, _, features) = named_sizes(operand(reshape)) if reshape else [], self.sizes
        if not (reshape and len(whole) == 3 and self.count and isinstance(features, int)):
            return None
        return operand(reshape) if are_equal(whole[::2], [batch, self.count * features]) else None


def traced(editor: Editor, heads: Heads, *, may_scale: bool = True) -> Heads | None:
    """Return the same heads from before any Transposes, factors and repeats. None means another rank."""
    is_rank_known = False
    while True:
        value = heads.source
        if rank_of(value) not in (4, None):
            return None
        is_rank_known |= rank_of(value) == 4
        if transposed := _transposed(value):
            source, perm = transposed
            if len(perm) != 4:
                return None
            heads = replace(heads, source=source, order=tuple(perm[axis] for axis in heads.order))
            is_rank_known = True
        elif may_scale and (step := scaled(value)) and rank_of(step[0]) == rank_of(value):
            heads = replace(heads, source=step[0], factor=heads.factor * step[1])
        elif heads.order == HEADS_FIRST and not heads.repeated and (single := before_repeat(editor, value)):
            return replace(heads, source=single, repeated=value)
        else:
            return heads if is_rank_known else None


def scaled(value: ir.Value) -> tuple[ir.Value, float] | None:
    """Return what a value is a positive constant multiple of, and the factor."""
    if not (node := made_by(value, "Div", "Mul")):
        return None
    for side in (1, 0) if node.op_type == "Mul" else (1,):
        if (factor := number_of(node.inputs[side])) and 0 < factor < np.inf:
            return operand(node, 1 - side), factor if node.op_type == "Mul" else 1 / factor
    return None


def before_repeat(editor: Editor, value: ir.Value) -> ir.Value | None:
    """Return the tensor whose heads a value has, each several times in a row."""
    reshape = made_by(value, "Reshape")
    repeat = made_by(operand(reshape), "Expand", "Tile") if reshape else None
    unsqueeze = made_by(operand(repeat), "Unsqueeze") if repeat else None
    if not (repeat and unsqueeze) or axes_of(editor, unsqueeze, 5) != (-3,):
        return None
    if is_standard(repeat, "Tile"):
        times = editor.constant(repeat.inputs[1])
        if times is None or times.prod() != times[2]:
            return None
    single = operand(unsqueeze)
    before, after = named_sizes(single), named_sizes(value)
    if len(before) != 4 or not are_equal([before[0], *before[2:]], [*after[:1], *after[2:]]):
        return None
    return single if isinstance(before[1], int) and isinstance(after[1], int) else None


def release_repeat(editor: Editor, heads: Heads) -> None:
    """Work out the shape of the repeated heads from the single ones, so that nothing needs the repeat."""
    if not heads.repeated or heads.repeated.shape is None:
        return
    times = np.array([1, heads.repeated.shape[1], 1, 1], np.int64) // [1, heads.count or 1, 1, 1]
    for reader in heads.repeated.consumers():
        if is_standard(reader, "Shape") and reader.graph is not None:
            span = {name: attribute.as_int() for name, attribute in reader.attributes.items()}
            part = times[span.get("start") : span.get("end")]
            editor.replace(reader.outputs[0], editor.op.Mul(editor.op.Shape(heads.source, **span), part))


def named_sizes(value: ir.Value) -> list[Size]:
    """Return the sizes of a value, or none if its rank is unknown."""
    return [size if isinstance(size, int) else size.value for size in value.shape or ()]


def are_equal(first: Sequence[Size], second: Sequence[Size]) -> bool:
    return None not in first and list(first) == list(second)


def may_be_equal(editor: Editor, *sizes: Size) -> bool:
    """Return whether no two sizes are told apart, by their numbers or by their names in the inputs."""
    declared = {size for port in editor.model.graph.inputs for size in named_sizes(port)} - {None}
    return len({size for size in sizes if isinstance(size, int) or size in declared}) < 2


def _transposed(value: ir.Value) -> tuple[ir.Value, Sequence[int]] | None:
    if node := made_by(value, "Transpose"):
        perm = node.attributes.get_ints("perm")
        return (operand(node), perm) if perm else None
    # PyTorch's exporter swaps the last two axes between two Reshapes, which join and part the others.
    parting = made_by(value, "Reshape")
    swap = made_by(operand(parting), "Transpose") if parting else None
    joining = made_by(operand(swap), "Reshape") if swap else None
    if not (swap and joining) or tuple(swap.attributes.get_ints("perm", ())) != (0, 2, 1):
        return None
    sizes = named_sizes(source := operand(joining))
    if len(sizes) != 4 or not are_equal(sizes[2:], named_sizes(joining.outputs[0])[1:]):
        return None
    is_swapped = are_equal([sizes[axis] for axis in LAST_TWO_SWAPPED], named_sizes(value))
    return (source, LAST_TWO_SWAPPED) if is_swapped else None
