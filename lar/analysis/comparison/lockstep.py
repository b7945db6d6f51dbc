"""Walking two graphs side by side."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lar.analysis.comparison.layouts import align
from lar.analysis.comparison.matching import Pair, Side, match
from lar.analysis.reference import ReferenceModel
from lar.graph import FetchedTensor, Scope, Tensor
from lar.iteration import Iteration
from lar.tensors import Discrepancy, Tolerance, Value

SHARES = 2


class Measure(NamedTuple):
    subject: Tensor
    trips: tuple[int, ...]
    discrepancy: Discrepancy
    ours: Tensor | None = None
    """Where it was read, if not among the outputs of a whole run."""


class Lockstep:
    def __init__(
        self,
        ours: Side,
        theirs: Side,
        reference: ReferenceModel,
        outputs: Mapping[str, str],
        ignored: Container[Tensor],
    ) -> None:
        self._reference = reference
        self.pairs = [pair for pair in match(ours, theirs, outputs) if pair.subject not in ignored]
        self._outputs = set(ours.model.graph.main.outputs)
        self.renamed = {p.subject for p in self.pairs if p.ours.is_guessed or p.theirs.is_guessed}
        self._our_walk = ours.model.walk([p.ours.tensor for p in self.pairs], ours.graph, shares=SHARES)
        self._their_walk = theirs.model.walk(
            [p.theirs.tensor for p in self.pairs], theirs.graph, shares=SHARES
        )
        self._is_random = ours.graph.is_random or theirs.graph.is_random
        self._numbers = {view.tensor: number for number, pair in enumerate(self.pairs) for view in pair[1:]}
        self._loop_starts: dict[Scope, int] = {}
        for number, pair in enumerate(self.pairs):
            for loop in pair.subject.loops:
                self._loop_starts.setdefault(loop, number)

        closed = self._our_walk.skipped | self._their_walk.skipped
        self.skipped = {self.pairs[self._numbers[tensor]].subject: why for tensor, why in closed.items()}

    def measures(
        self,
        iteration: Iteration,
        tolerance: Tolerance,
        keep: bool,
        on_output: Callable[[Tensor, Value, Value], None],
    ) -> Iterator[Measure]:
        """In order of execution, without the branches and trips that only one side takes."""
        keep &= not self._is_random  # Only fresh sessions are sure to draw the same numbers.
        fed = Iteration(iteration.index, self._reference.feed(iteration.inputs))
        their_tensors = self._their_tensors(fed, keep)
        theirs = next(their_tensors, None)
        for ours in self._our_walk.fetch(iteration, keep=keep):
            moment = self._moment(ours)
            while theirs and self._moment(theirs) < moment:
                theirs = next(their_tensors, None)
            if theirs and self._moment(theirs) == moment:
                pair = self.pairs[self._numbers[ours.tensor]]
                if values := self._values(pair, theirs, ours):
                    if pair.subject in self._outputs:
                        on_output(pair.subject, *values)
                    yield Measure(pair.subject, ours.trips, Discrepancy(tolerance).add(*values), ours.tensor)

    def _their_tensors(self, iteration: Iteration, keep: bool) -> Iterator[FetchedTensor]:
        with self._reference.blamed():
            yield from self._their_walk.fetch(iteration, keep=keep)

    def _moment(self, fetched: FetchedTensor) -> list[int]:
        number = self._numbers[fetched.tensor]
        starts = (self._loop_starts[loop] for loop in self.pairs[number].subject.loops)
        return [*(part for level in zip(starts, fetched.trips, strict=True) for part in level), number]

    def _values(self, pair: Pair, theirs: FetchedTensor, ours: FetchedTensor) -> tuple[Value, Value] | None:
        expected, actual = pair.theirs.read(theirs.value), pair.ours.read(ours.value)
        is_rearranged = pair.ours.is_rearranged or pair.theirs.is_rearranged
        if is_rearranged and isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
            aligned = align(expected, actual, theirs.tensor.is_blocked, ours.tensor.is_blocked)
            if aligned is None:
                self.skipped[pair.subject] = "the engine has given it another shape"
                return None
            expected, actual = aligned
        return expected, actual
