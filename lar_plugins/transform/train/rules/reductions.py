"""Reductions, over axes or over the windows of a pool."""

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import (
    RULES,
    attributes,
    back_along,
    count,
    identity_matrix,
    integers,
    mask,
    rank,
    rule,
    scatter_add,
    shaped_like,
    total,
)

RULES.update(
    ReduceSum=lambda b: [_spread(b, b.grad)],
    ReduceSumSquare=lambda b: [b("Mul", b.inputs[0], _aligned(b, b("Mul", b.grad, 2)))],
    ReduceL1=lambda b: [b("Mul", b("Sign", b.inputs[0]), _aligned(b, b.grad))],
    ReduceLogSum=lambda b: [_spread(b, b("Div", b.grad, b("Exp", b.outputs[0])))],
)


@rule("ReduceMean")
def reduce_mean(b: Backward) -> Gradients:
    x = b.inputs[0]
    terms = b("Div", count(b, x), b("Max", count(b, b.outputs[0]), [1]))
    # In float32 at least, as a count may be beyond half precision.
    share = b("Reciprocal", b.cast(b("Gather", terms, 0), "float64" if x.dtype == "float64" else "float32"))
    return [_spread(b, b("Mul", b.grad, b.cast(share, x.dtype)))]


@rule("ReduceMax", "ReduceMin")
def reduce_extreme(b: Backward) -> Gradients:
    """Share the gradient among the elements that tie for the extreme."""
    winners = mask(b, "Equal", b.inputs[0], _aligned(b, b.outputs[0]))
    return [b("Mul", winners, _aligned(b, b("Div", b.grad, _reduced(b, "ReduceSum", winners))))]


@rule("ReduceL2")
def reduce_l2(b: Backward) -> Gradients:
    norm = b("Where", b("Equal", b.outputs[0], 0), 1, b.outputs[0])
    return [b("Mul", b.inputs[0], _aligned(b, b("Div", b.grad, norm)))]


@rule("ReduceLogSumExp")
def reduce_log_sum_exp(b: Backward) -> Gradients:
    return [b("Mul", b("Exp", b("Sub", b.inputs[0], _aligned(b, b.outputs[0]))), _aligned(b, b.grad))]


@rule("ReduceProd")
def reduce_prod(b: Backward) -> Gradients:
    """Multiply by the product of the other elements, which dividing by a zero would not give."""
    zeros = mask(b, "Equal", b.inputs[0], 0)
    factors = b("Add", b.inputs[0], zeros)
    others = b("Div", _aligned(b, b("Mul", b.grad, _reduced(b, "ReduceProd", factors))), factors)
    return [b("Mul", others, mask(b, "Equal", _aligned(b, _reduced(b, "ReduceSum", zeros)), zeros))]


@rule("CumSum")
def cumulative_sum(b: Backward) -> Gradients:
    backwards = attributes(b) | {"reverse": 1 - b.node.attribute("reverse", 0)}
    return [b("CumSum", b.grad, b.inputs[1], **backwards)]


def _reduced(b: Backward, op_type: str, value: Ref) -> Ref:
    return b(op_type, value, *b.inputs[1:], **attributes(b))


def _aligned(b: Backward, value: Ref) -> Ref:
    """Return a value like the output, made to broadcast against the input."""
    if rank(b, b.outputs[0]) in (0, rank(b, b.inputs[0])):
        return value
    return b("Unsqueeze", value, integers(b, b.inputs[1]) or b.inputs[1])


def _spread(b: Backward, value: Ref) -> Ref:
    return b("Expand", _aligned(b, value), b.shape(b.inputs[0]))


@rule("MaxPool")
def max_pool(b: Backward) -> Gradients:
    x = b.inputs[0]
    _, places = b.several(2, "MaxPool", x, **attributes(b) | {"storage_order": 0})
    places, grad = (b("Reshape", value, [-1]) for value in (Ref(places.name, "int64"), b.grad))
    return [shaped_like(b, scatter_add(b, count(b, x), places, grad), x)]


@rule("AveragePool")
def average_pool(b: Backward) -> Gradients:
    """Apply the weights that pooling an identity matrix shows. It is linear along each axis."""
    x, grad = b.inputs[0], b.grad
    axes = rank(b, x)
    for axis in range(2, axes):
        settings = {
            name: value[axis - 2 :: axes - 2] if isinstance(value, list) else value
            for name, value in attributes(b).items()
        }
        signals = b("Unsqueeze", identity_matrix(b, b.shape(x, axis, axis + 1), "float32"), [0])
        matrix = b("Squeeze", b("AveragePool", signals, **settings), [0])
        grad = back_along(b, grad, axes, axis, b.cast(matrix, grad.dtype))
    return [grad]


@rule("GlobalAveragePool")
def global_average_pool(b: Backward) -> Gradients:
    x = b.inputs[0]
    share = b("Reciprocal", b.cast(count(b, x, 2), "float32"))
    return [b("Expand", b("Mul", b.grad, b.cast(share, x.dtype)), b.shape(x))]


@rule("GlobalMaxPool")
def global_max_pool(b: Backward) -> Gradients:
    """Share the gradient among the elements that tie for the maximum."""
    x = b.inputs[0]
    winners = mask(b, "Equal", x, b.outputs[0])
    return [b("Mul", winners, b("Div", b.grad, total(b, winners, range(2, rank(b, x)))))]
