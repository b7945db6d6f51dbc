"""Telling the offenders that go wrong by themselves from those that they spread to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lar.experiment.searches import operands, reachable
from lar.graph import Alarm, Node, Tensor


@dataclass
class Spread:
    """How the offenders of one run follow from each other."""

    alarms: dict[Tensor, Alarm]
    """The offenders' alarms, in order of execution."""
    causes: dict[Tensor, set[Tensor]]
    """For each offender, the origins that lead to it through other offenders. An origin has itself."""

    @classmethod
    def of(cls, offenders: Sequence[Alarm]) -> "Spread":
        causes: dict[Tensor, set[Tensor]] = {}
        for tensor, _, _ in offenders:
            # Only what offended earlier counts: in a loop, a node's inputs may follow it in a later trip.
            earlier = (causes[source] for source in sources(tensor.producer) if source in causes)
            causes[tensor] = set().union(*earlier) or {tensor}
        return cls({alarm.tensor: alarm for alarm in offenders}, causes)

    @property
    def origins(self) -> list[Tensor]:
        return [tensor for tensor, causes in self.causes.items() if tensor in causes]

    def reached_from(self, origin: Tensor) -> list[Tensor]:
        return [tensor for tensor, causes in self.causes.items() if origin in causes and tensor is not origin]

    def cleared(self, harmless: Iterable[Tensor]) -> list[Tensor]:
        """Return the offenders that only these origins lead to."""
        known = set(harmless)
        return [tensor for tensor, causes in self.causes.items() if causes <= known]

    def without(self, origins: Iterable[Tensor]) -> "Spread":
        """Return the spread that is left without these origins, and all that only they lead to."""
        gone = set(origins)
        causes = {tensor: left for tensor, own in self.causes.items() if (left := own - gone)}
        return Spread({tensor: self.alarms[tensor] for tensor in causes}, causes)

    def reaching(self, ends: Iterable[Tensor]) -> set[Tensor]:
        """Return the origins that spread all the way to one of these tensors."""
        return {origin for tensor in ends for origin in self.causes.get(tensor, ())}

    def promote(self, hidden: Tensor) -> None:
        """Make an origin of an offender that has proved to do harm of its own."""
        self.causes[hidden] = {hidden}
        order = list(self.causes)
        known = set(order[: order.index(hidden) + 1])
        for tensor in order[len(known) :]:
            if tensor not in self.causes[tensor]:
                earlier = (self.causes[source] for source in sources(tensor.producer) if source in known)
                self.causes[tensor] = set().union(*earlier)
            known.add(tensor)


def sources(node: Node | None) -> list[Tensor]:
    """Return what a node's outputs are made of: its inputs, and what its subgraphs return.

    It looks through a subgraph's arguments, and through the copies and steps that the engine has added.
    """
    return reachable(operands(node), lambda t: operands(t.producer) if t.is_internal else _handed_in(t))


def identify(tensor: Tensor, node: Node | None) -> dict[str, Any]:
    """Return the keys by which the report names a tensor and the node that makes it."""
    return {
        "name": tensor.name,
        "node": node and node.name,
        "op_type": node and node.op_type,
        "scope": tensor.place(),
        "module": tensor.module and tensor.module.name,
    }


def users_node(tensor: Tensor) -> Node | None:
    """Return the user's node that computes the tensor, also when a fused kernel stands in for it."""
    kernel = tensor.producer
    nodes = kernel.sources if kernel else ()
    return next((node for node in nodes if any(made.name == tensor.name for made in node.outputs)), kernel)


def unconverted(tensor: Tensor) -> Tensor:
    """Return the tensor that another one is a converted copy of, or else that one itself.

    In the optimised graph, an output may be a converted copy of the tensor that is measured.
    """
    while (node := tensor.producer) and node.only_converts and node.inputs[0]:
        tensor = node.inputs[0]
    return tensor


def _handed_in(tensor: Tensor) -> Iterator[Tensor]:
    """Yield what an argument of a loop's body gets: its first value, and what each trip leaves."""
    owner, body = tensor.scope.owner, tensor.scope
    if tensor.kind != "argument" or not owner:
        return
    position = body.given.index(tensor)
    yield from filter(None, owner.inputs[position : position + 1])
    if owner.op_type == "Loop" and position:
        yield from body.outputs[position - 1 : position]
    elif owner.op_type == "Scan" and position < len(body.proto.input) - owner.attribute("num_scan_inputs", 0):
        yield from body.outputs[position : position + 1]
