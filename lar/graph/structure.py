"""A normalised ONNX model, indexed by scope, node and tensor.

The protobuf messages are the one representation of a graph. These classes only find things in
them, and remember the names that the user knows them by.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from lar import text
from lar.engine import Engine, Source
from lar.errors import ModelError
from lar.graph.device_use import DeviceUse
from lar.graph.fused import fused_away
from lar.graph.inference import infer_types
from lar.graph.modules import ModuleInfo, first_call_of, from_metadata, from_path
from lar.graph.normalize import FunctionCall, Label, Labels, normalize, subgraphs, weights
from lar.graph.protos import opset_of
from lar.graph.ranks import least_ranks
from lar.graph.strict import COPYING_OPS, STORE_PREFIX, StrictFloat16
from lar.graph.weights import read_chunks
from lar.onnxfile.facts import RANDOM_OPS
from lar.stash import Stash
from lar.tensors import Array, DType, Port

Kind = Literal["input", "weight", "constant", "computed", "argument"]

FILES_KEY = "lar.files"
"""This key in a model's metadata says that each If of the main graph holds a file, and has its name."""

# For each kind of dropout, the input that can switch it to training.
_TRAINING_INPUT = {"Dropout": 2, "BitmaskDropout": 2, "BiasDropout": 4}


