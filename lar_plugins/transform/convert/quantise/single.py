"""Sending one node through a quantiser as a model of its own, so that size and subgraphs are no bar."""

import hashlib

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lar.experiment.drafts import WeightStore, numbered
from lar.experiment.swaps import Replacement
from lar.graph import Graph, Node
from lar_plugins.transform.convert.weights import view_of, weights_of

_BYTES = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)


def obstacle(node: Node) -> str:
    """Return why the quantisers cannot take this node, if they cannot."""
    for dtype in (view.stored.dtype for view in weights_of(node).values()):
        if dtype and dtype.name != "float32":
            return f"its weight is {dtype.name}, and int8 is made from float32"
    if not all(np.isfinite(view.read()).all() for view in weights_of(node).values()):
        return "its weight holds NaN or infinity"
    is_typed = all(tensor.dtype for tensor in (*node.needs, *node.outputs))
    return "" if is_typed else "the type of one of its tensors is unknown"


def alone(node: Node) -> onnx.ModelProto:
    """Return a model of only this node, with its weights in memory."""
    graph = node.scope.graph
    model = onnx.ModelProto(ir_version=graph.proto.ir_version, opset_import=graph.proto.opset_import)
    model.graph.name = "node"
    model.graph.node.append(node.proto)
    for tensor in (*node.needs, *node.outputs):
        assert tensor.dtype
        if view := view_of(tensor):
            model.graph.initializer.append(numpy_helper.from_array(view.read(), tensor.key))
        else:
            ports = model.graph.output if tensor in node.outputs else model.graph.input
            ports.append(helper.make_tensor_value_info(tensor.key, tensor.dtype.code, None))
    return model


class Adopter:
    """Names new values so that two replacements share a name only where they share its meaning."""

    def __init__(self, store: WeightStore) -> None:
        self.store = store
        self._meanings: dict[Graph, dict[str, object]] = {}

    def adopt(self, node: Node, quantised: onnx.GraphProto) -> list[Replacement]:
        """Return the replacement that a quantiser has made of `alone(node)`, if it has made one."""
        if not any(stored.data_type in _BYTES and len(stored.dims) > 1 for stored in quantised.initializer):
            return []
        graph, own = node.scope.graph, {tensor.key for tensor in (*node.needs, *node.outputs)}
        weights = {stored.name: stored for stored in quantised.initializer}
        names = {name: name for name in own - weights.keys()}
        for name, stored in weights.items():
            names[name] = self.name(graph, name, hashlib.sha256(stored.SerializeToString()).digest())
        for made in quantised.node:
            made.input[:] = [names.get(name, name) for name in made.input]
            meaning = made.op_type, tuple(made.input), tuple(a.SerializeToString() for a in made.attribute)
            names |= {n: self.name(graph, n, meaning) for n in made.output if n and n not in own}
            made.output[:] = [names.get(name, name) for name in made.output]
            if made.name != node.key:
                made.name = made.name and self.name(graph, made.name, ("node", *made.output))
        for name, stored in weights.items():
            stored.name = names[name]
        nodes = onnx.GraphProto(node=quantised.node).node
        return [Replacement(nodes, [self.store.take(stored) for stored in weights.values()])]

    def name(self, graph: Graph, wanted: str, meaning: object) -> str:
        """Return the name, with a number after it if it is taken for something else."""
        if graph not in self._meanings:
            self._meanings[graph] = dict.fromkeys([*graph.tensors, *(node.key for node in graph.nodes)])
        return next(n for n in numbered(wanted) if self._meanings[graph].setdefault(n, meaning) == meaning)
