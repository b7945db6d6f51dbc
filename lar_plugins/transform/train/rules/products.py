"""Matrix products."""

from string import ascii_letters

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import count, rank, reshape, shaped_like, swap
from lar_plugins.transform.train.rules.table import rule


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
