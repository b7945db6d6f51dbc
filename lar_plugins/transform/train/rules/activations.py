"""Activation functions."""

import math

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import enter_slopes, mask, rule, slope, total

enter_slopes(
    Relu=lambda b, x, y: mask(b, "Greater", y, 0),
    ThresholdedRelu=lambda b, x, y: mask(b, "Greater", x, b.node.attribute("alpha", 1.0)),
    Elu=lambda b, x, y: b("Where", b("Greater", x, 0), 1, b("Add", y, b.node.attribute("alpha", 1.0))),
    Celu=lambda b, x, y: b("Exp", b("Div", b("Min", x, 0), b.node.attribute("alpha", 1.0))),
    Sigmoid=lambda b, x, y: b("Mul", y, b("Sub", 1, y)),
    Softplus=lambda b, x, y: b("Sigmoid", x),
    Softsign=lambda b, x, y: b("Pow", b("Sub", 1, b("Abs", y)), 2),
)


@slope("LeakyRelu")
def leaky_relu(b: Backward, x: Ref, y: Ref) -> Ref:
    return b("Where", b("Greater", x, 0), 1, b.constant(b.node.attribute("alpha", 0.01), x.dtype))


@rule("PRelu")
def prelu(b: Backward) -> Gradients:
    x, factor = b.inputs
    by_x = b("Where", b("Greater", x, 0), 1, factor)
    return [b("Mul", b.grad, by_x), b.unbroadcast(b("Mul", b.grad, b("Min", x, 0)), factor)]


@slope("Selu")
def selu(b: Backward, x: Ref, y: Ref) -> Ref:
    alpha, gamma = b.node.attribute("alpha", 1.67326319), b.node.attribute("gamma", 1.05070102)
    return b("Where", b("Greater", x, 0), gamma, b("Add", y, alpha * gamma))


@slope("Tanh")
def tanh(b: Backward, x: Ref, y: Ref) -> Ref:
    return b("Sub", 1, b("Mul", y, y))


@slope("HardSigmoid")
def hard_sigmoid(b: Backward, x: Ref, y: Ref) -> Ref:
    is_inside = b("And", b("Greater", y, 0), b("Less", y, 1))
    return b("Mul", b.cast(is_inside, x.dtype), b.node.attribute("alpha", 0.2))


@slope("HardSwish")
def hard_swish(b: Backward, x: Ref, y: Ref) -> Ref:
    return b("Where", b("Less", b("Abs", x), 3), b("Add", b("Div", x, 3), 0.5), mask(b, "Greater", x, 0))


@slope("Mish")
def mish(b: Backward, x: Ref, y: Ref) -> Ref:
    gate = b("Tanh", b("Softplus", x))
    return b("Add", gate, b("Mul", b("Mul", x, b("Sigmoid", x)), tanh(b, x, gate)))


@slope("Swish", "com.microsoft.QuickGelu")
def swish(b: Backward, x: Ref, y: Ref) -> Ref:
    alpha = b.node.attribute("alpha", 1.0 if b.node.op_type == "Swish" else 1.702)
    gate = b("Sigmoid", b("Mul", x, alpha))
    return b("Add", gate, b("Mul", b("Mul", y, alpha), b("Sub", 1, gate)))


@rule("Gelu", "com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(b: Backward) -> Gradients:
    terms = [term for term in b.inputs if term.name]
    x = b("Add", *terms) if len(terms) > 1 else terms[0]
    square = b("Mul", x, x)
    if b.node.op_type == "FastGelu" or b.node.attribute("approximate") == b"tanh":
        linear = math.sqrt(2 / math.pi)
        cubic = 0.044715 * linear
        step = b("Tanh", b("Mul", x, b("Add", b("Mul", square, cubic), linear)))
        bell = b("Mul", tanh(b, x, step), b("Add", b("Mul", square, 1.5 * cubic), linear / 2))
    else:
        step = b("Erf", b("Mul", x, math.sqrt(0.5)))
        bell = b("Mul", b("Exp", b("Mul", square, -0.5)), 1 / math.sqrt(2 * math.pi))
    grad = b("Mul", b.grad, b("Add", b("Add", b("Mul", step, 0.5), 0.5), b("Mul", x, bell)))
    return [grad, *(b.unbroadcast(grad, bias) for bias in terms[1:])]


@rule("Softmax")
def softmax(b: Backward) -> Gradients:
    y, axis = b.outputs[0], b.node.attribute("axis", -1)
    return [b("Mul", y, b("Sub", b.grad, total(b, b("Mul", b.grad, y), [axis])))]


@rule("LogSoftmax")
def log_softmax(b: Backward) -> Gradients:
    axis = b.node.attribute("axis", -1)
    return [b("Sub", b.grad, b("Mul", b("Exp", b.outputs[0]), total(b, b.grad, [axis])))]


@rule("Dropout")
def dropout(b: Backward) -> Gradients:
    if not b.node.is_random:
        return [b.grad]
    if len(b.outputs) < 2 or not b.outputs[1].name:
        raise NotImplementedError("in training mode it needs its mask as an output")
    ratio = b.cast(b.inputs[1], b.grad.dtype) if b.has(1) else b.constant(0.5, b.grad.dtype)
    kept = b("Sub", 1, b("Mul", ratio, b.cast(b.inputs[2], ratio.dtype)))
    return [b("Div", b("Where", b.outputs[1], b.grad, 0), kept)]
