"""Scoring a window of text: the logits after each token, and how surprising the next one is."""

from collections.abc import Mapping

import numpy as np

from lar.generation.decoding import Decoding, Setup
from lar.generation.export import TOKENS
from lar.generation.roles import Role
from lar.generation.rules import Rules
from lar.models.stepped import CallObserver
from lar.tensors import Array, Value

_CHUNK_ROWS = 8


def score_window(setup: Setup, inputs: Mapping[str, Value], observe: CallObserver | None = None) -> Array:
    """Return the logits after each token of the one row in `inputs`."""
    whole = Decoding(setup, inputs, 1, observe=observe)
    (tokens,) = whole.prompts
    takes_many = setup.export.starter.fixed(Role.TOKENS, 1) != 1
    if takes_many and len(logits := whole.whole_pass(0, tokens)) == len(tokens):
        return logits
    # The model gives one token's logits at a time, so it is led through the text.
    plain = setup._replace(rules=Rules())
    led = Decoding(
        plain, {TOKENS: np.array([tokens[:1]])}, len(tokens), observe=observe, along=[[*tokens, 0]]
    )
    return np.stack([step.logits[0].copy() for step in led.steps()])


def surprisals(logits: Array, tokens: Array) -> Array:
    """Return the negative log-probability of each token but the first, in nats."""
    found = np.empty(len(tokens) - 1, np.float32)
    with np.errstate(all="ignore"):
        for start in range(0, len(found), _CHUNK_ROWS):
            targets = tokens[start + 1 : start + 1 + _CHUNK_ROWS]
            rows = logits[start : start + len(targets)].astype(np.float32)
            rows -= rows.max(1, keepdims=True)
            chosen = rows[np.arange(len(targets)), targets]
            found[start : start + len(targets)] = np.log(np.exp(rows, out=rows).sum(1)) - chosen
    return found


def perplexity(surprisal: float, tokens: int) -> float:
    """Return the perplexity, given the surprisal summed over the tokens."""
    with np.errstate(over="ignore"):
        return float(np.exp(surprisal / tokens))
