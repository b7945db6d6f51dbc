"""Telling a deliberate mask from an accident."""

import math
import re
from collections.abc import Sequence

from lar.graph import Tensor
from lar_plugins.checks.range.extent import Extent

FLOAT16_MAX = 65504
MAX_NAMES = 6
MAX_PATTERNS = 24

# What sinks far below zero in one of these was not put there on purpose.
ACCIDENT_PRONE = frozenset({
    "Atanh", "Conv", "Div", "Gemm", "Log", "LogSoftmax", "MatMul", "Pow", "Reciprocal", "ReduceLogSum",
})  # fmt: skip


def looks_like_mask(tensor: Tensor, extent: Extent, limit: float) -> bool:
    """Out of range only downward, and by a value that people choose: -inf, a type's least, or -1e9."""
    is_accident = tensor.producer is not None and tensor.producer.op_type in ACCIDENT_PRONE
    if is_accident or not (extent.low < 0 and extent.high < limit):
        return False
    depth = -extent.low
    if depth >= 1e30 or depth == FLOAT16_MAX:
        return True
    # A mask that is added to scores lands near its round value.
    return depth >= 9990 and abs(depth / 10 ** round(math.log10(depth)) - 1) < 0.002


def ignore_pattern(masks: Sequence[Tensor]) -> str:
    """A regex for --range_ignore that matches these tensors, or as many as fit a command line."""
    patterns = list(dict.fromkeys(re.escape(tensor.name) for tensor in masks))
    if len(patterns) > MAX_NAMES:
        layer_number = re.compile(r"(?<=[./])\d+(?=/|\\\.)")
        patterns = list(dict.fromkeys(layer_number.sub(r"\\d+", pattern) for pattern in patterns))
    return f"^{patterns[0]}$" if len(patterns) == 1 else f"^({'|'.join(patterns[:MAX_PATTERNS])})$"
