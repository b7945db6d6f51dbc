"""Whisper's timestamps: which may follow a text, and where in a recording they lead on to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lar.tensors import Array

FRAMES_PER_STAMP = 2


class Timestamps(NamedTuple):
    """A timestamp opens each segment of speech, and another closes it."""

    forbidding: int
    """The token that asks for a text without timestamps. All the tokens after it are timestamps."""
    end: int
    """The end token. All the tokens before it are words."""
    latest_start: int | None = None
    """The number of the last timestamp with which a text may begin."""

    @property
    def first(self) -> int:
        return self.forbidding + 1

    def restrict(self, scores: Array, made: Sequence[int]) -> None:
        """Rule out each token that cannot follow those that were made so far."""
        first, stamps = self.first, [token for token in made if token >= self.first]
        scores[self.forbidding] = -np.inf
        ends_in_stamp = bool(made) and made[-1] >= first
        has_closed = ends_in_stamp and len(made) > 1 and made[-2] < first
        if has_closed:
            scores[: self.end] = -np.inf
        elif ends_in_stamp:
            scores[first:] = -np.inf
        if stamps:  # Time never goes back, and only the next segment may start when this one has ended.
            scores[first : stamps[-1] + (0 if has_closed else 1)] = -np.inf
        if not made:
            scores[:first] = -np.inf
            if self.latest_start is not None:
                scores[first + self.latest_start + 1 :] = -np.inf
        # Neighbouring times share their probability, so it is their sum that competes with the best word.
        if np.logaddexp.reduce(scores[first:]) > scores[:first].max():
            scores[:first] = -np.inf

    def finished(self, made: Sequence[int]) -> tuple[int, int | None]:
        """Return how many of a window's tokens to keep, and the frame at which the next window starts.

        A segment that is still open is heard again. The frame is None if the whole window is done.
        """
        is_stamp = [token >= self.first for token in made]
        seams = [at for at in range(1, len(made)) if is_stamp[at - 1] and is_stamp[at]]
        if not seams or is_stamp[-2:] == [False, True]:
            return len(made), None
        return seams[-1] + 1, (made[seams[-1] - 1] - self.first) * FRAMES_PER_STAMP or None
