"""Probes for a device that would refuse or distort them: a walk fetches the tensors, and the CPU measures."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lar.graph.host import HostFunction, HostProgram
from lar.graph.instrument import ALARM, MIN_OPSET, RAN, trip_column
from lar.graph.probe import Merge, Probe
from lar.graph.structure import Graph, Tensor
from lar.graph.walk import Trips, Walk
from lar.graph.watch import Tables
from lar.iteration import Iteration
from lar.tensors import Array, Value

_MERGERS = {Merge.MIN: np.minimum, Merge.MAX: np.maximum, Merge.SUM: np.add}


class HostProbes:
    """Gives the tables that the probed copy of the graph would give."""

    def __init__(
        self, graph: Graph, wanted: Mapping[Probe, set[Tensor]], walk: Callable[[Sequence[Tensor]], Walk]
    ) -> None:
        graph.device_use.measures_on_host = True
        program, ordered = HostProgram(graph, max(graph.opset, MIN_OPSET)), list(graph.tensors.values())
        self._tables = [
            _HostTable(program, probe, [t for t in ordered if t in tensors])
            for probe, tensors in wanted.items()
        ]
        measures = [pair for table in self._tables for pair in table.measures.items()]
        self._shared = {key for tensor, measure in measures for key in measure.needs if key != tensor.key}
        """The keys of the tensors that the measure of another one reads."""
        fetched = self._shared.union(tensor.key for tensor, _ in measures)
        self._walk = walk([tensor for tensor in ordered if tensor.key in fetched])

    def __call__(self, iteration: Iteration) -> Tables:
        filled = [(table, table.neutral()) for table in self._tables]
        held: dict[str, Value] = {}
        for step in self._walk.steps(iteration, keep=True):
            held |= {tensor.key: value for tensor, value in step.values.items()}
            for table, columns in filled:
                table.add(columns, [t for t in step.values if t in table.measures], held, step.trips)
            held = {key: value for key, value in held.items() if key in self._shared}
        return {table.probe: (table.tensors, columns) for table, columns in filled}


class _HostTable:
    def __init__(self, program: HostProgram, probe: Probe, tensors: list[Tensor]) -> None:
        self._program, self.probe, self.tensors = program, probe, tensors
        self._rows = {tensor: row for row, tensor in enumerate(tensors)}
        self.measures: dict[Tensor, HostFunction] = {}
        for tensor in tensors:
            readings = probe.measure(program.ops, tensor)
            self.measures[tensor] = program.function([readings[name] for name in probe.readings])
        self._given = {name: program.ops.fresh("float64") for name in probe.readings}
        self._alarms: dict[tuple[Tensor, ...], HostFunction | None] = {}

    def neutral(self) -> dict[str, Array]:
        depths = range(max(len(tensor.loops) for tensor in self.tensors))
        starts = dict.fromkeys([RAN, ALARM, *map(trip_column, depths)], 0.0)
        starts |= {name: merge.neutral for name, merge in self.probe.readings.items()}
        return {name: np.full(len(self.tensors), start) for name, start in starts.items()}

    def add(
        self, columns: Mapping[str, Array], tensors: list[Tensor], values: Mapping[str, Value], trips: Trips
    ) -> None:
        """Merge the readings of these tensors, in one trip of their loops, into the columns."""
        if not tensors:
            return
        measured = [[np.asarray(reading).item() for reading in self.measures[t](values)] for t in tensors]
        fresh = dict(zip(self.probe.readings, np.array(measured, np.float64).T.copy(), strict=True))
        fresh[ALARM] = self._alarm(tensors, fresh)
        fresh |= {trip_column(depth): np.full(len(tensors), trip + 1) for depth, trip in enumerate(trips)}
        rows = [self._rows[tensor] for tensor in tensors]
        has_alarmed = columns[ALARM][rows] > 0
        columns[RAN][rows] += 1
        for name, readings in fresh.items():
            kept, merge = columns[name][rows], _MERGERS.get(self.probe.readings.get(name, Merge.AT_ALARM))
            with np.errstate(invalid="ignore"):
                merged = merge(kept, readings) if merge else np.where(has_alarmed, kept, readings)
            columns[name][rows] = merged

    def _alarm(self, tensors: list[Tensor], readings: Mapping[str, Array]) -> Array:
        if (key := tuple(tensors)) not in self._alarms:
            result = self.probe.alarm(self._program.ops, tensors, self._given)
            self._alarms[key] = result and self._program.function([result])
        if (alarm := self._alarms[key]) is None:
            return np.ones(len(tensors))
        (alarms,) = alarm({ref.name: readings[name] for name, ref in self._given.items()})
        return np.asarray(alarms, np.float64)
