"""Telling a real rule for a dimension from a size that the export has frozen.

Sizes that break are a fault unless something in the graph accounts for them.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from lar import text
from lar.graph import Node, Tensor
from lar.inputs import names, size_needs
from lar.inputs.frozen import Freeze, FreezeFinder, Inputs, ancestors
from lar_plugins.checks.dims.axis import Axis, Pattern
from lar_plugins.checks.dims.design import Limit, spelt
from lar_plugins.checks.dims.reach import Reach
from lar_plugins.checks.dims.start import MAX_BATCH, hinted_shapes, hinted_sizes
from lar_plugins.checks.dims.trials import SizeOutcome, SizeTrials

NEED_ROOM = (*size_needs.NEED_ROOM, "InstanceNorm", "Scan")
MAX_PROBED_LENGTH = 1026
"""The end of a longer table is not sought, as a run of that length takes long."""
TABLE_OFFSET = 4
"""Some tables keep their first rows for padding."""
NEAR = 48
"""A table that sets a limit is read by one of so many nodes nearest to the one that fails."""


class SizeFault(NamedTuple):
    what: str
    """The words after the dimension's name."""
    outcome: SizeOutcome
    size: int | None
    """The size that seems frozen."""


class AxisVerdict(NamedTuple):
    axis: Axis
    pattern: Pattern | None
    fault: SizeFault | None = None
    reasons: Sequence[str] = ()
    """What accounts for each limit."""

    @property
    def sizes(self) -> list[int]:
        """The sizes that work, within the pattern's bounds."""
        least, _, greatest, _ = self.pattern or Pattern(1, 1, None)
        return [size for size in self.axis.working if least <= size <= (greatest or size)]


