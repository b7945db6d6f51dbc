"""Bringing a model into the one form that all graph code relies on.

Functions are inlined, nodes are in order and have names, and no name is used in two scopes. What
makes a model invalid, such as a cycle or a name used twice in one scope, stays for the engine to refuse.
"""

import heapq
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import onnx

from lar.graph.modules import METADATA_KEYS
from lar.graph.names import FreshNames
from lar.onnxfile.diagnosis import check_nesting


class FunctionCall(NamedTuple):
    node: str
    function: str


class Label(NamedTuple):
    """How the user's file knows a node or a tensor."""

    name: str
    calls: tuple[FunctionCall, ...] = ()
    """The calls that were inlined between its scope and it, outermost first."""


@dataclass
class Labels:
    """The labels of the nodes and tensors whose key is not simply their name, by key."""

    nodes: dict[str, Label] = field(default_factory=dict)
    tensors: dict[str, Label] = field(default_factory=dict)
    metadata: dict[str, Mapping[str, object]] = field(default_factory=dict)
    """What the exporter has noted of each node's module. The graph's copies are smaller without it."""


def normalize(model: onnx.ModelProto) -> tuple[onnx.ModelProto, Labels]:
    result = onnx.ModelProto(ir_version=max(model.ir_version, 4), metadata_props=model.metadata_props)
    opsets = opsets_of(model.opset_import)
    for function in model.functions:
        for domain, version in opsets_of(function.opset_import).items():
            opsets.setdefault(domain, version)
    for domain, version in opsets.items():
        result.opset_import.add(domain=domain, version=version)

    normalizer = _Normalizer(model.functions)
    normalizer.copy_graph(model.graph, result.graph, _Frame(ChainMap()))
    if model.ir_version < 4:
        # From IR version 4 on, being listed as an input would keep a weight from being folded.
        stored = {tensor.name for tensor in result.graph.initializer}
        for index in reversed(range(len(result.graph.input))):
            if result.graph.input[index].name in stored:
                del result.graph.input[index]
    return result, normalizer.labels


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Return each domain's version. As in the engine, `ai.onnx` is "", and the last of two imports counts."""
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}


