"""One generation, step by step."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lar import text
from lar.engine.binding import has_own_memory
from lar.errors import EngineError, UsageError
from lar.generation.cache import BoundCache, CacheKeeper, HostCache
from lar.generation.export import PROMPT_MASK, TOKENS, Component, Export, fixed_size
from lar.generation.roles import Role
from lar.generation.rows import Rows, prompt_inputs
from lar.generation.rules import Rules, only
from lar.models.base import NO_STAND_INS, StandIns
from lar.models.stepped import Call, CallObserver
from lar.tensors import Array, Value

START, CHOSEN = "lar/start", -1
"""Beside one window of a recording, this input has the tokens that its text begins with. Where it has
`CHOSEN`, the model picks the language."""


class Setup(NamedTuple):
    """What all generations of a model have in common."""

    export: Export
    rules: Rules
    spell: Callable[[int], str]
    """Returns what a message calls a token."""
    stand_ins: StandIns = NO_STAND_INS
    is_timed: bool = False
    """Whether the calls go to the timed sessions, and not to those that checks judge."""


class TokenStep(NamedTuple):
    """One new token for each row of the batch."""

    number: int
    """The step 0 is the prefill."""
    logits: Array
    """The next step may write over them."""
    best: Sequence[int]
    """The tokens that the model chose."""
    is_open: Sequence[bool]
    """Whether each row was still going before this step."""


class Decoding:
    """Decodes greedily. With `along`, it takes the tokens of those texts in place of its own choices."""

    def __init__(
        self,
        setup: Setup,
        inputs: Mapping[str, Value],
        count: int,
        *,
        stops: bool = True,
        observe: CallObserver | None = None,
        along: Sequence[Sequence[int]] = (),
    ) -> None:
        self._export, self._rules, self._spell, self._stand_ins, self._is_timed = setup
        if START in inputs:
            start = [None if token == CHOSEN else token for token in np.asarray(inputs[START])[0].tolist()]
            self._rules = replace(self._rules, start=start)
        self._stops_at = self._rules.stops_at if stops else None
        self._inputs, self._count, self._observe, self._along = inputs, count, observe, along
        self._ends = frozenset(self._rules.ends if stops else ())
        self.prompts = read_prompts(self._export, inputs)
        """The tokens of each row, without padding. They are empty for a recording or a picture."""
        self.texts = [[] if self._export.source else list(prompt) for prompt in self.prompts]
        """Each row's tokens as the decoder has them, with the new ones."""
        self.encode_ns = 0
        self._number = 0
        self.cache_bytes = 0
        """The size of the cache, which is known once the steps have ended."""
        self._groups: list[Rows] = []

    def steps(self) -> Generator[TokenStep, None, None]:
        """Yield a step as soon as its tokens are chosen. `texts` has them by then."""
        rules, ends, is_open = self._rules, self._ends, [True] * len(self.texts)
        is_ruled = rules.alter_scores
        try:
            logits = self._start()
            step = self._stepper()
            most = self._export.most_positions
            room = most - max(map(len, self.texts)) if most else self._count
            for number in range(self._count):
                if is_ruled:
                    rows = zip(logits, self.prompts, self.texts, strict=True)
                    best = [int(rules.apply(*row, number, self._count).argmax()) for row in rows]
                else:
                    best = logits.argmax(1).tolist()
                taken = self._append(best)
                yield TokenStep(number, logits, best, is_open)
                if not ends.isdisjoint(taken):
                    is_open = [was and token not in ends for was, token in zip(is_open, taken, strict=True)]
                if stops_at := self._stops_at:
                    is_open = [
                        was and not stops_at(row) for was, row in zip(is_open, self.texts, strict=True)
                    ]
                if number + 1 == self._count or True not in is_open:
                    return
                self._number = number + 1
                if number >= room:
                    raise UsageError(
                        f"the model has room for {most:,} tokens, and is full after {number + 1:,} new ones",
                        "Generate fewer, or shorten the prompt.",
                    )
                logits = step(taken)
        except EngineError as error:
            error.details += self._whereabouts()
            raise
        finally:
            # The rows refer back to this, so their cache would wait for the garbage collector.
            self.cache_bytes, self._groups = sum(rows.cache.nbytes for rows in self._groups), []

    def whole_pass(self, row: int, tokens: Sequence[int]) -> Array:
        """Return the logits of one pass over a text, alone and with no cache. Some give only the last."""
        rows = self._open([row], len(tokens))
        return np.asarray(rows.score([tokens])[0])

    def _start(self) -> Array:
        export = self._export
        if export.source and not self._rules.start:
            raise UsageError(
                f"cannot generate with {export.decoder.model.path}: no file names its first token",
                "Put its generation_config.json, with decoder_start_token_id, beside it.",
            )
        forced, longest = self._rules.start if export.source else (), max(map(len, self.texts))
        needed = longest + len(forced) + self._count - 1
        if (most := export.most_positions or needed) < longest:
            raise UsageError(f"the prompt has {longest:,} tokens, but the model has room for {most:,}")
        clock = export.decoder.model.engine._now_ns
        began = clock()
        self._groups = [
            self._open(numbers, min(needed, most)) for numbers in group_rows(export, self.prompts)
        ]
        self.encode_ns = clock() - began if export.encoder else 0
        fed = 0
        for token in forced:
            if token is None:
                logits, fed = self._extend([tokens[fed:] for tokens in self.texts]), len(self.texts[0])
                choices = self._rules.languages or range(logits.shape[1])
                self._append([int(only(row, choices).argmax()) for row in logits])
            else:
                self._append([token] * len(self.texts))
        return self._extend([tokens[fed:] for tokens in self.texts])

    def _open(self, numbers: Sequence[int], capacity: int) -> Rows:
        export = self._export
        engine = export.decoder.model.engine
        is_bound = engine._can_bind and (has_own_memory(engine.device) or export.shared)
        cache: CacheKeeper = (
            BoundCache(export, len(numbers), capacity, is_timed=self._is_timed)
            if is_bound and not (self._observe or self._stand_ins)
            else HostCache(export, len(numbers), self._observe, self._stand_ins, is_timed=self._is_timed)
        )
        rows = Rows(export, numbers, cache, self._describe)
        if export.source:
            rows.encode(source_of(export, self._inputs, self.prompts, numbers))
        return rows

    def _append(self, best: Sequence[int]) -> Sequence[int]:
        """Return the tokens that the texts go on with."""
        if self._along:
            best = [leader[len(tokens)] for leader, tokens in zip(self._along, self.texts, strict=True)]
        for row, tokens in enumerate(self.texts):
            tokens.append(best[row])
        return best

    def _extend(self, tokens: Sequence[Sequence[int]]) -> Array:
        return self._in_order([rows.extend([tokens[n] for n in rows.numbers]) for rows in self._groups])

    def _stepper(self) -> Callable[[Sequence[int]], Array]:
        steppers = [(rows.stepper(self._count - 1), rows.numbers) for rows in self._groups]
        if len(steppers) == 1:
            return steppers[0][0]
        return lambda tokens: self._in_order([step([tokens[n] for n in rows]) for step, rows in steppers])

    def _in_order(self, results: Sequence[Array]) -> Array:
        """Return the logits of all groups, in the order of the batch."""
        order = np.argsort([number for rows in self._groups for number in rows.numbers])
        return np.concatenate(results)[order]

    def _describe(self, part: Component, numbers: Sequence[int], inputs: Mapping[str, Value]) -> Call:
        if part is self._export.encoder:
            return Call("encode", part.model, inputs, "the encoder, before the first step", {"step": 0})
        last = [self.texts[number][-1] for number in numbers if self.texts[number]]
        label = "decode" if self._number else "prefill"
        single = "the token" if self._number else "the prompt that ends in"
        noun = single if len(last) == 1 else "the tokens"
        words = f"step {self._number} ({label}), on {noun} {text.listing(list(map(self._spell, last)), 4)}"
        data = {
            "step": self._number,
            "token": last[0] if len(last) == 1 else None,
            "tokens": last,
            "sequences": list(numbers),
        }
        return Call(label, part.model, inputs, words, data)

    def _whereabouts(self) -> list[str]:
        length, context = max(map(len, self.texts)), self._rules.context
        beyond = f", and the model was made for {context:,}" if 0 < context < length else ""
        return [
            f"That was in step {self._number} of the generation, at {text.count(length, 'token')}{beyond}."
        ]


