"""Which node reads and makes each tensor of a file, and what a glance tells of shapes and constants."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lar.onnxfile.diagnosis import check_nesting
from lar.onnxfile.outline import WireNode, initializers, main_graph, read_port
from lar.tensors import DTYPES, Dim, Port
from lar.wire import AttributeField, FunctionField, GraphField, Message, ModelField, TensorField

Values: TypeAlias = tuple[Any, ...]
Shape: TypeAlias = tuple[Dim, ...]
Branches: TypeAlias = tuple[tuple[str, bool], ...]

MAX_ELEMENTS = 100_000
MAX_CONSTANT = 64
"""The most elements of a constant operand that are read."""
_MAX_STEPS = 24

REARRANGING = frozenset(("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"))
"""Their output has the very elements of their first input, with other axes."""
RECURRENT = ("LSTM", "GRU", "RNN")
_CONVERTS = frozenset(
    ("Cast", "CastLike", "DequantizeLinear", "DynamicQuantizeLinear", "Identity", "QuantizeLinear")
)
_KEEPS_TABLE = _CONVERTS | {"Reshape", "Transpose"}
ELEMENTWISE = _CONVERTS | {
    "Abs", "BatchNormalization", "Ceil", "Clip", "Dropout", "Erf", "Exp", "Floor", "Gelu",
    "LayerNormalization", "LeakyRelu", "Log", "Neg", "Not", "RMSNormalization", "Relu", "RotaryEmbedding",
    "Round", "Sigmoid", "SimplifiedLayerNormalization", "Sqrt", "Tanh",
}  # fmt: skip
BROADCASTING = frozenset({
    "Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mul",
    "Or", "Pow", "Sub", "Where", "Xor",
})  # fmt: skip
_KEEPS_CONSTANT = frozenset(("Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze"))
_HAS_BODIES = frozenset(
    ("BeamSearch", "GreedySearch", "If", "Loop", "Sampling", "Scan", "SequenceMap", "WhisperBeamSearch")
)


def axis_name(port: Port, axis: int) -> str:
    """Return a free dimension's own name, or else words for its place."""
    dim = port.shape[axis] if port.shape else None
    return dim if isinstance(dim, str) else f"axis {axis} of {port.name}"


def named_shape(port: Port) -> tuple[int | str, ...]:
    """Return the declared shape, with a name for each free dimension."""
    return tuple(d if isinstance(d, int) else axis_name(port, a) for a, d in enumerate(port.shape or ()))


