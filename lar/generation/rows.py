"""Rows of a batch that go through the decoder together: their masks, positions and padding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.generation.cache import CacheKeeper
from lar.generation.export import PROMPT_MASK, TOKENS, Component, Export
from lar.generation.roles import Role
from lar.models.stepped import Call
from lar.tensors import Array, Port, Value

DescribeRows = Callable[[Component, Sequence[int], Mapping[str, Value]], Call]
"""Makes the record of a call from its part, the numbers of its rows in the batch, and its inputs."""
STEPS_AHEAD = 32
"""The inputs of so many steps are made at once. Just after a run, numpy takes ten times as long for each."""


class Rows:
    """A group of rows in one batch.

    Only prompts that can be padded, or that have one length, may share a group.
    """

    def __init__(
        self, export: Export, numbers: Sequence[int], cache: CacheKeeper, describe: DescribeRows
    ) -> None:
        self.numbers, self.cache = numbers, cache
        self._export, self._describe = export, describe
        self._has_cache, self._pads_left = export.has_cache, export.padding == "left"
        self._texts: list[list[int]] = [[] for _ in numbers]
        """Each row's tokens so far. Only a model without a cache is given them again."""
        self._counts = np.zeros(len(numbers), np.int64)
        """The tokens that each row has had, without padding."""
        self._length = 0
        """The same with padding."""
        self._padding = np.zeros((len(numbers), 1), np.int64)
        self._encoder_mask: Array | None = None
        self.hidden = 0
        """The number of first tokens that the mask hides, whatever they are."""
        self._skipped = 0
        """How far the positions are ahead of the cache."""

    def encode(self, source: Mapping[str, Value]) -> None:
        """Take in what an encoder-decoder is given. Text comes padded on the right, with its mask."""
        export = self._export
        given = {port.name: _typed(source[name], port) for name, port in export.source.items()}
        if TOKENS in source:
            self._encoder_mask = np.asarray(source[PROMPT_MASK])
        elif export.encoder and Role.ENCODER_MASK in {*export.starter.roles, *export.decoder.roles}:
            raise UsageError(f"cannot generate with {export.decoder.model.path}: its encoder takes no mask")
        if export.encoder:
            self.cache.call(export.encoder, given, partial(self._describe, export.encoder, self.numbers))
        else:
            for name, value in given.items():
                self.cache.put(name, value)

    def extend(self, tokens: Sequence[Sequence[int]]) -> Array:
        """Add tokens to each row, and return the logits of the one that follows them."""
        part = self._export.decoder if self._length else self._export.starter
        if self._has_cache and (self._length or part.fixed(Role.TOKENS, 1)) and len(tokens[0]) > 1:
            return [self.extend([[token] for token in column]) for column in zip(*tokens, strict=True)][-1]
        logits, lengths = self._run(part, tokens, keeps_all=False)
        if logits.ndim == 2 or logits.shape[1] == 1:
            return logits.reshape(len(logits), -1)
        # Indexing copies, which frees the logits of the whole prompt.
        return np.asarray(logits[np.arange(len(logits)), -1 if self._pads_left else lengths - 1])

    def stepper(self, count: int) -> Callable[[Sequence[int]], Array]:
        """Return a quicker `extend`, for up to `count` steps of one token. Nothing else may follow those."""
        part = self._export.decoder
        if not self._has_cache:
            return lambda tokens: self.extend([[token] for token in tokens])
        name, describe = part.roles[Role.TOKENS].name, partial(self._describe, part, self.numbers)
        upcoming, run = self._step_inputs(count), self.cache.step

        def step(tokens: Sequence[int]) -> Array:
            inputs = next(upcoming)
            inputs[name].flat[:] = tokens
            return run(inputs, describe)

        return step

    def score(self, tokens: Sequence[Sequence[int]]) -> Array:
        """Add equally many tokens to each row in one call. Return as many of their logits as it gives."""
        part = self._export.decoder if self._length else self._export.starter
        logits, _ = self._run(part, tokens, keeps_all=True)
        return logits[:, np.newaxis] if logits.ndim == 2 else logits[:, : len(tokens[0])]

    def leap(self, position: int, cached: int | None) -> None:
        """Go on at a position without the tokens before it. `cached` rows of zeros replace the cache."""
        if cached is not None:
            for state in self._export.growing:
                self.cache.put(state.port.name, state.empty(len(self.numbers), cached))
            self._counts[:] = self._length = cached
        self._skipped = position - self._length

    def _run(
        self, part: Component, tokens: Sequence[Sequence[int]], *, keeps_all: bool
    ) -> tuple[Array, Array]:
        if not self._has_cache:
            tokens = self._texts = [[*old, *new] for old, new in zip(self._texts, tokens, strict=True)]
            self._counts[:] = self._length = 0
        lengths = np.fromiter(map(len, tokens), np.int64)
        width = max(map(len, tokens))
        if (most := part.fixed(Role.TOKENS, 1) or width) < width:
            raise UsageError(
                f"{part.model.path} takes {text.count(most, 'token')} at once, and not {width:,}"
            )
        ids = _pad(tokens, most, is_left=self._pads_left)
        if self._pads_left and not self._length:
            self._padding = (most - lengths)[:, np.newaxis]
        keeps_all |= not self._pads_left and bool(min(map(len, tokens)) < most)
        inputs = self._advance(part, ids, lengths, keeps_all)
        return self.cache.call(part, inputs, partial(self._describe, part, self.numbers)), lengths

    def _step_inputs(self, count: int) -> Iterator[dict[str, Array]]:
        """Yield the inputs of each step, with its tokens still to be filled in."""
        part, ones = self._export.decoder, np.ones(len(self.numbers), np.int64)
        for done in range(0, count, STEPS_AHEAD):
            blanks = np.zeros((min(STEPS_AHEAD, count - done), len(ones), 1), np.int64)
            yield from [self._advance(part, ids, ones, keeps_all=False) for ids in blanks]

    def _advance(self, part: Component, ids: Array, lengths: Array, keeps_all: bool) -> dict[str, Array]:
        """Return the inputs for these tokens, and count them as taken."""
        inputs = {
            port.name: _typed(self._make(role, part, ids, lengths, keeps_all), port)
            for role, port in part.roles.items()
        }
        self._counts += lengths
        self._length += ids.shape[1]
        return inputs

    def _make(self, role: Role, part: Component, ids: Array, lengths: Array, keeps_all: bool) -> object:
        past, width = self._length, ids.shape[1]
        match role:
            case Role.TOKENS:
                return ids
            case Role.MASK:
                columns = np.arange(part.fixed(role, 1) or past + width)
                if self._pads_left:
                    mask = (columns >= self._padding) & (columns < past + width)
                else:
                    mask = columns < (self._counts + lengths)[:, np.newaxis]
                mask[:, : self.hidden] = False
                return mask
            case Role.POSITIONS:
                starts = past - self._padding if self._pads_left else self._counts[:, np.newaxis]
                return np.maximum(starts + np.arange(self._skipped, self._skipped + width), 0)
            case Role.CACHE_POSITION:
                return np.arange(past, past + width)
            case Role.ENCODER_MASK:
                return self._encoder_mask
            case Role.SWITCH:
                return past > 0
            case Role.LOGITS_TO_KEEP:
                return width if keeps_all else 1
            case Role.PAST_LENGTH:
                return past
            case Role.TOTAL_LENGTH:
                return past + width
            case Role.TOKEN_TYPES:
                return np.zeros_like(ids)


def prompt_inputs(prompts: Sequence[Sequence[int]], least_width: int = 0) -> dict[str, Value]:
    """Return the prompts, padded on the right, with their mask."""
    width = max(least_width, *map(len, prompts))
    return {TOKENS: _pad(prompts, width), PROMPT_MASK: _pad([[1] * len(row) for row in prompts], width)}


def _pad(rows: Sequence[Sequence[int]], width: int, *, is_left: bool = False) -> Array:
    """Return the rows as one array of this width.

    A mask hides the padding, so any token of the vocabulary will do for it.
    """
    if all(len(row) == width for row in rows):
        return np.array(rows, np.int64)
    padded = np.zeros((len(rows), width), np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[slice(width - len(row), None) if is_left else slice(len(row))] = row
    return padded


def _typed(value: object, port: Port) -> Array:
    """Return the value in the input's type, and with the leading axes that it lacks."""
    array = np.asarray(value, port.dtype.numpy if port.dtype else None)
    if missing := (port.shape or ())[: max(0, len(port.shape or ()) - array.ndim)]:
        leading = [size if isinstance(size, int) else 1 for size in missing]
        return np.broadcast_to(array, (*leading, *array.shape)).copy()
    return array
