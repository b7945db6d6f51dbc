"""Pooling."""

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import (
    attributes,
    back_along,
    count,
    identity_matrix,
    mask,
    rank,
    scatter_add,
    shaped_like,
    total,
)
from lar_plugins.transform.train.rules.table import rule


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
