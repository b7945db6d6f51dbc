"""The float values that a quantised tensor stands for."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lar.graph import Graph, Node, Tensor, read_stored
from lar.tensors import Array

SUFFIX = "_quantized"
"""onnxruntime's quantiser puts it after a tensor's name."""

_READERS = ("QLinear", "QGemm", "DequantizeLinear")
_MAKERS = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QLinearAdd": 6, "QLinearMul": 6}
"""The place of the result's scale among the inputs."""
_KEEP_THE_SCALE = ("MaxPool", "NhwcMaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_CLAMPS = ("Clip", "Relu")


class Quantisation(NamedTuple):
    scale: float
    zero_point: float

    def undo(self, array: Array) -> Array:
        return np.asarray((array.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale))


def quantisation_of(tensor: Tensor) -> Quantisation | None:
    """Return a tensor's scale and zero point, if each is one fixed value.

    Its maker's come first, so that a reader with others is blamed for that, and not the maker. Failing those,
    they follow the tensor among the inputs of a node that reads it.
    """
    pending = [tensor] if tensor.dtype and tensor.dtype.kind == "integer" else []
    if pending and (made := _as_made(tensor)):
        return made
    for carrier in pending:  # The list grows as it is walked.
        for node in carrier.consumers:
            position = node.inputs.index(carrier)
            if node.op_type.startswith(_READERS):
                if found := _parameters(node, position + 1):
                    return found
            elif position == 0 and (node.only_converts or node.op_type in _KEEP_THE_SCALE):
                pending.append(node.outputs[0])
    return None


def find_misscaled(nodes: Iterable[Node], other: Graph) -> Node | None:
    """Return a DequantizeLinear among the nodes, or the maker of its codes, that has lost the other's scale.

    The two must agree in one graph and not in the `other`. The one that has changed is at fault.
    """
    for reader in (node for node in nodes if node.op_type == "DequantizeLinear"):
        namesake = other.tensors.get(reader.outputs[0].key)
        if namesake and (twin := namesake.producer) and twin.op_type == reader.op_type:
            ours, theirs = ((_as_made(node.needs[0]), _parameters(node, 1)) for node in (reader, twin))
            if all((*ours, *theirs)) and (ours[0] == ours[1]) != (theirs[0] == theirs[1]):
                return reader if ours[0] == theirs[0] else _source(reader.needs[0])
    return None


def find_layer(nodes: Sequence[Node]) -> Node:
    """Return the node that computes what the first of these only converts, or else that first one.

    The others lie before it, the nearest first. Stored codes count as a part of the layer that reads them.
    """
    first = nodes[0]
    if _converts(first) and first.needs[0].is_fixed:
        readers = first.outputs[0].consumers
        return readers[0] if len(readers) == 1 else first
    return next((node for node in nodes if not _converts(node)), first)


def _converts(node: Node) -> bool:
    """Return whether a node quantises, dequantises, or makes floats wider, which is exact."""
    if node.op_type != "Cast":
        return node.op_type in ("QuantizeLinear", "DequantizeLinear")
    given, made = (t.dtype.bits if t.dtype and t.is_float else 0 for t in (node.needs[0], node.outputs[0]))
    return 0 < given < made


def _as_made(tensor: Tensor) -> Quantisation | None:
    maker = _source(tensor)
    return _parameters(maker, _MAKERS[maker.op_type]) if maker and maker.op_type in _MAKERS else None


def is_quantised_early(tensor: Tensor, origin: Tensor) -> bool:
    """Return whether the engine has moved the quantiser that follows a tensor to before its node."""
    ours, written = (node and node.op_type for node in map(_source, (tensor, origin)))
    return ours == "DequantizeLinear" != written and tensor not in tensor.scope.outputs


def _source(tensor: Tensor) -> Node | None:
    """Return the last node before a tensor that does more than to move or pick values."""
    node = tensor.producer
    while node and (node.only_converts or node.op_type in _KEEP_THE_SCALE) and node.inputs[0]:
        node = node.inputs[0].producer
    return node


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
