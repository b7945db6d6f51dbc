"""Masks of different sizes, such as -3.4e38 and -65504, and whether the difference has any effect.

The size of the values only makes a difference a candidate. It is excused by what it does to the outputs.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from lar.comparison.matching import View
from lar.errors import EngineError
from lar.graph import FetchedTensor, Graph, Tensor
from lar.graph.walk import intercept
from lar.iteration import Iteration
from lar.judging.masks import APART, MASK_LEVEL, is_mask, widened
from lar.models.mdl import GraphModel
from lar.tensors import Array, Discrepancy, Tolerance, Value

RATIO = 1.5
"""Values that are closer are an ordinary error, unless both are beyond `HUGE`."""
HUGE = 1e8
SPARE_TRIALS = 8
"""This many further masks are tried after the first one that has an effect."""

Donor = Callable[[Sequence[Tensor]], Iterator[FetchedTensor]]
"""Yields the other side's values of these tensors of the model as written, in the user's layout."""


def without_mask(expected: Value, actual: Value, whole: Discrepancy) -> Discrepancy | None:
    """Return the discrepancy with each element that both sides mask taken for 0, or None if there is none."""
    if whole.max_abs < -MASK_LEVEL * (RATIO - 1) or (where := _masked(expected, actual)) is None:
        return None
    e, g = (np.where(where, np.zeros((), a.dtype), a) for a in map(np.asarray, (expected, actual)))
    return Discrepancy(whole.tolerance).add(e, g)


class Taker(NamedTuple):
    """The side of a comparison that an experiment gives some of the other side's values."""

    model: GraphModel
    graph: Graph
    views: Mapping[Tensor, View]
    """Where `graph` has each tensor of the model as written."""
    iteration: Iteration
    donor: Donor
    is_reference: bool = False


class MaskTrials(NamedTuple):
    """Gives one side the other's masks, and nothing else of it, and looks at that side's outputs."""

    taker: Taker
    tolerance: Tolerance
    ignored: Container[Tensor]

    def harmless(self, subjects: Sequence[Tensor]) -> set[Tensor]:
        """Return the masks that have no effect, trying all at once and then by halves. Untried ones may."""
        found, pending, spare = set[Tensor](), [list(subjects)], None
        while pending and spare != 0:
            group = pending.pop()
            spare = spare and spare - 1
            if not self._has_effect(group):
                found.update(group)
            elif len(group) > 1:
                pending += [group[len(group) // 2 :], group[: len(group) // 2]]
            elif spare is None:
                spare = SPARE_TRIALS
        return found

    def _has_effect(self, subjects: Sequence[Tensor]) -> bool:
        model, graph, every_view, iteration, donor, _ = self.taker
        views = {every_view[subject].tensor: every_view[subject] for subject in subjects}
        if any(tensor.is_blocked or view.quantisation for tensor, view in views.items()):
            return True  # No value can be put into those, so nothing shows that it has none.
        # A walk's changes stay inside a subgraph. What leaves one is compared again outside it.
        scopes = {graph.main, *(scope for tensor in views for scope in tensor.scope.chain())}
        ends = {end for scope in scopes for end in scope.outputs if end not in self.ignored}
        wanted = [t for t in graph.tensors.values() if t in views or (t in ends and not t.is_fixed)]
        subject_of = dict(zip(views, subjects, strict=True))
        donated = donor([subject_of[tensor] for tensor in wanted if tensor in views])
        is_in_step = True

        def swap(tensor: Tensor, trips: tuple[int, ...], value: Value) -> Value:
            nonlocal is_in_step
            given = next(donated, None)
            is_in_step &= given is not None and given[:2] == (subject_of[tensor], trips)
            if not (given and is_in_step and isinstance(value, np.ndarray)):
                return value
            if (where := _masked(views[tensor].read(value), given.value)) is not None:
                value = value.copy()
                with np.errstate(over="ignore"):
                    views[tensor].arrangement.undo(value)[where] = np.asarray(given.value)[where]
            return value

        plain, changed = (model.walk(wanted, graph, shares=0) for _ in range(2))
        intercept(plain, views, lambda tensor, trips, value: value)  # The same cuts round the same.
        intercept(changed, views, swap)
        try:
            for before, after in zip_longest(plain.fetch(iteration), changed.fetch(iteration)):
                if not (before and after and is_in_step) or before[:2] != after[:2]:
                    return True
                if before.tensor in ends and self._differs(before, after):
                    return True
        except EngineError:
            return True
        return False

    def _differs(self, before: FetchedTensor, after: FetchedTensor) -> bool:
        whole = Discrepancy(self.tolerance).add(before.value, after.value)
        rest = without_mask(before.value, after.value, whole) if before.tensor.scope.owner else None
        return not (rest or whole).passed


def _masked(expected: Value, actual: Value) -> Array | None:
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        return None
    if expected.shape != actual.shape or any(array.dtype.kind in "iubO" for array in (expected, actual)):
        return None
    e, g = widened(expected), widened(actual)
    with np.errstate(all="ignore"):
        near, far = np.minimum(abs(e), abs(g)), np.maximum(abs(e), abs(g))
        where = is_mask(-near) & (e != g) & ((far / RATIO >= near) | (near >= HUGE))
        # -inf is a usual mask, whereas +inf is an overflow.
        where &= ((e < 0) & (g < 0)) | ((e > 0) & (g > 0) & (far < np.inf))
    # The peaks of a loud signal have values of nearly their size beside them.
    beside = np.max(near, initial=0, where=near < -MASK_LEVEL)
    return np.asarray(where) if where.any() and far[where].min() >= APART * beside else None
