"""Text: the same top token and the KL divergence, and for speech the word error rate of the transcripts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from lar import text
from lar.inputs import names
from lar.judging import scores
from lar.judging.clues import Clues
from lar.judging.task import ItemOutcome, Sides, Task, TaskStanding, Totals, wilson
from lar.judging.tasks import token_inputs
from lar.tensors import Array, Value

TRANSCRIPT = "lar/transcript"
"""Beside the logits, each side may have this: the words that it has made of a recording by itself."""
_GENERATORS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_CHUNK_VALUES, _CONTEXT_TOKENS = 2**18, 12
_FINE_KL = 1e-3
"""A divergence below this needs float64, which takes twice as long."""
_LEAST_FAULT, _TRANSCRIPT_FAULT = 1e-9, 1000
"""A transcript that differs is shown before any single token, whose fault is its KL divergence."""
# Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:'[^\W{_UNSPACED}]+)*")


@dataclass(frozen=True)
class Text(Task):
    name = "text"
    has_classes = True
    default_agreement = 80

    @classmethod
    def recognise(cls, clues: Clues) -> Self | None:
        about = clues.about
        able = [name for name, value in scores.floats_of(clues).items() if value.ndim in (2, 3)]
        logits = [name for name in able if names.is_logits(name)][:1]
        if about.is_stepped:
            return cls(logits, "the model is run token by token") if logits else None
        if clues.is_named:
            return cls(logits or able[:1], "") if able else None
        if (
            not logits
            or scores.floats_of(clues)[logits[0]].ndim < 3
            or token_inputs.token_ids(clues.inputs) is None
        ):
            return None
        if any(map(names.is_cache, clues.inputs)):
            return cls(logits, f"it takes tokens and a cache, and gives {logits[0]}")
        architecture = about.architecture(*_GENERATORS)
        return cls(logits, f"config.json names {architecture}") if architecture else None

    def measure(self, sides: Sides) -> Iterator[ItemOutcome]:
        pair = [np.asarray(side[self.outputs[0]]) for side in (sides.original, sides.other)]
        original, other = (side if side.ndim == 3 else side[np.newaxis] for side in pair)
        real = _real_tokens(sides, original.shape[:2])
        for row in range(len(original)):
            same, nearly, kl = _compare(original[row], other[row], real[row])
            sums = {"tokens": len(same), "same": same.sum(), "nearly": nearly.sum(), "kl": kl.sum()}
            if TRANSCRIPT in sides.original:
                said, heard = (
                    np.asarray(side[TRANSCRIPT]).tolist() for side in (sides.original, sides.other)
                )
                errors = edit_distance(said, heard)
                shown = {"text": " ".join(said), "words": f"becomes: {' '.join(heard)}"}
                if not sides.about.shows_items:
                    shown = {"words": f"the transcripts differ in {text.count(errors, 'word')}"}
                fault = _TRANSCRIPT_FAULT * errors
                yield ItemOutcome(
                    sums | {"transcripts": 1, "words": len(said), "word_errors": errors}, fault, shown.copy
                )
            elif same.all():
                yield ItemOutcome(sums)
            else:
                at = int(np.flatnonzero(real[row])[worst := np.where(same, -1, kl).argmax()])
                tops = [int(side[row, at].argmax()) for side in (original, other)]
                yield ItemOutcome(sums, max(kl[worst], _LEAST_FAULT), partial(_exhibit, sides, row, at, tops))

    def assess(self, totals: Totals) -> TaskStanding:
        sums = totals.sums
        if not (tokens := int(sums["tokens"])):
            return TaskStanding(None, "no token was compared", 0, 0.0)
        same, kl = int(sums["same"]), float(sums["kl"]) / tokens
        words = f"{same:,} of {text.count(tokens, 'position')} have the same top token"
        words += f", at a KL divergence of {kl:.3g}"
        figures: dict[str, Any] = {"tokens": tokens, "kl": kl}
        if sums["transcripts"]:
            said, errors = int(sums["words"]), int(sums["word_errors"])
            rate = errors / max(said, 1)
            figures |= {"words": said, "word_errors": errors, "word_error_rate": rate}
            figures["word_error_interval"] = list(wilson(rate, said)) if said and rate <= 1 else None
            words += f"; the transcripts differ in {errors:,} of {text.count(said, 'word')} ({rate:.1%})"
        return TaskStanding(
            same / tokens, words, tokens, kl / scores.KL_PER_FLIP, sums["nearly"] / tokens, figures
        )


def words_of(transcript: str) -> Array:
    """Return a transcript's words in lower case, without punctuation."""
    return np.array(_WORD.findall(transcript.casefold()), object)


def as_sides(logits: str, original: Array, other: Array) -> tuple[dict[str, Value], dict[str, Value]]:
    """Return the words of two transcripts as an item of the task, which has no tokens of its own."""
    nothing = np.zeros((0, 2), np.float32)
    return {logits: nothing, TRANSCRIPT: original}, {logits: nothing, TRANSCRIPT: other}


def edit_distance(one: Sequence[str], other: Sequence[str]) -> int:
    """Return the fewest words that must be replaced, put in or left out to make one text of the other."""
    words, places = np.array(other, object), np.arange(len(other) + 1)
    row = places
    for word in one:
        row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (words != word))])
        row = np.minimum.accumulate(row - places) + places
    return int(row[-1])


def _real_tokens(sides: Sides, shape: tuple[int, ...]) -> Array:
    """Return which rows of logits are not those of padding. A mask covers the cache, and then them."""
    for name, mask in () if sides.about.is_stepped else sides.inputs.items():
        is_own = names.is_token_mask(name) and not names.is_of_encoder(name)
        if is_own and isinstance(mask, np.ndarray) and mask.ndim == 2 and mask[:, -shape[1] :].shape == shape:
            return np.asarray(mask[:, -shape[1] :] != 0)
    return np.ones(shape, bool)


def _compare(original: Array, other: Array, is_real: Array) -> tuple[Array, ...]:
    """Return `compare_tops` of the real rows, a few at a time, as a vocabulary is wide."""
    rows = np.flatnonzero(is_real)
    if not len(rows):
        return np.zeros(0, bool), np.zeros(0, bool), np.zeros(0)
    chunks = np.array_split(rows, min(len(rows), -(-len(rows) * original.shape[1] // _CHUNK_VALUES)))

    def compare(chunk: Array, precision: type[np.floating] = np.float32) -> tuple[Array, ...]:
        found = scores.compare_tops(original[chunk].astype(precision), other[chunk].astype(precision))
        return compare(chunk, np.float64) if precision is np.float32 and found[2].mean() < _FINE_KL else found

    return tuple(map(np.concatenate, zip(*map(compare, chunks), strict=True)))


def _exhibit(sides: Sides, row: int, at: int, tops: Sequence[int]) -> dict[str, Any]:
    about, ids = sides.about, token_inputs.token_ids(sides.inputs)
    if not about.shows_items:
        return {"words": f"the top token changes at position {at}"}
    was, now = (repr(words) if (words := about.spell([top])) else f"token {top}" for top in tops)
    shown = {"words": f"{was} becomes {now}"}
    if ids is not None and row < len(ids) and at < ids.shape[1]:
        shown["text"] = about.spell(ids[row, : at + 1][-_CONTEXT_TOKENS:].tolist()) or ""
    return shown
