"""The operators of a graph in the order of a run, and choosing some of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lar import UsageError, text
from lar.graph import Graph, Node, Scope, Tensor


class Schedule:
    """The engine saves its optimised graph in the order in which it runs it. A Constant is no operator."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.main = _operators(graph.main)
        self.places: dict[Node, str] = {}
        """`7`, or `7.2` for an operator in the subgraphs of that one."""
        self._number(self.main, "")
        self._returned: defaultdict[Tensor, list[Node]] = defaultdict(list)
        for node in self.places:
            for tensor in (tensor for body in node.bodies for tensor in body.outputs):
                self._returned[tensor].append(node)

    def readers(self, tensor: Tensor) -> list[Node]:
        """Return a tensor's consumers, and the node whose subgraph returns it."""
        return list(dict.fromkeys([*tensor.consumers, *self._returned.get(tensor, ())]))

    def between(self, start: int, end: int | None) -> list[Node]:
        """Return these operators of the main graph, with all that is in their subgraphs."""
        if start and start >= len(self.main):
            size = text.count(len(self.main), "operator")
            raise UsageError(
                f"--start_op {start} is past the end: the schedule has {size}",
                "They are numbered from 0.",
            )
        return list(_with_bodies(self.main[start:end]))

    def around(self, centres: Iterable[Node], radius: int, most: int | None = None) -> list[Node]:
        """Return the nearest `most` operators within the radius, in the order of the schedule."""
        found = dict.fromkeys(rim := list(centres))
        for _ in range(radius):
            rim = [*dict.fromkeys(n for node in rim for n in self._neighbours(node) if n not in found)]
            if not rim:
                break
            found.update(dict.fromkeys(rim))
        chosen = set(list(found)[:most])
        return [node for node in self.places if node in chosen]

    def find(self, name: str) -> list[Node]:
        """Return the operators that have this name or hold such a node, or else those at such a tensor."""
        nodes = [node for node in self.places if name in (*node.names, node.key, *node.source_names)]
        tensors = [t for t in self.graph.tensors.values() if name in (t.name, t.label)]
        tensors = tensors or [
            t for t in self.graph.tensors.values() if t.producer and t.producer.name == name
        ]
        holders = [n for n in self.places for s in n.sources if any(t.name == name for t in s.outputs)]
        return nodes or [node for tensor in tensors for node in self.at(tensor)] or holders

    def at(self, tensor: Tensor) -> list[Node]:
        """Return the operator that computes a tensor, or else those that read it."""
        return [tensor.producer] if tensor.producer in self.places else self.readers(tensor)

    def _neighbours(self, node: Node) -> Iterator[Node]:
        for tensor in operands(node):
            source = tensor.scope.owner if tensor.kind == "argument" else tensor.producer
            if source in self.places:
                yield source
        for tensor in node.outputs:
            yield from self.readers(tensor)

    def _number(self, nodes: Sequence[Node], prefix: str) -> None:
        for number, node in enumerate(nodes):
            self.places[node] = place = f"{prefix}{number}"
            self._number([inner for body in node.bodies for inner in _operators(body)], f"{place}.")


def operands(node: Node) -> list[Tensor]:
    """Return a node's inputs, and what its subgraphs return."""
    returned = (tensor for body in node.bodies for tensor in body.outputs)
    return list(dict.fromkeys([*filter(None, node.inputs), *returned]))


def _operators(scope: Scope) -> list[Node]:
    return [node for node in scope.nodes if node.op_type != "Constant"]


def _with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.bodies:
            yield from _with_bodies(_operators(body))
