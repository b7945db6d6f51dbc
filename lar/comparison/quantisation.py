"""The float values that a quantised tensor stands for."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from lar.graph import Graph, Node, Tensor, read_stored
from lar.tensors import Array

SUFFIX = "_quantized"
"""onnxruntime's quantiser puts it after a tensor's name."""

_READERS = ("QLinear", "QGemm", "DequantizeLinear")
_KEEP_THE_SCALE = ("MaxPool", "NhwcMaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_CLAMPS = ("Clip", "Relu")


class Quantisation(NamedTuple):
    scale: float
    zero_point: float

    def undo(self, array: Array) -> Array:
        return np.asarray((array.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale))


def quantisation_of(tensor: Tensor) -> Quantisation | None:
    """Return a tensor's scale and zero point, if each is one fixed value.

    They follow the tensor among the inputs of the node that reads it.
    """
    pending = [tensor] if tensor.dtype and tensor.dtype.kind == "integer" else []
    for carrier in pending:  # The list grows as it is walked.
        for node in carrier.consumers:
            position = node.inputs.index(carrier)
            if node.op_type.startswith(_READERS):
                if found := _parameters(node, position + 1):
                    return found
            elif position == 0 and (node.only_converts or node.op_type in _KEEP_THE_SCALE):
                pending.append(node.outputs[0])
    return None


def float_key(tensor: Tensor, floats: Graph, computed: Container[str]) -> str | None:
    """Return the key of the tensor in `floats` that this one replaces, unless that is `computed` too."""
    maker = tensor.producer
    if tensor.key in floats.tensors or not maker:
        return None
    source = maker.inputs[0] if maker.op_type == "QuantizeLinear" else None
    if source and all(node.op_type == "QuantizeLinear" for node in source.consumers):
        return source.key
    twin = floats.tensors.get(tensor.key.removesuffix(SUFFIX))
    if twin is None or twin.key in computed:
        return None
    # The quantiser drops a clamp, and narrows the range of the tensor before it instead.
    while len(twin.consumers) == 1 and twin.consumers[0].op_type in _CLAMPS:
        twin = twin.consumers[0].outputs[0]
    return None if twin.key in computed else twin.key


def _parameters(node: Node, start: int) -> Quantisation | None:
    parameters = list(filter(None, node.inputs[start : start + 2]))
    if parameters and parameters[0].is_float and all(parameter.is_fixed for parameter in parameters):
        scale, *zero = (next(read_stored(parameter)) for parameter in parameters)
        if scale.size == 1:
            return Quantisation(float(scale[0]), float(zero[0][0]) if zero else 0)
    return None
