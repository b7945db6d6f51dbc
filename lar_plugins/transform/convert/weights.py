"""The weights that a conversion can shrink, and the nodes that read them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lar.experiment.drafts import read_weight
from lar.experiment.swaps import group_by_shared
from lar.graph import Graph, Node, Tensor
from lar.tensors import Array

MIN_ELEMENTS = 64
"""A smaller weight saves less than its scales and its added nodes take."""
WEIGHT_INPUTS = {
    "Attention": (1,),
    "Conv": (1,),
    "ConvTranspose": (1,),
    "EmbedLayerNormalization": (2, 3, 4),
    "Gather": (0,),
    "Gemm": (1,),
    "GRU": (1, 2),
    "LSTM": (1, 2),
    "MatMul": (1,),
    "RNN": (1, 2),
}
"""For each operator that a kind may convert, the positions of its weights."""
_CONTRIB = ("Attention", "EmbedLayerNormalization")
NOTABLE_ELEMENTS = 2**14
"""A node that leaves a weight of this size as it is, is listed among those kept."""


class KeptNode(NamedTuple):
    """A node that is not in the kind's own precision."""

    node: Node
    reason: str
    """A clause in lower case."""
    precision: str = "float32"
    figures: Mapping[str, Any] = {}
    """Further keys for the node's entry in the report."""


class WeightView(NamedTuple):
    """A stored matrix or filter as a node sees it, which for a tied embedding is through a Transpose."""

    stored: Tensor
    axes: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.stored.stored_shape or ())[axis] for axis in self.axes)

    def transposed(self) -> "WeightView":
        return WeightView(self.stored, self.axes[::-1])

    def read(self) -> Array:
        return read_weight(self.stored).transpose(self.axes)


def view_of(tensor: Tensor | None) -> WeightView | None:
    """Return the dense stored tensor that this one is, perhaps behind Identity and Transpose, or None.

    An input with a default is none, as it may be given another value.
    """
    if tensor is None:
        return None
    if tensor.is_fixed:
        scope = tensor.scope.proto
        is_sparse = any(sparse.values.name == tensor.key for sparse in scope.sparse_initializer)
        is_sparse |= bool(tensor.producer and tensor.producer.attribute("sparse_value"))
        if is_sparse or any(info.name == tensor.key for info in scope.input):
            return None
        return WeightView(tensor, tuple(range(len(tensor.stored_shape or ()))))
    node = tensor.producer
    if not (node and node.op_type in ("Identity", "Transpose") and (view := view_of(node.inputs[0]))):
        return None
    order = node.attribute("perm", range(len(view.axes))[:: 1 if node.op_type == "Identity" else -1])
    return WeightView(view.stored, tuple(view.axes[axis] for axis in order))


def readers(tensor: Tensor) -> list[Node]:
    """Return the nodes that read a stored tensor, past the Identity and Transpose nodes on the way."""
    return [
        reader
        for node in tensor.consumers
        for reader in (readers(node.outputs[0]) if node.op_type in ("Identity", "Transpose") else [node])
    ]


def weights_of(node: Node) -> dict[int, WeightView]:
    """Return by position those of its weights that are worth quantising, in whichever float type."""
    if node.proto.domain != ("com.microsoft" if node.op_type in _CONTRIB else ""):
        return {}
    views = {n: view_of(node.inputs[n]) for n in WEIGHT_INPUTS.get(node.op_type, ()) if n < len(node.inputs)}
    return {n: view for n, view in views.items() if view and _is_large(view.stored, MIN_ELEMENTS)}


def bytes_in(tensor: Tensor) -> int:
    """Return the size of a weight or a constant."""
    return math.prod(tensor.stored_shape or ()) * tensor.dtype.bits // 8 if tensor.dtype else 0


def stored_bytes(nodes: Iterable[Node]) -> int:
    return sum(map(bytes_in, {tensor for node in nodes for tensor in _stored(node)}))


def select(graph: Graph, refusals: Mapping[Node, str], kind: str) -> tuple[list[list[Node]], list[KeptNode]]:
    """Return the groups of nodes to convert, and the nodes whose weights have to stay as they are.

    `refusals` has each node with weights that the kind cannot convert, and why.
    """
    reasons = dict(refusals)
    for node in graph.nodes:
        views = filter(None, map(view_of, node.inputs))
        is_notable = any(_is_large(view.stored, NOTABLE_ELEMENTS) for view in views)
        if is_notable and not weights_of(node) and node.op_type not in ("Identity", "Transpose"):
            reasons[node] = f"{kind} has no form for the weight of this {node.op_type}"
    groups = []
    able = [node for node in graph.nodes if weights_of(node) and node not in reasons]
    for group in group_by_shared(able, _stored):
        stored = (tensor for node in group for tensor in _stored(node))
        if any(tensor in tensor.scope.outputs for node in group for tensor in _stored(node)):
            reasons |= dict.fromkeys(group, "its weight is an output too")
        elif other := next(
            (node for tensor in stored for node in readers(tensor) if node not in group), None
        ):
            reasons |= dict.fromkeys(group, f"{other.name} needs the same weight as it is")
        else:
            groups.append(group)
    kept = [KeptNode(node, reasons[node], _precision(node)) for node in graph.nodes if node in reasons]
    return groups, kept


def _stored(node: Node) -> list[Tensor]:
    return [view.stored for view in weights_of(node).values()]


def _precision(node: Node) -> str:
    types = (view.stored.dtype for view in map(view_of, node.inputs) if view and view.stored.is_float)
    return next((dtype.name for dtype in types if dtype), "float32")


def _is_large(tensor: Tensor, least: int) -> bool:
    shape = tensor.stored_shape or ()
    return tensor.is_float and len(shape) > 1 and math.prod(shape) >= least
