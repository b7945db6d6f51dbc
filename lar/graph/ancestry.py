"""Finding the nodes that some tensors depend on."""

from collections.abc import Callable, Iterable

from lar.graph.structure import Node, Tensor


def nodes_behind(tensors: Iterable[Tensor], follows: Callable[[Tensor], bool] = bool) -> list[Node]:
    """Return the nodes that it takes to compute the tensors, in an order of execution.

    The search goes on to a tensor's producer only if `follows` accepts the tensor.
    """
    found, pending = set[Node](), list(tensors)
    while pending:
        tensor = pending.pop()
        if (node := tensor.producer) and node not in found and follows(tensor):
            found.add(node)
            pending += node.needs
    return sorted(found, key=lambda node: (len(node.scope.chain()), node.position))
