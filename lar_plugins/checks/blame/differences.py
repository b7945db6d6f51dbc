"""The parts in which another model differs, each as nodes that can be put into the first."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lar.comparison.quantisation import Quantisation
from lar.experiment.drafts import anchor
from lar.experiment.swaps import ModelPart, Replacement, Swap, group_by_shared
from lar.graph import Graph, Node, Tensor, foldable_nodes
from lar.graph.ancestry import nodes_behind
from lar_plugins.checks.blame.twins import Twins

PREFIX = "lar:other:"
LEAST_SHARED = 1024
"""Nodes that share a weight of so many elements are one part, as those of a tied embedding are."""


class Differences(NamedTuple):
    parts: list[ModelPart]
    unmatched: list[Node]
    """The nodes that differ, but whose counterparts cannot be put in their place."""


class _Cut(NamedTuple):
    """The nodes of both models that make some tensors, from the nearest tensors that both have."""

    outputs: Sequence[Tensor]
    ours: Sequence[Node]
    theirs: Sequence[Node]


def find_differences(graph: Graph, other: Graph) -> Differences:
    twins, constant = Twins(graph, other), foldable_nodes(graph)
    order = {node: number for number, node in enumerate(graph.nodes)}
    cuts, unmatched = dict[Node, _Cut](), list[Node]()
    for node in (node for node in graph.nodes if not node.bodies and node not in constant):
        outputs = [tensor for tensor in node.outputs if tensor in twins.maker]
        if any(map(twins.differ, outputs)) and not twins.only_moves_values(node):
            cut = _cut(outputs, twins)
            sources = (twins.of[tensor].tensor.producer for tensor in _borrowed(cut) if tensor in twins.of)
            if _is_whole(cut, twins) and all(order[source] < order[node] for source in sources if source):
                cuts[node] = cut
            else:
                unmatched.append(node)

    def shared_weights(node: Node) -> list[Tensor]:
        return [t for each in (*cuts[node].theirs, *cuts[node].ours) for t in each.needs if _is_large(t)]

    parts = []
    for group in group_by_shared(list(cuts), shared_weights):
        swaps = [Swap(node, cuts[node].outputs, [_transplant(cuts[node], twins)]) for node in group]
        nodes = [each for node in group for each in cuts[node].ours if each not in constant]
        nodes.sort(key=lambda each: not any(map(_is_large, each.needs)) and each not in group)
        parts.append(ModelPart(swaps, list(dict.fromkeys(node.name for node in nodes))))
    return Differences(parts, unmatched)


def _cut(outputs: Sequence[Tensor], twins: Twins) -> _Cut:
    def is_ours(tensor: Tensor) -> bool:
        return tensor in outputs or tensor not in twins.maker

    def is_theirs(tensor: Tensor) -> bool:
        return tensor in made or tensor not in twins.of or twins.of[tensor].tensor in outputs

    made = [twins.maker[tensor] for tensor in outputs]
    return _Cut(outputs, nodes_behind(outputs, is_ours), nodes_behind(made, is_theirs))


def _borrowed(cut: _Cut) -> list[Tensor]:
    """Return what the other model's nodes read, and do not make."""
    needs = dict.fromkeys(tensor for node in cut.theirs for tensor in node.needs)
    return [tensor for tensor in needs if tensor.producer not in cut.theirs]


def _is_whole(cut: _Cut, twins: Twins) -> bool:
    is_plain = bool(cut.theirs) and not any(node.bodies for node in cut.theirs)
    return is_plain and all(tensor.stored or tensor in twins.of for tensor in _borrowed(cut))


def _transplant(cut: _Cut, twins: Twins) -> Replacement:
    """Return the other model's nodes as a replacement for the first's.

    The other model's nodes go by new names, and get their inputs in the types that they have there.
    """
    own = onnx.GraphProto(node=[node.proto for node in cut.theirs])
    own.initializer.extend(tensor.stored for tensor in _borrowed(cut) if tensor.stored)
    anchor(own, cut.theirs[0].scope.graph)
    for node in own.node:
        node.name = PREFIX + node.name
        node.input[:] = [key and PREFIX + key for key in node.input]
        node.output[:] = [key and PREFIX + key for key in node.output]
    for stored in own.initializer:
        stored.name = PREFIX + stored.name
    nodes: list[onnx.NodeProto] = []
    for theirs in (tensor for tensor in _borrowed(cut) if not tensor.stored):
        nodes += _bridge(theirs, *twins.of[theirs], is_inward=True)
    nodes += own.node
    for theirs in (twins.maker[tensor] for tensor in cut.outputs):
        nodes += _bridge(theirs, *twins.of[theirs], is_inward=False)
    return Replacement(nodes, own.initializer)


def _bridge(
    theirs: Tensor, ours: Tensor, quantisation: Quantisation | None, *, is_inward: bool
) -> Iterator[onnx.NodeProto]:
    assert theirs.dtype and ours.dtype
    source, result = (ours.key, PREFIX + theirs.key) if is_inward else (PREFIX + theirs.key, ours.key)
    if quantisation:
        names = [f"{PREFIX}{theirs.key}:{role}" for role in ("scale", "zero_point")]
        for name, value, dtype in zip(names, quantisation, (ours.dtype, theirs.dtype), strict=True):
            constant = numpy_helper.from_array(np.array(value).astype(dtype.numpy))
            yield helper.make_node("Constant", [], [name], value=constant)
        op_type = "QuantizeLinear" if is_inward else "DequantizeLinear"
        yield helper.make_node(op_type, [source, *names], [result])
    elif theirs.dtype == ours.dtype:
        yield helper.make_node("Identity", [source], [result])
    else:
        dtype = theirs.dtype if is_inward else ours.dtype
        yield helper.make_node("Cast", [source], [result], to=dtype.code)


def _is_large(tensor: Tensor) -> bool:
    return tensor.is_fixed and math.prod(tensor.stored_shape or ()) >= LEAST_SHARED
