"""Walking two graphs side by side."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from lar.comparison.control_flow import Divergences, trip_markers
from lar.comparison.masks import Taker, without_mask
from lar.comparison.matching import Pair, Side, match
from lar.graph import FetchedTensor, Scope, Tensor
from lar.iteration import Iteration
from lar.references.model import ReferenceModel
from lar.tensors import Discrepancy, Tolerance, Value

SHARES = 2

ValuePairs = dict[str, tuple[Value, Value]]
"""The reference's value and the model's, by the name of an output."""


class Measure(NamedTuple):
    subject: Tensor
    trips: tuple[int, ...]
    discrepancy: Discrepancy
    ours: Tensor | None = None
    """The tensor that was read in the model, unless it was an output of a whole run."""


class Observation(NamedTuple):
    """A measure before its masks have been judged."""

    measure: Measure
    unmasked: Discrepancy | None = None
    """The discrepancy without the tensor's mask, if it has one that differs."""
    needs_trial: bool = False
    """Whether later tensors cannot show the mask's effect, as when it overflows only once it is stored."""


class Lockstep:
    def __init__(
        self,
        ours: Side,
        theirs: Side,
        reference: ReferenceModel,
        outputs: Mapping[str, str],
        ignored: Container[Tensor],
    ) -> None:
        self._ours, self._theirs, self._reference, self._ignored = ours, theirs, reference, ignored
        matched = match(ours, theirs, outputs)
        wanted = [pair for pair in matched if pair.subject not in ignored]
        self.passed_over = {view.tensor for p in matched if p.subject in ignored for view in p[1:]}
        """The tensors of both running graphs that stand for ignored ones."""
        self.pairs = [pair for pair in wanted if not pair.obstacle]
        self.skipped = {pair.subject: pair.obstacle for pair in wanted if pair.obstacle}

        markers = trip_markers(matched, ignored)
        self._markers = {marker.subject for marker in markers}
        places = {tensor: place for place, tensor in enumerate(ours.model.graph.tensors.values())}
        self._stops = stops = sorted([*self.pairs, *markers], key=lambda pair: places[pair.subject])
        self._outputs = set(ours.model.graph.main.outputs)
        self._our_walk = ours.model.walk([p.ours.tensor for p in stops], ours.graph, shares=SHARES)
        self._their_walk = theirs.model.walk([p.theirs.tensor for p in stops], theirs.graph, shares=SHARES)
        self._is_random = ours.graph.is_random or theirs.graph.is_random
        self._numbers = {view.tensor: number for number, pair in enumerate(stops) for view in pair[1:]}
        self._loop_starts: dict[Scope, int] = {}
        for number, pair in enumerate(stops):
            for loop in pair.subject.loops:
                self._loop_starts.setdefault(loop, number)

        closed = self._our_walk.skipped | self._their_walk.skipped
        self.skipped |= {self._pair(tensor).subject: why for tensor, why in closed.items()}

    def observe(
        self, iteration: Iteration, tolerance: Tolerance, keep: bool, outputs: ValuePairs | None
    ) -> Iterator[Observation]:
        """Compare both graphs' tensors, and yield the results in order of execution.

        A trip or a branch that only one side takes is a mismatch.
        """
        keep &= not self._is_random  # Only fresh sessions are sure to draw the same numbers.
        divergences = Divergences(self._our_walk, self._their_walk, self._ignored)

        def settled() -> Iterator[Observation]:
            for tensor, trips, mismatch in divergences.settle():
                yield Observation(Measure(tensor, trips, Discrepancy(tolerance, mismatch=mismatch)))

        for ours, theirs in self._side_by_side(iteration, keep):
            either = ours or theirs
            assert either
            pair = self._pair(either.tensor)
            if not (ours and theirs):
                if pair.subject not in self.skipped:
                    divergences.add(pair, either.trips, is_ours=theirs is None)
                continue
            yield from settled()
            if pair.subject in self._markers:
                continue
            if not (pair.ours.fits(ours.value) and pair.theirs.fits(theirs.value)):
                self.skipped[pair.subject] = "the engine has given it another rank"
                continue
            expected, actual = pair.theirs.read(theirs.value), pair.ours.read(ours.value)
            whole = Discrepancy(tolerance).add(expected, actual)
            measure = Measure(pair.subject, ours.trips, whole, ours.tensor)
            if pair.subject in self._outputs:
                if outputs is not None:
                    outputs[pair.subject.key] = expected, actual
            elif unmasked := without_mask(expected, actual, whole):
                overflows = pair.ours.overflows(ours.value) or pair.theirs.overflows(theirs.value)
                yield Observation(measure, unmasked, overflows)
                continue
            yield Observation(measure)
        yield from settled()

    def release(self) -> None:
        self._our_walk.release()
        self._their_walk.release()

    def taker(self, iteration: Iteration) -> Taker:
        """Return the side with the wider floats, which can hold both values. A CPU runs any part alone."""
        pairs = [pair for pair in self.pairs if pair.subject not in self.skipped]
        sides = [
            (self._theirs, {pair.subject: pair.theirs for pair in pairs}, self._fed(iteration)),
            (self._ours, {pair.subject: pair.ours for pair in pairs}, iteration),
        ]
        sides.sort(
            key=lambda side: (-sum(v.bits for v in side[1].values()), not side[0].model.engine.device.is_cpu)
        )
        (taker, views, inputs), (giver, given, their_inputs) = sides

        def donor(wanted: Sequence[Tensor]) -> Iterator[FetchedTensor]:
            sources = {given[subject].tensor: subject for subject in wanted}
            walk = self._our_walk if giver is self._ours else self._their_walk
            for tensor, trips, value in walk.fetch(their_inputs):
                if tensor in sources:
                    yield FetchedTensor(sources[tensor], trips, given[sources[tensor]].read(value))

        return Taker(taker.model, taker.graph, views, inputs, donor, taker is self._theirs)

    def _side_by_side(
        self, iteration: Iteration, keep: bool
    ) -> Iterator[tuple[FetchedTensor | None, FetchedTensor | None]]:
        our_tensors = self._our_walk.fetch(iteration, keep=keep)
        their_tensors = self._their_tensors(self._fed(iteration), keep)
        # Ours goes first, as its probed session is loaded already, and is freed by the first step.
        ours, theirs = next(our_tensors, None), next(their_tensors, None)
        while ours or theirs:
            mine, other = (self._moment(fetched) if fetched else [math.inf] for fetched in (ours, theirs))
            yield ours if mine <= other else None, theirs if other <= mine else None
            if mine <= other:
                ours = next(our_tensors, None)
            if other <= mine:
                theirs = next(their_tensors, None)

    def _fed(self, iteration: Iteration) -> Iteration:
        return Iteration(iteration.index, self._reference.feed(iteration.inputs))

    def _their_tensors(self, iteration: Iteration, keep: bool) -> Iterator[FetchedTensor]:
        with self._reference.blamed():
            yield from self._their_walk.fetch(iteration, keep=keep)

    def _pair(self, tensor: Tensor) -> Pair:
        return self._stops[self._numbers[tensor]]

    def _moment(self, fetched: FetchedTensor) -> list[float]:
        number = self._numbers[fetched.tensor]
        starts = (self._loop_starts[loop] for loop in self._stops[number].subject.loops)
        return [*(part for level in zip(starts, fetched.trips, strict=True) for part in level), number]
