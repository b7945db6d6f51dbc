"""The table of built-in rules, ways to enter one, and steps that several rules take."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from lar.graph import Backward, GradientRule, Operand, Ref

Slope = Callable[[Backward, Ref, Ref], Ref]
"""The derivative of an elementwise function, from its input and its output."""

RULES: dict[str, GradientRule] = {}


def rule(*operators: str) -> Callable[[GradientRule], GradientRule]:
    def enter(function: GradientRule) -> GradientRule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return enter


def slope(*operators: str) -> Callable[[Slope], Slope]:
    def enter(function: Slope) -> Slope:
        rule(*operators)(lambda b: [b("Mul", b.grad, function(b, b.inputs[0], b.outputs[0]))])
        return function

    return enter


def enter_slopes(**slopes: Slope) -> None:
    """Enter a slope for each operator."""
    for operator, function in slopes.items():
        slope(operator)(function)


def rank(b: Backward, value: Ref) -> int:
    return len(b.dims(value))


def axis_of(b: Backward, default: int) -> int:
    """Return the node's `axis`, counted from the front of its first input."""
    axis: int = b.node.attribute("axis", default)
    return axis + rank(b, b.inputs[0]) if axis < 0 else axis


def attributes(b: Backward) -> dict[str, Any]:
    return {entry.name: onnx.helper.get_attribute_value(entry) for entry in b.node.proto.attribute}


def integers(b: Backward, value: Ref) -> list[int] | None:
    known = b.known(value)
    return None if known is None else [int(number) for number in known.ravel()]


def join(b: Backward, *vectors: Ref | list[int]) -> Ref:
    return b("Concat", *(vector for vector in vectors if vector), axis=0)


def reshape(b: Backward, value: Ref, *sizes: Ref | list[int]) -> Ref:
    return b("Reshape", value, sizes[0] if len(sizes) == 1 else join(b, *sizes), allowzero=1)


def shaped_like(b: Backward, value: Ref, like: Ref) -> Ref:
    return reshape(b, value, b.shape(like))


def count(b: Backward, value: Ref, start: int = 0, end: int | None = None) -> Ref:
    """Return the product of some of a value's sizes, as a vector of one."""
    return b("ReduceProd", b.shape(value, start, end))


def counting(b: Backward, length: Ref) -> Ref:
    """Return 0, 1, 2 and so on, for a length that is a vector of one."""
    return b("Range", 0, b("Gather", length, 0), 1)


def mask(b: Backward, test: str, value: Ref, other: Operand) -> Ref:
    """Return 1 where a comparison holds and 0 elsewhere, in the value's type."""
    return b.cast(b(test, value, other), value.dtype)


def swap(b: Backward, value: Ref, axes: int, one: int, other: int) -> Ref:
    order = list(range(axes))
    order[one], order[other] = order[other], order[one]
    return value if order == sorted(order) else b("Transpose", value, perm=order)


def total(b: Backward, value: Ref, axes: Sequence[int], *, keep: bool = True) -> Ref:
    return b("ReduceSum", value, list(axes), keepdims=int(keep)) if axes else value


def scatter_add(b: Backward, shape: Ref, places: Ref, values: Ref, axis: int = 0) -> Ref:
    """Return zeros of a shape, with the values added at their places along an axis, which may repeat."""
    dtype = "float64" if values.dtype == "float64" else "float32"  # The engine adds in no narrower type.
    # Zeros that followed from constants alone would be folded, and then copied in each run.
    zero = b("ReduceSum", b("Slice", b("Reshape", values, [-1]), [0], [0]), keepdims=0)
    zeros = b("Expand", b.cast(zero, dtype), shape)
    added = b("ScatterElements", zeros, places, b.cast(values, dtype), axis=axis, reduction="add")
    return b.cast(added, values.dtype)


def identity_matrix(b: Backward, size: Ref, dtype: str) -> Ref:
    places = counting(b, size)
    return b.cast(b("Equal", b("Unsqueeze", places, [1]), places), dtype)


def back_along(b: Backward, grad: Ref, axes: int, axis: int, matrix: Ref) -> Ref:
    """Go back through a linear map along one axis. `matrix` is what that makes of the identity's rows."""
    if axis == axes - 2:
        return b("MatMul", matrix, grad)
    turned = b("MatMul", swap(b, grad, axes, axis, -1), b("Transpose", matrix, perm=[1, 0]))
    return swap(b, turned, axes, axis, -1)
