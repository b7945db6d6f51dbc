"""Varying one dimension, and finding the pattern in the sizes that work."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from lar import FreeDim
from lar.inputs import names
from lar_plugins.checks.dims.trials import SizeOutcome, Sizes, SizeTrials

FIRST_SIZES = (1, 2, 3, 13, 67)
FIRST_BATCH_SIZES = (1, 2, 7)
LEAST_SIDE, LARGE = 32, 128
SIZES = (4, 5, 7, 8, 16, 31, 32, 33, 64, LARGE)
BATCH_SIZES = (3, 4)
"""These two are tried only after a size has broken the model."""
SMALL, MAX_SECONDS = 3, 3.0
"""A greater size than the small ones and the model's own is left out if its run would take longer."""
USUAL_STEPS = (2, 4, 8, 16, 32, 64)


class Pattern(NamedTuple):
    """Every `step`th size from the least works, up to the greatest if one is known."""

    least: int
    step: int
    greatest: int | None
    margins: tuple[int, int] | None = (0, 0)
    """So many sizes below and above each of those work too, and no others. None if there is no such rule."""


def usual_sizes(own: int, *, is_batch: bool) -> tuple[int, ...]:
    """Return the sizes at which every dimension is tried, beginning with those near its own."""
    return (own, *FIRST_BATCH_SIZES) if is_batch else (own, own + 1, *FIRST_SIZES, max(LARGE, 2 * own))


class Axis:
    """One dimension, or several that are varied together, while the others stay at sizes that work."""

    def __init__(self, trials: SizeTrials, dims: Sequence[FreeDim], start: Sizes) -> None:
        self._trials, self.dims, self.start = trials, dims, start
        self.name, self.size = dims[0].name, start[dims[0].name]
        # An input may begin with a time or a height.
        is_other = self.size >= LEAST_SIDE or (dims[0].is_named and names.is_series(self.name))
        self.is_batch = names.is_items(self.name) or (dims[0].is_batch and not is_other)
        self.outcomes: dict[int, SizeOutcome] = {}

    @property
    def working(self) -> list[int]:
        return sorted(size for size, outcome in self.outcomes.items() if outcome.works)

    @property
    def breaking(self) -> list[int]:
        return sorted(size for size, outcome in self.outcomes.items() if outcome.breaks)

    def sizes_with(self, size: int) -> dict[str, int]:
        return {**self.start, **{dim.name: size for dim in self.dims}}

    def works(self, size: int) -> bool:
        if size > 0 and size not in self.outcomes:
            self.outcomes[size] = self._trials.at(self.sizes_with(size))
        return size > 0 and self.outcomes[size].works

    def explore(self, table_lengths: Iterable[int], beyond: Callable[["Axis"], list[int]]) -> Pattern | None:
        """Try the usual sizes, and then those that pin the pattern down. Return None if there is none.

        `beyond` gives the larger sizes that the graph calls for.
        """
        for size in usual_sizes(self.size, is_batch=self.is_batch):
            if size <= max(self.size + 1, SMALL) or self._is_quick(size):
                self.works(size)
        if self.breaking:
            own = self.size
            for size in (own - 1, own + 1, *(BATCH_SIZES if self.is_batch else (2 * own, *SIZES))):
                self.works(size)
        if not (found := self._find_step() if self.breaking else (self.size, 1)):
            return None
        anchor, step = found
        for size in beyond(self):
            if self._is_quick(size := size + (anchor - size) % step) and not self.works(size):
                break
        for length in () if self.is_batch else table_lengths:
            last = length - (length - anchor) % step
            if self._is_quick(last) and not self.works(last + step):
                self.works(last)
        if self._has_hole(anchor, step):
            return None
        series, broken = self._on_series(anchor, step)
        below = max((size for size in broken if size < series[0]), default=(anchor - 1) % step + 1 - step)
        above = min((size for size in broken if size > series[-1]), default=None)
        least, greatest = self._edge(series[0], below, step), above and self._edge(series[-1], above, step)
        margins = self._find_margins(least, step, greatest) if step > 1 else (0, 0)
        return None if self._has_hole(anchor, step) else Pattern(least, step, greatest, margins)

    def stretch_around(self, size: int) -> Pattern:
        """Return the unbroken run of sizes around one that works. Others may run only by chance."""
        below = max((n for n in self.breaking if n < size), default=0)
        above = min((n for n in self.breaking if n > size), default=None)
        return Pattern(self._edge(size, below, 1), 1, above and self._edge(size, above, 1))

    def _is_quick(self, size: int) -> bool:
        """Return whether a run at this size would be short, going by the largest one so far."""
        largest = max(self.working, default=size)
        return size <= largest or self.outcomes[largest].seconds * size / largest <= MAX_SECONDS

    def _find_margins(self, least: int, step: int, greatest: int | None) -> tuple[int, int] | None:
        """Return how far the sizes that work reach from each step, if that foretells those of a later one."""
        bad = next((least + n for n in (1, step // 2, step - 1) if not self.works(least + n)), None)
        if bad is None:
            return None
        above, upper = self._edge(least, bad, 1) - least, least + step
        below = upper - self._edge(upper - 1, bad, 1) if self.works(upper - 1) else 0
        later = min(least + 3 * step, (greatest or least + 4 * step) - step)
        for offset in (above, above + 1, step - below - 1, step - below):
            self.works(later + offset)
        is_regular = all(
            outcome.works != (above < (size - least) % step < step - below)
            for size, outcome in self.outcomes.items()
            if outcome.is_tried and least - below <= size <= (greatest or size)
        )
        return (below, above) if is_regular else None

    def _find_step(self) -> tuple[int, int] | None:
        """Return a size and a step from it. A step has to predict sizes that were not yet tried."""
        if not self.working:
            return None
        roundest = max(self.working, key=lambda size: (size & -size, -size))
        for anchor in dict.fromkeys([roundest, self.size]):
            factors = (n for n in range(2, 513) if anchor > 1 and 0 in (anchor % n, (anchor - 1) % n))
            for step in [1] if self.is_batch else sorted({1, *USUAL_STEPS, *factors}):
                if not self._has_hole(anchor, step) and self._is_series(anchor, step):
                    return anchor, step
        return None

    def _is_series(self, anchor: int, step: int) -> bool:
        runs = ([anchor + way * step * count for count in (1, 2, 3)] for way in (-1, 1))
        series, _ = self._on_series(anchor, step)
        is_long = any(size + step in series and size + 2 * step in series for size in series)
        if not (any(all(map(self.works, run)) for run in runs) or is_long):
            return False
        # Sizes just below one that works may be rounded up to it, so those just above have to be tried.
        gaps = [low for low, high in pairwise(self._on_series(anchor, step)[0]) if high - low > step > 1]
        return all(self.works(low + step) for low in gaps[-2:]) and not self._has_hole(anchor, step)

    def _has_hole(self, anchor: int, step: int) -> bool:
        series, broken = self._on_series(anchor, step)
        return any(series[0] < size < series[-1] for size in broken)

    def _on_series(self, anchor: int, step: int) -> tuple[list[int], list[int]]:
        """Return the sizes that work and those that break, of all that are whole steps from the anchor."""
        working = [size for size in self.working if (size - anchor) % step == 0]
        return working, [size for size in self.breaking if (size - anchor) % step == 0]

    def _edge(self, good: int, bad: int, step: int) -> int:
        """Return the last size that works on the way from one that does to one that does not."""
        while abs(bad - good) > step:
            middle = good + (bad - good) // step // 2 * step
            good, bad = (middle, bad) if self.works(middle) else (good, middle)
        return good
