"""Kinds of operators, by what may be moved across them."""

import onnx_ir as ir

from lar.onnxfile.facts import RANDOM_OPS

UNARY = frozenset({
    "Abs", "Cast", "Ceil", "Celu", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish",
    "Identity", "LeakyRelu", "Log", "Mish", "Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid",
    "Sign", "Sin", "Softplus", "Softsign", "Sqrt", "Tanh",
})  # fmt: skip
BROADCASTING = frozenset({
    "Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min",
    "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor",
})  # fmt: skip
ELEMENT_WISE = UNARY | BROADCASTING | {"Clip"}
MOVING = frozenset({
    "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape",
    "Slice", "SpaceToDepth", "Squeeze", "Tile", "Transpose", "Unsqueeze",
})  # fmt: skip
"""Those whose one result holds elements of the first input, whatever their type."""


def is_pure(node: ir.Node) -> bool:
    """Return whether a node is one of ONNX's whose results follow from its listed inputs alone."""
    if node.domain or node.op_type in RANDOM_OPS or node.op_type == "Dropout":
        return False
    return not any(each.is_ref() or each.type == ir.AttributeType.GRAPH for each in node.attributes.values())


def is_plain(node: ir.Node) -> bool:
    """Return whether it is one of ONNX's operators, with one result and attributes of its own."""
    return is_pure(node) and len(node.outputs) == 1
