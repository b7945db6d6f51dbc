"""What a plain run needs to know of an ONNX file, read without parsing its graph."""

import math
from collections import Counter
from collections.abc import Collection, Iterator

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
    for tensor in stored_tensors(model):
        dtype = DTYPES.get(tensor.integer(TensorField.DATA_TYPE) or 0)
        elements = math.prod(tensor.integers(TensorField.DIMS))
        parameters += elements
        bits += elements * dtype.bits if dtype else 0
    op_types = Counter(part.op_type for part in walk(model) if isinstance(part, WireNode))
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
    """The files that external data is kept in, as the model spells them. `but` are weights to pass over."""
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
    """Every node and every initializer, those of subgraphs and functions too."""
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
