"""A model made of some of a graph's nodes."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from lar.graph.inference import type_proto
from lar.graph.normalize import stored_tensors
from lar.graph.structure import Graph, Node, Tensor
from lar.graph.weights import embed
from lar.tensors import DTYPES, Array, Port, Value


def extract(
    graph: Graph,
    nodes: Sequence[Node],
    inputs: Mapping[Tensor, Value],
    outputs: Iterable[Tensor],
    *,
    is_sized: bool,
) -> onnx.ModelProto:
    """Return a model of the nodes, with the weights and constants that they need, under their keys.

    They may come from any scope. `inputs` must hold all else that they need: the values settle the ranks, the
    sizes too if `is_sized`, and any type that is not known. Large weights stay in `graph.data_folder`.
    """
    model = onnx.ModelProto(ir_version=graph.proto.ir_version, opset_import=graph.proto.opset_import)
    target, outputs = model.graph, list(outputs)
    target.name = "part"
    needed = dict.fromkeys([*(tensor for node in nodes for tensor in node.needs), *outputs])
    for tensor in (tensor for tensor in needed if tensor.is_fixed and tensor not in inputs):
        if tensor.producer:
            target.node.append(tensor.producer.proto)
        elif sparse := [s for s in tensor.scope.proto.sparse_initializer if s.values.name == tensor.key]:
            target.sparse_initializer.extend(sparse)
        elif tensor.stored:
            target.initializer.append(tensor.stored)
    target.node.extend(node.proto for node in nodes)
    target.input.extend(_declare(tensor, value, is_sized) for tensor, value in inputs.items())
    target.output.extend(map(_declare_type, outputs))
    return model


def cut_out(
    graph: Graph, nodes: Sequence[Node], outputs: Iterable[Tensor], ports: Mapping[str, Port]
) -> onnx.ModelProto:
    """Return what `extract` does, for nodes of the main graph and any inputs that the whole model takes.

    What other nodes compute is declared by its port, and the model's own inputs as they are.
    """
    outputs, nodes = list(outputs), [node for node in nodes if node.op_type != "Constant"]
    model = extract(graph, nodes, {}, outputs, is_sized=False)
    declared = {info.name: info for info in graph.proto.graph.input}
    made = {tensor.key for node in nodes for tensor in node.outputs}
    for tensor in dict.fromkeys([*(tensor for node in nodes for tensor in node.needs), *outputs]):
        if tensor.key in declared:
            model.graph.input.append(declared[tensor.key])
        elif not tensor.is_fixed and tensor.key not in made:
            model.graph.input.append(_declare_port(tensor, ports.get(tensor.key)))
    inner = made - {tensor.key for tensor in outputs}
    model.graph.value_info.extend(info for info in graph.proto.graph.value_info if info.name in inner)
    return model


def embed_weights(model: onnx.ModelProto, graph: Graph) -> int:
    """Make a model from `extract` stand alone. Return the bytes that this adds."""
    folder = graph.data_folder or Path()
    return sum(embed(stored, folder.joinpath) for stored in stored_tensors(model.graph))


def declare_value(name: str, value: Value) -> onnx.ValueInfoProto:
    """Declare a tensor of the value's type, and of any shape."""
    return onnx.helper.make_tensor_value_info(name, _type_code(np.asarray(value)), None)


def _type_code(array: Array) -> int:
    return DTYPES["string" if array.dtype == object else array.dtype.name].code


def _declare(tensor: Tensor, value: Value, is_sized: bool) -> onnx.ValueInfoProto:
    if isinstance(value, np.ndarray) and not (tensor.type and tensor.type.containers):
        shape = value.shape if is_sized else [None] * value.ndim
        return onnx.helper.make_tensor_value_info(tensor.key, _type_code(value), shape)
    return _declare_type(tensor)


def _declare_port(tensor: Tensor, port: Port | None) -> onnx.ValueInfoProto:
    if port and port.dtype and port.shape is not None and not port.containers:
        return onnx.helper.make_tensor_value_info(tensor.key, port.dtype.code, port.shape)
    return _declare_type(tensor)


def _declare_type(tensor: Tensor) -> onnx.ValueInfoProto:
    return onnx.ValueInfoProto(name=tensor.key, type=type_proto(tensor.type) if tensor.type else None)
