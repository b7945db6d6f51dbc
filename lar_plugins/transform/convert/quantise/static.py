"""--convert int8_static: QuantizeLinear and DequantizeLinear round the nodes, with calibrated ranges."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

from lar import UsageError, text
from lar.experiment.drafts import MAX_INLINE_BYTES, weight_bytes
from lar.experiment.kernels import quantise_static
from lar.experiment.swaps import Replacement, Selection, tidied
from lar.graph import Graph, Node, Tensor, embed_weights
from lar_plugins.transform.convert.kind import Conversion
from lar_plugins.transform.convert.quantise.base import Int8Search
from lar_plugins.transform.convert.quantise.weights import view_of
from lar_plugins.transform.convert.ranges import ValueRange

FLOAT_RESULTS = ("Gemm", "MatMul")
"""The engine has kernels for them that give float32, which saves one rounding."""
CLAMPS = frozenset({"Clip", "Relu"})
GLUE = CLAMPS | {"Add", "AveragePool", "Concat", "GlobalAveragePool", "MaxPool"}
"""These are quantised too between quantised nodes, or the data would go back to float32 for each."""


class StaticInt8(Int8Search):
    """A trial quantises single nodes. The file comes from the quantiser's pass over the whole graph."""

    when_slower = (
        "A BatchNormalization that is not folded into its Conv costs time. Transformers prefer int8."
    )
    min_opset = 13
    is_calibrated = True

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        if any(weight_bytes(file.graph.proto) > MAX_INLINE_BYTES for file in job.files):
            limit = text.size(MAX_INLINE_BYTES)
            raise UsageError(
                f"--convert int8_static takes models of up to {limit}", "int8 and int4 have no limit."
            )

    def replace(self, node: Node) -> Sequence[Replacement] | str:
        if node.op_type not in ("Conv", "ConvTranspose", "Gather", *FLOAT_RESULTS):
            return f"int8_static has no form for {node.op_type}"
        if node.scope.owner:
            return "the quantiser does not reach into subgraphs"
        spans = self.spans[node.scope.graph]
        tensors = [t for t in (*node.needs, *node.outputs) if t.is_float and not view_of(t)]
        own = {tensor.key: spans.get(_clamped(tensor, node).key) for tensor in tensors}
        if not all(span and span.magnitude < float("inf") for span in own.values()):
            return "one of its tensors has no finite range"
        return self.through(node, lambda model: self._quantise(model, [node], own))

    def settings(self) -> dict[str, Any]:
        return {"calibration": "min and max", **super().settings()}

    def write(self, graph: Graph, selection: Selection) -> onnx.ModelProto:
        chosen = {swap.node for part in selection if part.graph is graph for swap in part.swaps}
        spans = {key: span for key, span in self.spans[graph].items() if span.magnitude < float("inf")}
        result = self._quantise(_with_plain_weights(graph, chosen), _with_glue(graph, chosen, spans), spans)
        del result.graph.value_info[:], result.opset_import[:]
        result.opset_import.extend(graph.proto.opset_import)
        return tidied(result)

    def _quantise(
        self, model: onnx.ModelProto, nodes: Collection[Node], spans: Mapping[str, ValueRange | None]
    ) -> onnx.ModelProto:
        return quantise_static(
            model,
            {node.key for node in nodes},
            {key: span for key, span in spans.items() if span},
            reduce_range=self.reduce_range,
            float_results=FLOAT_RESULTS,
        )


def _clamped(tensor: Tensor, node: Node) -> Tensor:
    """Return the tensor whose range the quantiser gives this one. It drops a clamp that follows the node."""
    readers = tensor.consumers
    is_clamped = tensor.producer is node and len(readers) == 1 and readers[0].op_type in CLAMPS
    return readers[0].outputs[0] if is_clamped else tensor


def _with_glue(graph: Graph, chosen: Collection[Node], spans: Collection[str]) -> set[Node]:
    nodes, quantised = set[Node](), set[Tensor]()
    for node in graph.main.nodes:
        data = node.inputs[:1] if node.op_type in CLAMPS else node.inputs
        is_glue = node.op_type in GLUE and quantised.issuperset(data) and node.outputs[0].key in spans
        if node in chosen or is_glue:
            nodes.add(node)
            quantised.update(node.outputs if node.op_type not in (*FLOAT_RESULTS, "Gather") else ())
    return nodes


def _with_plain_weights(graph: Graph, chosen: Collection[Node]) -> onnx.ModelProto:
    """Return the model as the quantiser needs it: weights in memory as initializers, and all types stated."""
    model = graph.copy_proto()
    embed_weights(model, graph)
    made = {
        tensor: view
        for node in chosen
        for tensor in node.needs
        if tensor.producer and (view := view_of(tensor))
    }
    for position in sorted((tensor.main_position for tensor in made), reverse=True):
        del model.graph.node[position]
    model.graph.initializer.extend(numpy_helper.from_array(view.read(), t.key) for t, view in made.items())
    del model.graph.value_info[:]
    computed = (t for node in graph.main.nodes for t in node.outputs if t not in made)
    model.graph.value_info.extend(
        helper.make_tensor_value_info(t.key, t.dtype.code, None)
        for t in computed
        if t.dtype and t not in graph.main.outputs
    )
    return model
