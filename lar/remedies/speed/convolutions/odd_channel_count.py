"""Convolutions whose number of channels keeps them from the blocked kernels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.convolutions.detour import FINITE_UNARY, Detour
from lar.remedies.speed.tools.building import clone, sliced
from lar.remedies.speed.tools.convolution import ALIGNMENT, BLOCK, ConvSite, has_stored_weights, weight_shape
from lar.remedies.speed.tools.kinds import is_plain
from lar.remedies.speed.tools.scaling import vector_along
from lar.remedies.speed.tools.sizes import size_of
from lar.tensors import Array

_FOLLOWERS = FINITE_UNARY | {
    "Add", "AveragePool", "BatchNormalization", "GlobalAveragePool", "MaxPool", "Mul", "Sub",
}  # fmt: skip


class OddChannelCount(GraphRemedy):
    name = "odd-channel-count"
    cause = "A convolution misses the engine's blocked kernels, as its input channels are no multiple of 4."
    cure = "Channels are added whose weights are zero."
    order = 66

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        detour, wanted = Detour(editor), _makers_of_odd_inputs(editor)
        if not wanted or not editor.reaches_opset(11):
            return
        for node in editor.nodes():
            if node in wanted and node.op_type == "Conv":
                if site := ConvSite.at(editor, node):
                    _widen(editor, detour, site, has_wide_readers=wanted[node])
                    yield Change([node.name or ""])
            elif node in wanted and (channels := size_of(node.outputs[0], 1)):
                inputs = [_operand(editor, detour, node, value, channels) for value in node.inputs]
                has_twin = any(value in detour.twins for value in node.inputs)
                if has_twin and all(each is not _UNFIT for each in inputs):
                    twin = clone(editor, node, *inputs)
                    detour.replace(node.outputs[0], twin, sliced(editor, twin, 1, 0, channels))


def _makers_of_odd_inputs(editor: Editor) -> dict[ir.Node, bool]:
    """Return the nodes to widen, each with whether its result is wanted wide."""
    wanted: dict[ir.Node, bool] = {}
    for node in reversed(list(editor.nodes("Conv", *_FOLLOWERS))):
        if not is_plain(node):
            continue
        if node.op_type == "Conv":
            is_read_wide = _has_wide_reader(node, wanted)
            if _misses_blocks(node) or (is_read_wide and _makes_odd_channels(node)):
                wanted[node] = is_read_wide
        elif _has_wide_reader(node, wanted):
            wanted[node] = True
    return wanted


def _has_wide_reader(node: ir.Node, wanted: dict[ir.Node, bool]) -> bool:
    readers = (reader for reader in node.outputs[0].consumers() if reader in wanted)
    return any(reader.op_type != "Conv" or _misses_blocks(reader) for reader in readers)


def _makes_odd_channels(node: ir.Node) -> bool:
    if not _is_float32_in_2d(node) or node.attributes.get_int("group", 1) != 1:
        return False
    outputs = weight_shape(node)[0]
    return outputs > ALIGNMENT and outputs % ALIGNMENT != 0


def _is_float32_in_2d(node: ir.Node) -> bool:
    weight = node.inputs[1]
    is_float32 = weight is not None and weight.dtype == ir.DataType.FLOAT
    return is_float32 and has_stored_weights(node) and len(weight_shape(node)) == 4


def _misses_blocks(node: ir.Node) -> bool:
    if not _is_float32_in_2d(node):
        return False
    (outputs, inputs, *_), group = weight_shape(node), node.attributes.get_int("group", 1)
    if group == 1:  # Few inputs have a kernel of their own, and few outputs would leave the block idle.
        return inputs > BLOCK and outputs >= BLOCK and inputs % ALIGNMENT != 0
    return inputs == 1 and outputs == group > ALIGNMENT and group % ALIGNMENT != 0


def _widen(editor: Editor, detour: Detour, site: ConvSite, *, has_wide_readers: bool) -> None:
    layer, x, outputs = site.layer, site.source, site.layer.outputs
    if _misses_blocks(site.node):
        pads = np.array([0, 0, 0, 0, 0, -layer.inputs % BLOCK, 0, 0], np.int64)
        x = detour.twins[x] if x in detour.twins else editor.op.Pad(x, pads)
        if layer.group == 1:
            layer = replace(layer, weight=_padded(layer.weight, 1))
    if outputs % ALIGNMENT and (has_wide_readers or layer.group > 1):
        bias = _padded(layer.bias, 0)
        layer = replace(
            layer, weight=_padded(layer.weight, 0), bias=bias, group=1 if layer.group == 1 else len(bias)
        )
        twin = layer.on(editor, x)
        detour.replace(site.result, twin, sliced(editor, twin, 1, 0, outputs))
    else:
        editor.replace(site.result, layer.on(editor, x))


_UNFIT = object()


def _operand(editor: Editor, detour: Detour, node: ir.Node, value: ir.Value | None, channels: int) -> Any:
    """Return what a node between the convolutions reads in place of a value, or `_UNFIT`."""
    if value is None:
        return None
    if value in detour.twins:
        return detour.twins[value] if size_of(value, 1) == channels else _UNFIT
    constant = editor.constant(value)
    if constant is None:
        return _UNFIT
    if node.op_type == "BatchNormalization":
        return _padded(constant, 0, 1)
    if constant.size == 1:
        return value
    vector = vector_along(constant, 1, 4)
    return _UNFIT if vector is None else _padded(vector, 0).reshape(-1, 1, 1)


def _padded(values: Array, axis: int, filling: float = 0) -> Array:
    widths = [(0, -size % BLOCK if index == axis else 0) for index, size in enumerate(values.shape)]
    return np.pad(values, widths, constant_values=filling)
