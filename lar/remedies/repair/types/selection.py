"""Relu, Clip, Max and Min for integers of 64 bits, which no other type holds."""

import numpy as np
import onnx

from lar.remedies.repair.types.scope import TypedScope
from lar.tensors import DType

FIRST_OPSET = 9


def by_selection(scope: TypedScope, node: onnx.NodeProto, dtype: DType) -> onnx.NodeProto | None:
    """Write the node as comparisons and Wheres, and return the last of them, which is yet to be written."""
    if node.domain or node.op_type not in ("Relu", "Clip", "Max", "Min") or scope.opsets[""] < FIRST_OPSET:
        return None
    (value, *others), near = node.input, node.output[0]
    if node.op_type == "Relu":
        zero = onnx.numpy_helper.from_array(np.zeros((), dtype.numpy))
        bounds = [("Less", scope.make("Constant", near=near, value=zero))]
    elif node.op_type == "Clip" and not node.attribute:
        bounds = [(test, bound) for test, bound in zip(("Less", "Greater"), others, strict=False) if bound]
    elif node.op_type == "Clip":
        return None
    else:
        bounds = [("Less" if node.op_type == "Max" else "Greater", other) for other in others]
    for test, bound in bounds:
        bound = scope.read_as(bound, dtype)
        value = scope.read_as(value, dtype)
        value = scope.make("Where", scope.make(test, value, bound, near=near), bound, value, near=near)
    return onnx.helper.make_node("Identity", [value], node.output, node.name)
