"""Searches in a graph: for what leads to a tensor, and for the fewest nodes that show a finding."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import TypeVar

from lar.graph import Node, Tensor
from lar.graph.ancestry import nodes_behind
from lar.iteration import Iteration
from lar.models.mdl import GraphModel
from lar.tensors import Value

T = TypeVar("T")

MAX_PRUNED = 12
"""In a case of up to this many nodes, each node is tried for removal. A trial costs a run of the model."""


def reachable(starts: Iterable[T | None], neighbours: Callable[[T], Iterable[T | None]]) -> list[T]:
    """Return the starts and all that their neighbours lead to, the nearest first. None is left out."""
    found = list(dict.fromkeys(start for start in starts if start is not None))
    seen = set(found)
    for item in found:  # The list grows as it is walked.
        for other in neighbours(item):
            if other is not None and other not in seen:
                seen.add(other)
                found.append(other)
    return found


def nodes_since(tensor: Tensor, is_cleared: Callable[[Tensor], bool]) -> list[Node]:
    """Return the tensor's own node and those before it, the nearest first, back to the cleared tensors."""
    return reachable([tensor.producer], lambda node: (t.producer for t in node.needs if not is_cleared(t)))


def ancestors(tensor: Tensor) -> list[Node]:
    """Return the nodes of its scope that a tensor depends on, nearest first."""
    return nodes_since(tensor, lambda source: source.scope is not tensor.scope or source.is_fixed)


def operands(node: Node | None) -> list[Tensor]:
    """Return a node's inputs, and what its subgraphs return."""
    return [*filter(None, node.inputs), *(t for body in node.bodies for t in body.outputs)] if node else []


def inputs_of(nodes: Sequence[Node], given: Container[str]) -> list[Tensor]:
    """Return what the nodes need from outside. A weight counts only if its key is among the `given`."""
    made = {tensor for node in nodes for tensor in node.outputs}
    needs = dict.fromkeys(tensor for node in nodes for tensor in node.needs if tensor not in made)
    return [tensor for tensor in needs if not tensor.is_fixed or tensor.key in given]


def values_of(model: GraphModel, tensors: Iterable[Tensor], iteration: Iteration) -> dict[Tensor, Value]:
    """Return the values that the model gives these tensors, which may be of another copy of its graph."""
    by_key = {tensor.key: tensor for tensor in tensors}
    walk = model.walk([tensor for key, tensor in model.graph.tensors.items() if key in by_key], shares=0)
    return {by_key[tensor.key]: value for tensor, _, value in walk.fetch(iteration)}


def connected(tensor: Tensor, nodes: Iterable[Node], can_cut: Callable[[Tensor], bool]) -> list[Node]:
    """Return those of the nodes that lead to the tensor, and more wherever the model cannot be cut."""
    allowed = set(nodes)

    def follows(source: Tensor) -> bool:
        is_computed_here = source.scope is tensor.scope and not source.is_fixed
        return is_computed_here and (source.producer in allowed or not can_cut(source))

    return nodes_behind([tensor], follows)


def shrink(candidates: Sequence[Node], shows: Callable[[Sequence[Node]], bool]) -> None:
    """Try ever fewer of the nearest candidates: by doubling, by halving, then leaving out one at a time."""
    too_few, enough = 0, 1
    while not shows(candidates[:enough]):
        if enough >= len(candidates):
            return
        too_few, enough = enough, min(2 * enough, len(candidates))
    kept = list(candidates[: _bisect(candidates, shows, too_few, enough)])
    if len(kept) <= MAX_PRUNED:
        for node in reversed(kept[1:]):
            if shows(fewer := [other for other in kept if other is not node]):
                kept = fewer


def first_to_matter(items: Sequence[T], matters: Callable[[Sequence[T]], bool]) -> T | None:
    """Find by bisection one that `matters` along with those before it, while those alone do not."""
    return items[_bisect(items, matters, 0, len(items)) - 1] if items and matters(items) else None


def _bisect(items: Sequence[T], shows: Callable[[Sequence[T]], bool], too_few: int, enough: int) -> int:
    """Return how many of the first items it takes, between a number that is too few and one that is not."""
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if shows(items[:middle]) else (middle, enough)
    return enough
