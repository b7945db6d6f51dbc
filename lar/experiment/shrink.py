"""Searching for the fewest nodes that show a finding."""

from collections.abc import Callable, Iterable, Sequence

from lar.graph import Node, Tensor
from lar.graph.ancestry import nodes_behind

MAX_PRUNED = 12
"""In a case of up to this many nodes, each node is tried for removal. A trial costs a run of the model."""


def ancestors(tensor: Tensor) -> list[Node]:
    """Return the nodes of its scope that a tensor depends on, nearest first."""
    found = dict.fromkeys([tensor.producer] if tensor.producer else [])
    pending = list(found)
    for node in pending:  # The list grows as it is walked.
        for source in node.needs:
            if (
                source.scope is tensor.scope
                and source.producer
                and not source.is_fixed
                and source.producer not in found
            ):
                found[source.producer] = None
                pending.append(source.producer)
    return pending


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
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if shows(candidates[:middle]) else (middle, enough)
    kept = list(candidates[:enough])
    if enough <= MAX_PRUNED:
        for node in reversed(kept[1:]):
            if shows(fewer := [other for other in kept if other is not node]):
                kept = fewer
