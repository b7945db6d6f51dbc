"""The nodes that may have made a difference, as nothing between them was compared."""

from collections.abc import Callable

from lar.graph import Node, Tensor


def nodes_since(tensor: Tensor, is_cleared: Callable[[Tensor], bool]) -> list[Node]:
    """Return the tensor's own node and those before it, the nearest first, back to the cleared tensors."""
    found = [tensor.producer] if tensor.producer else []
    seen = set(found)
    for node in found:  # The list grows as it is walked.
        for source in node.needs:
            if source.producer and source.producer not in seen and not is_cleared(source):
                found.append(source.producer)
                seen.add(source.producer)
    return found
