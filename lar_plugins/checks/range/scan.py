"""Finding the offenders of one graph, and looking closely at one of them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lar import EngineError, GraphModel, Iteration
from lar.graph import PHASE, Alarm, Graph, Tensor
from lar_plugins.checks.range.extent import Extent, arrays_in, holds_floats
from lar_plugins.checks.range.probes import CloseUp, Offence, RangeProbe, find_offence

ROW_NODES_PER_PASS = 1000
"""Probes by rows are quicker to run but slower to load, which only many passes repay on a large graph."""


@dataclass(frozen=True)
class Criteria:
    """What the range check was asked for."""

    limit: float
    ignore: Sequence[re.Pattern[str]]
    factors: set[Tensor]
    """A count or a square on the way to a gradient may be large. If it does harm, the gradient shows that."""
    flags: Mapping[str, Any]
    """The flags that ask for the same, as keywords."""

    def is_factor(self, tensor: Tensor) -> bool:
        return (tensor.origin or tensor) in self.factors

    def ignores(self, tensor: Tensor) -> bool:
        return self.is_factor(tensor) or tensor.has_unset_rows or any(matches(p, tensor) for p in self.ignore)


def matches(pattern: re.Pattern[str], tensor: Tensor) -> bool:
    return any(map(pattern.search, tensor.names))


def backward_factors(graph: Graph) -> set[Tensor]:
    """Return what a training step's backward nodes compute from the forward pass alone, without gradients."""
    backward = [node for node in graph.main.nodes if node.meta[PHASE] == "backward"]
    gradients = {tensor for seed in backward[:1] for tensor in seed.outputs}
    for node in backward:
        if not gradients.isdisjoint(node.inputs):
            gradients.update(tensor for tensor in node.outputs if tensor.is_float)
    return {tensor for node in backward for tensor in node.outputs} - gradients


class RangeScan:
    """The range probe on the graph as written, or on the optimised one."""

    def __init__(
        self, model: GraphModel, graph: Graph, criteria: Criteria, passes: int = 1, *, once: bool = False
    ) -> None:
        """Ask for the probes. `passes` is about how often they will be read, and `once` that one will do."""
        self.graph, self.criteria, self.limit, self._model = graph, criteria, criteria.limit, model
        self.ignored = set(filter(criteria.ignores, graph.tensors.values()))
        self.extents: Mapping[Tensor, Extent] = {}
        """The extents of the inputs and the computed tensors, in the last pass."""
        is_worth_rows = len(graph.nodes) <= ROW_NODES_PER_PASS * (1 if once else passes)
        self._start(by_rows=model.engine.threads != 1 and is_worth_rows, once=once)

    @property
    def is_optimized(self) -> bool:
        return self.graph is not self._model.graph

    @property
    def which_graph(self) -> str:
        return "optimized" if self.is_optimized else "original"

    @property
    def replays(self) -> int:
        """The number of the run in which a fresh session draws the last pass's random numbers again."""
        return self.watch.passes if self.graph.is_random else 1

    def restart(self, end: float = math.inf) -> None:
        """Go on with the plainest probes, and only before this position in the main graph."""
        self.watch.rest()
        self._start(by_rows=False, end=end)

    def find_offenders(self, iteration: Iteration) -> list[Alarm]:
        """Return an alarm for each offender, in order of execution."""
        inputs = {
            tensor: Extent.of(arrays_in(iteration.inputs[tensor.key]))
            for tensor in self.graph.main.given
            if tensor.key in iteration.inputs and holds_floats(tensor)
        }
        readings = self.watch.read(iteration)
        if self._probe.is_doubtful(readings):
            self.restart()
            readings = self.watch.read(iteration)
        self.extents = inputs | RangeProbe.extents(readings)
        alarms = [Alarm(tensor, -1, ()) for tensor, extent in inputs.items() if not extent.within(self.limit)]
        return [alarm for alarm in (*alarms, *readings.alarms) if alarm.tensor not in self.ignored]

    def examine(self, tensor: Tensor, iteration: Iteration) -> Offence | None:
        """Return the details of a tensor's offence, or None if a second run does not show it."""
        if tensor.producer is None:
            return find_offence(iteration.inputs[tensor.key], self.limit)
        close_up = CloseUp(tensor, self.limit)
        watch = self._model.watch(close_up, self.graph)
        try:
            for _ in range(self.replays):
                readings = watch.read(Iteration(iteration.index, iteration.inputs))
        except EngineError:  # For want of memory, say. The finding stands without the detail.
            return None
        finally:
            watch.rest()
        return close_up.offence(readings)

    def _start(self, *, by_rows: bool, end: float = math.inf, once: bool = False) -> None:
        self._probe = RangeProbe(self.limit, by_rows=by_rows, end=end)
        self.watch = self._model.watch(self._probe, self.graph, once=once)
