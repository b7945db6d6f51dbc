"""Running probes: one session for all that watch the same graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lar.engine import Inference
from lar.engine.providers import facts_of
from lar.errors import EngineError
from lar.graph.instrument import ALARM, RAN, instrument, obstacle, trip_column
from lar.graph.pieces import Piece, starts_of_pieces
from lar.graph.probe import Alarm, Probe, Readings
from lar.graph.structure import Graph, Tensor
from lar.iteration import Iteration
from lar.tensors.types import Array

Tables = dict[Probe, tuple[list[Tensor], dict[str, Array]]]
"""For each probe, its tensors and the columns of their readings."""
Reader = Callable[[Iteration], Tables]


class Watch:
    """One probe's share of a probed session."""

    def __init__(self, observer: Observer, probe: Probe) -> None:
        self._observer, self._probe = observer, probe
        self.tensors: set[Tensor] = set()
        self.skipped: dict[Tensor, str] = {}
        """The tensors that the probe wanted, or might have, and why it cannot have them."""
        for tensor in observer.graph.tensors.values():
            if tensor.type is None:
                self.skipped[tensor] = "its type is unknown"
            elif probe.wants(tensor):
                if reason := obstacle(tensor):
                    self.skipped[tensor] = reason
                else:
                    self.tensors.add(tensor)

    @property
    def passes(self) -> int:
        """How often the session has run. A fresh one draws the same random numbers in as many."""
        return self._observer.passes

    def read(self, iteration: Iteration) -> Readings:
        """Run the probed graph on the iteration's inputs, unless another watch just did."""
        if not self.tensors:
            return Readings([], dict.fromkeys(self._probe.readings, np.empty(0)), np.empty(0, bool), [])
        tensors, columns = self._observer.observe(iteration)[self._probe]
        alarms = [_alarm(tensors[row], row, columns) for row in np.flatnonzero(columns[ALARM] > 0).tolist()]
        values = {name: columns[name] for name in self._probe.readings}
        return Readings(tensors, values, columns[RAN] > 0, sorted(alarms, key=_moment))

    def rest(self) -> None:
        """Say that no reading is due soon. The session is freed once all its watches rest."""
        self._observer.rest(self)


class Observer:
    def __init__(
        self,
        graph: Graph,
        open_session: Callable[[Sequence[Piece], Sequence[str], bool], Inference],
        on_host: Callable[[Mapping[Probe, set[Tensor]]], Reader] | None = None,
    ) -> None:
        """`on_host` makes what takes the place of the probed session, where a device cannot run that."""
        self.graph = graph
        self.passes = 0
        self._open_session, self._on_host = open_session, on_host
        # Such a provider would compile the probes along with the model, in its own precision and semantics.
        self._spares_device = facts_of(graph.engine.device.provider).compiles
        self._may_split = graph.engine.device.is_cpu
        self._is_split = False
        self._is_read_once = True
        self._watches: dict[Probe, Watch] = {}
        self._resting: set[Watch] = set()
        self._read: Reader | None = None
        self._iteration: Iteration | None = None
        self._seen: Tables = {}

    def add(self, probe: Probe, *, once: bool = False) -> Watch:
        self._is_read_once &= once
        self._watches[probe] = Watch(self, probe)
        return self._watches[probe]

    def compile(self) -> bool:
        """Build the session, and return whether there is anything to measure."""
        wanted = {probe: watch.tensors for probe, watch in self._watches.items() if watch.tensors}
        if wanted:
            try:
                on_host = self._on_host if self._spares_device else None
                self._read, self.passes = (on_host or self._in_graph)(wanted), 0
            except EngineError as error:
                self._fall_back(error)
                return self.compile()
        return bool(wanted)

    def observe(self, iteration: Iteration) -> Tables:
        if iteration is not self._iteration:
            if self._read is None:
                self.compile()
            assert self._read
            try:
                self._seen = self._read(iteration)
            except EngineError as error:
                self._fall_back(error)
                return self.observe(iteration)
            self._iteration = iteration
            self.passes += 1
        return self._seen

    def rest(self, watch: Watch) -> None:
        self._resting.add(watch)
        if len(self._resting) == len(self._watches):
            self.release()

    def release(self) -> None:
        self._read = None

    def _in_graph(self, wanted: Mapping[Probe, set[Tensor]]) -> Reader:
        starts = starts_of_pieces(self.graph.main.nodes, self._is_read_once) if self._may_split else ()
        pieces, tables = instrument(self.graph, wanted, starts)
        self._is_split = len(pieces) > 1
        names = [ref.name for table in tables for ref in table.columns.values()]
        infer = self._open_session(pieces, names, self._is_read_once)

        def read(iteration: Iteration) -> Tables:
            if self._is_read_once and self._is_split:
                self.release()
            outputs = map(np.array, infer(iteration.inputs))
            return {t.probe: (t.tensors, {name: next(outputs) for name in t.columns}) for t in tables}

        return read

    def _fall_back(self, error: EngineError) -> None:
        """Measure in a plainer way from now on if the error is the probes' own, and otherwise raise it."""
        if error._model or self.graph.engine.is_cancelled:
            raise error
        if self._is_split:  # An operator may need the rank of a value that comes from another piece.
            self._may_split = self._is_split = False
        elif self._on_host and not self._spares_device:
            self._spares_device = True
        else:
            raise error
        self.release()


def _alarm(tensor: Tensor, row: int, columns: dict[str, Array]) -> Alarm:
    loops = len(tensor.loops)
    return Alarm(tensor, row, tuple(int(columns[trip_column(depth)][row]) - 1 for depth in range(loops)))


def _moment(alarm: Alarm) -> list[float]:
    """Return a key that sorts by the time at which the tensor was computed."""
    trips, key = iter(alarm.trips), list[float]()
    for scope in alarm.tensor.scope.chain():
        assert scope.owner
        key += [scope.owner.position, next(trips) if scope.repeats else 0]
    node = alarm.tensor.producer
    # A node's outputs come after all the trips of its bodies.
    return [*key, node.position, math.inf, node.outputs.index(alarm.tensor)] if node else [*key, -1]
