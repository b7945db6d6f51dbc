"""Attention as one operator, and the rotary embedding that goes with it."""

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import attributes, rank, reshape, shaped_like, swap, total
from lar_plugins.transform.train.rules.table import rule

PROBABILITIES = 3
"""The `qk_matmul_output_mode` that gives the scores after the Softmax."""


@rule("Attention")
def attention(b: Backward) -> Gradients:
    if any(map(b.has, range(4, len(b.inputs)))):
        raise NotImplementedError("no rule for a key-value cache")
    query, key, value = b.inputs[:3]
    is_flat = rank(b, query) == 3
    heads, groups = (
        [b.node.attribute(name)] if is_flat else b.shape(given, 1, 2)
        for name, given in (("q_num_heads", query), ("kv_num_heads", key))
    )
    batch, length = b.shape(query, 0, 1), b.shape(query, -2, -1)

    def by_group(x: Ref, count: Ref | list[int]) -> Ref:
        """Group the query heads by their key head.

        The query heads that share a key head lie one after another, as if they were a longer sequence.
        """
        x = swap(b, b("Reshape", x, b("Concat", [0, 0], count, [-1], axis=0)), 4, 1, 2) if is_flat else x
        return reshape(b, x, batch, groups, [-1], b.shape(x, 3))

    def back(x: Ref, count: Ref | list[int], like: Ref) -> Ref:
        x = swap(b, reshape(b, x, batch, count, b.shape(like, 1, 2), [-1]), 4, 1, 2) if is_flat else x
        return shaped_like(b, x, like)

    settings = attributes(b) | {"qk_matmul_output_mode": PROBABILITIES}
    shares = b.several(4, "Attention", *b.inputs[:4], **settings)[3]
    shares = reshape(b, shares, batch, groups, [-1], b.shape(key, -2, -1))
    q, grad, k, v = (
        by_group(query, heads),
        by_group(b.grad, heads),
        by_group(key, groups),
        by_group(value, groups),
    )
    by_shares = b("MatMul", grad, swap(b, v, 4, 2, 3))
    by_scores = b("Mul", shares, b("Sub", by_shares, total(b, b("Mul", by_shares, shares), [3])))
    by_mask = None
    if b.has(3) and b.inputs[3].dtype == query.dtype:
        by_mask = b.unbroadcast(reshape(b, by_scores, batch, heads, length, [-1]), b.inputs[3], [None] * 4)

    scale = b.node.attribute("scale") or b("Reciprocal", b("Sqrt", b.cast(b.shape(q, 3), q.dtype)))
    if cap := b.node.attribute("softcap"):
        capped = b("Tanh", b("Div", b("Mul", b("MatMul", q, swap(b, k, 4, 2, 3)), scale), cap))
        by_scores = b("Mul", by_scores, b("Sub", 1, b("Mul", capped, capped)))
    return [
        back(b("Mul", b("MatMul", by_scores, k), scale), heads, query),
        back(b("Mul", b("MatMul", swap(b, by_scores, 4, 2, 3), q), scale), groups, key),
        back(b("MatMul", swap(b, shares, 4, 2, 3), grad), groups, value),
        by_mask,
    ]


@rule("RotaryEmbedding")
def rotary_embedding(b: Backward) -> Gradients:
    """Rotate the gradient backwards. The tables are fixed."""
    _, cosines, sines, *positions = b.inputs
    return [b("RotaryEmbedding", b.grad, cosines, b("Neg", sines), *positions, **attributes(b))]
