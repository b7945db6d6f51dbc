"""Sums of products over labelled axes, as matrix products."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.building import along, transposed
from lar.remedies.speed.tools.sizes import product_of
from lar.remedies.tools.indices import integers

TYPICAL_SIZE = 64
"""What a free size counts for in choosing an order."""


class Factor(NamedTuple):
    """A tensor with a label for each axis."""

    value: ir.Value
    labels: Sequence[str]
    is_weight: bool = False


class Contraction:
    """Builds the nodes of an Einsum, in which no factor has a label twice."""

    def __init__(self, editor: Editor, sizes: Mapping[str, int | None], result: Sequence[str]) -> None:
        self._editor, self._sizes, self._result = editor, sizes, result

    def of(self, given: Sequence[Factor]) -> ir.Value:
        factors = list(given)
        while len(factors) > 1:
            pair = min(
                itertools.combinations(range(len(factors)), 2), key=lambda pair: self._cost(factors, pair)
            )
            needed = self._needed_after(factors, pair)
            right, left = factors.pop(pair[1]), factors.pop(pair[0])
            factors.append(self._product(left, right, needed))
        return self._arranged(self._summed(factors[0], self._result), self._result)

    def _needed_after(self, factors: Sequence[Factor], pair: tuple[int, int]) -> list[str]:
        others = (
            label for place, factor in enumerate(factors) if place not in pair for label in factor.labels
        )
        return list(dict.fromkeys([*self._result, *others]))

    def _cost(self, factors: Sequence[Factor], pair: tuple[int, int]) -> int:
        labels = {label for place in pair for label in factors[place].labels}
        return math.prod(self._sizes[label] or TYPICAL_SIZE for label in labels)

    def _product(self, left: Factor, right: Factor, needed: Sequence[str]) -> Factor:
        """Return the product of two factors, summed over all labels that are not needed later."""
        left = self._summed(left, [*needed, *right.labels])
        right = self._summed(right, [*needed, *left.labels])
        # The engine packs a weight only on the right. Otherwise the result should need no Transpose.
        own = [label for label in needed if (label in left.labels) != (label in right.labels)]
        if left.is_weight or (not right.is_weight and own and own[-1] in left.labels):
            left, right = right, left
        inner = [label for label in left.labels if label not in needed]
        if inner and own:
            return self._summed(self._matrix_product(left, right, inner), needed)
        labels = [label for label in needed if label in (*left.labels, *right.labels)] + inner
        product = self._editor.op.Mul(self._arranged(left, labels), self._arranged(right, labels))
        return self._summed(Factor(product, labels), needed)

    def _matrix_product(self, left: Factor, right: Factor, inner: Sequence[str]) -> Factor:
        rows = [label for label in left.labels if label not in right.labels]
        columns = [label for label in right.labels if label not in left.labels]
        depth, width = (product_of([self._sizes[label] for label in each]) for each in (inner, columns))
        can_merge = bool(depth and width) and (len(inner), len(columns)) != (1, 1)
        if not can_merge:  # Other axes of free size are then batches, so that no Reshape meets an empty one.
            inner = inner[-1:]
        batch = [label for label in left.labels if label in right.labels and label not in inner]
        stacked = [*batch, *rows[:-1], *([] if can_merge else columns[:-1])]
        row, column = rows[-1:] or ["(row)"], columns if can_merge else columns[-1:] or ["(column)"]
        first = self._arranged(left, [*stacked, *row, *inner])
        # Leading axes of size one would keep the engine from taking a weight as one matrix.
        right_stack = stacked if set(stacked) & set(right.labels) else []
        second = self._arranged(right, [*right_stack, *inner, *column])
        if can_merge:
            assert depth and width
            first = self._reshaped(first, len(stacked) + 1, [depth]) if len(inner) > 1 else first
            second = self._reshaped(second, len(right_stack), [depth, width])
        product = self._editor.op.MatMul(first, second)
        if len(column) != 1:
            product = self._reshaped(product, len(stacked) + 1, [self._sizes[label] or 0 for label in column])
        labels = [*stacked, *row, *column]
        stand_ins = [axis for axis, label in enumerate(labels) if label not in self._sizes]
        product = along(self._editor, "Squeeze", product, stand_ins)
        return Factor(product, [label for label in labels if label in self._sizes])

    def _reshaped(self, value: ir.Value, kept_axes: int, rest: Sequence[int]) -> ir.Value:
        return self._editor.op.Reshape(value, integers(*[0] * kept_axes, *rest))

    def _summed(self, factor: Factor, needed: Collection[str]) -> Factor:
        axes = [axis for axis, label in enumerate(factor.labels) if label not in needed]
        total = along(self._editor, "ReduceSum", factor.value, axes, keepdims=0)
        return Factor(total, [label for label in factor.labels if label in needed], factor.is_weight)

    def _arranged(self, factor: Factor, labels: Sequence[str]) -> ir.Value:
        """Return a factor with its axes in this order, and with size one for each label that it lacks."""
        order = [factor.labels.index(label) for label in labels if label in factor.labels]
        missing = [axis for axis, label in enumerate(labels) if label not in factor.labels]
        return along(self._editor, "Unsqueeze", transposed(self._editor, factor.value, order), missing)