@dataclass(eq=False, repr=False, slots=True)
class Tensor:
    """A named value. It may also be a sequence, a map or an optional: see `type`."""

    key: str
    """Unique in the whole model; its name in the protos."""
    name: str
    """The tensor's name in the user's file."""
    label: str
    """The tensor's name, after the calls that lead to it if it is in a function."""
    kind: Kind
    """A constant comes from a Constant node. An argument is an input of a subgraph."""
    scope: Scope
    producer: Node | None = None
    stored: onnx.TensorProto | None = None
    """A weight's data."""
    consumers: list[Node] = field(default_factory=list)
    origin: Tensor | None = None
    """For an optimised graph's tensor, the user's one with its values, perhaps in another layout or type."""
    is_internal: bool = False
    """Whether it is a converted copy of another tensor, or a step within one of the user's nodes.

    Only the optimised graph has such tensors.
    """
    is_blocked: bool = False
    """Whether its channels lie in blocks, padded to a whole block.

    Only the optimised graph has such tensors.
    """

    @property
    def is_fixed(self) -> bool:
        return self.kind in ("weight", "constant")

    @property
    def has_unset_rows(self) -> bool:
        """Whether it is a cache with a sliding window, whose unused rows hold whatever was in memory."""
        return any(
            self in (*node.inputs[3:5], *node.outputs[1:3])
            for node in (self.producer, *self.consumers)
            if node and node.attribute("sliding_window_cache")
        )

    @property
    def type(self) -> Port | None:
        """The tensor's type without a shape, or None if neither onnx nor the engine can tell."""
        return self.scope.graph.types.get(self.key)

    @property
    def port(self) -> Port:
        """A port with the tensor's key and type, even if the type is unknown."""
        return replace(self.type or Port("", None, None), name=self.key, shape=None)

    @property
    def stored_shape(self) -> tuple[int, ...] | None:
        """The shape of a weight or a constant, and None for any other tensor."""
        value: Any = self.stored
        if self.kind == "constant" and self.producer:
            value = onnx.helper.get_attribute_value(self.producer.proto.attribute[0])
        return None if value is None else tuple(value.dims if hasattr(value, "dims") else np.shape(value))

    @property
    def dtype(self) -> DType | None:
        """The element type, or None unless the value is known to be a plain tensor."""
        declared = self.type
        return declared.dtype if declared and not declared.containers else None

    @property
    def module(self) -> ModuleInfo | None:
        """The module of the node that computes the tensor in the user's file."""
        node = (self.origin or self).producer
        return node.module if node else None

    @property
    def names(self) -> list[str]:
        """What a pattern can select the tensor by: its name, its label and its module."""
        return [self.name, self.label, *([self.module.name] if self.module else [])]

    @property
    def main_position(self) -> int:
        """The position of the main graph's node that computes the tensor, or -1 if there is none.

        The node may compute it in a subgraph.
        """
        scopes = self.scope.chain()
        node = scopes[0].owner if scopes else self.producer
        return node.position if node else -1

    @property
    def least_rank(self) -> int:
        """A rank that the tensor is sure to have at least."""
        return max(0, self.scope.graph.least_ranks.get(self, 0))

    @property
    def is_float(self) -> bool:
        return (dtype := self.dtype) is not None and dtype.kind == "float"

    @property
    def loops(self) -> list[Scope]:
        """The bodies of the Loops and Scans around the tensor, outermost first."""
        return [scope for scope in self.scope.chain() if scope.repeats]

    def place(self, trips: Sequence[int] = ()) -> list[str]:
        """Return the subgraphs and functions that the tensor is in, outermost first."""
        return self.producer.place(trips) if self.producer else self.scope.place(trips)


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """An operator of the user's file, or a kernel of the optimised graph."""

    proto: onnx.NodeProto
    key: str
    """Unique in the whole model; its name in the protos."""
    name: str
    """The node's name in the user's file. An unnamed node is called by its type and its index there."""
    op_type: str
    scope: Scope
    position: int
    """The node's position in its scope's order of execution."""
    calls: tuple[FunctionCall, ...]
    inputs: list[Tensor | None] = field(default_factory=list)
    """An optional input that is left out is None."""
    outputs: list[Tensor] = field(default_factory=list)
    bodies: list[Scope] = field(default_factory=list)
    sources: Sequence[Node] = ()
    """For a kernel of the optimised graph, the user's nodes whose work it does."""
    only_converts: bool = False
    """Whether the engine added it to change a tensor's layout, precision or device."""
    meta: Stash = field(default_factory=Stash, kw_only=True)
    """What features note of the node. A rewrite of the graph keeps that."""

    @property
    def names(self) -> list[str]:
        """The names of the calls that the node was inlined from, and then its own."""
        return [*(call.node for call in self.calls), self.name]

    @property
    def module(self) -> ModuleInfo | None:
        """The node's PyTorch module, by the exporter's metadata or else by the node's name."""
        return self.scope.graph._modules.get(self)

    @property
    def source_names(self) -> list[str]:
        return list(dict.fromkeys(name for node in self.sources for name in node.names))

    def describe_kernel(self) -> str:
        return f"{self.name} ({self.op_type}), for {text.listing(self.source_names) or 'no node'}"

    @property
    def needs(self) -> list[Tensor]:
        """The node's inputs, and the tensors that its subgraphs take from outside."""
        found = list(filter(None, self.inputs))
        for body in self.bodies:
            used = (*(tensor for node in body.nodes for tensor in node.needs), *body.outputs)
            found += (tensor for tensor in used if tensor.scope is not body)
        return list(dict.fromkeys(found))

    def attribute(self, name: str, default: Any = None) -> Any:
        found = (onnx.helper.get_attribute_value(a) for a in self.proto.attribute if a.name == name)
        return next(found, default)

    @property
    def is_random(self) -> bool:
        if (position := _TRAINING_INPUT.get(self.op_type)) is None:
            return self.op_type in RANDOM_OPS
        training = self.inputs[position] if position < len(self.inputs) else None
        if training is None or not training.is_fixed:
            return training is not None
        return any(chunk.any() for chunk in read_stored(training))

    def place(self, trips: Sequence[int] = ()) -> list[str]:
        return [*self.scope.place(trips), *(f"function {c.function}, called by {c.node}" for c in self.calls)]


