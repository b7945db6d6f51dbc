"""Keys and values that are copied for each head of the queries that shares them."""

from collections.abc import Iterator

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.attention.heads import (
    HEADS_FIRST,
    LAST_TWO_SWAPPED,
    Heads,
    named_sizes,
    release_repeat,
    traced,
)
from lar.remedies.speed.tools.operands import operand
from lar.remedies.tools.indices import integers


class RepeatedHeads(GraphRemedy):
    name = "repeated-heads"
    cause = "The keys and values of grouped attention are copied for each head that shares them."
    cure = "The heads of a group are multiplied together, by the keys and values as they are."
    order = 75

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        op = editor.op
        for product in editor.nodes("MatMul"):
            for order in (HEADS_FIRST, LAST_TWO_SWAPPED):
                rows, shared = operand(product), traced(editor, Heads(operand(product, 1), order))
                if not (shared and shared.repeated and rows.dtype) or len(sizes := named_sizes(rows)) != 4:
                    continue
                if not rows.dtype.is_floating_point():  # A quotient of integers is no factor.
                    continue
                heads = named_sizes(shared.repeated)[1]
                if isinstance(sizes[1], int) and sizes[1] != heads:
                    continue
                assert isinstance(heads, int) and shared.count
                length, same = Heads(rows).length(editor), np.zeros(1, np.int64)
                stacked = op.Mul(length, np.int64(heads // shared.count))  # A -1 would fail on no elements.
                grouped = op.Reshape(rows, op.Concat(integers(0, shared.count), stacked, same, axis=0))
                if shared.factor != 1:
                    grouped = op.Mul(grouped, np.array(shared.factor, rows.dtype.numpy()))
                result = op.MatMul(grouped, shared.arranged(editor, order))
                shape = op.Concat(integers(0, heads), length, same, axis=0)
                release_repeat(editor, shared)
                yield editor.replace(product.outputs[0], op.Reshape(result, shape))
                break
