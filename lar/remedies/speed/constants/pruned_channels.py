"""Channels that pruning has set to zero, and left in the weights."""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.operands import is_standard, operand
from lar.remedies.speed.tools.plain_layers import is_plain_layer
from lar.tensors import Array

_ACTIVATIONS = ("Elu", "Gelu", "HardSwish", "LeakyRelu", "Mish", "Relu", "Selu", "Softsign", "Tanh")
"""These keep a zero."""
MULTIPLE = 8
"""The engine's blocked layout needs a multiple of this many channels."""


class ChannelLayer(NamedTuple):
    node: ir.Node
    weight: Array
    input_axis: int
    """The axis of the weight that runs over the input's channels."""


class PrunedChannels(NodeRemedy):
    name = "pruned-channels"
    cause = "Channels between two layers are pruned to zeros, which the dense kernels multiply all the same."
    cure = "Both layers lose those channels."
    order = 68  # By then a BatchNormalization is part of its layer.
    op_types = ("Conv", "Gemm", "MatMul")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        between, value = [], operand(node)
        while (maker := value.producer()) and editor.only_reader(value) and _source_of(maker):
            between.append(maker)
            value = _source_of(maker) or value
        first, second = _layer(editor, maker) if editor.only_reader(value) else None, _layer(editor, node)
        if not (first and second) or (first.node.op_type == "Conv") != (node.op_type == "Conv"):
            return None
        channels = second.weight.shape[second.input_axis]
        if first.weight.shape[1 - first.input_axis] != channels:  # A bias spreads one channel over many.
            return None
        biases = [each for step in between for each in step.inputs if each and each.const_value is not None]
        if biases and node.op_type == "Conv":
            return None
        biases += filter(None, first.node.inputs[2:])
        offsets = [editor.constant(bias) for bias in biases]
        if any(each is None or each.shape != (channels,) for each in offsets):
            return None
        is_silent = _is_zero(first.weight, 1 - first.input_axis)
        for offset in offsets:
            is_silent &= offset == 0
        if (kept := _kept(is_silent | _is_zero(second.weight, second.input_axis))) is None:
            return None

        def narrowed(step: ir.Node, source: ir.Value, weight: Array | None = None) -> ir.Value:
            inputs: list[ir.Value | Array | None] = [
                editor.op.Gather(each, kept) if each in biases else source for each in step.inputs if each
            ]
            if weight is not None:
                inputs[1] = weight
            return clone(editor, step, *inputs)

        result = narrowed(first.node, operand(first.node), first.weight.take(kept, 1 - first.input_axis))
        for step in reversed(between):
            result = narrowed(step, result)
        weight = second.weight.take(kept, second.input_axis)
        return clone(editor, node, result, weight, *node.inputs[2:])


def _source_of(step: ir.Node) -> ir.Value | None:
    """Return the input of an activation, or of the addition of a bias."""
    varying = [value for value in step.inputs if value and value.const_value is None]
    return varying[0] if len(varying) == 1 and is_standard(step, "Add", *_ACTIVATIONS) else None


def _layer(editor: Editor, node: ir.Node | None) -> ChannelLayer | None:
    if not (node and is_standard(node, "Conv", "Gemm", "MatMul")):
        return None
    weight = editor.constant(node.inputs[1])
    if weight is None or not weight.size:
        return None
    if node.op_type == "Conv":
        return ChannelLayer(node, weight, 1) if node.attributes.get_int("group", 1) == 1 else None
    return ChannelLayer(node, weight, node.attributes.get_int("transB", 0)) if is_plain_layer(node) else None


def _is_zero(weight: Array, axis: int) -> Array:
    """Return which channels are all zeros. Only those whose first element is zero are read further."""
    channels = np.moveaxis(weight, axis, 0)
    is_zero = np.asarray(channels.flat[:: channels[0].size] == 0)
    is_zero[is_zero] = ~channels[is_zero].any(tuple(range(1, weight.ndim)))
    return is_zero


def _kept(is_pruned: Array) -> Array | None:
    """Return the channels to keep, with enough pruned ones to fill a block, unless that makes all."""
    count = max(1, math.ceil((~is_pruned).sum() / MULTIPLE)) * MULTIPLE
    return np.sort(np.argsort(is_pruned, kind="stable")[:count]) if count < len(is_pruned) else None
