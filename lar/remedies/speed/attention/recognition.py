"""Recognising `softmax(Q Kᵀ * scale + masks) V`, wherever a graph puts its factors and Transposes."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.attention.heads import (
    LAST_TWO_SWAPPED,
    Heads,
    may_be_equal,
    named_sizes,
    scaled,
    traced,
)
from lar.remedies.speed.attention.spelled import ABSORBING, Fill, SpelledAttention
from lar.remedies.speed.tools.operands import made_by, operand, scalar_of, softmax_axis, unchanged_source

HIDING = -1e8
"""A score that is replaced by this has no weight beside any other."""
MAX_STEPS = 6
MAY_SELECT_NOTHING = ("Compress", "NonMaxSuppression", "NonZero")


class Scores(NamedTuple):
    product: ir.Node
    factor: float = 1
    masks: tuple[ir.Value | Fill, ...] = ()


def attentions(editor: Editor, has_operator: Callable[[], bool]) -> Iterator[SpelledAttention]:
    """Yield each attention. `has_operator` is asked before the sizes, which a newer opset tells better."""
    may_be_empty = _after_selections(editor)  # The fused kernels refuse a sequence of no tokens.
    biases: dict[Hashable, Any] = {}
    for mixing in editor.nodes("MatMul"):
        if mixing in may_be_empty:
            continue
        weights, zeroes_nan = _without_guard(operand(mixing))
        logits = _logits(editor, weights)
        scores = _scores(logits) if logits else None
        if not (scores and _is_private(mixing, scores) and has_operator()):
            continue
        query = traced(editor, Heads(operand(scores.product)))
        key = traced(editor, Heads(operand(scores.product, 1), LAST_TWO_SWAPPED))
        value = traced(editor, Heads(operand(mixing, 1)), may_scale=False)
        dtype = mixing.outputs[0].dtype
        if not (query and key and value and _sizes_agree(editor, query, key, value, scores)):
            continue
        if dtype is ir.DataType.FLOAT or (dtype is ir.DataType.FLOAT16 and _can_add_in_half(scores)):
            scale, result = scores.factor * query.factor * key.factor, mixing.outputs[0]
            yield SpelledAttention(
                editor, query, key, value, scale, scores.masks, zeroes_nan, result, dtype, biases
            )


def _after_selections(editor: Editor) -> set[ir.Node]:
    """Return the nodes whose sizes may depend on how many elements meet a condition."""
    waiting = [node for node in editor.model.graph.all_nodes() if node.op_type in MAY_SELECT_NOTHING]
    found = set(waiting)
    while waiting:
        readers = set(waiting.pop().successors()) - found
        found |= readers
        waiting += readers
    return found


def _without_guard(weights: ir.Value) -> tuple[ir.Value, bool]:
    """Return the weights from before `Where(IsNaN(weights), 0, weights)`, and whether that is there."""
    where = made_by(weights, "Where")
    test = made_by(operand(where), "IsNaN") if where else None
    if where and test and operand(test) is operand(where, 2) and scalar_of(where.inputs[1]) == 0:
        return operand(test), True
    return weights, False


def _logits(editor: Editor, weights: ir.Value) -> ir.Value | None:
    """Return what the weights are the Softmax of, if that is over the fourth and last axis."""
    if softmax := made_by(weights, "Softmax"):
        axis = softmax_axis(editor, softmax)
        return operand(softmax) if axis in (-1, 3) else None
    # This is how onnx converts a Softmax of opset 12 whose rank it does not know.
    reshape = made_by(weights, "Reshape")
    softmax = made_by(operand(reshape), "Softmax") if reshape else None
    flatten = made_by(operand(softmax), "Flatten") if softmax else None
    shape = made_by(operand(reshape, 1), "Shape") if reshape else None
    if not (softmax and flatten and shape) or operand(shape) is not operand(flatten) or shape.attributes:
        return None
    is_last = flatten.attributes.get_int("axis") in (-1, 3) and softmax.attributes.get_int("axis") in (-1, 1)
    return operand(flatten) if is_last else None


def _scores(value: ir.Value, depth: int = 0) -> Scores | None:
    """Return the product behind the scores, with the factors and the masks that follow it."""
    value = unchanged_source(value)
    if product := made_by(value, "MatMul"):
        return Scores(product)
    if depth == MAX_STEPS:
        return None
    if (step := scaled(value)) and (inner := _scores(step[0], depth + 1)) and not inner.masks:
        return inner._replace(factor=inner.factor * step[1])
    for source, mask in _maskings(value):
        if inner := _scores(source, depth + 1):
            masks = (*inner.masks, mask)
            if len(masks) > 1 and any(isinstance(each, Fill) and each.value > ABSORBING for each in masks):
                return None
            return inner._replace(masks=masks)
    return None


def _maskings(value: ir.Value) -> Iterator[tuple[ir.Value, ir.Value | Fill]]:
    """Yield each way to read a value as scores with a mask."""
    if add := made_by(value, "Add"):
        yield operand(add, 0), operand(add, 1)
        yield operand(add, 1), operand(add, 0)
    elif where := made_by(value, "Where"):
        for side in (1, 2):
            source, fill = operand(where, 3 - side), scalar_of(where.inputs[side])
            if fill is not None and fill <= HIDING:
                yield source, Fill(_unexpanded(operand(where), source), side == 1, fill)


def _unexpanded(condition: ir.Value, scores: ir.Value) -> ir.Value:
    """Return a condition from before it was expanded to the shape of the scores, as broadcasting does too."""
    expand = made_by(condition, "Expand")
    shape = made_by(operand(expand, 1), "Shape") if expand else None
    return operand(expand) if expand and shape and operand(shape) is scores else condition


def _is_private(mixing: ir.Node, scores: Scores) -> bool:
    """Return whether the scores and the weights serve only this attention, so that fusing spares them."""
    seen, waiting = {mixing}, [scores.product]
    while waiting:
        node = waiting.pop()
        if len(seen) > 4 * MAX_STEPS or any(out.is_graph_output() or not out.uses() for out in node.outputs):
            return False
        seen.add(node)
        waiting += (reader for out in node.outputs for reader in out.consumers() if reader not in seen)
    return True


def _sizes_agree(editor: Editor, query: Heads, key: Heads, value: Heads, scores: Scores) -> bool:
    """Return whether nothing relies on broadcasting, which a MatMul does and a fused kernel does not."""
    batches = [heads.sizes[0] for heads in (query, key, value)]
    if not may_be_equal(editor, *batches):
        return False
    if query.repeated or bool(key.repeated) != bool(value.repeated):
        return False
    counts = [heads.count for heads in (query, key, value)]
    if (1 in counts[1:] or None not in counts[1:]) and counts[1] != counts[2]:
        return False
    if counts[0] == 1 and counts[1] != 1:
        return False
    for mask in scores.masks:
        sizes = named_sizes(mask.condition if isinstance(mask, Fill) else mask)
        pairs = zip(reversed(sizes), (key.sizes[2], query.sizes[2], counts[0], batches[0]), strict=False)
        if len(sizes) > 4 or any(own == 1 and not may_be_equal(editor, size, own) for size, own in pairs):
            return False
    return True


def _can_add_in_half(scores: Scores) -> bool:
    return all(not isinstance(mask, Fill) or mask.value == -np.inf for mask in scores.masks)
