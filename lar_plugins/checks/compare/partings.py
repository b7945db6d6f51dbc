"""Where the texts of two language models part, and how close a call that was."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from lar import ReferenceModel
from lar.generation.decoding import START, Decoding
from lar.generation.model import ENDED, LanguageModel
from lar.tensors import Array, Value

Compare = Callable[[Array, Array, Array, tuple[int, int]], None]
"""Takes the reference's logits and the model's, the last token with the new one, and the row and the step."""


def follow(
    model: LanguageModel,
    other: LanguageModel,
    reference: ReferenceModel,
    inputs: Mapping[str, Value],
    compare: Compare,
) -> Iterator[tuple[dict[str, Any], list[int]]]:
    """Lead the reference along the model's text. Yield each row's entry in the report, and its tokens."""
    fed = reference.feed(inputs)
    if START in inputs:
        fed[START] = inputs[START]
    ours = model.decoding(inputs)
    with reference.blamed():
        other.checked_inference()
        setup = other.setup._replace(rules=model.setup.rules)
        theirs = Decoding(setup, fed, model.new_tokens, stops=False, along=ours.texts)
    partings: list[dict[str, Any] | None] = [None] * len(ours.texts)
    made: list[list[int]] = [[] for _ in ours.texts]
    with closing(theirs.steps()) as following:
        for step in ours.steps():
            with reference.blamed():
                led = next(following)
            for row in np.flatnonzero(step.is_open).tolist():
                token, rival = step.best[row], led.best[row]
                made[row].append(token)
                compare(led.logits[row], step.logits[row], np.array([0, token]), (row, step.number))
                if token != rival and not partings[row] and led.logits.shape == step.logits.shape:
                    partings[row] = {
                        "step": step.number,
                        "token": token,
                        "reference_token": rival,
                        "token_text": model.spell(token),
                        "reference_token_text": model.spell(rival),
                        "margin": float(step.logits[row, token]) - float(step.logits[row, rival]),
                        "reference_margin": float(led.logits[row, rival]) - float(led.logits[row, token]),
                    }
    other.stops = model.stops
    with reference.blamed():
        own = np.asarray(other.outputs_for(fed)["tokens"]).tolist()
    for prompt, tokens, parting, row in zip(ours.prompts, made, partings, own, strict=True):
        others = [token for token in row if token != ENDED]
        yield (
            {
                "same": tokens == others,
                "parting": parting,
                "reference_tokens": others,
                "reference_text": model.text_of(others, after=prompt),
            },
            tokens,
        )
