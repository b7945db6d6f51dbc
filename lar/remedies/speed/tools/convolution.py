"""A convolution with stored weights, as plain data that remedies reshape and write back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.scaling import FLOATS, scaling_after, scaling_before
from lar.remedies.speed.tools.sizes import size_of
from lar.remedies.tools.ir_graphs import has_references
from lar.tensors import Array

BLOCK = 8
"""On x86, the engine keeps the channels of a 2D convolution in blocks of this size, or of twice that."""
ALIGNMENT = 4
"""The blocked kernels read any number of channels that is a multiple of this, or less than a block."""

ACTIVATIONS = frozenset({"Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"})
"""The activations that the engine computes within the convolution before them."""

_KEEPING_BLOCKS = ACTIVATIONS | {
    "Add", "AveragePool", "BatchNormalization", "Concat", "Gelu", "MaxPool", "Mul",
}  # fmt: skip


@dataclass(frozen=True)
class Convolution:
    """A Conv or a ConvTranspose. As in ONNX, `pads` has the starts of all axes and then their ends."""

    weight: Array
    bias: Array
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]
    group: int = 1

    @classmethod
    def of(cls, editor: Editor, node: ir.Node | None, op_type: str = "Conv") -> Self | None:
        """Return what a node of this type does, unless that depends on more than its first input."""
        if node is None or node.domain or node.op_type != op_type or not has_stored_weights(node):
            return None
        weight, attributes = editor.constant(node.inputs[1]), node.attributes
        assert weight is not None
        axes, group = weight.ndim - 2, attributes.get_int("group", 1)
        strides = tuple(attributes.get_ints("strides", [1] * axes))
        dilations = tuple(attributes.get_ints("dilations", [1] * axes))
        if (pads := explicit_pads(node, weight.shape[2:], strides, dilations)) is None:
            return None
        bias = editor.constant(node.inputs[2]) if len(node.inputs) > 2 else None
        if bias is None:
            bias = np.zeros(len(weight) if op_type == "Conv" else weight.shape[1] * group, weight.dtype)
        return cls(weight, bias, strides, dilations, pads, group)

    @classmethod
    def per_channel(cls, factor: Array, shift: Array) -> Self:
        """Return the 2D convolution that only scales and shifts each channel."""
        weight = factor.astype(np.float32).reshape(-1, 1, 1, 1)
        return cls(weight, shift, (1, 1), (1, 1), (0, 0, 0, 0), len(factor))

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(self.weight.shape[2:])

    @property
    def inputs(self) -> int:
        """The number of channels that it reads, as a Conv."""
        return int(self.weight.shape[1]) * self.group

    @property
    def outputs(self) -> int:
        return len(self.bias)

    @property
    def is_pointwise(self) -> bool:
        return set(self.kernel) == set(self.strides) == {1} and not any(self.pads)

    def has_window_of(self, other: "Convolution") -> bool:
        """Return whether both read the same positions for each result."""
        mine = self.kernel, self.strides, self.dilations, self.pads
        return mine == (other.kernel, other.strides, other.dilations, other.pads)

    def scaled(self, factor: Array, shift: Array) -> Self:
        """Return the Conv whose result is this one's, scaled and shifted for each channel."""
        weight = self.weight * factor.reshape(-1, *[1] * (self.weight.ndim - 1))
        with np.errstate(over="ignore"):
            return replace(self, weight=weight.astype(self.weight.dtype), bias=self.bias * factor + shift)

    def on(self, editor: Editor, x: ir.Value) -> ir.Value:
        """Return the result of a new Conv node."""
        bias = [self.bias.astype(self.weight.dtype)] if self.bias.any() else []
        window = {"kernel_shape": self.kernel, "strides": self.strides, "dilations": self.dilations}
        result: ir.Value = editor.op.Conv(x, self.weight, *bias, pads=self.pads, group=self.group, **window)
        return result


@dataclass(frozen=True)
class ConvSite:
    """A Conv in a graph, together with the scales and shifts after it, such as a BatchNormalization."""

    node: ir.Node
    layer: Convolution
    result: ir.Value

    @classmethod
    def at(cls, editor: Editor, node: ir.Node | None) -> Self | None:
        if node is None or (layer := Convolution.of(editor, node)) is None:
            return None
        run = scaling_after(editor, node.outputs[0], 1, layer.weight.ndim, layer.outputs)
        if run.nodes and (constants := run.per_channel(1, layer.weight.ndim, layer.outputs)):
            layer = layer.scaled(*constants)
        return cls(node, layer, run.result)

    @property
    def source(self) -> ir.Value:
        return operand(self.node)


def site_behind(editor: Editor, value: ir.Value) -> ConvSite | None:
    """Return the site whose result this is, if one node alone reads it."""
    if editor.only_reader(value) is None:
        return None
    site = ConvSite.at(editor, scaling_before(editor, value).source.producer())
    return site if site and site.result is value else None


def convolutions(editor: Editor) -> Iterator[tuple[ir.Node, tuple[int, ...]]]:
    """Yield the Conv nodes that have stored weights, each with the shape of its weight, which is not read."""
    for node in editor.nodes("Conv"):
        if has_stored_weights(node):
            yield node, weight_shape(node)


def has_stored_weights(node: ir.Node) -> bool:
    tensors = [value.const_value for value in node.inputs[1:] if value is not None]
    is_settled = not has_references(node)
    return is_settled and all(tensor is not None and tensor.dtype in FLOATS for tensor in tensors)


def weight_shape(node: ir.Node) -> tuple[int, ...]:
    weight = node.inputs[1]
    assert weight is not None and weight.const_value is not None
    return tuple(weight.const_value.shape.numpy())


def explicit_pads(
    node: ir.Node, kernel: tuple[int, ...], strides: tuple[int, ...], dilations: tuple[int, ...]
) -> tuple[int, ...] | None:
    """Return the pads of a convolution or a pool, unless they depend on a size that is free."""
    mode = node.attributes.get_string("auto_pad", "NOTSET")
    if "output_shape" in node.attributes:
        return None
    if mode in ("NOTSET", "VALID"):
        return tuple(node.attributes.get_ints("pads", [0] * 2 * len(kernel)))
    if node.op_type == "ConvTranspose" or set(dilations) != {1}:
        return None
    smaller, larger = [], []
    for axis, (width, stride) in enumerate(zip(kernel, strides, strict=True)):
        size = 1 if stride == 1 else size_of(operand(node), axis + 2)
        if size is None or (total := width - (size % stride or stride)) < 0:
            return None
        smaller.append(total // 2)
        larger.append(total - total // 2)
    return (*smaller, *larger) if mode == "SAME_UPPER" else (*larger, *smaller)


def is_blocked(value: ir.Value) -> bool:
    """Return whether a float32 tensor comes from a 2D convolution through nodes that keep its layout."""
    for _ in range(12):
        node = value.producer()
        if node is None or node.domain or value.dtype not in (None, ir.DataType.FLOAT):
            return False
        if node.op_type == "Conv":
            return has_stored_weights(node) and len(weight_shape(node)) == 4
        if node.op_type not in _KEEPING_BLOCKS:
            return False
        value = next((each for each in node.inputs if each and each.const_value is None), value)
    return False
