"""What a plain run needs to know of an ONNX file, read without parsing its graph."""

import math
from collections.abc import Collection, Iterable, Iterator

from lar.errors import ModelError
from lar.onnxfile.diagnosis import check_nesting
from lar.onnxfile.facts import RANDOM_OPS, ModelFacts, Signature
from lar.tensors.types import DTYPES, Container, Dim, Port
from lar.wire import AttributeField, FunctionField, GraphField, Message, ModelField, NodeField, TensorField

MAX_NODES = 2_000_000
MAX_CALL_DEPTH = 100
PLACEHOLDER_NAMES = frozenset({"", "?", "None", "-1"})
"""Some exporters give every unknown dimension one of these, which is no name."""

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
        bits += elements * dtype.bits if dtype else 0
        if (name := tensor.text(TensorField.NAME)) not in packing:
            parameters += elements
        elif (sizes := packing[name]) is not None:
            # A matrix's last block may be padded, so its own sizes count if it has them.
            unpacked = elements * (dtype.bits if dtype else 8) // (sizes.get("bits") or 4)
            parameters += sizes.get("K", 0) * sizes.get("N", 0) or unpacked
    opsets = model.children(ModelField.OPSET_IMPORT)
    return ModelFacts(
        f"{model.text(ModelField.PRODUCER_NAME)} {model.text(ModelField.PRODUCER_VERSION)}".strip(),
        model.integer(ModelField.IR_VERSION) or 0,
        {opset.text(1) or "ai.onnx": opset.integer(2) or 0 for opset in opsets},
        len(nodes),
        parameters,
        bits // 8,
        any(node.op_type in RANDOM_OPS for node in nodes),
    )


def _packing(nodes: Iterable["WireNode"]) -> dict[str, dict[str, int] | None]:
    """Return the operator's attributes for each packed weight, and None for its scales and zero points."""
    found: dict[str, dict[str, int] | None] = {}
    for node in (node for node in nodes if node.op_type in _PACKED):
        sizes = {name: value.integer(AttributeField.INT) or 0 for name, value in node.attributes.items()}
        weight, helpers = _PACKED[node.op_type]
        for position, name in enumerate(node.inputs):
            if position in (weight, *helpers):
                found[name] = sizes if position == weight else None
    return found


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


def check_functions(model: Message) -> None:
    """Refuse functions that never end or multiply past the limit, before anything inlines them."""
    functions = {
        (f.text(FunctionField.DOMAIN), f.text(FunctionField.NAME), f.text(FunctionField.OVERLOAD)): f
        for f in model.children(ModelField.FUNCTIONS)
    }
    sizes: dict[tuple[str, str, str], int] = {}

    def size(nodes: Iterable[Message], depth: int) -> int:
        if depth > MAX_CALL_DEPTH:
            raise ModelError(f"the model's functions are recursive, or nested over {MAX_CALL_DEPTH} deep")
        total = 0
        for node in (part for part in walk_nodes(nodes) if isinstance(part, WireNode)):
            called = node.message.text(NodeField.DOMAIN), node.op_type, node.message.text(NodeField.OVERLOAD)
            if called in functions and called not in sizes:
                sizes[called] = size(functions[called].children(FunctionField.NODE), depth + 1)
            total += 1 + sizes.get(called, 0)
        return total

    if functions and size(main_graph(model).children(GraphField.NODE), 0) > MAX_NODES:
        raise ModelError(f"with its functions inlined, the model is over the limit of {MAX_NODES:,} nodes")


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


def walk_nodes(nodes: Iterable[Message], depth: int = 0) -> Iterator[WireNode | Message]:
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
    return None if name in PLACEHOLDER_NAMES else name
