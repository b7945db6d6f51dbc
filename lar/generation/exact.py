"""A copy of a quantised model that keeps its activations in floating point.

Rounding activations to 8 bits turns a change in the order of a sum into a large one in the logits.
The weights, the masks and the cache stay as they are, so a fault in those shows all the same.
"""

from collections.abc import Iterator
from dataclasses import replace

import onnx
from onnx import helper

from lar.generation.model import LanguageModel
from lar.graph import Node, Pass
from lar.graph.normalize import all_graphs

_QUANTISING = frozenset(
    {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QAttention", "QuantizeLinear", "QLinearMatMul"}
)
_PAIR = ("QuantizeLinear", "DequantizeLinear")
_EXACT_FUSION = {"session.qdq_matmulnbits_accuracy_level": "1"}
"""By default, the engine makes a product with quantised weights into one that quantises its activations."""


def exact_copy(model: LanguageModel) -> LanguageModel:
    """Return a copy of the model that rounds fewer activations, or else the model itself."""
    if not has_exact_copy(model):
        return model
    copy = model.derive(ExactActivations())
    for part in copy.parts:
        part.engine = replace(part.engine, config=part.engine.config | _EXACT_FUSION)
    return copy


def has_exact_copy(model: LanguageModel) -> bool:
    return any(_is_approximate(node) or _is_removable(node) for node in _nodes(model))


def quantises_activations(model: LanguageModel) -> bool:
    """Return whether the model rounds what it computes, or its cache, to 8 bits or fewer."""
    if any(state.port.dtype and state.port.dtype.bits <= 8 for state in model.export.growing):
        return True
    return any(node.op_type in _QUANTISING and not _rounds_weight(node) for node in _nodes(model))


class ExactActivations(Pass):
    name = "exact activations"

    def rewrite(self, model: onnx.ModelProto) -> None:
        for graph in all_graphs(model.graph):
            for attribute in (a for n in graph.node if n.op_type == "MatMulNBits" for a in n.attribute):
                if attribute.name == "accuracy_level":
                    attribute.i = 0
            _bridge_pairs(graph)
            _unquantise(graph)


def _nodes(model: LanguageModel) -> Iterator[Node]:
    return (node for part in model.export.parts for node in part.model.graph.nodes)


def _is_approximate(node: Node) -> bool:
    if node.op_type == _PAIR[1] and _rounds_weight(node):
        return any(reader.op_type in ("MatMul", "Gemm") for reader in node.outputs[0].consumers)
    return node.op_type == "MatMulNBits" and node.attribute("accuracy_level", 0) > 1


def _rounds_weight(node: Node) -> bool:
    return bool(node.inputs[0] and node.inputs[0].is_fixed)


def _is_removable(node: Node) -> bool:
    undone_by = {"DynamicQuantizeLinear": "MatMulInteger", _PAIR[0]: _PAIR[1]}.get(node.op_type)
    readers = node.outputs[0].consumers if undone_by and not _rounds_weight(node) else []
    return bool(readers) and all(reader.op_type == undone_by for reader in readers)


def _bridge_pairs(graph: onnx.GraphProto) -> None:
    """Hand each activation that is quantised and then restored on as it is."""
    weights = {weight.name for weight in graph.initializer}
    sources = {
        n.output[0]: n.input[0] for n in graph.node if n.op_type == _PAIR[0] and n.input[0] not in weights
    }
    for node in graph.node:
        if node.op_type == _PAIR[1] and node.input[0] in sources:
            node.CopyFrom(helper.make_node("Identity", [sources[node.input[0]]], node.output, node.name))
    read = {name for inner in all_graphs(graph) for node in inner.node for name in node.input}
    idle = sources.keys() - read - {output.name for output in graph.output}
    for number in reversed([n for n, node in enumerate(graph.node) if idle.intersection(node.output)]):
        del graph.node[number]


def _unquantise(graph: onnx.GraphProto) -> None:
    """Multiply the activations themselves with the integer weights, under a scale of 1."""
    sources = {
        node.output[0]: node.input[0] for node in graph.node if node.op_type == "DynamicQuantizeLinear"
    }
    for node in (node for node in graph.node if node.op_type != "MatMulInteger"):
        for name in node.input:
            sources.pop(name, None)
    nodes = []
    for node in graph.node:
        if node.op_type == "DynamicQuantizeLinear" and node.output[0] in sources:
            nodes.append(helper.make_node("Constant", [], node.output[1:2], node.name, value_float=1.0))
        elif node.op_type == "MatMulInteger" and node.input[0] in sources:
            nodes += _float_product(node, sources[node.input[0]])
        else:
            nodes.append(node)
    if sources:
        graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))


def _float_product(node: onnx.NodeProto, activations: str) -> Iterator[onnx.NodeProto]:
    weights = f"{node.name}/weights"
    yield helper.make_node("Cast", [node.input[1]], [weights], weights, to=onnx.TensorProto.FLOAT)
    for zero_point in filter(None, node.input[3:]):
        zero, centred = f"{node.name}/zero", f"{node.name}/centred"
        yield helper.make_node("Cast", [zero_point], [zero], zero, to=onnx.TensorProto.FLOAT)
        yield helper.make_node("Sub", [weights, zero], [weights := centred], centred)
    yield helper.make_node("MatMul", [activations, weights], node.output, node.name)
