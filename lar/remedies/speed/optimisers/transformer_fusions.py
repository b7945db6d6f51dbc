"""onnxruntime's fusions for transformers."""

import copy
from collections.abc import Sequence
from pathlib import Path

import onnx

from lar.engine.transformers import fuse_transformer
from lar.experiment.drafts import bytes_of
from lar.graph.weights import embed
from lar.remedies.editor import Change
from lar.remedies.remedy import Remedy
from lar.remedies.working_copy import WorkingCopy

MAX_BYTES = 400 * 10**6
"""The library needs the layers' weights in memory, and copies them."""


class TransformerFusions(Remedy):
    name = "transformer-fusions"
    cause = "Attention and its three projections are spelled out in a form that onnxruntime's tools can fuse."
    cure = "They become onnxruntime's Attention, by the optimiser in onnxruntime.transformers."
    order = 78
    names_a_cause = False

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        graph = model.proto.graph
        if model.is_portable or model.spared or not _may_have_attention(graph):
            return []
        proto = copy.deepcopy(model.proto)
        tables = {node.input[0] for node in graph.node if node.op_type == "Gather"}
        weights = [weight for weight in proto.graph.initializer if weight.name not in tables]
        can_be_fed = {weight.name for weight in weights} & {info.name for info in graph.input}
        if can_be_fed or bytes_of(weights) > MAX_BYTES:
            return []
        for weight in weights:
            embed(weight, Path)
        fused = fuse_transformer(proto)
        # The engine makes the library's other fusions by itself.
        if fused is None or _count(fused.graph, "Attention") <= _count(graph, "Attention"):
            return []

        written = {weight.name: weight for weight in graph.initializer}
        for weight in fused.graph.initializer:
            weight.CopyFrom(written.get(weight.name) or model.store.take(weight))
        for ports, declared in ((fused.graph.input, graph.input), (fused.graph.output, graph.output)):
            del ports[:]
            ports.extend(declared)
        kept = {node.name for node in fused.graph.node}
        replaced = [node.name for node in graph.node if node.name not in kept and node.op_type != "Constant"]
        model.proto = fused
        return [Change(replaced)]


def _may_have_attention(graph: onnx.GraphProto) -> bool:
    weights = {node.output[0] for node in graph.node if node.op_type == "Softmax"}
    return any(node.op_type == "MatMul" and node.input[0] in weights for node in graph.node)


def _count(graph: onnx.GraphProto, op_type: str) -> int:
    return sum(node.op_type == op_type for node in graph.node)