class RuleJudge:
    def __init__(self, trials: SizeTrials, finder: FreezeFinder) -> None:
        self._trials, self._finder, self._tables = trials, finder, list(finder.tables())
        self._reach = Reach(finder, trials.maker)
        self._traced: dict[object, Freeze | None] = {}
        by_shape = (table for node, table in self._tables if finder.is_of_shapes(node))
        self.table_lengths = sorted(
            {n for table in by_shape for n in _lengths(table) if n <= MAX_PROBED_LENGTH}
        )

    def judge(self, axis: Axis) -> AxisVerdict:
        pattern = axis.explore(self.table_lengths, self._reach.beyond)
        if not axis.breaking:
            return AxisVerdict(axis, pattern)
        nearest = sorted(axis.breaking, key=lambda size: (abs(size - axis.size), -size))
        if axis.working == [1]:  # It may work only by broadcasting, and be frozen at a size not yet tried.
            for hint in hinted_sizes(hinted_shapes(self._trials, self._finder, axis.outcomes[nearest[0]])):
                if not (axis.is_batch and hint > MAX_BATCH) and axis.works(hint) and hint > 1:
                    break
        only = [size for size in axis.working if size > 1] or axis.working
        bound = pattern.greatest if pattern and pattern.step == 1 else None
        size = only[0] if len(only) == 1 else bound or axis.size
        misshapen = next((axis.outcomes[n] for n in nearest if axis.outcomes[n].contradiction), None)
        if misshapen and self._is_misdeclared(axis, size, misshapen):
            self._trials.disbelieve(misshapen)
            return self.judge(Axis(self._trials, axis.dims, axis.start))
        outcome = misshapen or axis.outcomes[nearest[0]]
        if axis.is_batch and not (names.is_items(axis.name) or misshapen) and size > 1:
            freeze = self._trace(axis, size, outcome)
            # What comes first in an input may be a time or a height, for which filters have their rules.
            if freeze and (_needs_room(freeze.node) or not freeze.constant):
                axis.is_batch = False
                return self.judge(axis)
        if not axis.is_batch and (limit := self._limit(axis, size, outcome)):
            reason = limit.of_weights()
            if reason or (reason := None if pattern else limit.of_pooling() or limit.of_branch()):
                return AxisVerdict(axis, axis.stretch_around(size), None, [reason])
        if pattern is None or axis.is_batch or misshapen:
            what = f"is frozen at {size}" if len(only) == 1 else "does not work at every size"
            return AxisVerdict(axis, None, SizeFault(what, outcome, size))
        found = [self._step(axis, pattern), self._least(axis, pattern), self._greatest(axis, pattern)]
        faults = [each for each in found if isinstance(each, SizeFault)]
        if len(faults) > 1 and bound:  # A stride brings several sizes to the one that is frozen.
            faults = [faults[-1]._replace(what=f"is frozen at {pattern.least} to {bound}")]
        reasons = dict.fromkeys(each for each in found if isinstance(each, str))
        return AxisVerdict(axis, pattern, faults[0] if faults else None, list(reasons))

    def cramped(self, outcome: SizeOutcome) -> Node | None:
        """Return the node that an outcome's sizes leave no room for, if that is why they break the model."""
        node = self._failing(outcome)
        if node and _needs_room(node):
            return node
        before = ancestors(node) if node else self._finder.graph.main.nodes
        shapes = self._finder.shapes(before, self._trials.maker.at(outcome.sizes))
        emptying = next((t.producer for t, shape in shapes.items() if 0 in shape and t.is_float), None)
        return emptying if emptying and _needs_room(emptying) else None

    def _is_misdeclared(self, axis: Axis, size: int, outcome: SizeOutcome) -> bool:
        """Return whether the declaration of an output is at fault, as nothing holds on to `size`."""
        assert outcome.contradiction
        port, actual, _ = outcome.contradiction
        if not is_as_written(self._trials, self._finder, outcome):
            return False
        has_items = names.is_items(axis.name) and axis.name in (port.shape or ())
        if has_items and self._trials.at(axis.sizes_with(size)).shapes.get(port.name) == actual:
            return False  # The other items are lost.
        if size == 1 and not axis.is_batch:  # A pooling or the choice of one token leaves that.
            return True
        freeze = self._trace(axis, size, outcome)
        return not (freeze and freeze.constant)

    def _trace(self, axis: Axis, size: int, outcome: SizeOutcome) -> Freeze | None:
        """Return the first node that takes this `size`, and refuses or regroups that of the outcome."""
        key = tuple(outcome.sizes.items()), size
        if key not in self._traced:
            good = self._trials.maker.at(axis.sizes_with(size))
            self._traced[key] = locate(
                self._finder, outcome, good, self._trials.maker.at(outcome.sizes), size
            )
        return self._traced[key]

    def _limit(self, axis: Axis, size: int, outcome: SizeOutcome) -> Limit | None:
        if not (freeze := self._trace(axis, size, outcome)):
            return None
        good, bad = (self._trials.maker.at(sizes) for sizes in (axis.sizes_with(size), outcome.sizes))
        return Limit(self._finder, freeze.node, good, bad)

    def _step(self, axis: Axis, pattern: Pattern) -> SizeFault | str | None:
        least, step, _, margins = pattern
        if step == 1:
            return None
        outcome = axis.outcomes[min((n for n in axis.breaking if n > least), default=axis.breaking[-1])]
        if not (breakage := self._finder.breakage(self._trials.maker.at(outcome.sizes))):
            return SizeFault("does not work at every size", outcome, None)
        if (node := breakage.node) and node.op_type == "Reshape":
            if frozen := self._reshaped_size(node, axis, pattern):
                return SizeFault(f"is frozen at {frozen}", outcome, frozen)
            # A Reshape that minds only the number of elements takes what one dimension lacks from another.
            for batch in (dim.name for dim in self._trials.maker.dims if dim.is_batch):
                if self._trials.at({**outcome.sizes, batch: outcome.sizes[batch] * step}).error is None:
                    return SizeFault(f"is mixed up with {batch}", outcome, None)
        return f"{'others' if margins else 'some others'} break {spelt(node)}"

    def _reshaped_size(self, node: Node, axis: Axis, pattern: Pattern) -> int | None:
        """Return the size that a Reshape puts in the dimension's place, leaving the rest to a later axis."""
        if node.scope.owner:
            return None
        inputs = (self._trials.maker.at(axis.sizes_with(pattern.least + n * pattern.step)) for n in (0, 1))
        one, other = (self._finder.shapes([node], values) for values in inputs)
        given, made = ([one.get(t, ()), other.get(t, ())] for t in (node.needs[0], node.outputs[0]))
        for place, (before, after, first, second) in enumerate(zip(*given, *made, strict=False)):
            if before != after:
                is_in_place = first == second and given[0][:place] == made[0][:place]
                is_own = is_in_place and before == pattern.least and first > pattern.step
                return first if is_own and axis.works(first) else None
        return None

    def _least(self, axis: Axis, pattern: Pattern) -> SizeFault | str | None:
        if not (outcome := axis.outcomes.get(pattern.least - pattern.step)):
            return None
        if node := self.cramped(outcome) or (self._failing(outcome) if pattern.step > 1 else None):
            return f"a smaller one leaves no room for {spelt(node)}"
        # A Squeeze that tests the size first is an If too, but a free dimension has to work at 1.
        limit = self._limit(axis, pattern.least, outcome) if pattern.least > 2 else None
        if limit and (reason := limit.of_branch() or limit.of_window()):
            return reason
        what = "does not work at 1" if pattern.least == 2 else f"works only from {pattern.least}"
        return SizeFault(what, outcome, pattern.least)

    def _greatest(self, axis: Axis, pattern: Pattern) -> SizeFault | str | None:
        if (greatest := pattern.greatest) is None:
            return None
        outcome = axis.outcomes[greatest + pattern.step]
        near = _near(node) if (node := self._failing(outcome)) else []
        others = sum(
            outcome.sizes.get(dim or "", 0) for dim in self._trials.maker.cache_dims if dim != axis.name
        )
        # A convolution may have shortened the dimension by a stride.
        strides = (each.attribute("strides", [1]) for each in (ancestors(node) if node else ()))
        scales = set(itertools.accumulate((max(stride) for stride in strides), operator.mul, initial=1))
        for table in (table for reader, table in self._tables if reader in near):
            for length, scale in itertools.product(_lengths(table), scales):
                if -scale < length * scale - greatest <= others + TABLE_OFFSET * scale + pattern.step - 1:
                    return f"the table {table.label} has {text.count(length, 'position')}"
        limit = self._limit(axis, greatest, outcome)
        reason = limit and (limit.of_pooling() or limit.of_branch())
        return reason or SizeFault(f"works only up to {greatest}", outcome, greatest)

    def _failing(self, outcome: SizeOutcome) -> Node | None:
        breakage = self._finder.breakage(self._trials.maker.at(outcome.sizes))
        return breakage and breakage.node


