"""Rotary position embeddings that turn each pair of features as a complex number, or that interleave."""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.attention.heads import are_equal, named_sizes
from lar.remedies.speed.attention.rotary import first_half, part_of_features, suits_all_heads
from lar.remedies.speed.tools.operands import axes_of, made_by, operand, unchanged_source


class Rotation(NamedTuple):
    x: ir.Value
    cosines: ir.Value
    sines: ir.Value
    is_interleaved: bool


class RotaryPairs(GraphRemedy):
    name = "rotary-pairs"
    cause = "A rotary embedding takes the features apart in pairs, turns those and puts them together again."
    cure = "It becomes one RotaryEmbedding."
    order = 72

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("Add", "Concat", "Reshape"):
            result = node.outputs[0]
            if result.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
                continue
            found = _as_sum(editor, node) if node.op_type == "Add" else _as_complex_product(editor, result)
            if found is None or not editor.reaches_opset(23):
                continue
            tables = [found.cosines, found.sines]
            if node.op_type == "Add":
                tables = [editor.op.Slice(t, *np.array([[0], [2**31], [-1], [2]], np.int64)) for t in tables]
            halves = [first_half(editor, table, found.x) for table in tables]
            turned = editor.op.RotaryEmbedding(found.x, *halves, interleaved=int(found.is_interleaved))
            yield editor.replace(result, turned)


def _as_complex_product(editor: Editor, result: ir.Value) -> Rotation | None:
    """Read `join(a * cos - b * sin, a * sin + b * cos)`, where a and b are the two parts of x."""
    if not (joined := _joined(editor, result)):
        return None
    real, imaginary, is_interleaved = joined
    terms = _products(made_by(real, "Sub"))
    crossed = [set(factors) for factors in _products(made_by(imaginary, "Add"))]
    if not (terms and crossed):
        return None
    for a, cosines in permutations(terms[0]):
        for b, sines in permutations(terms[1]):
            x = _split_into(a, b, is_interleaved)
            if not (x and {a, sines} in crossed and {b, cosines} in crossed):
                continue
            if (
                suits_all_heads(editor, cosines, x, 2)
                and suits_all_heads(editor, sines, x, 2)
                and _has_shape_of(result, x)
            ):
                return Rotation(x, cosines, sines, is_interleaved)
    return None


def _as_sum(editor: Editor, add: ir.Node) -> Rotation | None:
    """Read `x * cos + interleave(-odd, even) * sin`, where each angle stands twice in the tables."""
    for plain, crossed in permutations(_products(add), 2):
        for turned, sines in permutations(crossed):
            joined = _joined(editor, turned)
            negation = made_by(joined[0], "Neg") if joined and joined[2] else None
            x = _split_into(joined[1], operand(negation), True) if joined and negation else None
            if x is None or x not in plain or not _has_shape_of(turned, x):
                continue
            cosines = plain[1 - plain.index(x)]
            if all(suits_all_heads(editor, t, x) and _has_pairs(editor, t) for t in (cosines, sines)):
                return Rotation(x, cosines, sines, True)
    return None


def _products(total: ir.Node | None) -> list[list[ir.Value]]:
    """Return the factors of both terms of a sum or a difference of products."""
    products = [product for value in total.inputs if (product := made_by(value, "Mul"))] if total else []
    if len(products) != 2:
        return []
    return [[unchanged_source(operand(product, place)) for place in (0, 1)] for product in products]


def _joined(editor: Editor, value: ir.Value) -> tuple[ir.Value, ir.Value, bool] | None:
    """Return the two parts of which a value's features are made, and whether they alternate."""
    flattening = made_by(value, "Reshape")
    concat = made_by(flattening.inputs[0] if flattening else value, "Concat")
    last_axis = 4 if flattening else 3
    if not concat or len(concat.inputs) != 2 or concat.attributes.get_int("axis") not in (-1, last_axis):
        return None
    if not flattening:
        return operand(concat, 0), operand(concat, 1), False
    lifts = [lift for part in concat.inputs if (lift := made_by(part, "Unsqueeze"))]
    if [axes_of(editor, lift, 5) for lift in lifts] != [(-1,), (-1,)]:
        return None
    return operand(lifts[0]), operand(lifts[1]), True


def _split_into(a: ir.Value, b: ir.Value, is_interleaved: bool) -> ir.Value | None:
    """Return the heads whose even and odd features these are, or whose first and second half."""
    first, second = part_of_features(a), part_of_features(b)
    if not (first and second) or first[0] is not second[0]:
        return None
    half = len(first[1])
    features = range(2 * half)
    parts = (features[::2], features[1::2]) if is_interleaved else (features[:half], features[half:])
    return first[0] if (first[1], second[1]) == parts and named_sizes(first[0])[3] == 2 * half else None


def _has_shape_of(joined: ir.Value, x: ir.Value) -> bool:
    return not made_by(joined, "Reshape") or are_equal(named_sizes(joined), named_sizes(x))


def _has_pairs(editor: Editor, table: ir.Value) -> bool:
    values = editor.constant(table)
    return values is not None and np.array_equal(values[..., ::2], values[..., 1::2])
