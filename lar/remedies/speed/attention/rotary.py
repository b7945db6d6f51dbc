"""Rotary position embeddings, as `x * cos + Concat(-second_half, first_half) * sin`."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.attention.heads import may_be_equal, named_sizes
from lar.remedies.speed.tools.operands import (
    axes_of,
    integer_of,
    made_by,
    operand,
    scalar_of,
    unchanged_source,
)
from lar.remedies.speed.tools.sizes import rank_of


class RotaryEmbedding(GraphRemedy):
    name = "rotary-embedding"
    cause = (
        "A rotary embedding is spelled out, with two Slices, a Concat and four more passes over the heads."
    )
    cure = "It becomes one RotaryEmbedding."
    order = 72

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        halves: dict[tuple[object, ...], Any] = {}  # All layers share their cosines and sines.
        for add in editor.nodes("Add"):
            for x, *tables in _readings(add):
                is_usual = all(
                    suits_all_heads(editor, each, x) and _has_equal_halves(editor, each) for each in tables
                )
                if not is_usual or not editor.reaches_opset(23):
                    continue
                told = tuple(size if isinstance(size, int) else None for size in named_sizes(x)[::2])
                if (key := (add.graph, told, *tables)) not in halves:
                    halves[key] = [first_half(editor, table, x) for table in tables]
                yield editor.replace(add.outputs[0], editor.op.RotaryEmbedding(x, *halves[key]))
                break


def _readings(add: ir.Node) -> Iterator[tuple[ir.Value, ir.Value, ir.Value]]:
    """Yield x, the cosines and the sines, if a sum is of that form."""
    products = [product for value in add.inputs if (product := made_by(value, "Mul"))]
    for plain, turned in permutations(products, 2):
        for side in (0, 1):
            x = _before_turning(operand(turned, side))
            factors = [unchanged_source(operand(plain, index)) for index in (0, 1)]
            if x in factors and x and x.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
                yield x, factors[1 - factors.index(x)], operand(turned, 1 - side)


def _before_turning(value: ir.Value) -> ir.Value | None:
    """Return x, if the value is `Concat(-second_half(x), first_half(x))`."""
    concat = made_by(value, "Concat")
    if not concat or len(concat.inputs) != 2 or concat.attributes.get_int("axis") not in (-1, 3):
        return None
    negation = made_by(concat.inputs[0], "Neg")
    first = part_of_features(operand(concat, 1))
    second = part_of_features(operand(negation)) if negation else None
    if not (first and second) or first[0] is not second[0]:
        return None
    half = len(first[1])
    is_halved = (first[1], second[1]) == (range(half), range(half, 2 * half))
    return first[0] if is_halved and named_sizes(first[0])[3] == 2 * half else None


def part_of_features(value: ir.Value) -> tuple[ir.Value, range] | None:
    """Return the heads that a value is a part of, and which of their features it has."""
    node = made_by(value, "Slice", "Split")
    sizes = named_sizes(operand(node)) if node else []
    if not node or len(sizes) != 4 or not isinstance(features := sizes[3], int):
        return None
    if node.op_type == "Split":
        lengths = [named_sizes(output)[3:] for output in node.outputs]
        if lengths != [[features // 2]] * 2 or node.attributes.get_int("axis") not in (-1, 3):
            return None
        first = features // 2 * node.outputs.index(unchanged_source(value))
        return unchanged_source(operand(node)), range(first, first + features // 2)
    if len(node.inputs) < 4:
        return None
    start, end, axis, *step = (integer_of(each) for each in node.inputs[1:] if each)
    if start is None or end is None or axis not in (-1, 3) or step not in ([], [1], [2]):
        return None
    return unchanged_source(operand(node)), range(features)[slice(start, end, *step)]


def suits_all_heads(editor: Editor, table: ir.Value, x: ir.Value, features_per_angle: int = 1) -> bool:
    """Return whether all heads share a table, which spans no more than x does."""
    if not (sizes := named_sizes(table)) or len(sizes) > 4:
        return False
    batch, heads, tokens, angles = [1] * (4 - len(sizes)) + sizes
    own = named_sizes(x)
    pairs = (batch, own[0]), (tokens, own[2])
    is_within = all(size == 1 or may_be_equal(editor, size, other) for size, other in pairs)
    return is_within and heads == 1 and isinstance(angles, int) and angles * features_per_angle == own[3]


def _has_equal_halves(editor: Editor, value: ir.Value) -> bool:
    while (table := editor.constant(value)) is None:
        if concat := made_by(value, "Concat"):
            is_last = concat.attributes.get_int("axis") in (-1, (rank_of(value) or 0) - 1)
            return is_last and len(concat.inputs) == 2 and concat.inputs[0] is concat.inputs[1]
        node = made_by(value, "Cast", "Cos", "Gather", "Mul", "Sin", "Slice", "Squeeze", "Unsqueeze")
        if not node or not _keeps_last_axis(editor, node):
            return False
        value = operand(node)
    half = table.shape[-1] // 2 if table.ndim else 0
    return half > 0 and np.array_equal(table[..., :half], table[..., half:])


def _keeps_last_axis(editor: Editor, node: ir.Node) -> bool:
    rank = rank_of(operand(node)) or 0
    match node.op_type:
        case "Mul":
            return scalar_of(node.inputs[1]) is not None
        case "Gather":
            return 0 <= node.attributes.get_int("axis", 0) < rank - 1
        case "Slice":
            return len(node.inputs) > 3 and integer_of(node.inputs[3]) in range(rank - 1)
        case "Squeeze" | "Unsqueeze":
            rank = max(rank, rank_of(node.outputs[0]) or 0)
            return bool(rank) and -1 not in (axes_of(editor, node, rank) or (-1,))
    return True


def first_half(editor: Editor, table: ir.Value, x: ir.Value) -> Any:
    """Return the table as [batch, token, half the features]."""
    op, half = editor.op, int(named_sizes(x)[3] or 0) // 2
    part = op.Slice(table, *np.array([[0], [half], [-1]], np.int64))
    sizes = op.Add(op.Mul(op.Shape(x), np.array([1, 0, 1, 0], np.int64)), np.array([0, 1, 0, half], np.int64))
    return op.Squeeze(op.Expand(part, sizes), np.array([1], np.int64))
