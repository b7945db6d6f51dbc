"""What a model is for, as the part of a Judge that sees an item's inputs and outputs together."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from lar import text
from lar.judging.clues import Background, Clues
from lar.results import Block, Table
from lar.tensors import Array, Value

COLLAPSE = 0.8
"""A task has collapsed if its agreement is surely below this."""
WORST_KEPT = 5
_Z = 1.96

Values = Mapping[str, Value]


class Sides(NamedTuple):
    """One input set or one batch, with what two models have made of it."""

    inputs: Values
    original: Values
    """The outputs that are the truth."""
    other: Values
    about: Background


class ItemOutcome(NamedTuple):
    """What a task has found of one item."""

    sums: Mapping[str, float | Array]
    """They are added up by key. The arrays of one key must have one shape."""
    fault: float = 0.0
    """How badly the item differs. Those with the greatest are shown, and none with 0."""
    exhibit: Callable[[], Mapping[str, Any]] = dict
    """Returns plain data on the item, with `words` for its difference. It is called only for the worst."""
    kept: tuple[Array, Array] | None = None
    """The original's values and the other's, for a task that sets items against each other."""
    items: int = 1
    """The number of items in a row that it stands for."""


class Totals(NamedTuple):
    """The outcomes of all items."""

    items: int
    sums: Mapping[str, Any]
    """A key that no item has given is 0."""
    kept: Sequence[tuple[Array, Array]]
    """A bounded sample of the distinct items' kept values, which does not depend on their order."""
    worst_fault: float = 0.0

    @property
    def sample(self) -> str:
        """The size of `kept` in words, such as `512 of 900 items`."""
        return (f"{len(self.kept):,} of " if len(self.kept) < self.items else "") + text.count(
            self.items, "item"
        )


@dataclass(frozen=True)
class TaskStanding:
    """How well the other model does the original's task."""

    agreement: float | None
    """From 0 to 1. None says that the items could not have shown a difference, and `words` says why."""
    words: str
    """The agreement as a user would say it, such as `183 of 200 texts have the same tags`."""
    count: float
    """The number of independent cases behind the agreement, which gives its interval."""
    loss: float
    """An estimate of 1 - agreement that has no steps, and grows with the power of the noise."""
    firm: float | None = None
    """The agreement that decides on a collapse, if that is another, as one that excuses near ties."""
    figures: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the report."""
    bounds: tuple[float, float] | None = None
    """The 95% interval of an agreement that is not a share of `count` cases."""
    firm_count: float | None = None
    """The number of cases behind `firm`, if that is not `count`."""

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.agreement is None else self.bounds or wilson(self.agreement, self.count)

    @property
    def has_collapsed(self) -> bool:
        if self.interval is None:
            return False
        return (self.interval if self.firm is None else wilson(self.firm, self.firm_count or self.count))[
            1
        ] < COLLAPSE


@dataclass(frozen=True)
class Task(ABC):
    """A way to tell whether two models do the same job. It holds no figures: the Judge adds those up.

    A subclass is a frozen dataclass. Its fields say how to read the outputs. They are stored in checkpoints,
    so they must be JSON data, with lists in place of tuples.
    """

    name: ClassVar[str]
    """Its name for --task and in the report."""
    default_agreement: ClassVar[float] = 98
    """The percentage that --convert asks for if the user gives no bound."""
    has_classes: ClassVar[bool] = False
    """Whether the top class and the KL divergence of its outputs mean something to users."""
    least_in_part: ClassVar[int] = 0
    """A part with fewer values may be near 0 by chance, so its SNR counts only if it is far the smallest."""
    takes_any_shapes: ClassVar[bool] = False
    """Whether `measure` is called even if an output's shape differs between the sides, as a list's may."""

    outputs: list[str]
    """The outputs that it covers. The others are judged as if there were no task."""
    reason: str = field(compare=False)
    """What it was recognised by, as the words after `as`."""

    @classmethod
    @abstractmethod
    def recognise(cls, clues: Clues) -> Self | None:
        """Return the task if the model surely has it or, with `clues.is_named`, if it can be read so."""

    @abstractmethod
    def measure(self, sides: Sides) -> Iterable[ItemOutcome]:
        """Return an outcome for each item of a batch, in order. The other side may hold NaN."""

    @abstractmethod
    def assess(self, totals: Totals) -> TaskStanding:
        """Return what the outcomes of one item or more come to."""

    @property
    def is_sure(self) -> bool:
        """Whether the outputs have no other reading. If they have, they are also judged as a regression."""
        return True

    def class_axis(self, name: str) -> int | None:
        """Return the axis along which a covered output has its classes, counted from the end, if any."""
        return -1

    def parts(self, name: str, value: Array) -> Mapping[str, Array]:
        """Return the parts of a covered output for each of which --min_snr holds, such as `the scores`."""
        return {}

    def aligned(self, sides: Sides, *, is_gated: bool) -> tuple[Values, Values]:
        """Return the original's outputs and the other's, arranged to be compared element by element.

        Without gates only rounding is excused, so nothing may be left out, and only ties may be reordered.
        """
        return sides.original, sides.other

    @classmethod
    def show(cls, exhibits: Sequence[Mapping[str, Any]]) -> Iterable[Block]:
        """Return the page's blocks for the worst items. Each has its `item` and `source` too."""
        rows = [(each["source"], each.get("text"), each.get("words")) for each in exhibits]
        return [Table(["item", "text", "difference"], rows, "The worst items")]


def in_runs(
    sums: Mapping[str, Array], faults: Array, exhibit: Callable[[int], Mapping[str, Any]]
) -> Iterator[ItemOutcome]:
    """Yield the outcomes of a batch, given arrays with a row for each item. Only the worst come singly."""
    worst = np.argsort(-np.nan_to_num(faults, nan=np.inf), kind="stable")[:WORST_KEPT].tolist()
    for start, end in pairwise(sorted({0, *worst, *(row + 1 for row in worst), len(faults)})):
        added = {key: each[start:end].sum(0) for key, each in sums.items()}
        yield ItemOutcome(
            added, faults[start] if start in worst else 0, partial(exhibit, start), items=end - start
        )


def wilson(share: float, count: float) -> tuple[float, float]:
    """Return Wilson's 95% interval of a share among so many cases."""
    if count <= 0:
        return 0.0, 1.0
    pull = _Z**2 / count
    middle, reach = share + pull / 2, math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    return max(0.0, min(share, (middle - reach) / (1 + pull))), min(
        1.0, max(share, (middle + reach) / (1 + pull))
    )
