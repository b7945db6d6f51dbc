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
from lar.remedies.speed.operands import operand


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
                heads = named_sizes(shared.repeated)[1]
                if isinstance(sizes[1], int) and sizes[1] != heads:
                    continue
                grouped = op.Reshape(rows, np.array([0, shared.count, -1, 0], np.int64))
                if shared.factor != 1:
                    grouped = op.Mul(grouped, np.array(shared.factor, rows.dtype.numpy()))
                result = op.MatMul(grouped, shared.arranged(editor, order))
                length = Heads(rows).length(editor)
                shape = op.Concat(np.array([0, heads], np.int64), length, np.zeros(1, np.int64), axis=0)
                release_repeat(editor, shared)
                yield editor.replace(product.outputs[0], op.Reshape(result, shape))
                break
