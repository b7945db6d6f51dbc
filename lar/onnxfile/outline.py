"""What a plain run needs to know of an ONNX file, read without parsing its graph."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial

from lar.onnxfile.diagnosis import check_nesting
from lar.onnxfile.facts import RANDOM_OPS, ModelFacts, Signature
from lar.tensors.types import DTYPES, Container, Dim, Port
from lar.wire import (
    AttributeField,
    FunctionField,
    GraphField,
    Message,
    ModelField,
    NodeField,
    TensorField,
)

# TypeProto's alternatives.
_TENSOR, _SEQUENCE, _MAP, _OPAQUE, _SPARSE, _OPTIONAL = 1, 4, 5, 7, 8, 9
_MAX_CONTAINERS = 8
# For each operator that packs several weights into a byte: that input, and its scales and zero points.
_PACKED = {"MatMulNBits": (1, (2, 3, 4)), "MatMulBnb4": (1, (2,)), "GatherBlockQuantized": (0, (2, 3))}


def main_graph(model: Message) -> Message:
    graph = model.child(ModelField.GRAPH)
    assert graph
    return graph


def read_signature(model: Message) -> Signature:
    graph = main_graph(model)
    stored = {tensor.text(TensorField.NAME) for tensor in initializers(graph)}
    inputs = [read_port(info) for info in graph.children(GraphField.INPUT)]
    # Before IR version 4 every initializer had to be listed as an input, and none could be given.
    can_override = (model.integer(ModelField.IR_VERSION) or 0) >= 4
    return Signature(
        [port for port in inputs if port.name not in stored],
        [read_port(info) for info in graph.children(GraphField.OUTPUT)],
        [port for port in inputs if port.name in stored and can_override],
    )


def read_facts(model: Message) -> ModelFacts:
    parameters = bits = 0
    nodes = [part for part in walk(model) if isinstance(part, WireNode)]
    packing = _packing(nodes)
    for tensor in stored_tensors(model):
        dtype = DTYPES.get(tensor.integer(TensorField.DATA_TYPE) or 0)
        elements = math.prod(tensor.integers(TensorField.DIMS))
        parameters += packing.get(tensor.text(TensorField.NAME), _as_stored)(
            elements, dtype.bits if dtype else 8
        )
        bits += elements * dtype.bits if dtype else 0
    op_types = Counter(node.op_type for node in nodes)
    opsets = model.children(ModelField.OPSET_IMPORT)
    return ModelFacts(
        f"{model.text(ModelField.PRODUCER_NAME)} {model.text(ModelField.PRODUCER_VERSION)}".strip(),
        model.integer(ModelField.IR_VERSION) or 0,
        {opset.text(1) or "ai.onnx": opset.integer(2) or 0 for opset in opsets},
        op_types.total(),
        parameters,
        bits // 8,
        not RANDOM_OPS.isdisjoint(op_types),
    )


def _as_stored(elements: int, bits: int) -> int:
    return elements


def _packing(nodes: Iterable["WireNode"]) -> dict[str, Callable[[int, int], int]]:
    """Return, for each tensor of a packed operator, its parameters from its elements and their bits."""
    counts: dict[str, Callable[[int, int], int]] = {}
    for node in (node for node in nodes if node.op_type in _PACKED):
        sizes = {
            name: attribute.integer(AttributeField.INT) or 0 for name, attribute in node.attributes.items()
        }
        weight, helpers = _PACKED[node.op_type]
        for position, name in enumerate(node.inputs):
            if position in helpers:  # Scales and zero points only say what the weights mean.
                counts[name] = lambda elements, bits: 0
            elif position == weight:
                counts[name] = partial(_unpacked, sizes)
    return counts


def _unpacked(sizes: Mapping[str, int], elements: int, bits: int) -> int:
    """Return the number of values in packed weights.

    A matrix's last block may be padded, so its own sizes count if it has them.
    """
    return sizes.get("K", 0) * sizes.get("N", 0) or elements * bits // (sizes.get("bits") or 4)


def makes_type(model: Message, code: int) -> bool:
    """Whether a weight or a constant has this type, or a node is asked to give it."""

    def types_of(part: WireNode | Message) -> Iterator[int | None]:
        if isinstance(part, Message):
            yield part.integer(TensorField.DATA_TYPE)
            return
        for name, attribute in part.attributes.items():
            if name in ("to", "dtype", "output_dtype"):
                yield attribute.integer(AttributeField.INT)
            elif tensor := attribute.child(AttributeField.TENSOR):
                yield tensor.integer(TensorField.DATA_TYPE)

    return any(code in types_of(part) for part in walk(model))


def read_weights(model: Message) -> list[Port]:
    return [
        Port(
            tensor.text(TensorField.NAME),
            DTYPES.get(tensor.integer(TensorField.DATA_TYPE) or 0),
            tuple(tensor.integers(TensorField.DIMS)),
        )
        for tensor in main_graph(model).children(GraphField.INITIALIZER)
    ]


def read_locations(model: Message, but: Collection[str] = ()) -> set[str]:
    """Return the files that external data is kept in, as the model spells them.

    `but` are weights to pass over.
    """
    tensors = (tensor for tensor in stored_tensors(model) if tensor.text(TensorField.NAME) not in but)
    entries = (entry for tensor in tensors for entry in tensor.children(TensorField.EXTERNAL_DATA))
    return {entry.text(2) for entry in entries if entry.text(1) == "location"}


class WireNode:
    __slots__ = ("_attributes", "message", "op_type")

    def __init__(self, message: Message) -> None:
        self.message = message
        self.op_type = message.text(NodeField.OP_TYPE)
        self._attributes: dict[str, Message] | None = None

    @property
    def attributes(self) -> dict[str, Message]:
        if self._attributes is None:
            attributes = self.message.children(NodeField.ATTRIBUTE)
            self._attributes = {attribute.text(AttributeField.NAME): attribute for attribute in attributes}
        return self._attributes

    @property
    def inputs(self) -> list[str]:
        return self.message.texts(NodeField.INPUT)

    @property
    def outputs(self) -> list[str]:
        return self.message.texts(NodeField.OUTPUT)

    @property
    def constant(self) -> Message | None:
        value = self.attributes.get("value") if self.op_type == "Constant" else None
        return value and value.child(AttributeField.TENSOR)


def walk(model: Message) -> Iterator[WireNode | Message]:
    """Yield every node and every initializer, those of subgraphs and functions too."""
    yield from walk_graph(main_graph(model))
    for function in model.children(ModelField.FUNCTIONS):
        yield from walk_nodes(function.children(FunctionField.NODE))


def walk_graph(graph: Message, depth: int = 0) -> Iterator[WireNode | Message]:
    check_nesting(depth)
    yield from initializers(graph)
    yield from walk_nodes(graph.children(GraphField.NODE), depth)


def walk_nodes(nodes: Iterator[Message], depth: int = 0) -> Iterator[WireNode | Message]:
    for node in map(WireNode, nodes):
        yield node
        for attribute in node.attributes.values():
            for body in attribute.children(AttributeField.GRAPH):
                yield from walk_graph(body, depth + 1)


def stored_tensors(model: Message) -> Iterator[Message]:
    for part in walk(model):
        if tensor := part.constant if isinstance(part, WireNode) else part:
            yield tensor


def initializers(graph: Message) -> Iterator[Message]:
    yield from graph.children(GraphField.INITIALIZER)
    for sparse in graph.children(GraphField.SPARSE_INITIALIZER):
        yield from sparse.children(1)


def read_port(info: Message) -> Port:
    return read_type(info.text(1), info.child(2))


def read_type(name: str, declared: Message | None) -> Port:
    containers: list[Container] = []
    key = None
    while declared and len(containers) < _MAX_CONTAINERS:
        if inner := declared.child(_SEQUENCE) or declared.child(_OPTIONAL):
            containers.append("sequence" if declared.count(_SEQUENCE) else "optional")
            declared = inner.child(1)
        elif inner := declared.child(_MAP):
            containers.append("map")
            key, declared = DTYPES.get(inner.integer(1) or 0), inner.child(2)
        elif tensor := declared.child(_TENSOR) or declared.child(_SPARSE):
            if declared.count(_SPARSE):
                containers.append("sparse")
            shape = tensor.child(2)
            dims = tuple(map(_read_dim, shape.children(1))) if shape else None
            return Port(name, DTYPES.get(tensor.integer(1) or 0), dims, tuple(containers), key)
        else:
            if declared.count(_OPAQUE):
                containers.append("opaque")
            break
    return Port(name, None, None, tuple(containers), key)


def _read_dim(dim: Message) -> Dim:
    size, name = dim.integer(1), dim.text(2)
    if size is not None and size >= 0:
        return size
    # Some exporters give every unknown dimension the same non-name.
    return None if name in ("", "?", "None", "-1") else name