def read_prompts(export: Export, inputs: Mapping[str, Value]) -> list[list[int]]:
    """Return each row's tokens. The mask may leave out any of them, so the side of the padding is free."""
    if not export.takes_text:
        return [[] for _ in np.asarray(inputs[next(iter(export.source))])]
    ids = np.asarray(inputs[TOKENS])
    mask = np.asarray(inputs.get(PROMPT_MASK, np.ones_like(ids)))
    if mask.shape != ids.shape:
        raise UsageError(
            f"{PROMPT_MASK} is {text.shape(mask.shape)}, but {TOKENS} is {text.shape(ids.shape)}"
        )
    prompts: list[list[int]] = [row[kept != 0].tolist() for row, kept in zip(ids, mask, strict=True)]
    if not (prompts and all(prompts)):
        raise UsageError("a prompt has no tokens")
    size = export.vocabulary
    for token in (min(map(min, prompts)), max(map(max, prompts))):
        if token < 0 or (size and token >= size):
            known = f"from 0 to {size - 1}" if size else "from 0 up"
            raise UsageError(
                f"a prompt has the token {token}, but those of {export.decoder.model.path} go {known}"
            )
    return prompts


def source_of(
    export: Export, inputs: Mapping[str, Value], prompts: Sequence[Sequence[int]], numbers: Sequence[int]
) -> dict[str, Value]:
    """Return what the encoder is given for some rows of a batch."""
    is_all = len(numbers) == len(prompts)
    source = {name: value if is_all else np.asarray(value)[list(numbers)] for name, value in inputs.items()}
    if export.takes_text:
        source |= prompt_inputs([prompts[n] for n in numbers], fixed_size(export.source[TOKENS]) or 0)
    return source


def group_rows(export: Export, prompts: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return the rows that can share each call: all, unless padding would change their results."""
    numbers = list(range(len(prompts)))
    if size := export.decoder.fixed(Role.TOKENS, 0):
        if size > 1 and size != len(prompts):
            raise UsageError(f"the model takes batches of {size}, so give --batch_size {size}")
        if size == 1:
            return [[number] for number in numbers]
    can_pad = Role.ENCODER_MASK in export.starter.roles or not export.encoder
    if (PROMPT_MASK in export.source and can_pad) if export.source else export.padding:
        return [numbers]
    numbers.sort(key=lambda number: len(prompts[number]))
    return [list(group) for _, group in groupby(numbers, lambda number: len(prompts[number]))]