def _lengths(table: Tensor) -> list[int]:
    """Return the sizes that may be a table's length.

    The last axis of a table holds the features, unless it has no other.
    """
    shape = table.stored_shape or ()
    return [size for size in shape[:-1] if size > 1] or [size for size in shape[-1:] if size > 1]


def _near(node: Node) -> list[Node]:
    found = [node]
    for each in found:  # The list grows as it is walked.
        makers = (tensor.producer for tensor in each.needs if not tensor.is_fixed)
        found += [maker for maker in makers if maker and maker not in found and len(found) < NEAR]
    return found


def _needs_room(node: Node) -> bool:
    return any(word in node.op_type for word in NEED_ROOM)


def is_as_written(trials: SizeTrials, finder: FreezeFinder, outcome: SizeOutcome) -> bool:
    """Return whether the graph as written gives the shape that contradicts a declaration."""
    assert outcome.contradiction
    output = finder.graph.tensors[outcome.contradiction.output.name]
    shapes = finder.shapes_of([output], trials.maker.at(outcome.sizes))
    return shapes.get(output) == outcome.contradiction.actual or finder.graph.is_random


def locate(
    finder: FreezeFinder, outcome: SizeOutcome, good: Inputs | None, bad: Inputs, size: int | None
) -> Freeze | None:
    """Return the node behind an outcome that breaks, or None if the graph as written runs."""
    # The optimiser may turn a Reshape that fails into one that regroups, so the graph as written decides.
    if breakage := finder.breakage(bad):
        node = breakage.node
    elif outcome.contradiction:
        node = finder.graph.tensors[outcome.contradiction.output.name].producer
    else:
        return None
    return finder.trace(node, good, bad, size, runs=not breakage) if node else None
