"""What a node costs, and what a cut does. Both are estimates from shapes, so a plan always repeats."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

from lar.graph import PHASE, Node, Tensor
from lar.profiles import NodeCosts

MACS_PER_BYTE = 6
"""This many multiply-accumulates take as long as one byte of an element-wise result."""
MACS_PER_CALL = 20_000
FUSION_WIDTH = 0.5
"""The price, in tensors, of cutting where the engine is likely to fuse."""
AWKWARD_WIDTH = 4
VIEWS = ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
FUSED_INTO_CONV = ("Add", "BatchNormalization", "Clip", "Relu", "Sum")


def estimate_costs(row: Sequence[Node], node_costs: NodeCosts, trained: Mapping[str, int]) -> dict[Node, int]:
    """Return each node's cost in multiply-accumulates.

    A node is bound by its arithmetic or by its memory traffic.

    `trained` has each weight's bytes. Its gradient and update write it about three times, and a step is about
    three forward passes, so its first reader is charged with writing it once.
    """
    costs, in_conv, unread = {}, set[Node](), dict(trained)
    for node in row:
        is_fused = node.op_type in FUSED_INTO_CONV and any(t.producer in in_conv for t in node.needs)
        if is_fused or node.op_type == "Conv":
            in_conv.add(node)
        traffic = 0 if is_fused or node.op_type in VIEWS else MACS_PER_BYTE * node_costs.output_bytes[node]
        updates = MACS_PER_BYTE * sum(unread.pop(tensor.key, 0) for tensor in node.needs)
        costs[node] = MACS_PER_CALL + max(node_costs.macs[node], traffic) + updates
    return costs


def cut_widths(row: Sequence[Node], nodes: Sequence[Node], node_costs: NodeCosts) -> list[float]:
    """Return the number of tensors that would cross a cut before each node of the row."""
    places = {node: index for index, node in enumerate(row)}
    # The loss is on the last device.
    readers = [*places.items(), *((node, len(row) - 1) for node in nodes if node.meta[PHASE] == "loss")]
    last_read = {tensor: index for node, index in readers for tensor in node.needs}
    changes, blocks = [0.0] * (len(row) + 1), [0] * (len(row) + 1)
    for tensor, last in last_read.items():
        if tensor.producer in places:
            first, weight = places[tensor.producer] + 1, _weight(tensor)
            changes[first] += weight
            changes[last + 1] -= weight
            blocks[first] += tensor.type is None
            blocks[last + 1] -= tensor.type is None
    return [
        math.inf if blocked else width + (0 if _starts_kernel(node, node_costs) else FUSION_WIDTH)
        for node, width, blocked in zip(row, accumulate(changes), accumulate(blocks), strict=False)
    ]


def _starts_kernel(node: Node, node_costs: NodeCosts) -> bool:
    """Return whether a node starts a fused kernel.

    One starts with a product or its input's conversion, and takes in the cheap nodes after it.
    """
    return node_costs.macs[node] > 0 or node.op_type in ("DequantizeLinear", "DynamicQuantizeLinear")


def _weight(tensor: Tensor) -> float:
    """Return the price of a cut through a tensor: more for a sequence, or within a quantised kernel."""
    is_dequantised = tensor.producer is not None and tensor.producer.op_type == "DequantizeLinear"
    is_in_kernel = is_dequantised or any(node.op_type == "QuantizeLinear" for node in tensor.consumers)
    return AWKWARD_WIDTH if is_in_kernel or not (tensor.dtype and tensor.dtype.is_native) else 1
