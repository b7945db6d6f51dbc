"""Cutting a scope into segments, each of which fetches no more than a budget."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from lar.graph.ancestry import nodes_behind
from lar.graph.structure import Node, Scope, Tensor


@dataclass(eq=False)
class Segment:
    """Nodes that run as one session, the tensors to show after that, and perhaps a subgraph to enter."""

    nodes: list[Node] = field(default_factory=list)
    shown: list[Tensor] = field(default_factory=list)
    size: float = 0
    """The bytes of `shown`."""
    entered: Node | None = None
    bodies: dict[str, list["Segment"]] = field(default_factory=dict)
    """The plans for the subgraphs of `entered`, by attribute."""
    needs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    spent: list[Tensor] = field(default_factory=list)
    """Values that nothing after it needs."""


def plan_scope(
    scope: Scope,
    wanted: Sequence[Tensor],
    size_of: Callable[[Tensor], float],
    budget: float,
    cuts: Container[Tensor] = (),
) -> list[Segment]:
    """Show the tensors, which are in the scope or below it, in their order. Run only what they need.

    A segment ends after each tensor in `cuts`.
    """
    segments, scheduled = [Segment()], set[Node]()

    def is_due(tensor: Tensor) -> bool:
        return tensor.scope is scope and not tensor.is_fixed and tensor.producer not in scheduled

    def compute(tensors: Iterable[Tensor]) -> None:
        found = nodes_behind(tensors, is_due)
        scheduled.update(found)
        segments[-1].nodes += found

    for owner, tensors in groupby(wanted, key=lambda tensor: _owner_in(scope, tensor)):
        if owner:
            compute(owner.needs)
            inner = list(tensors)
            segments[-1].entered = owner
            for body in owner.bodies:
                if own := [tensor for tensor in inner if body in tensor.scope.chain()]:
                    segments[-1].bodies[body.attribute] = plan_scope(body, own, size_of, budget, cuts)
            segments.append(Segment())
            continue
        for tensor in tensors:
            size, used = size_of(tensor), segments[-1].size
            if used and used + size > budget and tensor.producer not in scheduled:
                segments.append(Segment())
            compute([tensor])
            segments[-1].shown.append(tensor)
            segments[-1].size += size
            if tensor in cuts:
                segments.append(Segment())
    compute(carried := carried_outputs(scope))
    _mark_lifetimes(scope, segments, carried)
    return segments


def carried_outputs(scope: Scope) -> list[Tensor]:
    """Return what one trip of a Loop's or a Scan's body hands to the next, a Loop's condition included."""
    if not scope.repeats:
        return []
    assert scope.owner
    renewed = scope.owner.attribute("num_scan_inputs", 1)  # A Loop renews only its trip number.
    return scope.outputs[: len(scope.proto.input) - renewed]


def _owner_in(scope: Scope, tensor: Tensor) -> Node | None:
    """Return the scope's node whose subgraphs hold the tensor, or None if it is in the scope itself."""
    return None if tensor.scope is scope else tensor.scope.chain()[len(scope.chain())].owner


def _mark_lifetimes(scope: Scope, segments: Sequence[Segment], carried: Iterable[Tensor]) -> None:
    later = set(carried)
    for segment in reversed(segments):
        made = dict.fromkeys(tensor for node in segment.nodes for tensor in node.outputs)
        taken = dict.fromkeys(tensor for node in segment.nodes for tensor in node.needs)
        segment.needs = [tensor for tensor in taken if tensor not in made]
        afterwards = {*segment.shown, *(segment.entered.needs if segment.entered else ())}
        segment.outputs = [tensor for tensor in made if tensor in later or tensor in afterwards]
        touched = afterwards.union(segment.needs)
        segment.spent = [tensor for tensor in touched - later if tensor.scope is scope]
        later |= touched
