"""The tensors of a spelled-out LayerNorm, which no device stores.

The engine makes one kernel of those nodes, and that works in float32 inside. So a square of over 65504, or an
epsilon that float16 cannot hold, does no harm there. A spelled-out RMSNorm is another matter: WebGPU runs its
nodes one by one, and gives zeros.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lar.graph.structure import Node

_FROM_THE_SQUARE = ("Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add")


def within_layer_norms(nodes: Iterable[Node]) -> set[str]:
    """Return the keys of the tensors that the nodes of such a LayerNorm hand to each other."""
    norms = (_layer_norm_at(node) for node in nodes if node.op_type == "Pow")
    return {node.outputs[0].key for norm in norms for node in norm[:-1]}


def _layer_norm_at(square: Node) -> list[Node]:
    """Return the nodes of the LayerNorm that this Pow is in, with the last at the end, or else none."""
    chain = [square]
    while len(chain) < len(_FROM_THE_SQUARE) and len(readers := chain[-1].outputs[0].consumers) == 1:
        chain += readers
    if tuple(node.op_type for node in chain) != _FROM_THE_SQUARE:
        return []
    # Some exporters subtract the mean twice: once for the variance, and once for the quotient.
    differences = [_maker(square, 0, "Sub"), _maker(chain[_FROM_THE_SQUARE.index("Div")], 0, "Sub")]
    mean = differences[0] and _maker(differences[0], 1, "ReduceMean")
    if not (mean and all(sub and sub.inputs == [mean.inputs[0], mean.outputs[0]] for sub in differences)):
        return []
    norm = [mean, *filter(None, differences), *chain]
    inner = [node.outputs[0] for node in norm[:-1]]
    is_closed = all(reader in norm for tensor in inner for reader in tensor.consumers)
    return norm if is_closed and not set(inner).intersection(square.scope.outputs) else []


def _maker(node: Node, position: int, op_type: str) -> Node | None:
    """Return the node that computes one of a node's inputs, if it is of this type."""
    tensor = node.inputs[position]
    return tensor.producer if tensor and tensor.producer and tensor.producer.op_type == op_type else None
