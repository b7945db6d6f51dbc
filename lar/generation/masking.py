"""Whether a language model honours its attention masks."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lar import text
from lar.errors import EngineError
from lar.generation.export import PROMPT_MASK, TOKENS, Export, fixed_size
from lar.generation.judge import StepJudge
from lar.generation.reading import Fed, TextReader
from lar.generation.roles import Role
from lar.generation.situations import Situation, SituationFault

PADDING, SOURCE_PADDING = "padding", "padded source"
HIDDEN, SHOWN = 4, 2
"""The masked tokens of a text, and the real ones after them. All fit into the smallest sliding window."""
_ADVICE = "A padded batch will give wrong texts. Export it so that its attention applies {}."


def try_masks(reader: TextReader, judge: StepJudge) -> Iterator[Situation]:
    """Yield what masked tokens do to the logits: those of the decoder, and those of an encoder of text."""
    export = reader.export
    if Role.MASK in export.decoder.roles and Role.MASK in export.starter.roles:
        try:
            yield (_refill if _can_hide(export) else _try_effect)(reader, judge)
        except EngineError as error:
            advice = _ADVICE.format(export.decoder.roles[Role.MASK].name)
            yield Situation.refused(PADDING, "the model fails on masked padding", error, advice)
    elif not export.source:
        yield Situation(PADDING, "the model takes no mask", is_tried=False)
    if TOKENS in export.source and PROMPT_MASK in export.source:
        yield _refill_source(reader, judge)


def _can_hide(export: Export) -> bool:
    """Return whether a mask can hide the first tokens. A convolution's or a recurrent state takes them in."""
    room = export.decoder.fixed(Role.MASK, 1)
    own = (state for state in export.states if not state.is_cross)
    return not export.counts_mask and all(state.axis is not None or room in state.sizes for state in own)


def _refill(reader: TextReader, judge: StepJudge) -> Situation:
    """Mask the first tokens, and try whether other ones there change the logits."""
    export = reader.export
    length = min(HIDDEN + SHOWN, export.starter.fixed(Role.TOKENS, 1) or HIDDEN + SHOWN)
    if length < 2:
        length = HIDDEN + SHOWN
    hidden = length * HIDDEN // (HIDDEN + SHOWN)
    padding, real, last = reader.tokens(hidden), reader.tokens(length - hidden), reader.tokens(1)

    def read(first: Sequence[int]) -> list[Fed]:
        reading = reader.begin()
        reading.rows.hidden = hidden
        prompt = _feed(reader, reading.feed, [*first, *real])
        return [prompt, reading.feed(last)] if export.has_cache else [prompt]

    worst, mask = 0.0, export.decoder.roles[Role.MASK].name
    places = ["on the left", "in the cache"][: 1 + export.has_cache]
    for place, one, other in zip(places, read(padding), read(reader.other_than(padding)), strict=True):
        error, agrees = judge.compare(one.logits[-len(real) :], other.logits)
        if not agrees:
            what = "turns the logits into NaN" if np.isnan(one.logits[-1]).any() else "changes the logits"
            return _failed(PADDING, f"masked padding {place} {what}", other, judge.spell(error), mask, error)
        worst = max(worst, error)
    return Situation(PADDING, f"masked tokens {' and '.join(places)} change nothing", error=worst)


def _try_effect(reader: TextReader, judge: StepJudge) -> Situation:
    """Try whether the mask does anything at all, in a model that cannot be padded on the left."""
    export = reader.export
    why = "attention counts the mask's ones" if export.counts_mask else "a state takes in every token"
    if not export.growing:
        return Situation(PADDING, f"{why}, so it cannot be padded on the left", is_tried=False)
    tokens, steps = reader.text(HIDDEN + 1), []
    for hidden in (0, HIDDEN):
        reading = reader.begin()
        _feed(reader, reading.feed, tokens[:-1])
        reading.rows.hidden = hidden
        try:
            steps.append(reading.feed(tokens[-1:]))
        except EngineError:  # Attention may hold the count against the size of the cache.
            return Situation(PADDING, f"{why}, and it refuses a mask with gaps", is_tried=False)
    if np.array_equal(steps[0].logits, steps[1].logits):
        mask = export.decoder.roles[Role.MASK].name
        return _failed(PADDING, "masking the tokens in the cache has no effect", steps[1], "", mask, None)
    return Situation(PADDING, f"the mask has an effect ({why})")


def _refill_source(reader: TextReader, judge: StepJudge) -> Situation:
    """Mask the end of the encoder's text, and try whether other tokens there change the logits."""
    length = fixed_size(reader.export.source[TOKENS]) or HIDDEN + SHOWN
    real, padding = reader.tokens(SHOWN), reader.tokens(length - SHOWN)
    mask, tokens = np.array([np.arange(length) < SHOWN]), reader.text(2)

    def read(end: Sequence[int]) -> list[Fed]:
        reading = reader.begin({**reader.source, TOKENS: np.array([[*real, *end]]), PROMPT_MASK: mask})
        return [reading.feed([token]) for token in tokens]

    worst = 0.0
    for one, other in zip(read(padding), read(reader.other_than(padding)), strict=True):
        error, agrees = judge.compare(one.logits, other.logits)
        if not agrees:
            message, name = "masked padding in the encoder's text changes the logits", "the encoder's mask"
            return _failed(SOURCE_PADDING, message, other, judge.spell(error), name, error)
        worst = max(worst, error)
    return Situation(SOURCE_PADDING, "masked tokens in the encoder's text change nothing", error=worst)


def _feed(reader: TextReader, feed: Callable[[Sequence[int]], Fed], tokens: Sequence[int]) -> Fed:
    """Give a prompt in one call, or token by token if the model takes no more."""
    is_single = reader.export.starter.fixed(Role.TOKENS, 1) == 1
    return [feed([token]) for token in tokens][-1] if is_single else feed(tokens)


def _failed(name: str, message: str, fed: Fed, spelt: str, mask: str, error: float | None) -> Situation:
    lines = text.table([("error", spelt)], indent=0) if spelt else []
    return Situation.failed(
        name, SituationFault(message, fed.call, [*lines, _ADVICE.format(mask)], error=error)
    )
