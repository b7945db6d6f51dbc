"""Giving a model a text of lar's own choice, piece by piece, as the checks of a decoder do."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from lar import text
from lar.errors import EngineError
from lar.generation.cache import HostCache
from lar.generation.decoding import Setup, read_prompts, source_of
from lar.generation.export import Component, fixed_size
from lar.generation.rows import Rows
from lar.graph import Node
from lar.models.base import StandIns
from lar.models.stepped import Call
from lar.tensors import Array, Value

SPARE_POSITIONS = 8
"""Some models count a few positions of their own towards their stated limit, so texts end this far short."""


class Fed(NamedTuple):
    """One call of a decoder."""

    logits: Array
    """A row for each of the last tokens that the model scores."""
    call: Call


class TextReader:
    """Makes up texts, and begins readings of them. An encoder is given the first row of the inputs."""

    def __init__(self, setup: Setup, inputs: Mapping[str, Value], seed: int) -> None:
        self.export = export = setup.export
        self._random, prompts = np.random.default_rng(seed), read_prompts(export, inputs)
        self.source = source_of(export, inputs, prompts, [0]) if export.source else {}
        self.first = (setup.rules.start[0] or 0) if export.source else prompts[0][0]
        """The token that each text begins with."""
        self.limit = min(filter(None, (export.most_positions, setup.rules.context)), default=None)
        """The most tokens that a text may have, if the graph or a file beside it says so."""
        self._encoded: Mapping[str, Value] | None = None
        sizes = export.vocabulary, fixed_size(export.decoder.logits)
        self.vocabulary = min(filter(None, sizes), default=0) or self.whole([self.first]).logits.shape[1]

    def tokens(self, count: int) -> list[int]:
        """Return random tokens. Those at either end of a vocabulary are often special, so they stay out."""
        low = self.vocabulary // 8
        return list(self._random.integers(low, self.vocabulary - low, count).tolist())

    def text(self, length: int) -> list[int]:
        return [self.first, *self.tokens(length - 1)]

    def other_than(self, tokens: Sequence[int]) -> list[int]:
        return [(token + 1) % self.vocabulary for token in tokens]

    def begin(self, source: Mapping[str, Value] | None = None) -> "Reading":
        """Return a reading with an empty cache. `source` takes the place of the encoder's usual inputs."""
        reading = Reading(self, is_usual=source is None)
        if self.source:
            reading.rows.encode(source or self.source)
        return reading

    def whole(self, tokens: Sequence[int]) -> Fed:
        """Return one pass over a text."""
        return self.begin().feed(tokens)

    def encode(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        """Return the encoder's outputs for the usual inputs, which it computes only once."""
        assert self.export.encoder
        self._encoded = self._encoded or self.export.encoder.model.outputs_for(inputs)
        return self._encoded


class Reading:
    """One text on its way through a model."""

    def __init__(self, reader: TextReader, *, is_usual: bool) -> None:
        export, self._log = reader.export, _Log()
        stand_ins: StandIns = {export.encoder.model: reader.encode} if export.encoder and is_usual else {}
        self.rows = Rows(
            export, [0], HostCache(export, 1, self._log.keep, stand_ins, is_timed=False), self._log.describe
        )

    def feed(self, tokens: Sequence[int]) -> Fed:
        """Add tokens in one call."""
        log = self._log
        log.new = len(tokens)
        logits = self.rows.score([tokens])[0]
        log.past, log.step = log.past + len(tokens), log.step + 1
        return Fed(logits, log.last)

    def leap(self, position: int, cached: int | None = None) -> None:
        """Go on at a position without the tokens before it. `cached` rows of zeros replace the cache."""
        self.rows.leap(position, cached)
        self._log.past = position


class _Log:
    """Describes the calls of a reading, and keeps the last. It does not refer back, so caches go at once."""

    def __init__(self) -> None:
        self.past = self.new = self.step = 0
        self.last: Call

    def describe(self, part: Component, numbers: Sequence[int], inputs: Mapping[str, Value]) -> Call:
        label = "encode" if not part.logits else "decode" if self.past else "prefill"
        after = f" after {self.past:,}" if self.past else ""
        words = f"a call on {text.count(self.new, 'generated token')}{after}"
        return Call(label, part.model, inputs, words if part.logits else "the encoder", {"step": self.step})

    @contextmanager
    def keep(self, call: Call) -> Iterator[None]:
        self.last = call
        yield


def refusing_node(error: EngineError) -> Node | None:
    """Return the node at which a call has failed, if it is one of the graph as written."""
    if error._call.model.engine.is_cancelled:
        raise error
    names = error.nodes[-1:]
    return next((node for node in error._call.model.graph.nodes if node.name in names), None)
