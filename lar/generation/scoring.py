"""Running a language model on a fixed text: to score it, or to compare the logits of two versions."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lar.generation.decoding import Decoding, Setup, TokenStep
from lar.generation.export import TOKENS
from lar.generation.roles import Role
from lar.generation.rules import Rules
from lar.models.stepped import CallObserver
from lar.tensors import Array, Value

_CHUNK_ROWS = 8
TEXTS = "lar/texts"
"""Beside a prompt, it has the rows that are open at each step, and then the texts that lead each version.

Without it, the tokens are a window."""
SHORT_WINDOW = 128
WINDOW_STEPS = 4


def score_window(setup: Setup, inputs: Mapping[str, Value], observe: CallObserver | None = None) -> Array:
    """Return the logits after each token of the one row in `inputs`."""
    whole = Decoding(setup, inputs, 1, observe=observe)
    (tokens,) = whole.prompts
    takes_many = setup.export.starter.fixed(Role.TOKENS, 1) != 1
    if takes_many and len(logits := whole.whole_pass(0, tokens)) == len(tokens):
        return logits
    # The model gives one token's logits at a time, so it is led through the text.
    return np.stack([step.logits[0].copy() for step in led_along(setup, tokens, 1, observe)])


def led_along(
    setup: Setup, tokens: Sequence[int], start: int, observe: CallObserver | None = None
) -> Iterator[TokenStep]:
    """Return the steps along a text, of which the first `start` tokens are the prompt."""
    plain, prompt = setup._replace(rules=Rules()), {TOKENS: np.array([tokens[:start]])}
    return Decoding(plain, prompt, len(tokens) - start + 1, observe=observe, along=[[*tokens, 0]]).steps()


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


def with_texts(setup: Setup, inputs: Mapping[str, Value], count: int, *, stops: bool) -> dict[str, Value]:
    """Return the prompt, along with what this model makes of it."""
    decoding = Decoding(setup, inputs, count, stops=stops)
    is_open = np.array([step.is_open for step in decoding.steps()])
    return {**inputs, TEXTS: [is_open, *map(np.array, decoding.texts)]}


def shortened(inputs: Mapping[str, Value]) -> Mapping[str, Value]:
    return inputs if TEXTS in inputs else {TOKENS: np.asarray(inputs[TOKENS])[:, :SHORT_WINDOW]}


def logits_along(setup: Setup, inputs: Mapping[str, Value]) -> Array:
    """Return a row of logits for each token."""
    if isinstance(led := inputs.get(TEXTS), list):
        is_open, *texts = (np.asarray(value).tolist() for value in led)
        prompt = {name: value for name, value in inputs.items() if name != TEXTS}
        decoding = Decoding(setup, prompt, len(is_open), stops=False, along=texts)
        return np.concatenate([step.logits[is_open[step.number]] for step in decoding.steps()])
    logits, export = score_window(setup, inputs), setup.export
    if not export.has_own_start:
        return logits
    # A window takes only the file or the branch that has no cache, and would leave the other untried.
    tokens = np.asarray(inputs[TOKENS])[0].tolist()[:SHORT_WINDOW]
    steps = led_along(setup, tokens, max(1, len(tokens) - WINDOW_STEPS), None)
    return np.concatenate([logits, *(step.logits.copy() for step in steps if step.number)])
