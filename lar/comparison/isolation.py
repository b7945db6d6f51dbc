"""Telling rounding from a fault, by giving each step of both sides the same inputs.

Sound nodes pass a last bit on, and some magnify it: a saturated sigmoid, a Log near zero, a Floor, a TopK. So
one side walks again, and after each step takes over the other's value, if the two differ by no more than that
step's own rounding. A greater difference is left in place, and shows in the steps after it.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from lar.comparison.masks import Taker, without_mask
from lar.comparison.movement import CHOOSING_OPS, EXACT_OPS, is_within_movement
from lar.errors import EngineError
from lar.experiment.searches import nodes_since, operands, reachable
from lar.graph import Node, Tensor
from lar.graph.walk import Trips, intercept, rerun
from lar.judging.masks import is_float
from lar.judging.rounding import precision_of
from lar.tensors import Array, Discrepancy, Tolerance, Value
from lar.tensors.rounding import FLOAT32, Precision, coarsest

_MOST_COARSE_NOISE = 6
"""A coarse type must leave the outputs' noise within so many times its limit, however sound each step is."""


class Steps:
    """The nodes of both files that lead to each compared tensor from those before it."""

    def __init__(self, twins: Mapping[Tensor, Sequence[Tensor]]) -> None:
        """`twins` has, for each compared tensor of the model, those that stand for it in either file."""
        self._twins, self._compared = twins, {twin for group in twins.values() for twin in group}
        self._precision_of = cache(precision_of)

    def nodes(self, subject: Tensor) -> list[Node]:
        return [
            node for twin in self._twins[subject] for node in nodes_since(twin, self._compared.__contains__)
        ]

    def precision(self, subject: Tensor) -> Precision:
        return max(map(self._precision_of, self.nodes(subject)), default=FLOAT32)

    def spoilt(self, noise: Mapping[Tensor, float]) -> set[Tensor]:
        """Return the noisy tensors on the way to an output that a coarse type has left too little of.

        What a TopK or the like has chosen may differ by a near tie, so the floats before it count instead.
        """
        graphs = {twin.scope.graph for twin in self._compared}
        precision = coarsest(t.dtype.name for graph in graphs for t in graph.tensors.values() if t.dtype)
        if precision == FLOAT32:
            return set()
        graph, most = next(iter(self._twins)).scope.graph, _MOST_COARSE_NOISE * precision.limit
        choices = (t for node in graph.nodes if node.op_type in CHOOSING_OPS for t in node.outputs)
        chosen = set(reachable(choices, _made_of))

        def is_end(tensor: Tensor) -> bool:
            return tensor.is_float and tensor in noise and tensor not in chosen

        ends = filter(
            is_end, reachable(graph.main.outputs, lambda t: () if is_end(t) else operands(t.producer))
        )
        behind = reachable([end for end in ends if noise[end] > most], lambda t: operands(t.producer))
        return {tensor for tensor in behind if noise.get(tensor, 0) > most}


