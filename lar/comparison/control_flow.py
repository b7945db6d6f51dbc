"""Loops that make other trips on the two sides, and branches that only one side takes."""

from collections.abc import Container, Iterator, Sequence

from lar import text
from lar.comparison.matching import Pair, View
from lar.graph import Node, Scope, Tensor, Walk
from lar.graph.instrument import closed_subgraph
from lar.graph.walk import Trips, course_of


def trip_markers(pairs: Sequence[Pair], ignored: Container[Tensor]) -> list[Pair]:
    """Return the first input of the body of each loop that both sides have.

    A walk yields that once in each trip.
    """
    loops: dict[Scope, tuple[Scope, Scope]] = {}
    entered = {loop for pair in pairs for loop in pair.subject.loops}
    for subject, ours, theirs in (pair for pair in pairs if pair.subject not in ignored):
        for loop, *twins in zip(subject.loops, ours.tensor.loops, theirs.tensor.loops, strict=True):
            loops.setdefault(loop, (twins[0], twins[1]))
        # The results of a loop pair it even if no name in its body does.
        own, mine, other = map(_body_behind, (subject, ours.tensor, theirs.tensor))
        if own and mine and other and own not in entered:
            loops.setdefault(own, (mine, other))
    markers, taken = [], set[Scope]()
    for loop, twins_of_loop in loops.items():
        firsts = [body.given[0] for body in (loop, *twins_of_loop) if body.given]
        if len(firsts) == 3 and taken.isdisjoint(twins_of_loop) and not any(map(closed_subgraph, firsts)):
            taken.update(twins_of_loop)
            markers.append(Pair(firsts[0], View(firsts[1]), View(firsts[2])))
    return markers


class Divergences:
    """Explains the tensors that only one side computed, by the If or the loop that decided so."""

    def __init__(self, ours: Walk, theirs: Walk, ignored: Container[Tensor]) -> None:
        self._ours, self._theirs, self._ignored = ours, theirs, ignored
        self._pending: dict[tuple[Node | Tensor, Trips], tuple[Pair, bool, Scope | None]] = {}

    def add(self, pair: Pair, trips: Trips, *, is_ours: bool) -> None:
        """Note a tensor of one side, once the other has gone past its place."""
        absent, walk = (pair.theirs, self._theirs) if is_ours else (pair.ours, self._ours)
        for scope in absent.tensor.scope.chain():
            assert scope.owner
            outer = trips[: _depth(scope)]
            course = course_of(walk, scope.owner, outer)
            if scope.repeats:
                has_left = isinstance(course, int) and course <= trips[len(outer)]
            else:
                has_left = course not in (None, scope.attribute)
            if has_left and (twin := _twin(scope, absent.tensor, pair.subject)) and twin.owner:
                self._pending.setdefault((twin.owner, outer), (pair, is_ours, scope))
                return
        self._pending.setdefault((pair.subject, trips), (pair, is_ours, None))

    def settle(self) -> Iterator[tuple[Tensor, Trips, str]]:
        """Yield a tensor, its trips and the mismatch for each. Call it when both sides are past them."""
        for (cause, trips), (pair, is_ours, scope) in self._pending.items():
            side = "the model" if is_ours else "the reference"
            if isinstance(cause, Tensor) or scope is None:
                yield pair.subject, trips, f"only {side} took the branch that computes it"
            elif result := next((t for t in cause.outputs if t not in self._ignored), None):
                named = f"{cause.name} ({cause.op_type})"
                if scope.repeats:
                    ours = self._count(self._ours, pair.ours, trips)
                    theirs = self._count(self._theirs, pair.theirs, trips)
                    made = text.count(ours, "trip")
                    yield result, trips, f"the loop {named} made {made} instead of {theirs:,}"
                else:
                    branch = next(s.attribute for s in pair.subject.scope.chain() if s.owner is cause)
                    yield result, trips, f"only {side} took the {branch} of {named}"
        self._pending.clear()

    @staticmethod
    def _count(walk: Walk, view: View, outer: Trips) -> int:
        owner = view.tensor.loops[len(outer)].owner
        assert owner
        return int(course_of(walk, owner, outer) or 0)


def _body_behind(tensor: Tensor) -> Scope | None:
    return next((body for body in tensor.producer.bodies if body.repeats), None) if tensor.producer else None


def _depth(scope: Scope) -> int:
    """Return how many loops are around the node that owns the scope."""
    return sum(outer.repeats for outer in scope.chain()[:-1])


def _twin(scope: Scope, inside: Tensor, subject: Tensor) -> Scope | None:
    """Return the subgraph round `subject` that answers to this one round `inside`."""
    if scope.repeats:
        return subject.loops[_depth(scope)]
    chain, written = inside.scope.chain(), subject.scope.chain()
    is_alike = [step.repeats for step in chain] == [step.repeats for step in written]
    return written[chain.index(scope)] if is_alike else None