def subgraphs(node: onnx.NodeProto) -> list[onnx.AttributeProto]:
    return [attribute for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph and its subgraphs. The innermost come first, as rebuilding a graph copies them."""
    for node in graph.node:
        for attribute in subgraphs(node):
            yield from all_graphs(attribute.g)
    yield graph


def weights(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    """Return a graph's initializers. A sparse one is named by its values."""
    return [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]


def stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Yield all tensors that may have external data, in subgraphs and attributes too."""
    yield from graph.initializer
    yield from _parts(graph.sparse_initializer)
    yield from _attribute_tensors(graph.node)


def model_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yield the `stored_tensors` of a model's graph and of its functions."""
    yield from stored_tensors(model.graph)
    for function in model.functions:
        yield from _attribute_tensors(function.node)


def _parts(sparse: Iterable[onnx.SparseTensorProto]) -> Iterator[onnx.TensorProto]:
    return (part for tensor in sparse for part in (tensor.values, tensor.indices))


def _attribute_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("g"):
            yield from stored_tensors(attribute.g)
        elif attribute.HasField("sparse_tensor"):
            yield from _parts([attribute.sparse_tensor])


@dataclass(frozen=True)
class _Frame:
    """The place in the user's file that the copying has reached."""

    keys: ChainMap[str, str]
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    calls: tuple[FunctionCall, ...] = ()
    call_prefix: str = ""
    """The prefix of the key of everything in a function."""
    place_prefix: str = ""
    """The prefix of the name that is made up for an unnamed node."""
    depth: int = 0
    metadata: Mapping[str, object] = field(default_factory=dict)
    """The metadata of the call or of the subgraph's node, for the nodes that have none of their own."""


class _Keys:
    """Hands out names that are unique in the whole model."""

    def __init__(self, labels: dict[str, Label]) -> None:
        self._labels = labels
        self._fresh = FreshNames(separator="#")

    def claim(self, wanted: str, label: Label) -> str:
        key = self._fresh(wanted)
        if label != (key, ()):
            self._labels[key] = label
        return key


class _Normalizer:
    def __init__(self, functions: Iterable[onnx.FunctionProto]) -> None:
        self.functions = {(f.domain, f.name, f.overload): f for f in functions}
        self.labels = Labels()
        self._tensor_keys, self._node_keys = _Keys(self.labels.tensors), _Keys(self.labels.nodes)

    def copy_graph(self, source: onnx.GraphProto, target: onnx.GraphProto, frame: _Frame) -> None:
        check_nesting(frame.depth)
        frame = replace(frame, keys=frame.keys.new_child())
        self._define(_defined_in(source), frame)
        target.name = source.name
        for part in ("input", "output", "value_info", "initializer", "sparse_initializer"):
            getattr(target, part).extend(getattr(source, part))
        for info in (*target.input, *target.output, *target.value_info):
            info.name = frame.keys.get(info.name, info.name)
            _mend_dimension_names(info)
        for tensor in weights(target):
            tensor.name = frame.keys.get(tensor.name, "")
        self._copy_nodes(source.node, target, frame)

    def _define(self, names: Iterable[str], frame: _Frame) -> None:
        local = frame.keys.maps[0]
        for name in names:
            if name and name not in local:
                local[name] = self._tensor_keys.claim(frame.call_prefix + name, Label(name, frame.calls))

    def _copy_nodes(self, nodes: Sequence[onnx.NodeProto], target: onnx.GraphProto, frame: _Frame) -> None:
        named = {
            name: self._node_keys.claim(frame.call_prefix + name, Label(name, frame.calls))
            for name in dict.fromkeys(node.name for node in nodes)
            if name
        }
        local, keys = frame.keys.maps[0], frame.keys
        for index, node in in_order(nodes):
            made_up = f"{frame.place_prefix}{node.op_type}_{index}"
            key = named.get(node.name) or self._node_keys.claim(made_up, Label(made_up, frame.calls))
            inputs = [local[name] if name in local else keys.get(name, name) for name in node.input]
            outputs = [local.get(name, "") for name in node.output]
            attributes = list(_resolve(node.attribute, frame.attributes))
            noted = node.metadata_props and {
                e.key: e.value for e in node.metadata_props if e.key in METADATA_KEYS
            }
            if metadata := noted or frame.metadata:
                self.labels.metadata[key] = metadata
            if function := self.functions.get((node.domain, node.op_type, node.overload)):
                inner = replace(
                    frame,
                    keys=ChainMap(),
                    attributes={a.name: a for a in (*function.attribute_proto, *attributes)},
                    calls=(*frame.calls, FunctionCall(node.name or made_up, function.name)),
                    call_prefix=f"{key}/",
                    place_prefix=f"{key}/",
                    metadata=metadata,
                )
                self._inline(function, inputs, outputs, target, inner)
                continue
            domain = "" if node.domain == "ai.onnx" else node.domain
            copy = target.node.add(
                name=key, op_type=node.op_type, domain=domain, input=inputs, output=outputs
            )
            for attribute in attributes:
                if attribute.HasField("g"):
                    place, depth = f"{key}/{attribute.name}/", frame.depth + 1
                    inner = replace(frame, calls=(), place_prefix=place, depth=depth, metadata=metadata)
                    self.copy_graph(
                        attribute.g, copy.attribute.add(name=attribute.name, type=attribute.type).g, inner
                    )
                else:
                    copy.attribute.append(attribute)

    def _inline(
        self,
        function: onnx.FunctionProto,
        inputs: list[str],
        outputs: list[str],
        target: onnx.GraphProto,
        frame: _Frame,
    ) -> None:
        frame.keys.update(dict.fromkeys(function.input, "") | dict(zip(function.input, inputs, strict=False)))
        results = [(formal, key) for formal, key in zip(function.output, outputs, strict=False) if key]
        for formal, key in results:
            frame.keys.setdefault(formal, key)
        self._define((name for node in function.node for name in node.output), frame)
        self._copy_nodes(function.node, target, frame)
        for formal, key in results:
            if frame.keys[formal] != key:  # It returns an argument, or one value twice.
                name = f"{frame.place_prefix}Identity"
                name = self._node_keys.claim(name, Label(name, frame.calls))
                target.node.add(name=name, op_type="Identity", input=[frame.keys[formal]], output=[key])


def _mend_dimension_names(info: onnx.ValueInfoProto) -> None:
    """Replace what is not UTF-8 in the names of dimensions.

    The engine runs a model in which these are not UTF-8, but protobuf hands them over as bytes.
    """
    for dim in info.type.tensor_type.shape.dim:
        if isinstance(name := cast(object, dim.dim_param), bytes):
            dim.dim_param = name.decode(errors="replace")


def _resolve(
    attributes: Iterable[onnx.AttributeProto], given: Mapping[str, onnx.AttributeProto]
) -> Iterator[onnx.AttributeProto]:
    """Replace references to a function's attributes with their values."""
    for attribute in attributes:
        if not attribute.ref_attr_name:
            yield attribute
        elif attribute.ref_attr_name in given:
            value = onnx.AttributeProto()
            value.CopyFrom(given[attribute.ref_attr_name])
            value.name = attribute.name
            yield value


def _defined_in(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (info.name for info in graph.input)
    yield from (tensor.name for tensor in weights(graph))
    yield from (name for node in graph.node for name in node.output)


def names_needed(node: onnx.NodeProto) -> set[str]:
    """Return the names of a node's inputs, and of what its subgraphs take from outside."""
    names = set(node.input)
    for attribute in subgraphs(node):
        body = attribute.g
        used = {info.name for info in body.output}.union(*map(names_needed, body.node))
        names |= used.difference(_defined_in(body))
    return names


def in_order(nodes: Sequence[onnx.NodeProto]) -> Iterator[tuple[int, onnx.NodeProto]]:
    """Yield (index, node) in the order of data flow, and otherwise in that of the file."""
    nodes = list(nodes)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    consumers = defaultdict(list)
    waiting = []
    for index, node in enumerate(nodes):
        needed = {producers[name] for name in names_needed(node) if name in producers}
        waiting.append(len(needed))
        for producer in needed:
            consumers[producer].append(index)
    ready = [index for index, count in enumerate(waiting) if not count]
    while ready:
        index = heapq.heappop(ready)
        yield index, nodes[index]
        for consumer in consumers[index]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    yield from ((index, node) for index, node in enumerate(nodes) if waiting[index])