class Isolation:
    """One experiment on one input set."""

    def __init__(self, taker: Taker, steps: Steps, masks: Container[Tensor], *, may_draw: bool) -> None:
        """`masks` are the tensors whose masks are known to differ without effect.

        `may_draw` excuses random nodes, which draw other numbers on another device.
        """
        self._taker, self._steps, self._masks = taker, steps, masks
        self._sound: set[Tensor] = set()
        self._faulty: set[Tensor] = set()
        self.drawn: dict[str, tuple[Value, Value]] = {}
        """Once a random node's numbers were taken over, each output of the reference and of the model."""
        self._may_draw, self._has_drawn = may_draw, False

    def only_rounded(self, suspects: Iterable[Tensor], noise: Mapping[Tensor, float]) -> set[Tensor]:
        """Return the suspects that differ by rounding alone. `noise` is that of an ordinary walk."""
        self._suspects = set(suspects)
        try:
            if not self._walk():
                # Later trips of a loop have not been seen.
                self._sound = {tensor for tensor in self._sound if not tensor.loops or self._faulty}
        except EngineError:
            if self._taker.model.engine.is_cancelled:
                raise
            return set()
        rounded = self._suspects & (self._sound - self._faulty)
        return rounded if self._faulty or self._has_drawn else rounded - self._steps.spoilt(noise)

    def _walk(self) -> bool:
        """Judge each step, until all suspects are settled. Return whether the two sides kept in step."""
        taker = self._taker
        subject_of = {view.tensor: subject for subject, view in taker.views.items()}
        walk, donated = (
            taker.model.walk(list(subject_of), taker.graph, shares=0),
            taker.donor(list(taker.views)),
        )
        self._pending, is_in_step = set(self._suspects), True

        def take_over(tensor: Tensor, trips: Trips, value: Value) -> Value:
            nonlocal is_in_step
            subject, given = subject_of[tensor], next(donated, None)
            is_in_step &= given is not None and given[:2] == (subject, trips)
            if not (given and is_in_step):
                return value
            view = taker.views[subject]

            def again(alter: Callable[[Value], Value]) -> Value:
                return view.read(rerun(walk, tensor, alter))

            if self._is_rounding(subject, view.read_raw(value), given.value, again):
                return view.write(value, given.value)
            return value

        intercept(walk, subject_of, take_over)
        for _ in walk.steps(taker.iteration):
            if not (is_in_step and self._pending):
                return is_in_step
        return next(donated, None) is None

    def _is_rounding(
        self, subject: Tensor, own: Value, given: Value, again: Callable[[Callable[[Value], Value]], Value]
    ) -> bool:
        """Judge one step. Return whether its difference is so surely rounding that it may be wiped out."""
        precision = self._steps.precision(subject)
        tolerance = replace(Tolerance(), rounding=precision.limit)
        found = Discrepancy(tolerance).add(own, given)
        is_drawn = (
            self._may_draw
            and not found.mismatch
            and any(node.is_random for node in self._steps.nodes(subject))
        )
        self._has_drawn |= is_drawn and not found.passed
        if self._has_drawn and subject in subject.scope.graph.main.outputs:
            self.drawn[subject.key] = (own, given) if self._taker.is_reference else (given, own)
        if subject in self._masks:
            found = without_mask(own, given, found) or found
        is_rounding = (found.passed and found.noise_ratio <= precision.noise) or self._is_settled_inside(
            subject
        )
        is_rounding |= is_drawn
        if (
            not is_rounding
            and isinstance(own, np.ndarray)
            and isinstance(given, np.ndarray)
            and not found.mismatch
        ):
            types = {node.op_type for node in self._steps.nodes(subject)}
            if not types <= EXACT_OPS or (precision > FLOAT32 and "Cast" in types and len(types) > 1):
                trials = [t for alter in _nudges(precision) if isinstance(t := again(alter), np.ndarray)]
                jumps = not types.isdisjoint(CHOOSING_OPS)
                is_rounding = is_within_movement(own, given, trials, tolerance, jumps=jumps)
        if is_rounding or found.passed:
            self._sound.add(subject)
            if not subject.loops:
                self._pending.discard(subject)
        elif subject in self._suspects and subject not in self._faulty:
            spoilt = reachable([subject], _made_of)
            self._faulty.update(spoilt)
            self._pending.difference_update(spoilt)
        return is_rounding

    def _is_settled_inside(self, subject: Tensor) -> bool:
        """Return whether an If or a Loop only hands on what its steps have rounded.

        The engine computes its results without the values that were taken over inside it.
        """
        node = subject.producer
        if not (node and node.op_type in ("If", "Loop")) or subject in self._faulty:
            return False
        place = node.outputs.index(subject) + (node.op_type == "Loop")
        ends = [body.outputs[place] for body in node.bodies if place < len(body.outputs)]
        # The engine may have dropped a last node that only copies.
        ends = reachable(
            ends,
            lambda t: (
                operands(t.producer)
                if t.producer and t not in self._taker.views and t.producer.op_type == "Identity"
                else ()
            ),
        )
        return any(end in self._suspects and end in self._sound for end in ends)


def _made_of(tensor: Tensor) -> Iterator[Tensor]:
    """Yield the results of the nodes that read a tensor, and of the one whose subgraph returns it."""
    for node in tensor.consumers:
        yield from node.outputs
    if (owner := tensor.scope.owner) and tensor in tensor.scope.outputs:
        yield from owner.outputs


def _nudges(precision: Precision) -> Iterator[Callable[[Value], Value]]:
    """Yield ways to change floats as much as a step's rounding does: all up, all down, and at random."""
    rng, size = np.random.default_rng(0), precision.noise / 2

    def nudge(value: Value, sign: int) -> Value:
        if not (isinstance(value, np.ndarray) and is_float(value)):
            return value
        signs: Array | int = sign or rng.integers(0, 2, value.shape, np.int8) * 2 - 1
        with np.errstate(all="ignore"):
            moved = np.asarray(value * (1 + np.float32(size) * signs)).astype(value.dtype)
            return np.where(np.isfinite(moved), moved, value)

    for sign in (1, -1, 0, 0):
        yield lambda value, sign=sign: nudge(value, sign)  # type: ignore[misc]
