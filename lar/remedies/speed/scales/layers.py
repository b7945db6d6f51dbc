"""The layers into whose weights a scale and a shift can be folded."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.convolution import Convolution, has_stored_weights, weight_shape
from lar.remedies.speed.tools.operands import all_inputs, is_standard, operand
from lar.remedies.speed.tools.scaling import is_storable
from lar.tensors import Array

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MAX_COPIED_VALUES = 1 << 20
"""A larger weight that several layers share is not copied for the sake of one of them."""


@dataclass(frozen=True)
class LinearLayer:
    """A layer with stored weights. Its weight is seen as [groups, outputs, inputs, taps]."""

    node: ir.Node
    rank: int
    """The rank of the tensor that it reads, and of its result."""

    @classmethod
    def of(cls, node: ir.Node) -> Self | None:
        if not is_standard(node, *LAYERS) or not has_stored_weights(node):
            return None
        shape, source, weight = weight_shape(node), operand(node), node.inputs[1]
        if weight is None or (len(weight.uses()) > 1 and np.prod(shape) > _MAX_COPIED_VALUES):
            return None
        if node.op_type == "MatMul":
            return cls(node, len(source.shape)) if len(shape) == 2 and source.shape else None
        _, _, bias = all_inputs(node, 3)
        stored = bias.const_value if bias else None
        has_rows = stored is not None and np.prod(stored.shape.numpy()[:-1]) > 1
        is_transposed = node.attributes.get_int("transA", 0) == 1
        return None if has_rows or is_transposed else cls(node, len(shape))

    @property
    def axis(self) -> int:
        """The axis of the channels."""
        return self.rank - 1 if self.node.op_type == "MatMul" else 1

    @property
    def inputs(self) -> int:
        shape = weight_shape(self.node)
        return shape[1] * self._groups if self._has_outputs_first else shape[0]

    @property
    def outputs(self) -> int:
        shape = weight_shape(self.node)
        return shape[0] if self._has_outputs_first else shape[1] * self._groups

    def takes_input_shift(self, editor: Editor) -> bool:
        """Return whether every weight meets a value of the input in every result, and never padding."""
        if self.node.op_type in ("Conv", "ConvTranspose"):
            layer = Convolution.of(editor, self.node)
            return layer is not None and not any(layer.pads)
        return True

    def with_scaled_result(self, editor: Editor, factor: Array, shift: Array) -> tuple[Array, Array] | None:
        """Return the weight and the bias that scale and shift this layer's result, if they are finite."""
        weight, bias = self._read(editor)
        return self._stored(weight * factor.reshape(self._groups, -1, 1, 1), bias * factor + shift)

    def with_scaled_input(self, editor: Editor, factor: Array, shift: Array) -> tuple[Array, Array] | None:
        """Return the weight and the bias that scale and shift this layer's input, if they are finite."""
        weight, bias = self._read(editor)
        added = np.einsum("goit,gi->go", weight, shift.reshape(self._groups, -1)).ravel()
        bias = bias + added * self.node.attributes.get_float("alpha", 1.0)
        return self._stored(weight * factor.reshape(self._groups, 1, -1, 1), bias)

    def on(self, editor: Editor, x: ir.Value, weight: Array, bias: Array) -> ir.Value:
        """Return the result of a new layer like this one. Its weights are named after this one's."""
        op_type, name = self.node.op_type, getattr(self.node.inputs[1], "name", None) or "weight"
        attributes = {key: value for key, value in self.node.attributes.items() if key != "beta"}
        stored = editor.store(weight, f"{name}_folded")
        if op_type != "MatMul":
            return editor.op[op_type](x, stored, editor.store(bias, f"{name}_bias"), **attributes)
        product = editor.op.MatMul(x, stored)
        return editor.op.Add(product, editor.store(bias, f"{name}_bias")) if bias.any() else product

    @property
    def _groups(self) -> int:
        return self.node.attributes.get_int("group", 1)

    @property
    def _has_outputs_first(self) -> bool:
        return self.node.op_type == "Conv" or bool(self.node.attributes.get_int("transB", 0))

    def _read(self, editor: Editor) -> tuple[Array, Array]:
        weight, given = editor.constant(self.node.inputs[1]), editor.constant(all_inputs(self.node, 3)[2])
        assert weight is not None
        bias = np.zeros(self.outputs)
        if given is not None:
            bias += given.ravel() * self.node.attributes.get_float("beta", 1.0)
        grouped = weight.reshape(self._groups, len(weight) // self._groups, weight.shape[1], -1)
        return grouped if self._has_outputs_first else grouped.swapaxes(1, 2), bias

    def _stored(self, weight: Array, bias: Array) -> tuple[Array, Array] | None:
        given = self.node.inputs[1]
        assert given is not None and given.const_value is not None
        dtype = given.const_value.dtype.numpy()
        if not is_storable(weight, bias, dtype=dtype):
            return None
        weight = weight if self._has_outputs_first else weight.swapaxes(1, 2)
        return weight.astype(dtype).reshape(weight_shape(self.node)), bias.astype(dtype)
