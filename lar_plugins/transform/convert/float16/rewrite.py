"""Writing a graph with some of its nodes in float16, and with casts only where the two precisions meet."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx
from onnx import helper

from lar.experiment.drafts import WeightStore, read_weight
from lar.experiment.float16_roles import INDIFFERENT, is_float32
from lar.experiment.ranges import MASK_VALUE
from lar.graph import Node, Scope, Tensor
from lar.graph.names import FreshNames
from lar.graph.normalize import subgraphs
from lar_plugins.transform.convert.float16.plan import Float16Plan

FLOAT, FLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16

Versions = ChainMap[tuple[Tensor, bool], str]
"""The name under which a scope has a tensor in float16 (True) or in float32."""


class Float16Writer:
    """Tensors keep their names. The inputs and outputs of each graph and subgraph keep their types too."""

    def __init__(self, plan: Float16Plan, store: WeightStore) -> None:
        self._plan, self._store = plan, store
        self._weights: dict[Tensor, onnx.TensorProto] = {}

    def write(self, converted: Collection[Node], narrow: Mapping[Node, Collection[int]]) -> onnx.ModelProto:
        """Return a draft. `narrow` has the positions of weights that other nodes may store in float16."""
        graph, self._narrow = self._plan.graph, narrow
        self._forms = {node: form for node, form in self._plan.forms.items() if node in converted}
        self._halves = {tensor for form in self._forms.values() for tensor in form.outputs}
        self._halves.update(filter(self._is_stored_as_half, self._plan.stored))
        self._fresh = FreshNames([*graph.tensors, *(node.key for node in graph.nodes)])
        model = graph.copy_proto()
        self._write_scope(graph.main, model.graph, ChainMap())
        if not graph.opset:  # A model of ai.onnx.ml alone has had no use for a Cast.
            model.opset_import.add(domain="", version=13)
        return model

    def _is_stored_as_half(self, tensor: Tensor) -> bool:
        """Return whether a weight is stored as float16.

        A weight that any node needs in float32 stays so, and the engine casts it once for the others.
        """
        proto = tensor.scope.proto
        listed = [info.name for info in (*proto.input, *proto.output)]
        listed += (sparse.values.name for sparse in proto.sparse_initializer)
        if tensor.producer and tensor.producer.attribute("sparse_value"):
            return False
        wishes = [
            position in self._narrow.get(node, ())
            or (node in self._forms and (position in self._forms[node].inputs or node.op_type == "Cast"))
            for node in tensor.consumers
            for position, given in enumerate(node.inputs)
            if given is tensor and node.op_type not in ("Shape", "Size")
        ]
        return bool(wishes) and all(wishes) and tensor.key not in listed

    def _write_scope(self, scope: Scope, copy: onnx.GraphProto, outer: Versions) -> None:
        versions, results, written = outer.new_child(), set(scope.outputs), onnx.GraphProto()
        for stored in copy.initializer:
            if (tensor := scope.graph.tensors[stored.name]) in self._halves:
                stored.CopyFrom(self._as_half(tensor))
        for node, message in zip(scope.nodes, copy.node, strict=True):
            for position, given in enumerate(node.inputs):
                if given and is_float32(given):
                    is_half = self._takes_half(node, position, given)
                    message.input[position] = self._version(given, is_half, versions, written)
            for body, attribute in zip(node.bodies, subgraphs(message), strict=True):
                self._write_scope(body, attribute.g, versions)
            self._retype(node, message)
            leaving = [tensor for tensor in node.outputs if tensor in self._halves and tensor in results]
            for tensor in leaving:
                versions[tensor, True], versions[tensor, False] = self._name(tensor, "float16"), tensor.key
                message.output[list(message.output).index(tensor.key)] = versions[tensor, True]
            written.node.append(message)
            written.node.extend(self._cast(t, versions[t, True], t.key, FLOAT) for t in leaving)
        del copy.node[:]
        copy.node.extend(written.node)
        for info in copy.value_info:
            if (declared := scope.graph.tensors.get(info.name)) in self._halves and declared not in results:
                info.type.tensor_type.elem_type = FLOAT16

    def _takes_half(self, node: Node, position: int, tensor: Tensor) -> bool:
        if node.op_type in INDIFFERENT and not (node in self._forms and tensor in self._plan.masks):
            return tensor in self._halves
        return node in self._forms and (position in self._forms[node].inputs or node.op_type == "Cast")

    def _retype(self, node: Node, message: onnx.NodeProto) -> None:
        if node.op_type == "Constant" and node.outputs[0] in self._halves:
            del message.attribute[:]
            message.attribute.append(helper.make_attribute("value", self._as_half(node.outputs[0])))
            message.attribute[0].t.ClearField("name")  # The node's output has it.
        elif node.op_type == "Cast" and node in self._forms:
            next(attribute for attribute in message.attribute if attribute.name == "to").i = FLOAT16

    def _version(self, tensor: Tensor, is_half: bool, versions: Versions, written: onnx.GraphProto) -> str:
        """Return the tensor's name in that precision, and add the nodes that make it if they are missing."""
        if known := versions.get((tensor, is_half)):
            return known
        if is_half == (tensor in self._halves):
            return tensor.key
        source = tensor.key
        if is_half and tensor in self._plan.masks:
            floor, source = self._name(tensor, "floor"), self._name(tensor, "clamped")
            written.node.extend(clamp(tensor.key, floor, source))
        versions[tensor, is_half] = name = self._name(tensor, "float16" if is_half else "float32")
        written.node.append(self._cast(tensor, source, name, FLOAT16 if is_half else FLOAT))
        return name

    def _cast(self, tensor: Tensor, source: str, result: str, to: int) -> onnx.NodeProto:
        return helper.make_node("Cast", [source], [result], self._name(tensor, "Cast"), to=to)

    def _as_half(self, tensor: Tensor) -> onnx.TensorProto:
        if tensor not in self._weights:
            values = read_weight(tensor)
            if tensor in self._plan.masks:
                values = np.where(np.isfinite(values), np.maximum(values, MASK_VALUE), values)
            self._weights[tensor] = self._store.add(tensor.key, values.astype(np.float16))
        return self._weights[tensor]

    def _name(self, tensor: Tensor, role: str) -> str:
        return self._fresh(f"{tensor.key}_{role}")


def clamp(mask: str, floor: str, result: str) -> Iterator[onnx.NodeProto]:
    """Yield the nodes that hold a mask to a finite value.

    A mask that became -inf would make NaN of a row that it covers wholly.
    """
    value = onnx.numpy_helper.from_array(np.array(MASK_VALUE, np.float32))
    yield helper.make_node("Constant", [], [floor], floor, value=value)
    yield helper.make_node("Max", [mask, floor], [result], result)
