"""Elementwise arithmetic, with broadcasting."""

import math

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import enter_slopes, mask, rule


@rule("Add", "Sum")
def add(b: Backward) -> Gradients:
    return [b.unbroadcast(b.grad, x) for x in b.inputs]


@rule("Mean")
def mean(b: Backward) -> Gradients:
    share = b("Div", b.grad, len(b.inputs))
    return [b.unbroadcast(share, x) for x in b.inputs]


@rule("Sub")
def sub(b: Backward) -> Gradients:
    x, y = b.inputs
    return [b.unbroadcast(b.grad, x), b("Neg", b.unbroadcast(b.grad, y))]


@rule("Mul")
def mul(b: Backward) -> Gradients:
    x, y = b.inputs
    return [b.unbroadcast(b("Mul", b.grad, y), x), b.unbroadcast(b("Mul", b.grad, x), y)]


@rule("Div")
def div(b: Backward) -> Gradients:
    x, y = b.inputs
    share = b("Div", b.grad, y)
    return [b.unbroadcast(share, x), b("Neg", b.unbroadcast(b("Mul", share, b.outputs[0]), y))]


@rule("Pow")
def power(b: Backward) -> Gradients:
    base, given = b.inputs
    known = b.known(given)
    if known is not None and known.ndim == 0 and known == 2:
        return [b("Mul", b("Mul", b.grad, 2), base)]
    exponent = b.cast(given, base.dtype)
    # At a base of 0 the formulas give NaN where the slopes are 0.
    lower = b("Where", b("Equal", exponent, 0), 1, b("Sub", exponent, 1))
    by_base = b("Mul", exponent, b("Pow", base, lower))
    by_exponent = b("Mul", b.outputs[0], b("Log", b("Where", b("Equal", base, 0), 1, base)))
    return [
        b.unbroadcast(b("Mul", b.grad, by_base), base),
        b.cast(b.unbroadcast(b("Mul", b.grad, by_exponent), given), given.dtype),
    ]


@rule("Max", "Min")
def extreme(b: Backward) -> Gradients:
    """Share the gradient among the inputs that tie for the extreme."""
    winners = [mask(b, "Equal", x, b.outputs[0]) for x in b.inputs]
    share = b("Div", b.grad, b("Sum", *winners))
    return [b.unbroadcast(b("Mul", share, won), x) for x, won in zip(b.inputs, winners, strict=True)]


@rule("Where")
def where(b: Backward) -> Gradients:
    condition, x, y = b.inputs
    taken, left = b("Where", condition, b.grad, 0), b("Where", condition, 0, b.grad)
    return [None, b.unbroadcast(taken, x), b.unbroadcast(left, y)]


@rule("Clip")
def clip(b: Backward) -> Gradients:
    x = b.inputs[0]
    gradients: list[Ref | None] = [b("Mul", b.grad, mask(b, "Equal", x, b.outputs[0]))]
    for position, test in ((1, "Less"), (2, "Greater")):
        beyond = b("Mul", b.grad, mask(b, test, x, b.outputs[0]))
        gradients.append(b.unbroadcast(beyond, b.inputs[position]) if b.has(position) else None)
    return gradients


@rule("Ceil", "Floor", "Round", "Sign", "Hardmax", "EyeLike", "RandomNormalLike", "RandomUniformLike")
def flat(b: Backward) -> Gradients:
    return []


@rule("Cast", "CastLike")
def cast(b: Backward) -> Gradients:
    return [b.cast(b.grad, b.inputs[0].dtype)]


@rule("Neg")
def neg(b: Backward) -> Gradients:
    return [b("Neg", b.grad)]


enter_slopes(
    Abs=lambda b, x, y: b("Sign", x),
    Exp=lambda b, x, y: y,
    Log=lambda b, x, y: b("Reciprocal", x),
    Sqrt=lambda b, x, y: b("Div", 0.5, y),
    Reciprocal=lambda b, x, y: b("Neg", b("Mul", y, y)),
    Erf=lambda b, x, y: b("Exp", b("Sub", math.log(2 / math.sqrt(math.pi)), b("Mul", x, x))),
    Sin=lambda b, x, y: b("Cos", x),
    Cos=lambda b, x, y: b("Neg", b("Sin", x)),
    Tan=lambda b, x, y: b("Add", 1, b("Mul", y, y)),
    Atan=lambda b, x, y: b("Reciprocal", b("Add", 1, b("Mul", x, x))),
)
