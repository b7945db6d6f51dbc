"""The nodes whose results are known before any input is."""

from collections.abc import Collection

from lar.graph.structure import Graph, Node


def foldable_nodes(graph: Graph, *, also: Collection[str] = (), but: Collection[str] = ()) -> set[Node]:
    """Return the nodes that depend on nothing but weights, constants and nodes of the types in `also`."""
    found: set[Node] = set()
    for node in graph.nodes:
        is_fixed = all(tensor.is_fixed or tensor.producer in found for tensor in node.needs)
        if node.op_type in also or (is_fixed and not node.is_random and node.op_type not in but):
            found.add(node)
    return found
