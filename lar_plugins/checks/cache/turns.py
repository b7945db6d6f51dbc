"""Other ways to use a cache than by single steps after a short prompt: a second turn, and a long text."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from lar import EngineError
from lar.generation.judge import StepJudge
from lar.generation.model import LanguageModel
from lar.generation.reading import SPARE_POSITIONS, Fed, TextReader, refusing_node
from lar.generation.roles import Role
from lar.generation.situations import Situation
from lar_plugins.checks.cache.failure import explain_call

TURN, DEPTH = "second turn", "long text"
TURN_PIECES = (5, 4, 1)
"""The tokens of a prompt, of a second turn, and of a step that reads the cache which that has left."""
DEPTHS = [2**power for power in range(4, 12)]
"""Tables and buffers end at powers of two, so the steps after these prompts are the first beyond them."""
SURE_DEPTH, MOST_PRODUCTS, MOST_LOGITS = 128, 8 * 10**10, 2**27
"""What one pass may cost beyond that depth: its tokens times the parameters, and times the vocabulary."""


class _Outcome(NamedTuple):
    error: float = 0.0
    wrong: tuple[Fed, Sequence[int]] | None = None
    """The first call that differs, and the text up to its end."""
    refusal: EngineError | None = None
    has_whole: bool = True
    """Whether the one pass over the text has run."""


def try_turn(model: LanguageModel, reader: TextReader, judge: StepJudge) -> Situation:
    """Try several tokens after a cache, as a chat's second turn has them."""
    export, subject = reader.export, "several tokens that follow a cache"
    if export.decoder.fixed(Role.TOKENS, 1):
        return Situation(TURN, "the model takes only one token after a cache", is_tried=False)
    outcome = _compare(reader, judge, reader.text(sum(TURN_PIECES)), TURN_PIECES)
    if not outcome.has_whole:
        return Situation(TURN, f"the model has no room for {sum(TURN_PIECES)} tokens", is_tried=False)
    if not (outcome.wrong or outcome.refusal):
        return Situation(TURN, f"{TURN_PIECES[1]} tokens at once after a cache", error=outcome.error)
    # Exporters trace such a decoder on one token, and leave its length free.
    if export.has_own_start and (export.source or outcome.refusal or not _is_causal(reader, judge)):
        return Situation(
            TURN, "the decoder of the later steps is made for one token at a time", is_tried=False
        )
    if outcome.refusal and (node := refusing_node(outcome.refusal)) and node.op_type.endswith("Attention"):
        return Situation(TURN, f"its {node.op_type} takes only one token after a cache", is_tried=False)
    advice = "A chat's second turn goes wrong. Export it with a mask and positions that count the cache."
    return _failed(TURN, model, reader, judge, outcome, subject, advice)


def try_depth(model: LanguageModel, reader: TextReader, judge: StepJudge) -> Situation:
    """Try steps after the longest prompt that is cheap. If they fail, find a shorter one that does too."""
    depths = _depths(model, reader)
    tokens, has_ended = reader.text(max(depths, default=0) + 2), False

    def attempt(depth: int) -> _Outcome:
        return _compare(reader, judge, tokens[: depth + 2], (depth, 1, 1))

    while depths:
        # Where nothing states a limit, the model's room ends where the one pass fails.
        if (outcome := attempt(depths[-1])).has_whole or reader.limit:
            break
        has_ended = bool(depths.pop())
    else:
        return Situation(DEPTH, "the model has no room for a long text", is_tried=False)
    if not (outcome.wrong or outcome.refusal):
        end = "; it fails on twice as many, and nothing states its limit" if has_ended else ""
        return Situation(DEPTH, f"steps after {depths[-1]:,} tokens{end}", error=outcome.error)
    shorter = ((depth, found) for depth in depths[:-1] if (found := attempt(depth)).wrong or found.refusal)
    depth, outcome = next(shorter, (depths[-1], outcome))
    subject = f"a step after {depth:,} tokens"
    advice = "Long texts go wrong. Look for a table, a mask or a bound that has kept the size of the export."
    if not outcome.has_whole:
        subject = f"a text of {depth + 2:,} tokens, although it is made for {reader.limit:,}"
    return _failed(DEPTH, model, reader, judge, outcome, subject, advice)


def _is_causal(reader: TextReader, judge: StepJudge) -> bool:
    """Return whether a call after a cache masks its later tokens, and so is meant to take several."""
    prompt, turn = reader.text(TURN_PIECES[0]), reader.tokens(TURN_PIECES[1])
    sides = []
    for tokens in (turn, [turn[0], *reader.other_than(turn[1:])]):
        reading = reader.begin()
        reading.feed(prompt)
        sides.append(reading.feed(tokens).logits)
    return len(sides[0]) == len(turn) and judge.compare(sides[0][:1], sides[1][:1])[1]


def _depths(model: LanguageModel, reader: TextReader) -> list[int]:
    cheap = min(MOST_PRODUCTS // max(model.facts().parameters, 1), MOST_LOGITS // reader.vocabulary)
    room = reader.limit - SPARE_POSITIONS if reader.limit else DEPTHS[-1]
    most = min(max(cheap, SURE_DEPTH), DEPTHS[-1], room)
    return sorted({depth for depth in (*DEPTHS, room) if DEPTHS[0] <= depth <= most})


def _compare(reader: TextReader, judge: StepJudge, tokens: Sequence[int], pieces: Sequence[int]) -> _Outcome:
    """Give a text in pieces, and hold the logits of all but the first to those of one pass."""
    spans, worst = list(pairwise(accumulate(pieces))), 0.0
    try:
        whole = reader.whole(tokens).logits
    except EngineError as refusal:
        refusing_node(refusal)
        return _Outcome(refusal=refusal, has_whole=False)
    has_all, whole = len(whole) == len(tokens), whole[pieces[0] - len(tokens) :].copy()
    try:
        reading = reader.begin()
        reading.feed(tokens[: pieces[0]])
        for start, end in spans:
            fed, is_known = reading.feed(tokens[start:end]), has_all or end == len(tokens)
            expected = whole[: end - len(tokens) or None] if is_known else reader.whole(tokens[:end]).logits
            error, agrees = judge.compare(expected, fed.logits)
            if not agrees:
                return _Outcome(error, (fed, tokens[:end]))
            worst = max(worst, error)
    except EngineError as refusal:
        return _Outcome(refusal=refusal)
    return _Outcome(worst)


def _failed(
    name: str,
    model: LanguageModel,
    reader: TextReader,
    judge: StepJudge,
    outcome: _Outcome,
    subject: str,
    advice: str,
) -> Situation:
    if not model.engine.device.is_cpu:
        advice += f" If it passes on the CPU, the fault is that of {model.engine.device.name}."
    if outcome.refusal:
        return Situation.refused(name, f"the model fails on {subject}", outcome.refusal, advice)
    assert outcome.wrong
    fed, tokens = outcome.wrong
    found = explain_call(model, fed.call, *reader.whole(tokens), judge)
    message = f"the logits of {subject} differ from those of one pass over the whole text"
    return Situation.failed(name, found.as_fault(message, outcome.error, judge, advice))
