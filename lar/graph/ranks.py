"""A lower bound on each tensor's rank.

onnx's inference loses the rank at the first Reshape to a computed shape, and never finds it again. A
bound survives: the sum of anything and a tensor of rank 3 has at least rank 3.
"""

from collections.abc import Iterable, Mapping

import onnx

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


def least_ranks(
    main: onnx.GraphProto, stored: Mapping[str, onnx.TensorProto], nodes: Iterable[onnx.NodeProto]
) -> dict[str, int]:
    """Return the bounds by key, for the weights and the nodes of all scopes. Unknown ones are left out."""
    ranks = {key: len(weight.dims) for key, weight in stored.items()}
    ranks |= {info.name: len(info.type.tensor_type.shape.dim) for info in main.input}
    for node in nodes:
        if node.input and node.output and node.output[0] and node.domain in _ENGINE_DOMAINS:
            ranks[node.output[0]] = _of_first_output(node, [ranks.get(key, 0) for key in node.input])
    return ranks


def _of_first_output(node: onnx.NodeProto, inputs: list[int]) -> int:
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
        return max([inputs[0], *(len(attribute.ints) for attribute in node.attribute)])
    return 0
