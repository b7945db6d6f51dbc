"""Normalisations."""

from collections.abc import Sequence

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import axis_of, rank, reshape, rule, shaped_like, total


@rule("BatchNormalization")
def batch_normalization(b: Backward) -> Gradients:
    """Return the gradients with the statistics frozen."""
    if b.node.attribute("training_mode", 0):
        raise NotImplementedError("no rule for training_mode; export the model for inference")
    x = b.inputs[0]
    scale, _, mean, variance = (b.cast(value, x.dtype) for value in b.inputs[1:])
    others = [0, *range(2, rank(b, x))]
    inverse = b("Reciprocal", b("Sqrt", b("Add", variance, b.node.attribute("epsilon", 1e-5))))
    centred = b("Sub", x, _by_channel(b, mean))
    by_scale = b("Mul", total(b, b("Mul", b.grad, centred), others, keep=False), inverse)
    return [
        b("Mul", b.grad, _by_channel(b, b("Mul", scale, inverse))),
        b.cast(by_scale, b.inputs[1].dtype),
        b.cast(total(b, b.grad, others, keep=False), b.inputs[2].dtype),
    ]


@rule("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_normalization(b: Backward) -> Gradients:
    x, scale = b.inputs[:2]
    axes, is_centred = range(axis_of(b, -1), rank(b, x)), b.node.op_type == "LayerNormalization"
    by_x, normal = _standardized(b, x, b("Mul", b.grad, scale), axes, is_centred=is_centred)
    by_bias = b.unbroadcast(b.grad, b.inputs[2]) if b.has(2) else None
    return [by_x, b.unbroadcast(b("Mul", b.grad, b.cast(normal, scale.dtype)), scale), by_bias]


@rule("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_normalization(b: Backward) -> Gradients:
    is_centred = b.node.op_type == "SkipLayerNormalization"
    terms = [position for position in (0, 1, 4 if is_centred else 3) if b.has(position)]
    x, scale = b("Sum", *(b.inputs[position] for position in terms)), b.inputs[2]
    by_x, normal = _standardized(b, x, b("Mul", b.grad, scale), [-1], is_centred=is_centred, epsilon=1e-12)
    if len(b.outputs) > 3 and b.outputs[3].name:
        by_x = b("Add", by_x, b.grads[3])
    results = {2: b("Mul", b.grad, normal), 3: b.grad} | dict.fromkeys(terms, by_x)
    return [b.unbroadcast(results[n], given) if given.name else None for n, given in enumerate(b.inputs)]


@rule("InstanceNormalization", "GroupNormalization")
def group_normalization(b: Backward) -> Gradients:
    x, scale, _ = b.inputs
    groups = b.node.attribute("num_groups")
    if groups and b.node.scope.graph.opset < 21:
        raise NotImplementedError("no rule for the form before opset 21, which ONNX has withdrawn")
    grouping = (b.shape(x, 0, 1), [groups] if groups else b.shape(x, 1, 2), [-1])
    grouped, grad = (reshape(b, value, *grouping) for value in (x, b("Mul", b.grad, _by_channel(b, scale))))
    by_x, normal = (shaped_like(b, value, x) for value in _standardized(b, grouped, grad, [2]))
    others = [0, *range(2, rank(b, x))]
    return [by_x, *(total(b, value, others, keep=False) for value in (b("Mul", b.grad, normal), b.grad))]


@rule("LpNormalization")
def lp_normalization(b: Backward) -> Gradients:
    x, y, axes = b.inputs[0], b.outputs[0], [axis_of(b, -1)]
    is_l1 = b.node.attribute("p", 2) == 1
    norm = b("ReduceL1" if is_l1 else "ReduceL2", x, axes)
    along = b("Mul", b("Sign", x) if is_l1 else y, total(b, b("Mul", b.grad, y), axes))
    return [b("Where", b("Equal", norm, 0), 0, b("Div", b("Sub", b.grad, along), norm))]


@rule("LRN")
def local_response_normalization(b: Backward) -> Gradients:
    x, y, size = b.inputs[0], b.outputs[0], b.node.attribute("size")
    alpha, beta = b.node.attribute("alpha", 1e-4), b.node.attribute("beta", 0.75)

    def window_mean(value: Ref, before: int) -> Ref:
        rows = reshape(b, value, b.shape(x, 0, 1), [1], b.shape(x, 1, 2), [-1])
        pads = [before, 0, size - 1 - before, 0]
        means = b("AveragePool", rows, kernel_shape=[size, 1], pads=pads, count_include_pad=1)
        return shaped_like(b, means, x)

    squares = window_mean(b("Mul", x, x), (size - 1) // 2)
    base = b("Add", b("Mul", squares, alpha), b.node.attribute("bias", 1.0))
    through = window_mean(b("Div", b("Mul", b.grad, y), base), size // 2)
    direct = b("Div", b.grad, b("Pow", base, beta))
    return [b("Sub", direct, b("Mul", b("Mul", x, through), 2 * alpha * beta))]


def _by_channel(b: Backward, vector: Ref) -> Ref:
    return b("Reshape", vector, [-1] + [1] * (rank(b, b.inputs[0]) - 2))


def _standardized(
    b: Backward, x: Ref, grad: Ref, axes: Sequence[int], *, is_centred: bool = True, epsilon: float = 1e-5
) -> tuple[Ref, Ref]:
    """Return the gradient of x, given that of its standardised values, and those values."""

    def mean(value: Ref) -> Ref:
        return b("ReduceMean", value, list(axes))

    # As in the operators themselves, since squares overflow in half precision.
    wide, grad = (b.cast(value, "float64" if x.dtype == "float64" else "float32") for value in (x, grad))
    centred = b("Sub", wide, mean(wide)) if is_centred else wide
    deviation = b("Sqrt", b("Add", mean(b("Mul", centred, centred)), b.node.attribute("epsilon", epsilon)))
    normal = b("Div", centred, deviation)
    across = b("Sub", grad, b("Mul", normal, mean(b("Mul", grad, normal))))
    by_x = b("Div", b("Sub", across, mean(grad)) if is_centred else across, deviation)
    return b.cast(by_x, x.dtype), b.cast(normal, x.dtype)
