"""Which tokens start and end a text, and which may be chosen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lar.generation.timestamps import Timestamps
from lar.tensors import Array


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
