"""Leading two versions of a model through decoding steps of a text, which one pass over it leaves untried."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lar.errors import EngineError
from lar.generation.decoding import Setup
from lar.generation.export import TOKENS
from lar.generation.reading import TextReader
from lar.generation.roles import Role
from lar.generation.scoring import led_along, score_window
from lar.judging.masks import shared_masks
from lar.tensors import Array, Value

FIRST_PROMPT, STEPS, TURN = 4, 12, 4
"""The steps follow a short prompt, and again end the window. A second turn follows that short prompt too."""
WORSE = 2
"""Steps may have this many times the noise power of the one pass, as few tokens measure it only roughly."""
ROUNDING = 5e-4
"""An error of this share of the logits' spread is no more than adding in another order gives."""


class Steps(NamedTuple):
    """The logits of the same tokens from two models."""

    ours: Array
    theirs: Array
    noises: Sequence[tuple[float, float]]
    """For each way of using the cache, the noise between the models there, and in their one pass."""

    def are_worse(self) -> bool:
        """Return whether the models part clearly further here than in one pass over the same tokens."""
        return any(not stepped <= WORSE * whole + ROUNDING**2 for stepped, whole in self.noises)


def step_through(
    ours: Setup, theirs: Setup, window: Mapping[str, Value], passes: Sequence[Array] = ()
) -> Steps | None:
    """Return both models' steps in a window, if either has a cache. `passes` are their `score_window`."""
    tokens, setups = np.asarray(window[TOKENS])[0].tolist(), (ours, theirs)
    if len(tokens) < 2 or not any(setup.export.has_cache for setup in setups):
        return None
    passes = passes or [score_window(setup, window) for setup in setups]
    first = min(FIRST_PROMPT, len(tokens) - 1)
    spans = [slice(first, min(first + STEPS, len(tokens)))]
    if spans[0].stop < len(tokens):
        spans.append(slice(max(spans[0].stop, len(tokens) - STEPS), len(tokens)))
    found = [
        (span, [_step(setup, tokens, span, whole) for setup, whole in zip(setups, passes, strict=True)])
        for span in spans
    ]
    turn = slice(first, first + TURN)
    if turn.stop <= len(tokens) and all(map(_takes_turns, setups)):
        with suppress(EngineError):  # Some attention operators take only one token after a cache.
            turns = [_turn(setup, window, tokens, turn) for setup in setups]
            rows = min(map(len, turns))
            found.append((slice(turn.stop - rows, turn.stop), [logits[-rows:] for logits in turns]))
    if any(one.shape != other.shape for _, (one, other) in found):
        return None  # The one pass shows that too.
    noises = [(_noise(*pair), _noise(*(whole[span] for whole in passes))) for span, pair in found]
    own, others = (np.concatenate([pair[side] for _, pair in found]) for side in (0, 1))
    return Steps(own, others, noises)


def _step(setup: Setup, tokens: Sequence[int], span: slice, whole: Array) -> Array:
    if not setup.export.has_cache:
        return whole[span]
    return np.concatenate(
        [step.logits.copy() for step in led_along(setup, tokens[: span.stop], span.start) if step.number]
    )


def _takes_turns(setup: Setup) -> bool:
    export = setup.export
    return export.has_cache and not (export.has_own_start or export.decoder.fixed(Role.TOKENS, 1))


def _turn(setup: Setup, window: Mapping[str, Value], tokens: Sequence[int], span: slice) -> Array:
    reading = TextReader(setup, window, 0).begin()
    reading.feed(tokens[: span.start])
    return reading.feed(tokens[span]).logits


def _noise(ours: Array, theirs: Array) -> float:
    """Return the variance of the difference over that of the logits, without tokens that both rule out."""
    is_open = ~shared_masks(ours, theirs) & ~(np.isinf(ours) & (ours == theirs))
    with np.errstate(all="ignore"):
        one, other = (np.where(is_open, side, 0).astype(np.float32) for side in (ours, theirs))
        return float((one - other).var(1).sum() / max(one.var(1).sum(), np.finfo(np.float32).tiny))
