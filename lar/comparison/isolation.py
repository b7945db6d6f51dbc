"""Telling rounding from a fault, by giving each step of both sides the same inputs.

Sound nodes pass a last bit on, and some magnify it: a saturated sigmoid, a Log near zero, a Floor, a TopK. So
one side walks again, and after each step takes over the other's value, if the two differ by no more than that
step's own rounding. A greater difference is left in place, and shows in the steps after it.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cache, partial

import numpy as np

from lar.comparison.masks import Taker, without_mask
from lar.comparison.movement import CHOOSING_OPS, EXACT_OPS, is_one_step_off, is_within_movement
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


Alter = Callable[[Value], Value]


class Grade(Enum):
    """How a step's results differ on equal inputs."""

    ROUNDED = auto()
    TOLERATED = auto()
    """Within the tolerance, but by more than rounding. It is left in place."""
    SLIGHT = auto()
    """Only in a small channel of an inner tensor, such as the tail of a Gelu. Its effect decides."""
    FAULTY = auto()


class NodeGroups:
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

    def __init__(self, taker: Taker, steps: NodeGroups, masks: Container[Tensor], *, may_draw: bool) -> None:
        """`masks` are the tensors whose masks are known to differ without effect.

        `may_draw` excuses random nodes, which draw other numbers on another device.
        """
        self._taker, self._steps, self._masks = taker, steps, masks
        self._may_draw, self._has_drawn = may_draw, False
        self.slight_outputs: set[Tensor] = set()
        """The outputs whose own step differs slightly. No later tensor shows whether that matters."""
        self.drawn: dict[str, tuple[Value, Value]] = {}
        """Once a random node's numbers were taken over, each output of the reference and of the model."""

    def only_rounded(
        self, suspects: Mapping[Tensor, Discrepancy], noise: Mapping[Tensor, float]
    ) -> set[Tensor]:
        """Return the suspects that differ by rounding alone. The figures are those of an ordinary walk."""
        self._suspects, is_felt = suspects, any(map(_is_output, suspects))
        if not is_felt and all(found.is_slight for found in suspects.values()):
            return set(suspects)
        try:
            rounded = self._walk(keeps_slight=False)
            if is_felt and self._slight and not self._faulty:
                rounded = self._walk(keeps_slight=True)
                rounded -= self._slight.intersection(reachable(self._faulty, lambda t: operands(t.producer)))
        except EngineError:
            if self._taker.model.engine.is_cancelled:
                raise
            return set()
        return rounded if self._faulty or self._has_drawn else rounded - self._steps.spoilt(noise)

    def _walk(self, *, keeps_slight: bool) -> set[Tensor]:
        """Judge each step until all suspects are settled, and return the sound ones.

        With `keeps_slight`, a slight difference stays where it is large for its element, to show its effect.
        """
        taker, is_in_step = self._taker, True
        subject_of = {view.tensor: subject for subject, view in taker.views.items()}
        walk = taker.model.walk(list(subject_of), taker.graph, shares=0)
        donated = taker.donor(list(taker.views))
        self._pending = set(self._suspects)
        self._sound, self._slight, self._faulty = set[Tensor](), set[Tensor](), set[Tensor]()

        def take_over(tensor: Tensor, trips: Trips, value: Value) -> Value:
            nonlocal is_in_step
            subject, given = subject_of[tensor], next(donated, None)
            is_in_step &= given is not None and given[:2] == (subject, trips)
            if not (given and is_in_step):
                return value
            view, theirs = taker.views[subject], given.value
            own = view.read_raw(value)
            grade = self._grade(subject, own, theirs, lambda alter: view.read(rerun(walk, tensor, alter)))
            self._note(subject, grade)
            if grade is Grade.SLIGHT and keeps_slight:
                mine, other, limit = np.asarray(own), np.asarray(theirs), self._steps.precision(subject).limit
                theirs = np.where(np.isclose(mine, other, limit, 0), other, mine)
            return view.write(value, theirs) if grade in (Grade.ROUNDED, Grade.SLIGHT) else value

        intercept(walk, subject_of, take_over)
        for _ in walk.steps(taker.iteration):
            if not (is_in_step and self._pending):
                break
        else:
            is_in_step = next(donated, None) is None
        # Once the sides are out of step, the later trips of a loop go unseen.
        seen = (
            tensor for tensor in self._sound - self._faulty if is_in_step or self._faulty or not tensor.loops
        )
        return {tensor for tensor in seen if tensor in self._suspects}

    def _grade(self, subject: Tensor, own: Value, given: Value, again: Callable[[Alter], Value]) -> Grade:
        precision = self._steps.precision(subject)
        found = Discrepancy(Tolerance(rounding=precision.limit)).add(own, given)
        if subject in self._masks:
            found = without_mask(own, given, found) or found
        if self._has_drawn and _is_output(subject):
            self.drawn[subject.key] = (own, given) if self._taker.is_reference else (given, own)
        if (found.passed and found.noise_ratio <= precision.noise) or self._is_settled_inside(subject):
            return Grade.ROUNDED
        if found.mismatch or not (isinstance(own, np.ndarray) and isinstance(given, np.ndarray)):
            return Grade.TOLERATED if found.passed else Grade.FAULTY
        nodes = self._steps.nodes(subject)
        if self._may_draw and any(node.is_random for node in nodes):
            self._has_drawn = True
            if _is_output(subject):
                self.drawn[subject.key] = given, given
            return Grade.ROUNDED
        types = {node.op_type for node in nodes}
        # An integer kernel takes no floats that could be nudged.
        if "QuantizeLinear" in types and len(types) > 1 and is_one_step_off(own, given, types):
            return Grade.ROUNDED
        if not types <= EXACT_OPS or (precision > FLOAT32 and "Cast" in types and len(types) > 1):
            trials = [trial for alter in _nudges(precision) if isinstance(trial := again(alter), np.ndarray)]
            if is_within_movement(
                own, given, trials, found.tolerance, jumps=not types.isdisjoint(CHOOSING_OPS)
            ):
                return Grade.ROUNDED
        if found.passed:
            return Grade.TOLERATED
        if not (is_float(own) and _is_slight(found, precision)):
            return Grade.FAULTY
        if _is_output(subject):
            roomy = Tolerance(rounding=_MOST_COARSE_NOISE * precision.limit)
            if (
                precision > FLOAT32
                and found.noise_ratio <= precision.noise
                and Discrepancy(roomy).add(own, given).passed
            ):
                return Grade.ROUNDED
            self.slight_outputs.add(subject)
            return Grade.FAULTY
        return Grade.SLIGHT

    def _note(self, subject: Tensor, grade: Grade) -> None:
        if grade is not Grade.FAULTY:
            self._sound.add(subject)
            if grade is Grade.SLIGHT:
                self._slight.add(subject)
            if not subject.loops:
                self._pending.discard(subject)
        elif subject in self._suspects and subject not in self._faulty:
            spoilt = reachable([subject], _made_of)
            self._faulty.update(spoilt)
            self._pending.difference_update(spoilt)

    def _is_settled_inside(self, subject: Tensor) -> bool:
        """Return whether an If or a Loop only hands on what its steps have rounded.

        The engine computes its results without the values that were taken over inside it.
        """
        node = subject.producer
        if not (node and node.op_type in ("If", "Loop")) or subject in self._faulty:
            return False

        def copied(tensor: Tensor) -> list[Tensor]:
            return (
                operands(tensor.producer) if tensor.producer and tensor.producer.op_type == "Identity" else []
            )

        place = node.outputs.index(subject) + (node.op_type == "Loop")
        ends = reachable((body.outputs[place] for body in node.bodies if place < len(body.outputs)), copied)
        return any(end in self._suspects and end in self._sound for end in ends)


