"""Integers and booleans in a type for which the device has no kernel."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.devices.bounds import Bounds, IntegerBounds, bounds_of_type, data_places, keeps_type
from lar.remedies.speed.devices.support import runs_on_device
from lar.remedies.speed.tools.building import cast, clone
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.tools.ir_graphs import is_read

_STAND_INS = (ir.DataType.INT32, ir.DataType.FLOAT)


class IntegerTypes(GraphRemedy):
    name = "integer-types"
    cause = "Nodes fall back to the CPU, as the device lacks them for int64, 8-bit integers or booleans."
    cure = "They compute in int32 or float32, where that holds every value that they can meet."
    order = 88

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        if editor.working_copy.engine.device.is_cpu:
            return
        bounds = IntegerBounds(editor)
        for node in editor.nodes():
            if (result := bounds.visit(node)) is None or not is_read(node.outputs[0]):
                continue
            if all(value is None or value.const_value is not None for value in node.inputs):
                continue
            is_cast = node.op_type == "Cast"
            new = _shorter_cast(editor, node, bounds) if is_cast else _moved(editor, node, bounds, result)
            if new is not None:
                change = editor.replace(node.outputs[0], new)
                bounds.known[new] = result
                yield change


def _moved(editor: Editor, node: ir.Node, bounds: IntegerBounds, result: Bounds) -> ir.Value | None:
    """Return a node's result from one in a type that the device has."""
    places, dtype = data_places(node), node.outputs[0].dtype
    if not (places and dtype) or operand(node, places[0]).dtype == ir.DataType.FLOAT:
        return None
    met = [
        *(bounds.of(operand(node, place)) for place in places),
        result if keeps_type(node) else Bounds(0, 0),
    ]
    for stand_in in _STAND_INS:
        room = bounds_of_type(stand_in)
        if not all(each and room and each.lie_within(room) for each in met) or runs_on_device(editor, node):
            return None
        if runs_on_device(editor, node, dict.fromkeys(places, stand_in)):
            inputs = list(node.inputs)
            for place in places:
                inputs[place] = cast(editor, _before_casts(operand(node, place), bounds), stand_in)
            new = clone(editor, node, *inputs)
            if not keeps_type(node):
                return new
            new.dtype, bounds.known[new] = stand_in, result
            return cast(editor, new, dtype)
    return None


def _shorter_cast(editor: Editor, node: ir.Node, bounds: IntegerBounds) -> ir.Value | None:
    source, dtype = _before_casts(operand(node), bounds), node.outputs[0].dtype
    if source is operand(node) or dtype is None or runs_on_device(editor, node):
        return None
    return cast(editor, source, dtype)


def _before_casts(value: ir.Value, bounds: IntegerBounds) -> ir.Value:
    """Return the first value that holds the same integers."""
    while (maker := made_by(value, "Cast")) and maker.outputs[0] in bounds.known:
        value = operand(maker)
    return value
