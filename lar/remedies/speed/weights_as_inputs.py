"""Weights that old exporters list among the inputs."""

import math
from collections.abc import Container, Sequence

import onnx

from lar.graph.normalize import weights
from lar.remedies.remedy import Change, Remedy
from lar.remedies.working_copy import WorkingCopy

MIN_ELEMENTS = 64
"""A model whose defaults are all smaller means them as settings, such as a mean colour."""
_LAYERS = frozenset({
    "BatchNormalization", "Conv", "ConvInteger", "ConvTranspose", "DequantizeLinear", "Gemm",
    "InstanceNormalization", "MatMul", "MatMulInteger", "PRelu", "QLinearConv", "QLinearMatMul",
    "QuantizeLinear", "Reshape",
})  # fmt: skip
"""The operators whose further inputs are neither settings nor states, even if they have one element."""


class WeightsAsInputs(Remedy):
    name = "weights-as-inputs"
    cause = "Weights are listed as inputs, so the engine cannot fold, fuse or pack them."
    cure = "The weights are no longer inputs. Those that were fed, and scalar settings, still are."
    order = 10

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        graph, fed = model.proto.graph, {name for inputs in model.input_sets for name in inputs}
        if model.proto.ir_version < 4 or not (listed := _listed_weights(graph, fed)):
            return []  # Until version 4 every weight had to be listed, and the engine takes them as fixed.
        for index in reversed(range(len(graph.input))):
            if graph.input[index].name in listed:
                del graph.input[index]
        nodes = [
            node.name or f"{node.op_type}_{index}"
            for index, node in enumerate(graph.node)
            if not listed.isdisjoint(node.input)
        ]
        return [Change(nodes, f"{len(listed)} of the inputs")]


def _listed_weights(graph: onnx.GraphProto, fed: Container[str]) -> set[str]:
    """Return the names of the inputs whose default is a weight, and no setting or state."""
    shapes = {stored.name: tuple(stored.dims) for stored in weights(graph)}
    defaults = [info for info in graph.input if info.name in shapes]
    sizes = {
        info.name: math.prod(shapes[info.name])
        for info in defaults
        if info.name not in fed and all(dim.HasField("dim_value") for dim in info.type.tensor_type.shape.dim)
    }
    if max(sizes.values(), default=0) < MIN_ELEMENTS:
        return set()
    parameters = {name for node in graph.node if node.op_type in _LAYERS for name in node.input[1:]}
    # An exporter lists all of its weights. Where larger ones are not listed, someone chose the inputs.
    unlisted = shapes.keys() - {info.name for info in defaults}
    is_chosen = any(math.prod(shapes[name]) > max(sizes.values()) for name in unlisted)
    return {name for name, size in sizes.items() if name in parameters or (size != 1 and not is_chosen)}
