"""Where values are exact, so that their last bit matters: `Floor((n - 10) / 41 + 1)` counts frames."""

from collections import deque

import onnx_ir as ir

from lar.remedies.speed.tools.kinds import ELEMENT_WISE, MOVING
from lar.remedies.speed.tools.operands import is_standard

MAX_NODES = 24
"""How many nodes are searched, the nearest first."""
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_STEPS = frozenset({
    "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "Range",
    "Round", "Sign",
})  # fmt: skip
_PASSING = ELEMENT_WISE | MOVING | {
    "BatchNormalization", "Concat", "CumSum", "Pad", "ReduceMax", "ReduceMin", "ReduceSum", "Split", *_LAYERS,
}  # fmt: skip


def needs_last_bit(value: ir.Value) -> bool:
    """Return whether a value goes on to be rounded or compared, and may lie exactly on the threshold."""
    readers = deque(value.consumers())
    for _ in range(MAX_NODES):
        if not readers:
            break
        node = readers.popleft()
        if _is_step(node):
            if not any(each and follows_learned_layer(each) for each in node.inputs):
                return True
        elif is_standard(node, *_PASSING):
            readers += node.successors()
    return False


def follows_learned_layer(value: ir.Value) -> bool:
    """Return whether a value is a layer's activation, and so neither a count nor data with gaps."""
    values = deque([value])
    for _ in range(4 * MAX_NODES):
        if not values:
            break
        node = values.popleft().producer()
        if node and is_standard(node, *_PASSING) and not _is_step(node):
            if node.op_type in _LAYERS and _has_fractions(node.inputs[1]):
                return True
            values += (each for each in node.inputs if each and each.const_value is None)
    return False


def _is_step(node: ir.Node) -> bool:
    if node.domain == "ai.onnx.ml":  # A tree's thresholds are often values of the data.
        return not node.op_type.startswith(("Linear", "SVM"))
    if is_standard(node, "Cast"):
        dtype = node.outputs[0].dtype
        return dtype is not None and not dtype.is_floating_point()
    return is_standard(node, *_STEPS)


def _has_fractions(weight: ir.Value | None) -> bool:
    """Whole weights select or count."""
    tensor = weight.const_value if weight else None
    return tensor is not None and bool((tensor.numpy().flat[:: tensor.size // 256 | 1] % 1).any())
