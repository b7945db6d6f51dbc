"""The range check, stage by stage."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lar import EngineError, Iteration, Need, Option, ReproCase, Rounds, Run
from lar.graph import Alarm, Graph, Tensor, read_stored
from lar.shared import keys
from lar.tensors import Value
from lar_plugins.checks.range import cautions, failure, summary
from lar_plugins.checks.range.extent import Extent, arrays_in
from lar_plugins.checks.range.probes import CloseUp, Offence, RangeProbe


class RangeCheck(Option):
    flavours = ("mdl",)
    executor_needs = (Need.WHOLE_GRAPH,)

    def __init__(self, limit: float, ignore: Sequence[re.Pattern[str]], which_graph: str) -> None:
        self._limit, self._ignore, self._which_graph = limit, ignore, which_graph
        self._state_name = f"--range {limit:g} on the {which_graph} graph"
        """What was checked with another limit does not count."""
        self._totals: summary.RangeTotals | None = None

    def lar_before_compile(self, run: Run) -> None:
        self._model = model = run.graph_model
        self._graph = model.optimized_graph if self._which_graph == "optimized" else model.graph
        self._start_watching(by_rows=run.engine.threads != 1)
        self._rounds = Rounds(every_iteration=self._graph.is_random)
        ignored = {
            tensor
            for tensor in self._graph.tensors.values()
            if any(pattern.search(tensor.name) or pattern.search(tensor.label) for pattern in self._ignore)
        }
        for pattern in self._ignore:
            if not any(pattern.search(tensor.name) or pattern.search(tensor.label) for tensor in ignored):
                run.note(f"--range_ignore {pattern.pattern} matches no tensor")
        # A count or a square on the way to a gradient may be large. If it does harm, the gradient shows that.
        factors = self._factors = _backward_factors(model.graph)
        ignored |= {tensor for tensor in self._graph.tensors.values() if (tensor.origin or tensor) in factors}
        self._totals = summary.RangeTotals(self._graph, self._limit, self._which_graph, self._watch, ignored)
        run.stash[keys.TENSOR_REMARKS].append(lambda: self._totals.remarks() if self._totals else {})

    def lar_after_outspec(self, run: Run) -> None:
        assert self._totals
        overridden = set.intersection(*map(set, run.inputs.sets))
        for tensor in self._graph.tensors.values():
            if tensor.is_fixed and tensor.is_float and tensor.key not in overridden:
                self._totals.stored[tensor] = Extent.of(read_stored(tensor))
        cautions.warn_of_stored(run, self._totals)
        run.warn_of_skipped("range", self._watch.skipped.items())

    def lar_check_inputs(self, run: Run, iteration: Iteration) -> None:
        for due in self._rounds.due(run, iteration):
            self._check(run, due)
            if not self._rounds.expects_more:
                self._watch.rest()

    def lar_save_state(self) -> Mapping[str, Any]:
        assert self._totals
        return {self._state_name: self._totals.state()}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        assert self._totals
        self._totals = replace(self._totals, measured={}, passes=0, offenders=set())
        self.lar_merge_state(states)

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        assert self._totals
        self._totals.merge(states[self._state_name])

    def lar_after_run(self, run: Run) -> None:
        if self._totals:
            run.report["range"] = self._totals.as_json()
            run.console.show(*summary.render(run.report["range"]))

    def _start_watching(self, *, by_rows: bool, end: float = math.inf) -> None:
        self._probe = RangeProbe(self._limit, by_rows=by_rows, end=end)
        self._watch = self._model.watch(self._probe, self._graph)

    def _check(self, run: Run, iteration: Iteration) -> None:
        try:
            self._judge(run, self._find_offenders(iteration), iteration)
        except EngineError as error:
            # A NaN that becomes an index or a shape fails a later node. Look at all before that node.
            broken = next((node for node in self._graph.main.nodes if node.key in error.nodes), None)
            if broken:
                self._watch.rest()
                self._start_watching(by_rows=False, end=broken.position)
                is_healthy = self._judge(run, self._find_offenders(iteration), iteration)
                verdict = "nothing" if is_healthy else "the likely cause, above,"
                error.details.append(
                    f"The range check found {verdict} before {broken.name}, and ended there."
                )
            raise

    def _judge(self, run: Run, offenders: Sequence[Alarm], iteration: Iteration) -> bool:
        """Return whether all is in range."""
        if offenders:
            assert self._totals
            if not run.keep_going:
                self._watch.rest()
            tensor, _, trips = offenders[0]
            # Random operators draw the same numbers again in a fresh session's run of the same number.
            passes = self._watch.passes if self._graph.is_random else 1
            offence = self._examine(tensor, iteration, passes)
            flags = run.flags.as_given("range", "range_ignore", "range_graph")
            if excused := self._large_factors():
                flags["range_ignore"] = [*flags.get("range_ignore", ()), f"^({'|'.join(excused)})$"]
            written = tensor.origin if self._which_graph == "optimized" else tensor
            repro_case = ReproCase(written, trips, iteration, flags, passes) if written else None
            finding = failure.describe(self._totals, offenders, offence, iteration.index)
            run.add_finding(replace(finding, repro_case=repro_case))
        return not offenders

    def _large_factors(self) -> list[str]:
        """As patterns: a case that is cut out of a training step no longer knows them for factors."""
        assert self._totals
        large = (t.origin or t for t, extent in self._totals.latest.items() if not extent.within(self._limit))
        return [re.escape(tensor.key) for tensor in large if tensor in self._factors]

    def _find_offenders(self, iteration: Iteration) -> list[Alarm]:
        """In order of execution."""
        assert self._totals
        inputs = {
            tensor: Extent.of(arrays_in(iteration.inputs[tensor.key]))
            for tensor in self._graph.main.given
            if tensor.key in iteration.inputs and summary.holds_floats(tensor)
        }
        readings = self._watch.read(iteration)
        if self._probe.is_doubtful(readings):
            self._watch.rest()
            self._start_watching(by_rows=False)
            readings = self._watch.read(iteration)
        self._totals.add_pass(inputs | RangeProbe.extents(readings))
        alarms = [
            Alarm(tensor, -1, ()) for tensor, extent in inputs.items() if not extent.within(self._limit)
        ]
        offenders = [
            alarm for alarm in (*alarms, *readings.alarms) if alarm.tensor not in self._totals.ignored
        ]
        self._totals.offenders.update(alarm.tensor.key for alarm in offenders)
        return offenders

    def _examine(self, tensor: Tensor, iteration: Iteration, passes: int) -> Offence | None:
        if tensor.producer is None:
            return _examine_input(iteration.inputs[tensor.key], self._limit)
        close_up = CloseUp(tensor, self._limit)
        watch = self._model.watch(close_up, self._graph)
        try:
            for _ in range(passes):
                readings = watch.read(Iteration(iteration.index, iteration.inputs))
        except EngineError:  # For want of memory, say. The finding stands without the detail.
            return None
        finally:
            watch.rest()
        return close_up.offence(readings)


def _examine_input(value: Value, limit: float) -> Offence:
    array = next(array for array in arrays_in(value) if not Extent.of([array]).within(limit))
    offends = ~(np.abs(array.astype(np.float64)) < limit)
    index = tuple(map(int, np.unravel_index(offends.argmax(), array.shape)))
    return Offence(float(array[index]), index, array.shape, int(offends.sum()), {})


def _backward_factors(graph: Graph) -> set[Tensor]:
    """In a training step, what the backward nodes compute from the forward pass alone: no gradients."""
    backward = [node for node in graph.main.nodes if node.meta[keys.PHASE] == "backward"]
    gradients = {tensor for seed in backward[:1] for tensor in seed.outputs}
    for node in backward:
        if not gradients.isdisjoint(node.inputs):
            gradients.update(tensor for tensor in node.outputs if tensor.is_float)
    return {tensor for node in backward for tensor in node.outputs} - gradients
