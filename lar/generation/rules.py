"""Which tokens start and end a text, and which may be chosen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lar.tensors import Array

FRAMES_PER_STAMP = 2


class Timestamps(NamedTuple):
    """Whisper's timestamps. One opens each segment of speech, and another closes it."""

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


@dataclass(frozen=True)
class Rules:
    """transformers' settings for greedy decoding."""

    start: Sequence[int | None] = ()
    """What an encoder-decoder's text begins with. For None, the model picks one of `languages`."""
    languages: Sequence[int] = ()
    ends: Sequence[int] = ()
    stops_at: Callable[[Sequence[int]], bool] | None = None
    """A test of whether a text has ended in one of the stop strings, if there are any."""
    timestamps: Timestamps | None = None
    """The tokens of Whisper's timestamps. They are chosen by their rules unless `start` forbids them."""
    context: int = 0
    """The number of tokens that the model was made for, if the files say."""
    ignored: Sequence[str] = ()
    """The settings that ask for another way of decoding than the greedy one."""
    unsupported: Sequence[str] = ()
    """The settings that may change a greedy choice, and that lar cannot apply."""

    biases: Mapping[tuple[int, ...], float] = field(default_factory=dict)
    """What is added to the score of a phrase's last token, after the others. -inf bans the phrase."""
    encoder_repetition_penalty: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    encoder_no_repeat_ngram_size: int = 0
    min_length: int = 0
    min_new_tokens: int = 0
    forced_first: Sequence[int] = ()
    forced_last: Sequence[int] = ()
    removes_invalid: bool = False
    length_decay: tuple[float, float] | None = None
    """The step after which the end tokens are favoured, and the factor by which that grows in each step."""
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()

    @property
    def is_timed(self) -> bool:
        """Whether the text has timestamps."""
        return self.timestamps is not None and self.timestamps.forbidding not in self.start

    @property
    def alter_scores(self) -> bool:
        return self.is_timed or any(
            (
                *(self.biases, self.encoder_repetition_penalty - 1, self.repetition_penalty - 1),
                *(self.no_repeat_ngram_size, self.encoder_no_repeat_ngram_size),
                *(self.min_length, self.min_new_tokens, self.forced_first, self.forced_last),
                *(self.removes_invalid, self.length_decay, self.suppressed, self.suppressed_first),
            )
        )

    def apply(
        self, logits: Array, prompt: Sequence[int], tokens: Sequence[int], step: int, steps: int
    ) -> Array:
        """Return one row's scores for the token that follows `tokens`, which is new token number `step`.

        `prompt` is what the encoder was given, or else the start of `tokens`. The order is transformers'.
        """
        scores = logits.astype(np.float32)
        for phrase, bias in self.biases.items():
            if _ends_in(tokens, phrase[:-1]):
                scores[_within(phrase[-1:], scores)] += bias
        _penalise(scores, prompt, 1 / self.encoder_repetition_penalty)
        _penalise(scores, tokens, self.repetition_penalty)
        banned = _repeating(tokens, tokens, self.no_repeat_ngram_size)
        banned += _repeating(prompt, tokens, self.encoder_no_repeat_ngram_size)
        if len(tokens) < self.min_length or step < self.min_new_tokens:
            banned += self.ends
        scores[_within(banned, scores)] = -np.inf

        forced = self.forced_last if step == steps - 1 else ()
        if forced := forced or (self.forced_first if len(tokens) == 1 else ()):
            scores = only(np.zeros_like(scores), forced)
        if self.removes_invalid:
            scores = np.nan_to_num(scores)
        if self.length_decay and (excess := step - self.length_decay[0]) > 0:
            ends = [token for token in _within(self.ends, scores) if np.isfinite(scores[token])]
            with np.errstate(over="ignore"):
                scores[ends] += np.abs(scores[ends]) * (np.float64(self.length_decay[1]) ** excess - 1)
        # A forced first token is not yet the beginning that is meant.
        is_first = step == (1 if self.forced_first and len(tokens) - step == 1 else 0)
        scores[_within([*self.suppressed, *(self.suppressed_first if is_first else ())], scores)] = -np.inf
        if self.timestamps and self.is_timed:
            self.timestamps.restrict(scores, tokens[len(tokens) - step :])
        return scores


def only(logits: Array, allowed: Sequence[int]) -> Array:
    """Return scores by which no other token can be chosen."""
    scores, kept = np.full(len(logits), -np.inf, np.float32), _within(allowed, logits)
    scores[kept] = logits[kept]
    return scores


def _penalise(scores: Array, tokens: Sequence[int], penalty: float) -> None:
    if penalty != 1:
        seen = _within(tokens, scores)
        scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)


def _repeating(source: Sequence[int], tokens: Sequence[int], size: int) -> list[int]:
    """Return the tokens with which a text would repeat `size` tokens in a row of the source."""
    phrases = (source[at : at + size] for at in range(len(source) - size + 1 if size else 0))
    return [phrase[-1] for phrase in phrases if _ends_in(tokens, phrase[:-1])]


def _ends_in(tokens: Sequence[int], ending: Sequence[int]) -> bool:
    return list(ending) == list(tokens[max(0, len(tokens) - len(ending)) :])


def _within(tokens: Sequence[int], scores: Array) -> list[int]:
    return [token for token in tokens if 0 <= token < len(scores)]
