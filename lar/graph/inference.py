"""The type of every value in a normalised model."""

from collections.abc import Iterator
from contextlib import suppress

import onnx

from lar.engine import Engine
from lar.errors import EngineError
from lar.graph.normalize import all_graphs, subgraphs, weights
from lar.graph.protos import INFERENCE_ERRORS
from lar.onnxfile.outline import read_type
from lar.tensors import DTYPES, Port
from lar.wire import Message


def infer_types(model: onnx.ModelProto, engine: Engine) -> dict[str, Port]:
    """Return the type of each value, by its name.

    onnx infers what it can. The engine, which knows contrib and custom operators, does the rest.
    """
    with suppress(*INFERENCE_ERRORS):
        model = onnx.shape_inference.infer_shapes(model)
    types = dict(_declared_types(model.graph))
    remainder = _Remainder(model, types)
    if remainder.graph.output:
        with suppress(EngineError):  # Whoever needs one of these types says that it is unknown.
            types |= {port.name: port for port in engine.output_types(remainder.model.SerializeToString())}
    types |= {key: types[twin] for key, twin in remainder.twins.items() if twin in types}
    return {key: port for key, port in types.items() if port.dtype or port.containers}


def _declared_types(graph: onnx.GraphProto) -> Iterator[tuple[str, Port]]:
    plain = {dtype.code: Port("", dtype, None) for dtype in DTYPES.values()}
    for scope in all_graphs(graph):
        for info in (*scope.input, *scope.value_info, *scope.output):
            port = plain.get(info.type.tensor_type.elem_type)
            port = port or read_type(info.name, Message(info.type.SerializeToString()))
            if port.dtype:
                yield info.name, port
        for stored in weights(scope):
            if port := plain.get(stored.data_type):
                yield stored.name, port


class _Remainder:
    """The nodes whose outputs have no type yet, from all scopes, as one flat model without shapes.

    The engine tells the types of a main graph's outputs only. What enters or leaves a subgraph has
    the type of its twin on the other side.
    """

    def __init__(self, model: onnx.ModelProto, types: dict[str, Port]) -> None:
        self.model = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
        self.graph = self.model.graph
        self.graph.name = "types"
        self.twins: dict[str, str] = {}
        self._types = types
        self._defined: set[str] = set()
        self._add_nodes(model.graph)

    def _add_nodes(self, graph: onnx.GraphProto) -> None:
        for node in graph.node:
            if bodies := subgraphs(node):
                for attribute in bodies:
                    self._add_body(node, attribute.g)
            elif any(key and key not in self._types for key in node.output):
                self._add_node(node)

    def _add_body(self, node: onnx.NodeProto, body: onnx.GraphProto) -> None:
        arguments, results = [info.name for info in body.input], [info.name for info in body.output]
        inputs = list(node.input)
        if node.op_type == "Loop":
            for key, dtype in zip(arguments, ("int64", "bool"), strict=False):
                self._types[key] = Port("", DTYPES[dtype], None)
            results = results[1:]
        elif node.op_type == "Scan":
            inputs = inputs[len(inputs) - len(arguments) :]
        elif node.op_type != "If":
            inputs = results = []
        self._pair(arguments, inputs)
        self._add_nodes(body)
        self._pair(list(node.output), results)

    def _pair(self, keys: list[str], twins: list[str]) -> None:
        for key, twin in zip(keys, twins, strict=False):
            if key and key not in self._types:
                self.twins.setdefault(key, self.twins.get(twin, twin))

    def _add_node(self, node: onnx.NodeProto) -> None:
        inputs = [self.twins.get(key, key) for key in node.input]
        fresh = [key for key in dict.fromkeys(inputs) if key and key not in self._defined]
        if not all(key in self._types for key in fresh):
            return
        for key in fresh:
            self.graph.input.add(name=key, type=type_proto(self._types[key]))
        outputs = list(filter(None, node.output))
        self.graph.node.append(node)
        self.graph.node[-1].input[:] = inputs
        self.graph.output.extend(onnx.ValueInfoProto(name=key) for key in outputs)
        self._defined.update(fresh, outputs)


def type_proto(port: Port) -> onnx.TypeProto:
    declared = onnx.helper.make_tensor_type_proto(port.dtype.code if port.dtype else 0, None)
    for container in reversed(port.containers):
        if container == "sequence":
            declared = onnx.helper.make_sequence_type_proto(declared)
        elif container == "optional":
            declared = onnx.helper.make_optional_type_proto(declared)
        elif container == "map" and port.key:
            declared = onnx.helper.make_map_type_proto(port.key.code, declared)
    return declared