@dataclass(eq=False, repr=False, slots=True)
class Scope:
    """The main graph, or a subgraph."""

    proto: onnx.GraphProto
    graph: Graph
    owner: Node | None
    attribute: str
    given: list[Tensor] = field(default_factory=list)
    """The scope's inputs and weights."""
    nodes: list[Node] = field(default_factory=list)

    @property
    def outputs(self) -> list[Tensor]:
        tensors = self.graph.tensors
        return [tensors[info.name] for info in self.proto.output if info.name in tensors]

    @property
    def repeats(self) -> bool:
        return self.owner is not None and self.owner.op_type in ("Loop", "Scan")

    def chain(self) -> list[Scope]:
        """Return the subgraphs that lead here, outermost first."""
        return [*self.owner.scope.chain(), self] if self.owner else []

    def place(self, trips: Sequence[int] = ()) -> list[str]:
        """Return the way here, in words. `trips` has a number for each Loop or Scan on it, or is empty."""
        if self.owner is None:
            return []
        if self.owner.scope.owner is None and self.graph.joins_files:
            return [self.owner.name]
        here = f"{self.attribute} of {self.owner.name} ({self.owner.op_type})"
        if self.repeats and trips:
            return [*self.owner.place(trips[:-1]), f"{here}, trip {trips[-1]}"]
        return [*self.owner.place(trips), here]


