"""Whether a model tells all its positions apart, up to its limit.

If the positions stop or start again in the one pass too, no comparison of the two shows that. But the key
that the first layer leaves in the cache is made of a token and its position alone. So one token must give
another key at each position, and a cache of zeros takes it to any depth without the cost of a text. Where no
state is like that, an input that gives the position must at least change the logits.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from lar import EngineError, text
from lar.generation.reading import SPARE_POSITIONS, Fed, TextReader, refusing_node
from lar.generation.roles import Role
from lar.generation.situations import Situation, SituationFault
from lar.generation.states import State
from lar.graph import Node, modules
from lar_plugins.checks.cache.origin import find_flattening

POSITIONS = "positions"
FIRST_DEPTH, UNSTATED_DEPTH = 16, 1024
"""Without a stated limit, positions that end beyond the second may be meant to."""
MOST_CACHE_BYTES = 2**27
SHORT_CACHE = 8
"""The cache beyond that many bytes, where only an input says what the position is."""
LEAST_EFFECT = 1e-3
"""A position changes the logits by at least this share of their spread, or it is rounding that does."""


def try_positions(reader: TextReader) -> Situation:
    """Try whether a token's position has an effect, at each power of two and near the limit."""
    reached = 0
    try:
        if not (probe := next(_probes(reader), None)):
            return Situation(POSITIONS, "no state and no input shows them", is_tried=False)
        for depth in probe.depths():
            if pair := probe.same_near(depth, reached):
                fault = probe.describe(*pair)
                if reader.limit or not _ends_table(fault.node, pair[0]):
                    return Situation.failed(POSITIONS, fault)
                break
            reached = depth
    except EngineError as error:  # A table has ended, or the model needs a cache that it has made itself.
        refusing_node(error)
    if not reached:
        return Situation(POSITIONS, "the model cannot start at a later one", is_tried=False)
    limit = f" of {reader.limit:,}" if reader.limit else ""
    return Situation(POSITIONS, f"told apart up to {reached + 1:,}{limit}")


def _ends_table(node: Node | None, position: int) -> bool:
    """Return whether a node's table ends near a position. A device reads on where the CPU would refuse."""
    shapes = (tensor.stored_shape for tensor in node.inputs if tensor) if node else ()
    return any(shape and abs(shape[0] - position) <= SPARE_POSITIONS for shape in shapes)


def _probes(reader: TextReader) -> Iterator["_Probe"]:
    """Yield the probes that show a token's position, the surest first."""
    states, (token,) = reader.export.growing, reader.tokens(1)
    readings = [reader.begin(), reader.begin()]
    for reading, first in zip(readings, [reader.first, *reader.other_than([reader.first])], strict=True):
        reading.feed([first])
    calls = [reading.feed([token]) for reading in (*readings, readings[0])]
    for state in states:
        one, in_other_text, later = (_last_row(call, state) for call in calls)
        if one == in_other_text != later:
            yield _KeyProbe(reader, token, state, sum(len(_last_row(calls[0], each)) for each in states))
    if Role.POSITIONS in reader.export.decoder.roles:
        probe = _LogitProbe(reader, token)
        near, far = (probe.feed_at(position).logits.astype(np.float64) for position in (1, 2))
        with np.errstate(all="ignore"):
            if np.std(near - far) > LEAST_EFFECT * np.std(near):
                yield probe


class _Probe(ABC):
    """Gives one token to a model at any position, and looks at one of the outputs."""

    def __init__(self, reader: TextReader, token: int, output: str) -> None:
        self._reader, self._token, self._output = reader, token, output
        self._marks: dict[int, bytes] = {}
        self._reach = reader.limit - SPARE_POSITIONS if reader.limit else UNSTATED_DEPTH

    @abstractmethod
    def feed_at(self, position: int) -> Fed: ...

    @abstractmethod
    def _mark_of(self, fed: Fed) -> bytes:
        """Return the values that must differ from position to position."""

    def depths(self) -> list[int]:
        powers = (2**power for power in range(self._reach.bit_length()))
        return sorted({depth for depth in (*powers, self._reach) if FIRST_DEPTH <= depth <= self._reach})

    def same_near(self, depth: int, sound: int) -> tuple[int, int] | None:
        """Return two positions that give the same values, if one near `depth` has such a twin."""
        if self._mark(depth + 1) == self._mark(depth):
            span = range(sound + 1, depth + 1)
            first = span[bisect_left(span, True, key=lambda at: self._mark(at) == self._mark(at + 1))]
            return first, first + 1
        return (1, depth + 1) if self._mark(depth + 1) == self._mark(1) else None

    def describe(self, one: int, other: int) -> SituationFault:
        calls = [self.feed_at(position).call for position in (one, other, 1, 2)]
        tensor, rows = None, []
        with suppress(EngineError):
            tensor = find_flattening(calls[:2], calls[2:], self._output)
        if node := tensor.producer if tensor else None:
            rows = [("node", f"{node.name} ({node.op_type}) is the first that gives both the same")]
            rows += modules.rows(node.module)
        what = f"stop at {one:,}" if other == one + 1 else f"repeat after {other - one:,}"
        advice = "If that is meant to be its limit, give it as max_position_embeddings in a config.json."
        if limit := self._reader.limit:
            advice = f"It is made for {limit:,} tokens. Export it with positions that go as far."
        same = f"A token gives the same {self._output} at the positions {one:,} and {other:,}."
        lines = [*text.table(rows, indent=0), same, advice]
        return SituationFault(f"the positions {what}", calls[1], lines, node, tensor.name if tensor else None)

    def _mark(self, position: int) -> bytes:
        if position not in self._marks:
            self._marks[position] = self._mark_of(self.feed_at(position))
        return self._marks[position]


class _KeyProbe(_Probe):
    """Looks at a state whose rows change with the position, and not with the context."""

    def __init__(self, reader: TextReader, token: int, state: State, row_bytes: int) -> None:
        super().__init__(reader, token, state.output)
        self._state, self._most_cached = state, max(MOST_CACHE_BYTES // row_bytes, FIRST_DEPTH + 1)
        self._reading = reader.begin()
        self._reading.feed([reader.first])
        if not self._takes_positions():
            self._reach = min(self._reach, self._most_cached - 1)

    def feed_at(self, position: int) -> Fed:
        self._reading.leap(position, position if position <= self._most_cached else SHORT_CACHE)
        return self._reading.feed([self._token])

    def _mark_of(self, fed: Fed) -> bytes:
        return _last_row(fed, self._state)

    def _takes_positions(self) -> bool:
        """Return whether an input says where a token is, whatever the cache holds."""
        if Role.POSITIONS not in self._reader.export.decoder.roles:
            return False
        try:
            self._reading.leap(SHORT_CACHE + 1, SHORT_CACHE)
            return self._mark_of(self._reading.feed([self._token])) != self._mark(SHORT_CACHE)
        except EngineError:
            return False


class _LogitProbe(_Probe):
    """Looks at the logits of a text's second token, whose input says that it is elsewhere."""

    def __init__(self, reader: TextReader, token: int) -> None:
        assert reader.export.decoder.logits
        super().__init__(reader, token, reader.export.decoder.logits.name)

    def feed_at(self, position: int) -> Fed:
        reading = self._reader.begin()
        reading.feed([self._reader.first])
        reading.leap(position)
        return reading.feed([self._token])

    def _mark_of(self, fed: Fed) -> bytes:
        return fed.logits.tobytes()


def _last_row(fed: Fed, state: State) -> bytes:
    return bytes(np.take(np.asarray(fed.call.outputs[state.output]), -1, state.axis).tobytes())
