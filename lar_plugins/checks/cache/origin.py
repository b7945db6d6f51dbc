"""Finding the first tensor in which a step differs from the whole pass.

The step's tensors cover the last tokens of the whole pass's, so the two are compared where they overlap. Many
differ for good reasons, such as a size. So only a difference that can be followed to the logits counts.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from lar import Iteration
from lar.experiment.searches import reachable
from lar.graph import Graph, Node, Tensor, foldable_nodes
from lar.judging import is_mask
from lar.models.stepped import Call
from lar.tensors import Array, Port

_MEASURING = ("Shape", "Size")
_PRODUCTS = ("MatMul", "Gemm", "MatMulNBits", "FusedMatMul")


class Origin(NamedTuple):
    tensor: Tensor
    caches: Sequence[str]
    """The inputs of more than two axes that its node reads."""
    unseen: Sequence[Node]
    """The nodes that lead to it from tensors that agree, and that only one of the two passes has."""


def unread(call: Call, states: Sequence[str], logits: Port | None) -> list[str]:
    """Return the states whose values do not lead to the logits."""
    graph = call.model.graph
    if not (logits and logits.name in graph.tensors):
        return []
    seen = set(reachable([graph.tensors[logits.name]], _sources))
    return [name for name in states if name in call.inputs and graph.tensors[name] not in seen]


def find_origin(step: Call, whole: Call, logits: str, limit: float, *, is_prefix: bool) -> Origin | None:
    """Return where the logits' difference starts, or None if they agree in the graph as written.

    With `is_prefix`, the first tokens overlap.
    """
    graph = step.model.graph
    values = dict(_fetch(step))
    by_name = {tensor.name: tensor for tensor in values if _is_landmark(tensor)}
    differs: dict[Tensor, bool] = {}
    shared = set[Tensor]()
    for theirs, value in _fetch(whole):
        ours = theirs if theirs in values else by_name.get(theirs.name) if _is_landmark(theirs) else None
        shared.add(ours or theirs)
        if ours and (verdict := _differs(values[ours], value, limit / 3, is_prefix=is_prefix)) is not None:
            differs[ours] = verdict
    end = graph.tensors[logits]
    if not differs.get(end, True):
        return None

    @cache
    def causes(tensor: Tensor) -> list[Tensor]:
        return list(filter(differs.get, _passed(tensor, differs, values)))

    origins = [t for t in reachable([end], causes) if not causes(t) and t.producer and not t.producer.bodies]
    order = {tensor: number for number, tensor in enumerate(values)}
    tensor = min(origins, key=lambda each: order.get(each, len(order)), default=end)
    passed = _passed(tensor, differs, values)
    caches = [t.name for t in passed if t.kind == "input" and np.asarray(step.inputs[t.key]).ndim > 2]
    unseen = [t.producer for t in passed if t.producer and t not in shared]
    return Origin(tensor, caches, list(dict.fromkeys(unseen)))


def find_flattening(alike: Sequence[Call], apart: Sequence[Call], output: str) -> Tensor | None:
    """Return the first tensor on the way to an output that makes two calls' different values the same.

    That counts only if it keeps the values of the two other calls apart.
    """
    graph = alike[0].model.graph
    before = set(reachable([graph.tensors[output]], _sources))

    def changing(calls: Sequence[Call]) -> dict[Tensor, bool]:
        one, other = (
            {
                graph.tensors[name]: np.asarray(value)
                for name, value in call.inputs.items()
                if name in graph.tensors
            }
            | dict(_fetch(call, before))
            for call in calls
        )
        return {tensor: not np.array_equal(one[tensor], other[tensor]) for tensor in one if tensor in other}

    deep, shallow = changing(alike), changing(apart)
    lost = (tensor for tensor, changes in deep.items() if not changes and shallow.get(tensor))
    return next((tensor for tensor in lost if any(map(deep.get, _sources(tensor)))), None)


def _fetch(call: Call, among: Container[Tensor] | None = None) -> Iterator[tuple[Tensor, Array]]:
    graph: Graph = call.model.graph
    fixed = foldable_nodes(graph)
    wanted = [
        t for t in graph.tensors.values() if t.kind == "computed" and t.producer not in fixed and not t.loops
    ]
    wanted = [tensor for tensor in wanted if among is None or tensor in among]
    for tensor, _, value in call.model.walk(wanted).fetch(Iteration(0, dict(call.inputs))):
        if isinstance(value, np.ndarray):
            yield tensor, value


def _is_landmark(tensor: Tensor) -> bool:
    """Return whether its name means the same in another file or branch. Most are numbered anew in each."""
    node = tensor.producer
    has_weight = node is not None and node.op_type in _PRODUCTS and any(t and t.is_fixed for t in node.inputs)
    return has_weight or tensor in tensor.scope.outputs


def _differs(ours: Array, theirs: Array, limit: float, *, is_prefix: bool) -> bool | None:
    """Return whether the two differ where they overlap, or None if they cannot be compared, as for a size."""
    if ours.ndim != theirs.ndim or not (ours.size and theirs.size) or ours.dtype == object:
        return None
    if ours.shape == theirs.shape and ours.ndim < 2:
        return None
    sizes = list(map(min, ours.shape, theirs.shape))
    overlap = tuple(slice(size) if is_prefix else slice(-size, None) for size in sizes)
    one, other = ours[overlap], theirs[overlap]
    if ours.dtype.kind in "iub":
        return bool((one != other).any())
    is_open = ~(is_mask(one) & is_mask(other))  # Masks have many depths, and all do the same.
    one, other = (side[is_open].astype(np.float64) for side in (one, other))
    with np.errstate(all="ignore"):
        noise = np.linalg.norm(np.where(one == other, 0, one - other))
        return not noise <= limit * np.linalg.norm(np.nan_to_num(other, posinf=0, neginf=0))


def _passed(tensor: Tensor, differs: Mapping[Tensor, bool], ran: Mapping[Tensor, Array]) -> list[Tensor]:
    """Return what the tensor is made of, back to the nearest ones that were compared."""

    def before(each: Tensor) -> list[Tensor]:
        return [source for source in _sources(each) if source in ran or source.kind == "input"]

    return reachable(before(tensor), lambda source: () if source in differs else before(source))


def _sources(tensor: Tensor) -> list[Tensor]:
    node = tensor.producer
    if node is None or node.op_type in _MEASURING:
        return []
    if node.op_type == "If":
        position = node.outputs.index(tensor)
        return [output for body in node.bodies for output in body.outputs[position : position + 1]]
    return node.needs
