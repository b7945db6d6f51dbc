"""A lower bound on each tensor's rank.

onnx's inference loses the rank at the first Reshape to a computed shape, and never finds it again. A
bound survives: the sum of anything and a tensor of rank 3 has at least rank 3.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lar.graph.structure import Graph, Node, Tensor

_ENGINE_DOMAINS = ("", "com.microsoft", "com.microsoft.nchwc")
# These take a batch, channels, and at least one more axis.
_SPATIAL = frozenset({
    "AveragePool", "Conv", "ConvTranspose", "FusedConv", "InstanceNormalization", "MaxPool", "ReorderOutput",
})  # fmt: skip
_BROADCASTING = frozenset({"Add", "Div", "Max", "Min", "Mul", "Pow", "PRelu", "Sub", "Sum", "Where"})
_KEEPS_RANK = frozenset({
    "BatchNormalization", "BiasGelu", "Cast", "Clip", "Concat", "DequantizeLinear", "Erf", "Exp", "FastGelu",
    "Gelu", "HardSigmoid", "HardSwish", "LayerNormalization", "LeakyRelu", "Pad", "QuickGelu", "Relu",
    "Resize", "Sigmoid", "SkipLayerNormalization", "Softmax", "Tanh",
})  # fmt: skip


def least_ranks(graph: Graph) -> dict[Tensor, int]:
    """Tensors of which nothing is known are left out."""
    ranks = {tensor: len(tensor.stored.dims) for tensor in graph.tensors.values() if tensor.stored}
    for info in graph.main.proto.input:
        ranks[graph.tensors[info.name]] = len(info.type.tensor_type.shape.dim)
    for node in graph.nodes:
        if node.inputs and node.outputs and node.proto.output[0] and node.proto.domain in _ENGINE_DOMAINS:
            ranks[node.outputs[0]] = _of_first_output(
                node, [ranks.get(t, 0) if t else 0 for t in node.inputs]
            )
    return ranks


def _of_first_output(node: Node, inputs: list[int]) -> int:
    if node.op_type in _SPATIAL:
        return 3
    if node.op_type in _BROADCASTING:
        return max(inputs)
    if node.op_type in _KEEPS_RANK:
        return inputs[0]
    if node.op_type in ("MatMul", "FusedMatMul"):
        return max(inputs) if min(inputs) >= 2 else max(inputs) - 1
    if node.op_type == "Gather":
        return sum(inputs) - 1
    if node.op_type == "Transpose":
        return max([inputs[0], *(len(attribute.ints) for attribute in node.proto.attribute)])
    return 0
