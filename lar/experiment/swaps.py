"""Other ways to compute some of a graph's tensors, and putting them into the graph."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx

from lar.graph import Graph, Node, Scope, Tensor
from lar.graph.normalize import all_graphs, normalize, subgraphs

T = TypeVar("T")


@dataclass
class Replacement:
    """Nodes that read tensors of a graph by their keys, and write the outputs of a swap under theirs."""

    nodes: Sequence[onnx.NodeProto]
    weights: Sequence[onnx.TensorProto] = ()
    """Weights with the same name are taken to be the same, and are stored once."""


@dataclass(eq=False)
class Swap:
    """Some outputs of one node, and the replacements that can compute them."""

    node: Node
    outputs: Sequence[Tensor]
    replacements: Sequence[Replacement]


@dataclass(eq=False)
class ModelPart:
    """Swaps that are made together, such as those of all nodes that share a weight."""

    swaps: list[Swap]
    names: list[str]
    """The names of the part's nodes, the most telling first.

    The first places the part in the tree of modules.
    """
    sizes: Sequence[float] = field(default=())
    """The bytes of its weights with each of the replacements, and then as it is."""

    @property
    def graph(self) -> Graph:
        return self.swaps[0].node.scope.graph


Selection = Mapping[ModelPart, int]
"""For each part that is to be replaced, the index of the replacement."""


def group_by_shared(items: Sequence[T], weights_of: Callable[[T], Iterable[Hashable]]) -> list[list[T]]:
    """Join those that share a weight, as that shrinks only when all of them are converted."""
    group_of = {item: [item] for item in items}
    first_reader: dict[Hashable, T] = {}
    for item in items:
        for weight in weights_of(item):
            group, own = group_of[first_reader.setdefault(weight, item)], group_of[item]
            if group is not own:
                group += own
                group_of |= dict.fromkeys(own, group)
    return list({id(group): group for group in group_of.values()}.values())


def splice(graph: Graph, selection: Selection) -> onnx.ModelProto:
    """Return a draft in which the selected replacements stand for their nodes."""
    own = {part: number for part, number in selection.items() if part.graph is graph}
    chosen = {swap.node: swap.replacements[number] for part, number in own.items() for swap in part.swaps}
    return rebuild(graph, chosen)


def rebuild(
    graph: Graph, replacements: Mapping[Node, Replacement], opsets: Iterable[onnx.OperatorSetIdProto] = ()
) -> onnx.ModelProto:
    """Return a draft with these nodes replaced, and without what nothing needs any more."""
    model = graph.copy_proto()
    _replace_in(graph.main, model.graph, replacements)
    stored = {weight.name: weight for each in replacements.values() for weight in each.weights}
    model.graph.initializer.extend(stored.values())
    return tidied(model, opsets)


def tidied(model: onnx.ModelProto, opsets: Iterable[onnx.OperatorSetIdProto] = ()) -> onnx.ModelProto:
    """Return the model in order, with unique names, and without what nothing needs."""
    model = normalize(model)[0]
    _prune(model.graph)
    _declare_domains(model, opsets)
    return model


def _declare_domains(model: onnx.ModelProto, versions: Iterable[onnx.OperatorSetIdProto]) -> None:
    """Import the domains that its nodes use and that it lacks, in these versions or else in the first."""
    known = {opset.domain: opset.version for opset in versions}
    used = {node.domain for scope in all_graphs(model.graph) for node in scope.node}
    for domain in sorted(used - {opset.domain for opset in model.opset_import}):
        model.opset_import.add(domain=domain, version=known.get(domain, 1))


def _prune(graph: onnx.GraphProto) -> set[str]:
    """Drop the nodes and weights of a sorted graph that no output needs. Return the names that it uses."""
    needed = {info.name for info in graph.output}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.isdisjoint(filter(None, node.output)):
            del graph.node[index]
        else:
            needed.update(node.input, *(_prune(attribute.g) for attribute in subgraphs(node)))
    unused = {stored.name for stored in graph.initializer} - needed
    made = {name for node in graph.node for name in node.output}
    _drop(graph.initializer, unused)
    _drop(graph.input, unused)
    _drop(graph.value_info, {info.name for info in graph.value_info} - needed - made)
    return needed


def _drop(messages: Any, names: Collection[str]) -> None:
    for index in reversed(range(len(messages))):
        if messages[index].name in names:
            del messages[index]


def _replace_in(scope: Scope, copy: onnx.GraphProto, replacements: Mapping[Node, Replacement]) -> None:
    nodes: list[onnx.NodeProto] = []
    made: set[tuple[str, ...]] = set()
    for node, message in zip(scope.nodes, copy.node, strict=True):
        for body, attribute in zip(node.bodies, subgraphs(message), strict=True):
            _replace_in(body, attribute.g, replacements)
        # Replacements that quantise the same input bring the same node.
        for each in replacements[node].nodes if node in replacements else [message]:
            if tuple(each.output) not in made:
                made.add(tuple(each.output))
                nodes.append(each)
    ordered = onnx.GraphProto(node=nodes)
    del copy.node[:]
    copy.node.extend(ordered.node)
