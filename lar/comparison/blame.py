"""What a set of differences says about the nodes between the compared tensors."""

from collections.abc import Container

from lar.graph import Node, Tensor


def unseen_before(tensor: Tensor, compared: Container[Tensor], fixed: Container[Node]) -> list[Node]:
    """The nodes between its own and the last tensors that were compared, nearest first."""
    found = dict.fromkeys([tensor.producer] if tensor.producer else [])
    pending = list(found)
    for node in pending:  # The list grows as it is walked.
        for source in filter(None, node.inputs):
            maker = source.producer
            if maker and source not in compared and maker not in found and maker not in fixed:
                found[maker] = None
                pending.append(maker)
    return pending[1:]
