"""The tensors that no device stores, as the engine makes one kernel of the nodes round them.

A LayerNorm's kernel works in float32 inside. So a square of over 65504, or an epsilon that float16 cannot
hold, does no harm there. A spelled-out RMSNorm is another matter: WebGPU runs its nodes one by one, and gives
zeros. A factor after a Conv goes into its weights, which may then overflow. In a Gelu, 1 + erf keeps
the digits that it would lose if it were stored.
"""

import math
from collections import defaultdict

import onnx

from lar.graph.normalize import all_graphs

Node = onnx.NodeProto

_FROM_THE_SQUARE = ["Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add"]


def fused_away(model: onnx.ModelProto) -> set[str]:
    """Return the keys of the tensors that the nodes of such a kernel hand to each other."""
    wiring, keys = _Wiring(model.graph), set[str]()
    finders = {"Conv": _scaled_conv_at, "Erf": _gelu_at, "Tanh": _gelu_at, "Pow": _layer_norm_at}
    for node in (node for node in wiring.makers.values() if node.op_type in finders):
        group = finders[node.op_type](wiring, node)
        names, inner = {member.name for member in group}, {member.output[0] for member in group[:-1]}
        is_closed = all(reader.name in names for key in inner for reader in wiring.readers[key])
        if is_closed and inner.isdisjoint(wiring.outputs):
            keys |= inner
    return keys


class _Wiring:
    """Which nodes make and read each tensor of a normalised model, in all its scopes."""

    def __init__(self, main: onnx.GraphProto) -> None:
        scopes = list(all_graphs(main))
        self.outputs = {info.name for scope in scopes for info in scope.output}
        self.sizes = {stored.name: math.prod(stored.dims) for scope in scopes for stored in scope.initializer}
        """The number of elements of each weight and constant."""
        self.makers: dict[str, Node] = {}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in (node for scope in scopes for node in scope.node if node.output):
            self.makers[node.output[0]] = node
            for key in set(node.input):
                self.readers[key].append(node)
            if node.op_type == "Constant" and node.attribute:
                self.sizes[node.output[0]] = math.prod(node.attribute[0].t.dims)

    def chain_from(self, node: Node, most: int) -> list[Node]:
        """Return a node and those after it, for as long as each result has only one reader."""
        chain = [node]
        while len(chain) < most and len(readers := self.readers[chain[-1].output[0]]) == 1:
            chain += readers
        return chain

    def maker(self, node: Node, position: int, op_type: str) -> Node | None:
        """Return the node that computes one of a node's inputs, if it is of this type."""
        maker = self.makers.get(node.input[position]) if position < len(node.input) else None
        return maker if maker and maker.op_type == op_type else None


# Each returns the nodes of the kernel that this node is in, with the last at the end, or else none.


def _scaled_conv_at(wiring: _Wiring, conv: Node) -> list[Node]:
    chain = wiring.chain_from(conv, 2)
    is_fixed = all(key in wiring.sizes for node in chain for key in node.input[1:] if key)
    return chain if is_fixed and chain[-1].op_type in ("BatchNormalization", "Mul") else []


def _gelu_at(wiring: _Wiring, curve: Node) -> list[Node]:
    chain = wiring.chain_from(curve, 3)
    is_gelu = [node.op_type for node in chain[1:]] == ["Add", "Mul"]
    return chain if is_gelu and 1 in map(wiring.sizes.get, chain[1].input) else []


def _layer_norm_at(wiring: _Wiring, square: Node) -> list[Node]:
    chain = wiring.chain_from(square, len(_FROM_THE_SQUARE))
    if [node.op_type for node in chain] != _FROM_THE_SQUARE:
        return []
    # Some exporters subtract the mean twice: once for the variance, and once for the quotient.
    first, second = (wiring.maker(node, 0, "Sub") for node in (square, chain[_FROM_THE_SQUARE.index("Div")]))
    if not (first and second and (mean := wiring.maker(first, 1, "ReduceMean"))):
        return []
    is_centred = list(first.input) == list(second.input) == [*mean.input[:1], mean.output[0]]
    return [mean, first, second, *chain] if is_centred else []
