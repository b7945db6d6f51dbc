"""Taking a model into onnx-ir and back, with all that onnx-ir would lose or add on the way."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from lar.graph.normalize import subgraphs
from lar.graph.protos import Body, all_nodes, graphs
from lar.remedies.tools.inferred import with_inferred_shapes
from lar.remedies.tools.ir_graphs import values_of
from lar.remedies.working_copy import WorkingCopy

HELD = "lar.held"
"""The domain of the nodes that stand for sparse tensors, which onnx-ir cannot hold."""


class AsWritten(NamedTuple):
    """A graph or a function of the file, with what was inferred of each value that it annotates."""

    proto: Body
    inferred: dict[str | None, tuple[ir.TypeProtocol | None, ir.Shape | None]]


class RoundTrip:
    """One model's way into onnx-ir and back."""

    def __init__(self, copy: WorkingCopy) -> None:
        self._written = written = copy.proto
        inferred = with_inferred_shapes(written, copy.engine, copy.input_sets)
        _hold_sparse_tensors(inferred)
        _forget_maps(inferred)
        self.model = model = ir.serde.deserialize_model(inferred)
        self._scopes = {
            id(graph): (graph, AsWritten(proto, _forms(graph) if proto.value_info else {}))
            for graph, proto in _side_by_side(model, written)
        }
        self._defaults: dict[ir.Value, ir.TensorProtocol | None] = {}
        for graph, _ in self._scopes.values():
            self._set_constants(graph)
        model.ir_version = max(model.ir_version, 4)

    def to_proto(self) -> onnx.ModelProto:
        """Return the edited model, with the file's annotations for the values that are as they were."""
        main = self.model.graph
        for value, tensor in self._defaults.items():
            if value.is_graph_input():
                value.const_value = tensor
                main.register_initializer(value)
        for graph in (main, *(function.graph for function in self.model.functions.values())):
            graph.sort()
        proto = ir.serde.serialize_model(self.model)
        for graph, edited in _side_by_side(self.model, proto):
            _, written = self._scopes.get(id(graph), (None, None))
            _restore_annotations(graph, edited, written)
        _release_sparse_tensors(proto)
        listed = {info.name for info in proto.graph.input}
        sparse = self._written.graph.sparse_initializer
        proto.graph.sparse_initializer.extend(each for each in sparse if each.values.name in listed)
        proto.training_info.extend(self._written.training_info)
        return proto

    def _set_constants(self, graph: ir.Graph) -> None:
        """Give a `const_value` to the values that are fixed, and to no others."""
        if self.model.ir_version < 4:  # Until then every weight had to be listed, and none could be fed.
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
        for value in graph.inputs if graph is self.model.graph else ():
            if value.is_initializer():
                self._defaults[value] = value.const_value
                del graph.initializers[value.name or ""]
                value.const_value = None
        for node in graph:
            if node.op_type == "Constant" and not node.domain:
                with suppress(ValueError):  # It refers to an attribute of its function.
                    node.outputs[0].const_value = ir.convenience.get_const_tensor(node.outputs[0], True)


def _forms(graph: ir.Graph) -> dict[str | None, tuple[ir.TypeProtocol | None, ir.Shape | None]]:
    return {value.name: (value.type, value.shape) for value in values_of(graph)}


def _side_by_side(model: ir.Model, proto: onnx.ModelProto) -> Iterator[tuple[ir.Graph, Body]]:
    """Yield each graph with its message. They go by their places, as their names may repeat."""
    pairs: list[tuple[ir.Graph, Body]] = [(model.graph, proto.graph)]
    for function in proto.functions:
        pairs.append((model.functions[function.domain, function.name, function.overload].graph, function))
    for graph, scope in pairs:
        # The nodes for sparse initializers come last, and the file lacks them.
        for node, message in zip(graph, scope.node, strict=False):
            pairs += ((node.attributes[body.name].value, body.g) for body in subgraphs(message))
        yield graph, scope


def _restore_annotations(graph: ir.Graph, edited: Body, written: AsWritten | None) -> None:
    """Replace what inference has found by what the file says."""
    del edited.value_info[:]
    if written is None:
        return
    if written.inferred:
        now = _forms(graph)
        kept = (info for info in written.proto.value_info if info.name in now)
        edited.value_info.extend(info for info in kept if now[info.name] == written.inferred.get(info.name))
    if isinstance(edited, onnx.GraphProto) and isinstance(written.proto, onnx.GraphProto):
        for found, declared in ((edited.input, written.proto.input), (edited.output, written.proto.output)):
            ports = {info.name: info for info in declared}
            for info in (info for info in found if info.name in ports):
                info.CopyFrom(ports[info.name])


def _forget_maps(model: onnx.ModelProto) -> None:
    """Clear the types of maps, which onnx-ir cannot hold. The ports get theirs back from the file."""
    for info in (
        info for graph in graphs(model) for info in (*graph.input, *graph.value_info, *graph.output)
    ):
        if info.type.HasField("map_type") or info.type.sequence_type.elem_type.HasField("map_type"):
            info.ClearField("type")


def _hold_sparse_tensors(model: onnx.ModelProto) -> None:
    for node in all_nodes(model):
        if node.op_type == "Constant" and any(each.HasField("sparse_tensor") for each in node.attribute):
            node.CopyFrom(_held("Constant", node.output[0], node))
    for graph in graphs(model):
        listed = {info.name for info in graph.input}
        sparse = [each for each in graph.sparse_initializer if each.values.name not in listed]
        graph.node.extend(_held("Initializer", each.values.name, each) for each in sparse)


def _held(kind: str, name: str, message: Any) -> onnx.NodeProto:
    content = message.SerializeToString().hex()
    return onnx.helper.make_node(f"Sparse{kind}", [], [name], domain=HELD, content=content)


def _release_sparse_tensors(model: onnx.ModelProto) -> None:
    for node in all_nodes(model):
        if (node.domain, node.op_type) == (HELD, "SparseConstant"):
            name = node.output[0]
            node.ParseFromString(bytes.fromhex(node.attribute[0].s.decode()))
            node.output[0] = name
    for graph in graphs(model):
        for index in reversed([index for index, node in enumerate(graph.node) if node.domain == HELD]):
            node, sparse = graph.node[index], graph.sparse_initializer.add()
            sparse.ParseFromString(bytes.fromhex(node.attribute[0].s.decode()))
            sparse.values.name = node.output[0]
            del graph.node[index]
