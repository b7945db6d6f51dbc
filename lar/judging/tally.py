"""A task's figures, as sums that merge and that stay small however many items there are."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from lar.judging.masks import shared_masks
from lar.judging.task import WORST_KEPT, Sides, Task, TaskStanding, Totals
from lar.tensors import Array, Value

SAMPLE_KEPT = 512
FEW_VALUES = 8
"""Fewer values than this say little of their own size, as all may be near 0 by chance."""
FAR_SMALLER = 1e-6
"""A power this far below that of the values beside it is no such chance."""


class Items(NamedTuple):
    """The items that some values belong to."""

    numbers: range
    words: str
    """They lead the user to the inputs."""

    def one(self, row: int) -> "Items":
        number = self.numbers[row]
        return Items(range(number, number + 1), f"item {number}, among {self.words}")


class TaskTally:
    """Adds up what one task finds."""

    def __init__(self, task: Task, *, is_fallback: bool = False) -> None:
        """A fallback is the strictest reading of outputs that the chosen task leaves in doubt."""
        self.task, self.is_fallback, self.items = task, is_fallback, 0
        self.exhibits: list[dict[str, Any]] = []
        """The worst items, the worst first."""
        self._sums: defaultdict[str, Any] = defaultdict(float)
        self._kept: dict[str, tuple[Array, Array]] = {}
        self._powers: dict[str, dict[str, Array]] = {}
        """By output and by part, the number of values, and the squares of both sides and of the error."""
        self._worst_fault = 0.0
        self._standing: TaskStanding | None = None

    @property
    def standing(self) -> TaskStanding:
        if not self.items:
            return TaskStanding(None, "no item could be compared", 0, math.inf)
        if self._standing is None:
            kept = [self._kept[key] for key in sorted(self._kept)]
            with np.errstate(all="ignore"):
                self._standing = self.task.assess(
                    Totals(self.items, self._sums.copy(), kept, self._worst_fault)
                )
        return self._standing

    def add(self, sides: Sides, items: Items | None) -> int:
        """Take in a batch, and return the number of its items. Without `items`, none is kept to be shown."""
        with np.errstate(all="ignore"):
            outcomes = list(self.task.measure(sides))
            for outcome in outcomes:
                self._add_sums(outcome.items, outcome.sums)
            self._keep(outcome.kept for outcome in outcomes if outcome.kept)
            *rows, count = accumulate((outcome.items for outcome in outcomes), initial=0)
            faults = [math.inf if math.isnan(each.fault) else float(each.fault) for each in outcomes]
            self._worst_fault = max([self._worst_fault, *faults])
            for at in sorted(range(len(faults)), key=lambda at: -faults[at])[:WORST_KEPT]:
                least = self.exhibits[-1]["fault"] if len(self.exhibits) == WORST_KEPT else 0
                if items and faults[at] > least:
                    number, words = items.numbers.start, items.words
                    if count > 1 and count == len(items.numbers):
                        number, words = items.numbers[rows[at]], items.one(rows[at]).words
                    elif count > 1:
                        words = f"row {rows[at]} of {words}"
                    self._show(
                        [{**outcomes[at].exhibit(), "item": number, "source": words, "fault": faults[at]}]
                    )
        return count

    def add_parts(self, name: str, original: Value, other: Value) -> None:
        if (
            isinstance(original, np.ndarray)
            and isinstance(other, np.ndarray)
            and original.shape == other.shape
        ):
            others = self.task.parts(name, other)
            for label, part in self.task.parts(name, original).items():
                self._add_powers(name, label, _powers(part, others[label]))

    def snr_by_part(self, name: str, is_symmetric: bool) -> dict[str, float]:
        """Return the SNR of each part of an output that has a signal, the worst first."""
        found, parts = {}, self._powers.get(name, {})
        loudest = max((signal / count for count, signal, *_ in parts.values() if count), default=0)
        for label, (count, signal, energy, noise) in parts.items():
            if signal and (count >= self.task.least_in_part or signal / count < FAR_SMALLER * loudest):
                level = min(signal, energy) if is_symmetric else signal
                with np.errstate(all="ignore"):
                    found[label] = float(10 * np.log10(level / noise)) if noise else math.inf
        return dict(sorted(found.items(), key=lambda pair: pair[1]))

    def state(self) -> dict[str, Any]:
        return {
            "name": self.task.name,
            "fields": asdict(self.task),
            "is_fallback": self.is_fallback,
            "items": self.items,
            "sums": {key: np.asarray(value).tolist() for key, value in self._sums.items()},
            "kept": np.array(list(self._kept.values()), np.float32),
            "powers": {n: {k: v.tolist() for k, v in parts.items()} for n, parts in self._powers.items()},
            "worst_fault": self._worst_fault,
            "exhibits": list(self.exhibits),
        }

    def merge(self, state: Mapping[str, Any]) -> None:
        self._add_sums(state["items"], {key: np.array(sums, float) for key, sums in state["sums"].items()})
        self._worst_fault = max(self._worst_fault, float(state["worst_fault"]))
        self._keep((pair[0], pair[1]) for pair in state["kept"])
        for name, parts in state["powers"].items():
            for label, powers in parts.items():
                self._add_powers(name, label, np.array(powers, float))
        self._show(each | {"fault": float(each["fault"])} for each in state["exhibits"])

    def _add_sums(self, items: int, sums: Mapping[str, float | Array]) -> None:
        self.items, self._standing = self.items + items, None
        for key, value in sums.items():
            self._sums[key] = self._sums[key] + (value if np.ndim(value) else float(value))

    def _add_powers(self, name: str, label: str, powers: Array) -> None:
        parts = self._powers.setdefault(name, {})
        parts[label] = parts.get(label, 0) + powers

    def _keep(self, pairs: Iterable[tuple[Array, Array]]) -> None:
        # Those with the lowest digests are a fair sample, and the same one however the items are shared out.
        for original, other in pairs:
            pair = np.array(original, np.float32), np.array(other, np.float32)
            if self._kept and next(iter(self._kept.values()))[0].shape != pair[0].shape:
                continue
            self._kept.setdefault(hashlib.blake2b(pair[0].tobytes(), digest_size=8).hexdigest(), pair)
        for key in sorted(self._kept)[SAMPLE_KEPT:]:
            del self._kept[key]

    def _show(self, exhibits: Iterable[dict[str, Any]]) -> None:
        by_source: dict[str, dict[str, Any]] = {}
        for each in sorted([*self.exhibits, *exhibits], key=lambda each: (-each["fault"], each["item"])):
            by_source.setdefault(
                each["source"], each
            )  # A feed that starts again brings the same items again.
        self.exhibits = list(by_source.values())[:WORST_KEPT]


def _powers(original: Array, other: Array) -> Array:
    counted = ~shared_masks(original, other)
    one, two = original[counted].astype(np.float64), other[counted].astype(np.float64)
    finite = np.isfinite(one) & np.isfinite(two)  # The output as a whole fails if only one side is not.
    one, two = one[finite], two[finite]
    with np.errstate(over="ignore"):
        return np.array([np.count_nonzero(one), *(np.square(each).sum() for each in (one, two, one - two))])
