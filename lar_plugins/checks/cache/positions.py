"""Whether a model tells all its positions apart, up to its limit.

If the positions stop or start again in the one pass too, no comparison of logits shows that. But the key that
the first layer leaves in the cache is made of a token and its position alone. So one token must give another
key at each position, and a cache of zeros takes it to any depth without the cost of a text.
"""

from bisect import bisect_left
from contextlib import suppress

import numpy as np

from lar import EngineError, text
from lar.generation.reading import SPARE_POSITIONS, Reader, refusing_node
from lar.generation.roles import Role
from lar.generation.situations import Fault, Situation
from lar.generation.states import State
from lar.graph import modules
from lar.models.stepped import Call
from lar_plugins.checks.cache.origin import find_flattening

POSITIONS = "positions"
FIRST_DEPTH, UNSTATED_DEPTH = 16, 1024
"""Without a stated limit, positions that end beyond the second may be meant to."""
MOST_CACHE_BYTES = 2**27
SHORT_CACHE = 8
"""The cache beyond that many bytes, where only an input says what the position is."""


def try_positions(reader: Reader) -> Situation:
    """Try whether a token's key changes with its position, at each power of two and near the limit."""
    if not (probe := _Probe.of(reader)):
        return Situation(POSITIONS, "no state holds a token by its position alone", is_tried=False)
    depths, reached = probe.depths(), 0
    for depth in depths:
        try:
            pair = probe.same_near(depth, reached)
        except EngineError as error:  # A table has ended, or the model needs a cache that it has made itself.
            refusing_node(error)
            break
        if pair:
            return Situation.failed(POSITIONS, probe.describe(*pair))
        reached = depth
    if not reached:
        return Situation(POSITIONS, "the model cannot be started at a later position", is_tried=False)
    limit = f" of {reader.limit:,}" if reader.limit else ""
    return Situation(POSITIONS, f"told apart up to {reached + 1:,}{limit}")


class _Probe:
    """Gives one token to a model at any position, and looks at the row that it leaves in a state."""

    def __init__(self, reader: Reader, state: State, token: int, row_bytes: int) -> None:
        self._reader, self._state, self._token = reader, state, token
        self._most_cached = max(MOST_CACHE_BYTES // row_bytes, FIRST_DEPTH + 1)
        self._reading, self._rows = reader.begin(), dict[int, bytes]()
        self._reading.feed([reader.first])

    @classmethod
    def of(cls, reader: Reader) -> "_Probe | None":
        """Return a probe of the first state whose rows change with the position, and not with the context."""
        states, (token,) = reader.export.growing, reader.tokens(1)
        readings = [reader.begin(), reader.begin()]
        for reading, first in zip(readings, [reader.first, *reader.other_than([reader.first])], strict=True):
            reading.feed([first])
        calls = [reading.feed([token]).call for reading in (*readings, readings[0])]
        for state in states:
            one, in_other_text, later = (_last_row(call, state) for call in calls)
            if one == in_other_text != later:
                return cls(reader, state, token, sum(len(_last_row(calls[0], each)) for each in states))
        return None

    def depths(self) -> list[int]:
        reader = self._reader
        most = reader.limit - SPARE_POSITIONS if reader.limit else UNSTATED_DEPTH
        if not self._takes_positions():
            most = min(most, self._most_cached - 1)
        powers = (2**power for power in range(most.bit_length()))
        return sorted({depth for depth in (*powers, most) if FIRST_DEPTH <= depth <= most})

    def same_near(self, depth: int, sound: int) -> tuple[int, int] | None:
        """Return two positions that give the same row, if one near `depth` has such a twin."""
        if self._row(depth + 1) == self._row(depth):
            span = range(sound + 1, depth + 1)
            first = span[bisect_left(span, True, key=lambda at: self._row(at) == self._row(at + 1))]
            return first, first + 1
        return (1, depth + 1) if self._row(depth + 1) == self._row(1) else None

    def describe(self, one: int, other: int) -> Fault:
        calls = [self._call(position) for position in (one, other, 1, 2)]
        tensor, rows = None, []
        with suppress(EngineError):
            tensor = find_flattening(calls[:2], calls[2:], self._state.output)
        if node := tensor.producer if tensor else None:
            rows = [("node", f"{node.name} ({node.op_type}) is the first that gives both the same")]
            rows += modules.rows(node.module)
        message = (
            f"the positions stop at {one:,}"
            if other == one + 1
            else f"the positions repeat after {other - one:,}"
        )
        advice = "If that is meant to be its limit, give it as max_position_embeddings in a config.json."
        if limit := self._reader.limit:
            advice = f"It is made for {limit:,} tokens. Export it with positions that go as far."
        same = f"A token leaves the same row in {self._state.output} at the positions {one:,} and {other:,}."
        lines = [*text.table(rows, indent=0), same, advice]
        return Fault(message, calls[1], lines, node, tensor.name if tensor else None)

    def _takes_positions(self) -> bool:
        """Return whether an input says where a token is, whatever the cache holds."""
        if Role.POSITIONS not in self._reader.export.decoder.roles:
            return False
        try:
            self._reading.leap(SHORT_CACHE + 1, SHORT_CACHE)
            return _last_row(self._reading.feed([self._token]).call, self._state) != self._row(SHORT_CACHE)
        except EngineError:
            return False

    def _row(self, position: int) -> bytes:
        if position not in self._rows:
            self._rows[position] = _last_row(self._call(position), self._state)
        return self._rows[position]

    def _call(self, position: int) -> Call:
        self._reading.leap(position, position if position <= self._most_cached else SHORT_CACHE)
        return self._reading.feed([self._token]).call


def _last_row(call: Call, state: State) -> bytes:
    return np.take(np.asarray(call.outputs[state.output]), -1, state.axis).tobytes()
