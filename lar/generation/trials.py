"""Running a language model on a fixed text, so that the logits of any two versions of it can be compared."""

from collections.abc import Mapping

import numpy as np

from lar.generation.decoding import Decoding, Setup
from lar.generation.export import TOKENS
from lar.generation.roles import Role
from lar.generation.rules import Rules
from lar.generation.scoring import score_window
from lar.tensors import Array, Value

TEXTS = "lar/texts"
"""Beside a prompt, it has the rows that are open at each step, and then the texts that lead each version.

Without it, the tokens are a window."""
SHORT_WINDOW = 128
WINDOW_STEPS = 4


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
        steps = Decoding(setup, prompt, len(is_open), stops=False, along=texts).steps()
        return np.concatenate([step.logits[is_open[step.number]] for step in steps])
    logits, export = score_window(setup, inputs), setup.export
    if export.starter is export.decoder and Role.SWITCH not in export.decoder.roles:
        return logits
    # A window takes only the file or the branch that has no cache, and would leave the other untried.
    tokens = np.asarray(inputs[TOKENS])[0].tolist()[:SHORT_WINDOW]
    start = max(1, len(tokens) - WINDOW_STEPS)
    plain, prompt = setup._replace(rules=Rules()), {TOKENS: np.array([tokens[:start]])}
    steps = Decoding(plain, prompt, len(tokens) - start + 1, along=[[*tokens, 0]]).steps()
    return np.concatenate([logits, *(step.logits.copy() for step in steps if step.number)])
