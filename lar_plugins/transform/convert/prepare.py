"""Exact rewrites before a conversion, after which no weight is an input, is computed, or is scaled later."""

import math
from collections.abc import Collection, Container, Iterator

import numpy as np
import onnx
from onnx import helper

from lar.experiment.drafts import WeightStore, as_graph, evaluate, numbered, read_weight
from lar.experiment.searches import nodes_since
from lar.experiment.swaps import Replacement, rebuild, tidied
from lar.graph import Graph, Node, Tensor, extract, foldable_nodes
from lar.graph.normalize import all_graphs, subgraphs
from lar.tensors import Array
from lar_plugins.transform.convert.weights import MIN_ELEMENTS, WEIGHT_INPUTS, bytes_in, view_of

_AFFINE = frozenset({"Add", "BatchNormalization", "Div", "Mul", "Sub"})


def with_fixed_weights(graph: Graph, fed: Container[str]) -> Graph:
    """Return the graph without its weights among its inputs, where old exporters list them.

    A scalar may be a setting with a default, so it stays an input, as does whatever is `fed`.
    """
    defaults = (graph.tensors[info.name] for info in graph.proto.graph.input if info.name not in fed)
    sizes = {tensor.key: math.prod(tensor.stored_shape or ()) for tensor in defaults if tensor.is_fixed}
    if max(sizes.values(), default=0) < MIN_ELEMENTS:
        return graph
    model = graph.copy_proto()
    del model.graph.input[:]
    model.graph.input.extend(info for info in graph.proto.graph.input if sizes.get(info.name, 1) == 1)
    return graph.revised(model)


def without_carried_weights(graph: Graph) -> Graph:
    """Return the graph in which a Loop's body reads a weight itself, where the Loop only hands that on."""
    loops = {
        node.key: places for node in graph.nodes if node.op_type == "Loop" and (places := _carried(node))
    }
    if not loops:
        return graph
    model = graph.copy_proto()
    for loop in [node for scope in all_graphs(model.graph) for node in scope.node if node.name in loops]:
        body = subgraphs(loop)[0].g
        weights = {body.input[place].name: loop.input[place] for place in loops[loop.name]}
        for node in (node for scope in all_graphs(body) for node in scope.node):
            node.input[:] = [weights.get(name, name) for name in node.input]
        for place in reversed(loops[loop.name]):
            del loop.input[place], loop.output[place - 2], body.input[place], body.output[place - 1]
    return without_carried_weights(graph.revised(tidied(model)))  # An inner Loop may hand them on again.


def _carried(loop: Node) -> list[int]:
    """Return the positions of the Loop's inputs that are weights, and that come out unchanged and unused."""
    (body,), tensors, places = loop.bodies, loop.scope.graph.tensors, []
    results = {info.name for scope in all_graphs(body.proto) for info in scope.output}
    for place, given in enumerate(loop.inputs[2 : len(loop.proto.output) + 2], 2):
        taken, returned = body.proto.input[place].name, tensors[body.proto.output[place - 1].name]
        maker, final = returned.producer, tensors.get(loop.proto.output[place - 2])
        if maker and maker.op_type == "Identity":
            is_unchanged = maker.proto.input[0] == taken and taken not in results
        else:
            is_unchanged = returned.key == taken and body.outputs.count(returned) == 1
        is_used = final and (final.consumers or final in loop.scope.outputs)
        if given and given.is_fixed and given.is_float and is_unchanged and not is_used:
            places.append(place)
    return places


def with_stored_weights(graph: Graph, store: WeightStore) -> Graph:
    """Return the graph with those weights and biases stored that it computes from stored ones."""
    foldable, replacements = foldable_nodes(graph), dict[Node, Replacement]()
    readers = (node for node in graph.nodes if node not in foldable)
    wanted = (t for node in readers if node.op_type in (*WEIGHT_INPUTS, *_AFFINE) for t in node.needs)
    for tensor in dict.fromkeys(wanted):
        node = tensor.producer
        is_computed = node in foldable and tensor.is_float and not (tensor.is_fixed or view_of(tensor))
        if node and is_computed and len(node.outputs) == 1 and (values := _computed(tensor)) is not None:
            constant = helper.make_node("Constant", [], [tensor.key], node.key, value=store.add("", values))
            replacements[node] = Replacement([constant])
    return as_graph(rebuild(graph, replacements), graph) if replacements else graph


