"""What a set of differences says about the nodes between the compared tensors."""

from collections.abc import Container, Mapping

from lar.graph import Graph, Node, Tensor
from lar.tensors import Discrepancy

GROSS = 0.02
"""A ratio of noise to signal that the next tensors cannot hide."""


def mistaken(graph: Graph, seen: Mapping[Tensor, Discrepancy], renamed: Container[Tensor]) -> list[Tensor]:
    """Renamed tensors that differ grossly, while all that is made of them agrees: paired wrongly."""
    spreads: dict[Tensor, bool] = {}
    found = []
    ends = {tensor for node in graph.nodes for body in node.bodies for tensor in body.outputs}
    ends.update(graph.main.outputs)
    for tensor in reversed(graph.tensors.values()):
        results = [result for node in tensor.consumers for result in node.outputs]
        goes_on = tensor in ends or any(spreads.get(result, True) for result in results)
        if tensor not in seen:
            spreads[tensor] = goes_on
        elif (
            not seen[tensor].passed and tensor in renamed and seen[tensor].noise_ratio > GROSS and not goes_on
        ):
            spreads[tensor] = False
            found.append(tensor)
        else:
            spreads[tensor] = not seen[tensor].passed
    return found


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
