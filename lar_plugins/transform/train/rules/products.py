"""Matrix products, attention as one operator, and the rotary embedding that goes with it."""

from string import ascii_letters

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import (
    attributes,
    count,
    rank,
    reshape,
    rule,
    shaped_like,
    swap,
    total,
)

PROBABILITIES = 3
"""The `qk_matmul_output_mode` that gives the scores after the Softmax."""


@rule("MatMul")
def matmul(b: Backward) -> Gradients:
    x, w = b.inputs
    if rank(b, x) == 1 or rank(b, w) == 1:
        return _with_a_vector(b)
    batch = b.dims(b.outputs[0])[:-2]
    by_x = b("MatMul", b.grad, swap(b, w, rank(b, w), -1, -2))
    by_x = b.unbroadcast(by_x, x, (*batch, *b.dims(x)[-2:])) if rank(b, w) > 2 else by_x
    if rank(b, w) == 2:
        # One product over all rows, not one for each item and then their sum.
        rows, grads = (b("Flatten", value, axis=-1) if batch else value for value in (x, b.grad))
        return [by_x, b("Gemm", rows, grads, transA=1)]
    by_w = b("MatMul", swap(b, x, rank(b, x), -1, -2), b.grad)
    return [by_x, b.unbroadcast(by_w, w, (*batch, *b.dims(w)[-2:]))]


@rule("Gemm")
def gemm(b: Backward) -> Gradients:
    x, w, grad = b.inputs[0], b.inputs[1], b.grad
    x_turned, w_turned = b.node.attribute("transA", 0), b.node.attribute("transB", 0)
    alpha, beta = b.node.attribute("alpha", 1.0), b.node.attribute("beta", 1.0)

    def product(left: Ref, turn_left: int, right: Ref, turn_right: int) -> Ref:
        return b("Gemm", left, right, transA=turn_left, transB=turn_right, alpha=alpha)

    by_x = product(w, w_turned, grad, 1) if x_turned else product(grad, 0, w, 1 - w_turned)
    by_w = product(grad, 1, x, x_turned) if w_turned else product(x, 1 - x_turned, grad, 0)
    if not b.has(2):
        return [by_x, by_w]
    by_bias = b.unbroadcast(grad, b.inputs[2])
    return [by_x, by_w, by_bias if beta == 1 else b("Mul", by_bias, beta)]


@rule("Einsum")
def einsum(b: Backward) -> Gradients:
    terms, result = _spelt_out(b)
    if any(len(set(term)) < len(term) for term in terms):
        raise NotImplementedError("no rule for an index that repeats within a term")
    gradients = []
    for position, (x, term) in enumerate(zip(b.inputs, terms, strict=True)):
        others = [
            (result, b.grad),
            *(pair for n, pair in enumerate(zip(terms, b.inputs, strict=True)) if n != position),
        ]
        seen = "".join(letters for letters, _ in others)
        kept = "".join(letter for letter in term if letter in seen)
        equation = f"{','.join(letters for letters, _ in others)}->{kept}"
        grad = b("Einsum", *(value for _, value in others), equation=equation)
        if summed := [axis for axis, letter in enumerate(term) if letter not in seen]:
            grad = b("Unsqueeze", grad, summed)
        # An axis of size 1 is broadcast, whether this operand has it or the others.
        gradients.append(b.unbroadcast(b("Expand", grad, b.shape(x)), x, [None] * len(term)))
    return gradients


def _with_a_vector(b: Backward) -> Gradients:
    x, w = b.inputs
    if rank(b, w) == 1:
        rows = reshape(b, x, count(b, x, 0, -1), b.shape(w))
        return [b("Mul", b("Unsqueeze", b.grad, [-1]), w), b("MatMul", b("Reshape", b.grad, [-1]), rows)]
    columns = b("Flatten", b("MatMul", w, b("Unsqueeze", b.grad, [-1])), axis=-2)
    by_w = b("Mul", b("Unsqueeze", x, [1]), b("Unsqueeze", b.grad, [-2]))
    return [shaped_like(b, b("ReduceSum", columns, [0]), x), by_w]


def _spelt_out(b: Backward) -> tuple[list[str], str]:
    """Return the equation's terms and its result, with a letter for each axis of an ellipsis."""
    equation = b.node.attribute("equation").decode().replace(" ", "")
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    widths = [rank(b, x) - len(term.replace("...", "")) for x, term in zip(b.inputs, terms, strict=True)]
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(widths)]
    spelt = [
        term.replace("...", spare[len(spare) - width :]) for term, width in zip(terms, widths, strict=True)
    ]
    return spelt, result.replace("...", spare)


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
    q, grad = by_group(query, heads), by_group(b.grad, heads)
    k, v = by_group(key, groups), by_group(value, groups)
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
