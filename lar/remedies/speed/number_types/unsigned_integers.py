"""Signed integers where the engine's fast kernels take unsigned ones."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.number_types.retyping import Retyping
from lar.remedies.speed.tools.building import cast, clone
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.tools.ir_graphs import is_read

_SIGNED, _UNSIGNED = ir.DataType.INT8, ir.DataType.UINT8
_MAX_SIGNED = 64
"""Two products of such a weight with a uint8 fit into the int16 in which the kernels add them up."""
_ZERO_POINTS = {
    ("", "ConvInteger"): {0: 2, 1: 3},
    ("", "MatMulInteger"): {0: 2, 1: 3},
    ("", "QLinearConv"): {},
    ("", "QLinearMatMul"): {},
    ("com.microsoft", "QGemm"): {},
}
"""The layers, each with the place of the optional zero point of each input that has one."""
_FOLLOWERS = {
    ("", "DequantizeLinear"): 3,
    **{("", name): 1 for name in ("Concat", "Flatten", "MaxPool", "Reshape", "Slice", "Transpose")},
    **{("com.microsoft", f"QLinear{name}"): 8 for name in ("Add", "Mul")},
    **{("com.microsoft", f"QLinear{name}"): 5 for name in ("AveragePool", "GlobalAveragePool", "Sigmoid")},
}
"""Operators that work alike in both types, each with how many inputs it needs to state all zero points."""


class UnsignedIntegers(GraphRemedy):
    name = "unsigned-integers"
    cause = "Quantised layers have signed operands, for which the engine has only a slow kernel."
    cure = "The operands and their zero points are unsigned, and 128 higher, which gives the same sums."
    order = 52

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        # The weights change too, as unsigned times signed overflows on processors without VNNI.
        retyping = Retyping(editor, _SIGNED, partial(unsigned, editor), partial(_signed, editor))
        for node in editor.nodes():
            key = node.domain, node.op_type
            if not any(map(is_read, node.outputs)):
                continue
            if key in _ZERO_POINTS and _is_slow(node):
                yield retyping.move(node, _with_zero_points(editor, node), _small_weight(editor, node))
            elif key in _FOLLOWERS and retyping.follows(node) and _is_complete(node, _FOLLOWERS[key]):
                yield retyping.move(node)


def _is_complete(node: ir.Node, inputs: int) -> bool:
    return len(node.inputs) >= inputs and all(node.inputs) and _has_known_types(node)


def _has_known_types(node: ir.Node) -> bool:
    return all(value.dtype for value in (*node.inputs, *node.outputs) if value is not None)


def _is_slow(node: ir.Node) -> bool:
    """Return whether the first factor of the kernel's product is signed. A ConvInteger's is its weight."""
    first = operand(node, 1 if node.op_type == "ConvInteger" else 0)
    return first.dtype == _SIGNED and _has_known_types(node)


def _small_weight(editor: Editor, node: ir.Node) -> tuple[int, ...]:
    """Return the places of a weight and its zero point, if that may stay signed, which is faster still."""
    places = (1, 3) if node.op_type.endswith("Integer") else (3, 5)
    weight = None if node.op_type == "ConvInteger" else editor.constant(node.inputs[places[0]])
    return places if weight is not None and (abs(weight.astype(np.int16)) <= _MAX_SIGNED).all() else ()


def _with_zero_points(editor: Editor, node: ir.Node) -> list[ir.Value | None]:
    inputs = list(node.inputs)
    for place, zero in _ZERO_POINTS[node.domain, node.op_type].items():
        inputs += [None] * (zero + 1 - len(inputs))
        if inputs[zero] is None and operand(node, place).dtype == _SIGNED:
            inputs[zero] = editor.store(np.zeros((), np.int8))
    return inputs


def unsigned(editor: Editor, value: ir.Value) -> ir.Value:
    """Return an int8 value as uint8, and 128 higher."""
    if (values := editor.constant(value)) is not None:
        return editor.store(values.view(np.uint8) ^ np.uint8(128), f"{value.name}_unsigned")
    maker = made_by(value, "QuantizeLinear")
    if maker and len(maker.inputs) == 3 and maker.inputs[2] and "output_dtype" not in maker.attributes:
        return clone(editor, maker, *maker.inputs[:2], unsigned(editor, operand(maker, 2)))
    return _shifted(editor, value, 128, _UNSIGNED)


def _signed(editor: Editor, value: ir.Value) -> ir.Value:
    return _shifted(editor, value, -128, _SIGNED)


def _shifted(editor: Editor, value: ir.Value, shift: int, dtype: ir.DataType) -> ir.Value:
    wide = cast(editor, value, ir.DataType.INT32)
    return cast(editor, editor.op.Add(wide, np.array(shift, np.int32)), dtype)