def _is_slight(found: Discrepancy, precision: Precision) -> bool:
    if (
        precision > FLOAT32 and found.noise_ratio <= precision.noise
    ):  # Rounded weights may cancel in a channel.
        return found.max_rel <= _MOST_COARSE_NOISE * precision.limit
    return max(found.max_rel, found.noise_ratio) <= precision.limit


def _is_output(tensor: Tensor) -> bool:
    return any(info.name == tensor.key for info in tensor.scope.graph.proto.graph.output)


def _made_of(tensor: Tensor) -> Iterator[Tensor]:
    """Yield the results of the nodes that read a tensor, and of the one whose subgraph returns it."""
    for node in tensor.consumers:
        yield from node.outputs
    if (owner := tensor.scope.owner) and tensor in tensor.scope.outputs:
        yield from owner.outputs


def _nudges(precision: Precision) -> list[Alter]:
    """Return ways to change floats as much as a step's rounding does: all up, all down, and at random."""
    rng, size = np.random.default_rng(0), precision.noise / 2

    def nudge(value: Value, sign: int) -> Value:
        if not (isinstance(value, np.ndarray) and is_float(value)):
            return value
        signs: Array | int = sign or rng.integers(0, 2, value.shape, np.int8) * 2 - 1
        with np.errstate(all="ignore"):
            moved = np.asarray(value * (1 + np.float32(size) * signs)).astype(value.dtype)
            return np.where(np.isfinite(moved), moved, value)

    return [partial(nudge, sign=sign) for sign in (1, -1, 0, 0)]
