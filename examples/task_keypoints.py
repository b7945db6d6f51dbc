"""--task keypoints: a pose model is right if each of its heat maps peaks where the original's does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from lar.judging import Clues, ItemOutcome, Sides, Task, TaskStanding, Totals


def lar_tasks() -> list[type[Task]]:
    return [Keypoints]


@dataclass(frozen=True)
class Keypoints(Task):
    name = "keypoints"

    @classmethod
    def recognise(cls, clues: Clues) -> Self | None:
        maps = [name for name, value in clues.outputs.items() if np.asarray(value).ndim == 4]
        is_pose = clues.is_named or clues.about.architecture("ForPoseEstimation")
        return cls(maps[:1], "config.json names a pose model") if maps and is_pose else None

    def measure(self, sides: Sides) -> Iterator[ItemOutcome]:
        original, other = (np.asarray(side[self.outputs[0]]) for side in (sides.original, sides.other))
        for was, now in zip(original, other, strict=True):
            moved = int((np.abs(peaks(was) - peaks(now)).max(0) > 1).sum())
            noise = np.square(was - now).sum() / max(np.square(was).sum(), 1e-30)
            sums = {"points": len(was), "moved": moved, "noise": noise}
            yield ItemOutcome(sums, fault=moved, exhibit={"words": f"{moved} points have moved"}.copy)

    def assess(self, totals: Totals) -> TaskStanding:
        points, moved = totals.sums["points"], totals.sums["moved"]
        words = f"{points - moved:.0f} of {points:.0f} points stay within a pixel"
        return TaskStanding(1 - moved / points, words, count=points, loss=totals.sums["noise"] / totals.items)


def peaks(maps: np.ndarray) -> np.ndarray:
    """Return the row and the column of each map's greatest value."""
    return np.array(np.unravel_index(maps.reshape(len(maps), -1).argmax(1), maps.shape[1:]))
