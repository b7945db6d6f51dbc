"""The tensors that no device stores, as the engine makes one kernel of the nodes round them.

A LayerNorm's kernel works in float32 inside. So a square of over 65504, or an epsilon that float16 cannot
hold, does no harm there. A spelled-out RMSNorm is another matter: WebGPU runs its nodes one by one, and gives
zeros. A factor after a Conv goes into its weights, which may then overflow.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lar.graph.structure import Node

_FROM_THE_SQUARE = ("Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add")


def fused_away(nodes: Iterable[Node]) -> set[str]:
    """Return the keys of the tensors that the nodes of such a kernel hand to each other."""
    groups = (_GROUPS[node.op_type](node) for node in nodes if node.op_type in _GROUPS)
    return {node.outputs[0].key for group in groups for node in group[:-1]}


def _scaled_conv_at(conv: Node) -> list[Node]:
    """Return a Conv, and the node after it if that can be folded into its weights."""
    made = conv.outputs[0]
    if len(made.consumers) != 1 or made in conv.scope.outputs:
        return []
    (scale,) = made.consumers
    is_fixed = all(tensor and tensor.is_fixed for tensor in (*conv.inputs[1:], *scale.inputs[1:]))
    return [conv, scale] if is_fixed and scale.op_type in ("BatchNormalization", "Mul") else []


def _gelu_at(curve: Node) -> list[Node]:
    """Return the end of a Gelu, where 1 + erf would lose all its digits, if this node begins one."""
    chain = _chain_from(curve, 3)
    if [node.op_type for node in chain[1:]] != ["Add", "Mul"]:
        return []
    is_raised_by_one = any(tensor and tensor.stored_shape in ((), (1,)) for tensor in chain[1].inputs)
    return chain if is_raised_by_one else []


def _layer_norm_at(square: Node) -> list[Node]:
    """Return the nodes of the LayerNorm that this Pow is in, with the last at the end, or else none."""
    chain = _chain_from(square, len(_FROM_THE_SQUARE))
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


def _chain_from(node: Node, most: int) -> list[Node]:
    """Return a node and those after it, for as long as each result has only one reader."""
    chain = [node]
    while len(chain) < most and chain[-1].outputs and len(readers := chain[-1].outputs[0].consumers) == 1:
        chain += readers
    return chain


def _maker(node: Node, position: int, op_type: str) -> Node | None:
    """Return the node that computes one of a node's inputs, if it is of this type."""
    tensor = node.inputs[position]
    return tensor.producer if tensor and tensor.producer and tensor.producer.op_type == op_type else None


_GROUPS = {"Conv": _scaled_conv_at, "Erf": _gelu_at, "Tanh": _gelu_at, "Pow": _layer_norm_at}