def read_attribute(attribute: Message) -> Values:
    """Return the numbers or strings of an attribute. A single one comes as a tuple of one."""
    if tensor := attribute.child(AttributeField.TENSOR):
        return read_values(tensor) or ()
    floats = attribute.raw(AttributeField.FLOAT) + attribute.raw(AttributeField.FLOATS)
    return (
        *attribute.integers(AttributeField.INT),
        *attribute.integers(AttributeField.INTS),
        *np.frombuffer(floats, "<f4", len(floats) // 4).tolist(),
        *attribute.texts(AttributeField.STRING),
        *attribute.texts(AttributeField.STRINGS),
    )


def read_values(tensor: Message, most: int = MAX_ELEMENTS) -> Values | None:
    """Return a tensor's elements, unless it is large, lies in another file or has a type that numpy lacks."""
    dtype = DTYPES.get(tensor.integer(TensorField.DATA_TYPE) or 0)
    count = math.prod(tensor.integers(TensorField.DIMS))
    if dtype is None or not dtype.is_native or not 0 <= count <= most:
        return None
    if dtype.kind == "string":
        return tuple(tensor.texts(TensorField.STRING_DATA))
    fixed = (TensorField.RAW_DATA, TensorField.FLOAT_DATA, TensorField.DOUBLE_DATA)
    if len(data := b"".join(map(tensor.raw, fixed))) == count * dtype.numpy.itemsize:
        return tuple(np.frombuffer(data, dtype.numpy).tolist())
    varying = (TensorField.INT32_DATA, TensorField.INT64_DATA, TensorField.UINT64_DATA)
    integers = [value for field in varying for value in tensor.integers(field)]
    if dtype.name == "float16":  # Each is stored as its bits.
        integers = np.array(integers).astype(np.uint16).view(np.float16).tolist()
    return tuple(integers) if len(integers) == count else None


class Consumer(NamedTuple):
    node: WireNode
    position: int
    branches: Branches
    """The condition of each If around the node, and the value for which the node runs."""


class Wiring:
    """An index of a mapped file. Names that recur in different scopes are taken as one."""

    def __init__(self, model: Message) -> None:
        self._graph = graph = main_graph(model)
        self.inputs = {port.name: port for port in map(read_port, graph.children(GraphField.INPUT))}
        self.outputs = {info.text(1) for info in graph.children(GraphField.OUTPUT)}
        self.readers: defaultdict[str, list[Consumer]] = defaultdict(list)
        self.op_types: set[str] = set()
        self.formals: dict[str, list[str]] = {}
        """The inputs of each function."""
        self._makers: dict[str, WireNode] = {}
        self._stored: dict[str, Message] = {}
        self._shapes: dict[str, Shape | None] = {}
        self._add_graph(graph, (), 0)
        for function in model.children(ModelField.FUNCTIONS):
            self.formals[function.text(FunctionField.NAME)] = function.texts(FunctionField.INPUT)
            self._add_nodes(function.children(FunctionField.NODE), (), 0)

    def shape(self, name: str, steps: int = _MAX_STEPS) -> Shape | None:
        """Return a tensor's shape in the inputs' dimensions, if a few steps or the file's notes give it."""
        if name not in self._shapes and steps:
            self._shapes[name] = None  # A damaged graph may have a cycle.
            self._shapes[name] = self._derive_shape(name, steps - 1)
        return self._shapes.get(name)

    def constant(self, name: str) -> Values | None:
        name = self._origin(name, _KEEPS_CONSTANT)
        if tensor := self._tensor(name):
            return read_values(tensor, MAX_CONSTANT)
        node = self._makers.get(name)
        attributes = node.attributes.values() if node and node.op_type == "Constant" else ()
        return next(map(read_attribute, attributes), None)

    def source(self, name: str) -> str | None:
        """Return the input of the model that this tensor is, perhaps in another type or shape."""
        origin = self._origin(name, _KEEPS_CONSTANT)
        return origin if origin in self.inputs else None

    def is_table(self, name: str) -> bool:
        """Whether it is a stored tensor or an input, at the most converted or rearranged."""
        origin = self._origin(name, _KEEPS_TABLE)
        return origin in self.inputs or self._tensor(origin) is not None

    def _add_graph(self, graph: Message, branches: Branches, depth: int) -> None:
        check_nesting(depth)
        self._stored |= {tensor.text(TensorField.NAME): tensor for tensor in initializers(graph)}
        self._add_nodes(graph.children(GraphField.NODE), branches, depth)

    def _add_nodes(self, messages: Iterator[Message], branches: Branches, depth: int) -> None:
        for node in map(WireNode, messages):
            self.op_types.add(node.op_type)
            inputs = node.inputs
            for position, name in enumerate(inputs):
                self.readers[name].append(Consumer(node, position, branches))
            for name in node.outputs:
                self._makers[name] = node
            for name, attribute in node.attributes.items() if node.op_type in _HAS_BODIES else ():
                taken = [(condition, name == "then_branch") for condition in inputs if node.op_type == "If"]
                for body in attribute.children(AttributeField.GRAPH):
                    self._add_graph(body, (*branches, *taken), depth + 1)

    def _tensor(self, name: str) -> Message | None:
        return self._stored.get(name) or (self._makers[name].constant if name in self._makers else None)

    def _origin(self, name: str, through: frozenset[str]) -> str:
        for _ in range(_MAX_STEPS):
            if not ((node := self._makers.get(name)) and node.op_type in through and node.inputs):
                break
            name = node.inputs[0]
        return name

    @cached_property
    def _noted(self) -> dict[str, Message]:
        return {info.text(1): info for info in self._graph.children(GraphField.VALUE_INFO)}

    def _derive_shape(self, name: str, steps: int) -> Shape | None:
        if tensor := self._tensor(name):
            return tuple(tensor.integers(TensorField.DIMS))
        if port := self.inputs.get(name):
            return None if port.shape is None else named_shape(port)
        node = self._makers.get(name)
        shape = self._output_shape(node, steps) if node and node.outputs[0] == name else None
        return read_port(self._noted[name]).shape if shape is None and name in self._noted else shape

    def _output_shape(self, node: WireNode, steps: int) -> Shape | None:
        op_type, inputs = node.op_type, node.inputs

        def attribute(name: str) -> Values:
            return read_attribute(node.attributes[name]) if name in node.attributes else ()

        if op_type == "Reshape":
            sizes = self.constant(inputs[-1]) if inputs else None
            return sizes and _reshaped(self.shape(inputs[0], steps) if -1 in sizes else None, sizes)
        if op_type == "GatherBlockQuantized":  # Its table is packed, and does not tell the width.
            indices = self.shape(inputs[1], steps) if inputs[1:] else None
            return None if indices is None else (*indices, None)
        if op_type in ELEMENTWISE or op_type in ("MatMulNBits", "Transpose"):
            inputs = inputs[:1]
        elif not (op_type in BROADCASTING or op_type in ("Gather", "MatMul")):
            return None
        shapes = [shape for name in inputs if (shape := self.shape(name, steps)) is not None]
        if not inputs or len(shapes) < len(inputs):
            return None
        first, last = shapes[0], shapes[-1]
        if op_type == "Transpose":
            axes = range(len(first))
            order = attribute("perm") or axes[::-1]
            return tuple(first[axis] for axis in order) if all(axis in axes for axis in order) else None
        if op_type == "Gather":
            return None if any(attribute("axis")) else (*last, *first[1:])
        if op_type == "MatMul":
            return (*first[:-1], last[-1]) if len(last) == 2 else None
        if op_type == "MatMulNBits":
            return (*first[:-1], *attribute("N"))
        columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
        return tuple(map(_broadcast, columns))[::-1]


def _reshaped(before: Shape | None, sizes: Values) -> Shape:
    known = [size for size in sizes if isinstance(size, int) and size > 0]
    fixed = [size for size in before or () if isinstance(size, int)]
    can_divide = before is not None and len(fixed) == len(before) and len(known) == len(sizes) - 1
    rest = math.prod(fixed) // math.prod(known) if can_divide else None
    return tuple(size if size in known else rest for size in sizes)


def _broadcast(dims: tuple[Dim, ...]) -> Dim:
    others = [dim for dim in dims if dim != 1]
    return next((dim for dim in others if isinstance(dim, int)), others[0] if others else 1)
