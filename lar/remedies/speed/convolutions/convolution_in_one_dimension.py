"""Convolutions and pools of signals."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.convolutions.detour import FINITE_UNARY, Detour
from lar.remedies.speed.tools.building import along, clone
from lar.remedies.speed.tools.convolution import ConvSite, has_stored_weights, weight_shape
from lar.remedies.speed.tools.kinds import is_plain
from lar.remedies.speed.tools.scaling import MAX_CONSTANT_SIZE

_BINARY = frozenset({"Add", "Div", "Mul", "Sub"})


class ConvolutionInOneDimension(GraphRemedy):
    name = "convolution-in-one-dimension"
    cause = (
        "The engine's fast kernels for convolutions and pools take only two dimensions, and these have one."
    )
    cure = "They work on a picture of one row, as do the element-wise nodes between them."
    order = 62

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        detour = Detour(editor)
        for node in editor.nodes():
            if not is_plain(node) or editor.opset < 7:
                continue
            old, twin = node.outputs[0], None
            if node.op_type == "Conv":
                if site := _site_in_one_dimension(editor, node):
                    old, twin = site.result, _convolved(editor, site, _as_row(editor, detour, site.source))
            elif any(value in detour.twins for value in node.inputs):
                twin = _followed(editor, detour, node)
            if twin is not None:
                detour.replace(old, twin, along(editor, "Squeeze", twin, [2]))
                if node.op_type == "Conv":
                    yield Change([node.name or ""])


def _site_in_one_dimension(editor: Editor, node: ir.Node) -> ConvSite | None:
    site = ConvSite.at(editor, node) if has_stored_weights(node) and len(weight_shape(node)) == 3 else None
    return site if site and site.layer.weight.dtype == np.float32 else None


def _as_row(editor: Editor, detour: Detour, value: ir.Value) -> ir.Value:
    return detour.twins[value] if value in detour.twins else along(editor, "Unsqueeze", value, [2])


def _convolved(editor: Editor, site: ConvSite, row: ir.Value) -> ir.Value:
    layer = site.layer
    start, end = layer.pads
    window: dict[str, Any] = {"strides": (1, *layer.strides), "dilations": (1, *layer.dilations)}
    return replace(layer, weight=layer.weight[:, :, None], pads=(0, start, 0, end), **window).on(editor, row)


def _followed(editor: Editor, detour: Detour, node: ir.Node) -> ir.Value | None:
    """Return the twin of the result of a node that reads a twin, if the node can work on rows."""
    x, attributes = detour.twins.get(node.inputs[0]), node.attributes
    if x is not None and node.op_type in (*FINITE_UNARY, "BatchNormalization"):
        return clone(editor, node, x, *node.inputs[1:])
    if x is not None and node.op_type in ("AveragePool", "MaxPool"):
        sizes = [name for name in ("kernel_shape", "strides", "dilations") if name in attributes]
        window = {name: [1, *attributes[name].as_ints()] for name in sizes}
        if pads := attributes.get_ints("pads"):
            window["pads"] = [0, pads[0], 0, pads[1]]
        return clone(editor, node, x, **window)
    if node.op_type == "Concat" and attributes.get_int("axis") == 1:
        return clone(editor, node, *(_as_row(editor, detour, value) for value in node.inputs if value))
    if node.op_type in _BINARY and all(_can_be_row(detour, value) for value in node.inputs):
        return clone(editor, node, *(_operand(editor, detour, value) for value in node.inputs if value))
    return None


def _can_be_row(detour: Detour, value: ir.Value | None) -> bool:
    if value is None or value in detour.twins:
        return True
    if value.const_value is not None:
        return len(value.const_value.shape) <= 3 and value.const_value.size <= MAX_CONSTANT_SIZE
    return value.shape is not None and len(value.shape) == 3


def _operand(editor: Editor, detour: Detour, value: ir.Value) -> Any:
    constant = editor.constant(value)
    if constant is None:
        return _as_row(editor, detour, value)
    return value if constant.ndim < 2 else np.expand_dims(constant, -2)