class Graph:
    """A model's nodes and tensors. Change it only through `GraphModel.apply` or `GraphModel.edit`."""

    def __init__(
        self, proto: onnx.ModelProto, labels: Labels, data_folder: Path | None, engine: Engine
    ) -> None:
        self.proto = proto
        self.data_folder = data_folder
        """What the locations of external data, which all large weights have, are relative to."""
        self.engine = engine
        self.nodes: list[Node] = []
        """The nodes of all scopes. Each comes before those of its subgraphs."""
        self.tensors: dict[str, Tensor] = {}
        """The tensors of all scopes, by key."""
        self._labels = labels
        self._is_deployed_optimized = engine.optimization != "none"
        self.device_use = DeviceUse()
        self.main = self._index(proto.graph, None, "")

    @cached_property
    def types(self) -> dict[str, Port]:
        return infer_types(self.proto, self.engine)

    @cached_property
    def least_ranks(self) -> dict[Tensor, int]:
        stored = {key: tensor.stored for key, tensor in self.tensors.items() if tensor.stored}
        ranks = least_ranks(self.proto.graph, stored, (node.proto for node in self.nodes))
        return {self.tensors[key]: rank for key, rank in ranks.items()}

    @cached_property
    def is_random(self) -> bool:
        return any(node.is_random for node in self.nodes)

    @cached_property
    def joins_files(self) -> bool:
        return any(entry.key == FILES_KEY for entry in self.proto.metadata_props)

    @cached_property
    def unrounded(self) -> set[str]:
        """The keys of the float16 tensors that the CPU may hand on as float32."""
        if any(node.key.startswith(STORE_PREFIX) for node in self.nodes):
            return set()  # The engine has made this graph of a strict one.
        return {
            tensor.key
            for node in self.nodes
            if node.proto.domain or node.op_type not in COPYING_OPS
            for tensor in node.outputs
            # An output that nothing reads is stored anyway, and may have to share its buffer with an input.
            if tensor.dtype and tensor.dtype.name == "float16" and (tensor.consumers or node.scope.owner)
        }

    @cached_property
    def never_stored(self) -> set[str]:
        """The keys of the float16 tensors that stay within a kernel when a device runs the model."""
        if self.engine.strict_float16 or not (self._is_deployed_optimized and self.unrounded):
            return set()
        return self.unrounded & fused_away(self.proto)

    @cached_property
    def _modules(self) -> dict[Node, ModuleInfo]:
        stored = {tensor.name.rpartition(".")[0] for tensor in self.main.given}
        found, seen = dict[Node, ModuleInfo](), set[str]()
        for node in self.nodes:
            noted = self._labels.metadata.get(node.key)
            owner, name = node.scope.owner, node.names[0]
            if owner and not noted and name.startswith(f"{owner.key}/{node.scope.attribute}/"):
                name = owner.names[0] if owner in found else ""  # lar has made up that path.
            if module := (noted and from_metadata(noted)) or from_path(name):
                # A module that has weights under its own name is no further call of another.
                may_repeat = module.is_from_path and module.name not in stored
                first = may_repeat and first_call_of(module.name, seen)
                found[node] = module._replace(name=first) if first else module
                seen.add(module.name)
        return found

    @property
    def opset(self) -> int:
        return opset_of(self.proto.opset_import)

    def source(self, proto: onnx.ModelProto | None = None) -> Source:
        """Return this model, or one that shares its weights, in the form that the engine takes.

        The CPU will store its float16 tensors as a device does. What is to be timed takes `timed_source`.
        """
        proto = proto or self.proto
        if self.engine.device.is_cpu and (rounded := self.unrounded - self.never_stored):
            proto = copy.deepcopy(proto)
            StrictFloat16(rounded, self.tensors).rewrite(proto)
        return Source(proto.SerializeToString(), self.data_folder)

    def timed_source(self, proto: onnx.ModelProto | None = None) -> Source:
        """Return what `source` does, but leave float16 to the engine unless that has `strict_float16`."""
        if self.engine.strict_float16:
            return self.source(proto)
        return Source((proto or self.proto).SerializeToString(), self.data_folder)

    def copy_proto(self) -> onnx.ModelProto:
        return copy.deepcopy(self.proto)

    def revised(
        self, proto: onnx.ModelProto, engine: Engine | None = None, stand_ins: Mapping[str, str] = {}
    ) -> Graph:
        """Return the graph of an edited copy of `proto`.

        `stand_ins` has, for an added node, the key of the node whose name it is to go by.
        """
        proto, labels = normalize(proto)
        labels.nodes |= self._labels.nodes
        labels.nodes |= {added: self._labels.nodes.get(key) or Label(key) for added, key in stand_ins.items()}
        labels.tensors |= self._labels.tensors
        labels.metadata |= (noted := self._labels.metadata)
        labels.metadata |= {added: noted[key] for added, key in stand_ins.items() if key in noted}
        revised = Graph(proto, labels, self.data_folder, engine or self.engine)
        revised._is_deployed_optimized = self._is_deployed_optimized
        nodes = {node.key: node for node in revised.nodes}
        for old in (old for old in self.nodes if old.key in nodes):
            for key in old.meta:
                note = old.meta[key]
                nodes[old.key].meta[key] = nodes.get(note.key) if isinstance(note, Node) else note
        return revised

    def _index(self, proto: onnx.GraphProto, owner: Node | None, attribute: str) -> Scope:
        scope = Scope(proto, self, owner, attribute)
        initializers = {stored.name: stored for stored in weights(proto)}
        for info in proto.input:
            if info.name not in initializers:
                scope.given.append(self._add(info.name, "argument" if owner else "input", scope))
        for key, stored in initializers.items():
            scope.given.append(self._add(key, "weight", scope, stored=stored))

        for position, message in enumerate(proto.node):
            name, calls = self._labels.nodes.get(message.name) or Label(message.name)
            node = Node(message, message.name, name, message.op_type, scope, position, calls)
            scope.nodes.append(node)
            self.nodes.append(node)
            node.inputs = [self.tensors.get(key) for key in message.input]
            for tensor in filter(None, node.inputs):
                tensor.consumers.append(node)
            node.bodies = [self._index(body.g, node, body.name) for body in subgraphs(message)]
            kind: Kind = "constant" if node.op_type == "Constant" else "computed"
            node.outputs = [self._add(key, kind, scope, producer=node) for key in message.output if key]
        return scope

    def _add(self, key: str, kind: Kind, scope: Scope, **fields: Any) -> Tensor:
        name, calls = self._labels.tensors.get(key) or Label(key)
        is_inlined = bool(calls) or not key.startswith(name)
        self.tensors[key] = Tensor(key, name, key if is_inlined else name, kind, scope, **fields)
        return self.tensors[key]


def read_stored(tensor: Tensor) -> Iterator[Array]:
    """Yield a weight's or a constant's elements in flat chunks, so that its size costs no memory.

    Of a sparse one, only the stored elements are read.
    """
    stored = tensor.stored
    if stored is None:
        assert tensor.kind == "constant" and tensor.producer
        value = onnx.helper.get_attribute_value(tensor.producer.proto.attribute[0])
        if not isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            yield np.array(value, tensor.dtype.numpy if tensor.dtype else None).ravel()
            return
        stored = value.values if isinstance(value, onnx.SparseTensorProto) else value
    try:
        yield from read_chunks(stored, tensor.scope.graph.data_folder or Path())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read the weight {tensor.name}: {error}") from error