def _computed(tensor: Tensor) -> Array | None:
    """Return the value of a tensor that depends only on stored ones, unless it takes more room than they."""
    graph, behind = tensor.scope.graph, set(nodes_since(tensor, lambda source: source.is_fixed))
    sources = {source for node in behind for source in node.needs if source.is_fixed}
    if not all(map(view_of, sources)):
        return None
    part = extract(graph, [node for node in graph.nodes if node in behind], {}, [tensor], is_sized=False)
    (values,) = evaluate(part, graph, {}) or [None]
    return values if isinstance(values, np.ndarray) and values.nbytes <= sum(map(bytes_in, sources)) else None


def with_folded_scales(graph: Graph, store: WeightStore) -> Graph:
    """Return the graph with each BatchNormalization, scale and shift folded into the layer before it."""
    replacements, taken = dict[Node, Replacement](), set(graph.tensors)
    for node in graph.nodes:
        if (axis := _channel_axis(node)) is None or not (view := view_of(node.inputs[1])):
            continue
        rank = len(view.shape)
        if not (steps := list(_affine_steps(node.outputs[0], view.shape[axis], rank))):
            continue
        given = view_of(node.inputs[2]) if len(node.inputs) > 2 else None
        scale, bias = np.ones(view.shape[axis]), np.zeros(view.shape[axis]) + (given.read() if given else 0)
        for _, factor, shift in steps:
            scale, bias = scale * factor, bias * factor + shift
        weight = view.read() * scale.reshape([-1 if n == axis else 1 for n in range(rank)])
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            continue
        message, stored = onnx.NodeProto(), []
        message.CopyFrom(node.proto)
        for role, values in (("folded", weight), ("bias", bias)):
            taken.add(name := next(n for n in numbered(f"{view.stored.key}_{role}") if n not in taken))
            stored.append(store.add(name, values.astype(np.float32)))
        message.input[1:], message.output[0] = [each.name for each in stored], steps[-1][0].outputs[0].key
        replacements |= {step: Replacement([]) for step, _, _ in steps} | {
            node: Replacement([message], stored)
        }
    return as_graph(rebuild(graph, replacements), graph) if replacements else graph


def _channel_axis(node: Node) -> int | None:
    """Return the axis of a layer's weight that makes its channels, if it can take a scale and a shift."""
    if node.proto.domain or node.op_type not in ("Conv", "ConvTranspose", "Gemm"):
        return None
    weight, *biases = map(view_of, filter(None, node.inputs[1:]))
    if not (weight and weight.stored.dtype and weight.stored.dtype.name == "float32"):
        return None
    is_shared = len(weight.stored.consumers) > 1 or any(len(t.consumers) > 1 for t in node.needs[1:2])
    if is_shared or not all(bias and len(bias.shape) == 1 for bias in biases):
        return None
    if node.op_type == "Gemm":
        return 1 - node.attribute("transB", 0) if node.attribute("beta", 1) == 1 else None
    if node.op_type == "ConvTranspose":
        return 1 if node.attribute("group", 1) == 1 else None
    return 0


def _affine_steps(tensor: Tensor, channels: int, rank: int) -> Iterator[tuple[Node, Array, Array]]:
    """Yield the nodes after a tensor that only scale and shift its channels, with factors and shifts."""
    while len(tensor.consumers) == 1 and tensor not in tensor.scope.outputs:
        (node,) = tensor.consumers
        others = [other for other in node.inputs if other is not tensor]
        if node.op_type not in _AFFINE or node.proto.domain or node.scope is not tensor.scope:
            return
        is_first = node.inputs[0] is tensor or node.op_type in ("Add", "Mul")
        if not (is_first and len(node.outputs) == 1 and all(t and t.is_fixed and view_of(t) for t in others)):
            return
        values = [read_weight(other).astype(np.float64) for other in others if other]
        if (step := _factor_and_shift(node, values, channels, rank)) is None:
            return
        yield node, *step
        tensor = node.outputs[0]


def _factor_and_shift(
    node: Node, values: Collection[Array], channels: int, rank: int
) -> tuple[Array, Array] | None:
    with np.errstate(all="ignore"):
        if node.op_type == "BatchNormalization":
            if node.attribute("training_mode", 0) or any(each.shape != (channels,) for each in values):
                return None
            gain, bias, mean, variance = values
            factor = gain / np.sqrt(variance + node.attribute("epsilon", 1e-5))
            return factor, bias - mean * factor
        (value,) = values
        shape = (1,) * (rank - value.ndim) + value.shape
        if shape not in ((1,) * rank, (1, channels) + (1,) * (rank - 2)):
            return None
        value, one, zero = value.ravel(), np.ones(1), np.zeros(1)
        steps = {"Add": (one, value), "Sub": (one, -value), "Mul": (value, zero), "Div": (1 / value, zero)}
        return steps[node.op_type]
