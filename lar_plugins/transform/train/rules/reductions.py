"""Reductions."""

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import attributes, count, integers, mask, rank
from lar_plugins.transform.train.rules.table import rule


@rule("ReduceSum")
def reduce_sum(b: Backward) -> Gradients:
    return [_spread(b, b.grad)]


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


@rule("ReduceSumSquare")
def reduce_sum_square(b: Backward) -> Gradients:
    return [b("Mul", b.inputs[0], _aligned(b, b("Mul", b.grad, 2)))]


@rule("ReduceL1")
def reduce_l1(b: Backward) -> Gradients:
    return [b("Mul", b("Sign", b.inputs[0]), _aligned(b, b.grad))]


@rule("ReduceL2")
def reduce_l2(b: Backward) -> Gradients:
    norm = b("Where", b("Equal", b.outputs[0], 0), 1, b.outputs[0])
    return [b("Mul", b.inputs[0], _aligned(b, b("Div", b.grad, norm)))]


@rule("ReduceLogSum")
def reduce_log_sum(b: Backward) -> Gradients:
    return [_spread(b, b("Div", b.grad, b("Exp", b.outputs[0])))]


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
