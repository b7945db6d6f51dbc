"""The change that the range check's experiments make to an offender."""

from collections.abc import Mapping

from lar.graph import Builder, Ref, Tensor
from lar.tensors import DTYPES
from lar_plugins.checks.range.extent import is_half

SETTINGS = ("nan_share", "to_one")
"""NaN becomes this share of the bound. If `to_one` is set, every offending element becomes 1 instead."""


def clamp(limit: float, ops: Builder, tensor: Tensor, value: Ref, settings: Mapping[str, Ref]) -> Ref:
    """Hold the value to the limit, or to the largest finite number of its type if that is less."""
    wide = "float64" if value.dtype == "float64" else "float32"
    largest = DTYPES["float16" if is_half(tensor) else value.dtype].limits[1]
    high, low = (ops.constant(sign * min(limit, largest), wide) for sign in (1, -1))
    given = ops.cast(value, wide)

    # Unlike IsNaN, a comparison has a kernel for every opset and provider.
    is_number = ops("Or", ops("Less", given, high), ops("Greater", given, low))
    for_nan = ops("Mul", ops.cast(settings["nan_share"], wide), high)
    clamped = ops("Where", is_number, ops("Max", ops("Min", given, high), low), for_nan)
    stays = ops("Or", ops("Less", ops("Abs", given), high), ops("Not", ops.cast(settings["to_one"], "bool")))
    return ops.cast(ops("Where", stays, clamped, ops.constant(1, wide)), value.dtype)
