"""Ranking: the same order of the items' scores, as a cross-encoder's must keep."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from lar import text
from lar.judging import scores
from lar.judging.clues import Clues
from lar.judging.task import ItemOutcome, Sides, Task, TaskStanding, Totals
from lar.judging.tasks import token_inputs

_SWAPS_PER_NOISE = 2
"""Noise with 2.5% of the scores' variance swaps about 5% of the pairs."""
_TIED = 0.1
"""Two scores are nearly tied within this share of the spread of all."""


@dataclass(frozen=True)
class Ranking(Task):
    name = "ranking"
    default_agreement = 95

    has_spread: bool = True
    """Whether the items differ as those in use will. Generated ones get nearly the same score."""

    @classmethod
    def recognise(cls, clues: Clues) -> Self | None:
        about, ids, floats = clues.about, token_inputs.token_ids(clues.inputs), scores.floats_of(clues)
        lone = [name for name, value in floats.items() if value.shape[1:] in ((), (1,))]
        has_spread = not about.are_inputs_generated
        if clues.is_named:
            return cls([(lone or list(floats))[0]], "--task names it", has_spread) if floats else None
        if len(floats) != 1 or not lone or ids is None or floats[lone[0]].size != len(ids):
            return None
        if about.config.get("problem_type") is not None:
            return None
        if token_inputs.has_pairs(clues.inputs):
            return cls(lone, f"{lone[0]} has one score for each pair of texts", has_spread)
        architecture = about.architecture("SequenceClassification")
        return (
            cls(lone, f"config.json names {architecture}, with one score", has_spread)
            if architecture
            else None
        )

    def class_axis(self, name: str) -> None:
        return None

    def measure(self, sides: Sides) -> Iterator[ItemOutcome]:
        original, other = (
            np.asarray(s[self.outputs[0]], np.float64).ravel() for s in (sides.original, sides.other)
        )
        for row, (was, now) in enumerate(zip(original, other, strict=True)):
            error = 0 if was == now else now - was
            exhibit = partial(_exhibit, sides, row, was, now)
            yield ItemOutcome(
                {"error": error, "noise": error**2}, abs(error), exhibit, (np.asarray(was), np.asarray(now))
            )

    def assess(self, totals: Totals) -> TaskStanding:
        was, now = (
            np.array([pair for pair in totals.kept if np.isfinite(pair[0])], np.float64).reshape(-1, 2).T
        )
        noise, count = totals.sums["noise"] / totals.items, len(was)
        # A shift of all scores swaps none.
        varied = max(0, noise - (totals.sums["error"] / totals.items) ** 2)
        if count == 1 and self.has_spread and varied > scores.ALIVE * was[0] ** 2:
            return TaskStanding(0, "only one of the two models tells the items apart", totals.items, 1)
        if count < 2:
            return TaskStanding(None, "it takes two items with different scores to have an order", 0, noise)
        gaps = was[:, None] - was
        is_above = gaps > 0
        keeps = (now[:, None] > now)[is_above]
        is_tied = gaps[is_above] < _TIED * (
            was.std() if self.has_spread else math.sqrt(np.square(was).mean())
        )
        words = f"among {totals.sample}, {keeps.sum():,} of {text.count(keeps.size, 'pair')} keep their order"
        loss = _SWAPS_PER_NOISE * varied / was.var()
        return TaskStanding(
            float(keeps.mean()), words, count, float(loss), firm=float(np.mean(keeps | is_tied))
        )


def _exhibit(sides: Sides, row: int, was: float, now: float) -> dict[str, Any]:
    words = f"the score {text.number(was)} becomes {text.number(now)}"
    return {"words": words, **token_inputs.text_of(sides.about, sides.inputs, row)}
