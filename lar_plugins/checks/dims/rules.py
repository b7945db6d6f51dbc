"""Telling a real rule for a dimension from a size that the export has frozen.

Sizes that break are a fault unless something in the graph accounts for them.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from lar import text
from lar.graph import Node, Tensor
from lar.inputs import size_needs
from lar.inputs.frozen import FreezeFinder, ancestors
from lar_plugins.checks.dims.axis import Axis, Pattern
from lar_plugins.checks.dims.start import hinted_shapes, hinted_sizes
from lar_plugins.checks.dims.trials import SizeOutcome, SizeTrials

NEED_ROOM = (*size_needs.NEED_ROOM, "InstanceNorm")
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


class RuleJudge:
    def __init__(self, trials: SizeTrials, finder: FreezeFinder) -> None:
        self._trials, self._finder, self._tables = trials, finder, list(finder.tables())
        by_shape = (table for node, table in self._tables if finder.is_of_shapes(node))
        self.table_lengths = sorted(
            {n for table in by_shape for n in _lengths(table) if n <= MAX_PROBED_LENGTH}
        )

    def judge(self, axis: Axis) -> AxisVerdict:
        pattern = axis.explore(self.table_lengths)
        if not axis.breaking:
            return AxisVerdict(axis, pattern)
        nearest = sorted(axis.breaking, key=lambda size: abs(size - axis.size))
        if axis.working == [1]:  # It may work only by broadcasting, and be frozen at a size not yet tried.
            for hint in hinted_sizes(hinted_shapes(self._trials, self._finder, axis.outcomes[nearest[0]])):
                axis.works(hint)
        misshapen = [axis.outcomes[size] for size in nearest if axis.outcomes[size].contradiction]
        if pattern is None or axis.is_batch or misshapen:
            only = [size for size in axis.working if size > 1] or axis.working
            is_bounded = pattern and pattern.step == 1 and pattern.greatest
            size = only[0] if len(only) == 1 else only[-1] if is_bounded else axis.size
            what = f"is frozen at {size}" if len(only) == 1 else "does not work at every size"
            return AxisVerdict(axis, None, SizeFault(what, (*misshapen, axis.outcomes[nearest[0]])[0], size))
        found = [self._step(axis, pattern), self._least(axis, pattern), self._greatest(axis, pattern)]
        fault = next((each for each in found if isinstance(each, SizeFault)), None)
        return AxisVerdict(axis, pattern, fault, [each for each in found if isinstance(each, str)])

    def _step(self, axis: Axis, pattern: Pattern) -> SizeFault | str | None:
        least, step, _ = pattern
        if step == 1:
            return None
        for size in range(least + 1, least + step):
            if not axis.works(size):
                break
        outcome = axis.outcomes[min((n for n in axis.breaking if n > least), default=axis.breaking[-1])]
        node = self._failing(outcome)
        if node and (frozen := self._reshaped_size(node, axis, pattern)):
            return SizeFault(f"is frozen at {frozen}", outcome, frozen)
        # A Reshape that minds only the number of elements takes what one dimension lacks from another.
        for batch in (dim.name for dim in self._trials.maker.dims if dim.is_batch):
            if self._trials.at({**outcome.sizes, batch: outcome.sizes[batch] * step}).error is None:
                return SizeFault(f"is mixed up with {batch}", outcome, None)
        return f"others break {_spelt(node)}"

    def _reshaped_size(self, node: Node, axis: Axis, pattern: Pattern) -> int | None:
        """Return the size that a Reshape puts in the dimension's place, leaving the rest to a later axis."""
        if node.op_type != "Reshape" or node.scope.owner:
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
        node = self._failing(outcome)
        shapes = self._finder.shapes(ancestors(node), self._trials.maker.at(outcome.sizes)) if node else {}
        emptying = next((t.producer for t, shape in shapes.items() if 0 in shape and t.is_float), None)
        for cause in filter(None, (node, emptying)):
            if any(word in cause.op_type for word in NEED_ROOM) or pattern.step > 1:
                return f"a smaller one leaves no room for {_spelt(cause)}"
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
        return SizeFault(f"works only up to {greatest}", outcome, greatest)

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


def _spelt(node: Node | None) -> str:
    return f"{node.name} ({node.op_type})" if node else "the model"
