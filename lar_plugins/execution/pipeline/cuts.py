"""Cutting a row of nodes into stages. All costs are estimates from shapes, so a plan always repeats."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from lar.graph import PHASE, Node, Tensor
from lar.profiles import NodeCosts
from lar.tensors import Array

MACS_PER_BYTE = 6
"""This many multiply-accumulates take as long as one byte of an element-wise result."""
MACS_PER_CALL = 20_000
FUSION_WIDTH = 0.5
"""The price, in tensors, of cutting where the engine is likely to fuse."""
AWKWARD_WIDTH = 4
VIEWS = ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
FUSED_INTO_CONV = ("Add", "BatchNormalization", "Clip", "Relu", "Sum")
SLACK = 0.1
"""How much dearer than need be the dearest stage may get, for the sake of narrower cuts."""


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


def choose_cuts(costs: Sequence[int], widths: Sequence[float], count: int) -> list[int]:
    """Return the position at which each of `count` stages starts. `widths[i]` prices a cut before item i.

    Of the splits within SLACK of the best balance, this is the narrowest, and of those the most even.
    Widths are multiples of 0.5, and an infinite one forbids a cut. Enough must be finite.
    """
    ends = np.concatenate([[0], np.cumsum(costs, dtype=np.float64)])
    prices = np.array([0, *widths[1:]], np.float64)
    limit = _least_bottleneck(ends, np.isfinite(prices), count) * (1 + SLACK)

    # best[s, i] is the price of the first i items in s stages.
    best = np.full((count + 1, len(ends)), np.inf)
    best[0, 0] = 0
    starts = np.zeros(best.shape, np.int64)
    for stop in range(1, len(ends)):
        first = int(np.searchsorted(ends, ends[stop] - limit))
        if first < stop:
            # The squared shares add up to at most 1, so they only ever break ties.
            unevenness = ((ends[stop] - ends[first:stop]) / ends[-1]) ** 2 / 4
            options = best[:-1, first:stop] + prices[first:stop] + unevenness
            best[1:, stop], starts[1:, stop] = options.min(axis=1), first + options.argmin(axis=1)
    cuts = [len(costs)]
    for stages in range(count, 0, -1):
        cuts.append(int(starts[stages, cuts[-1]]))
    return cuts[:0:-1]


def _least_bottleneck(ends: Array, is_allowed: Array, count: int) -> int:
    """Return the least possible cost of the dearest stage.

    Further cuts never make a stage dearer, so it is enough to get by with at most `count` stages.
    """
    stops = ends[np.append(is_allowed, True)]

    def suffices(limit: int) -> bool:
        reached = 0.0
        for _ in range(count):
            reached = stops[np.searchsorted(stops, reached + limit, "right") - 1]
        return bool(reached == ends[-1])

    return bisect_left(range(int(ends[-1]) + 1), True, key=suffices)
