"""The range check, stage by stage."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lar import Check, EngineError, Finding, Flags, Iteration, ModelError, Need, Result, Rounds, Run
from lar.context.updates import LAST_UPDATE
from lar.graph import Tensor, read_stored
from lar.judging import computed_on
from lar.judging.keys import TENSOR_REMARKS
from lar.tensors import Value
from lar_plugins.checks.range import failure
from lar_plugins.checks.range.effects import Effect
from lar_plugins.checks.range.extent import Extent, is_half
from lar_plugins.checks.range.harm import Clamping
from lar_plugins.checks.range.origins import Spread
from lar_plugins.checks.range.outputs import OutputCheck
from lar_plugins.checks.range.result import CHECK, TITLE, describe
from lar_plugins.checks.range.scan import Criteria, RangeScan, backward_factors, matches
from lar_plugins.checks.range.totals import RangeTotals

FLAGS = ("range", "range_ignore", "range_graph", "range_harmful")

Reported = frozenset[str]
"""The names of the offenders that a finding has told of for some inputs, and that need no second one."""


class RangeCheck(Check):
    name, title = CHECK, TITLE
    flavours = ("mdl", "generation")
    executor_needs = (Need.WHOLE_GRAPH,)

    def __init__(self, flags: Flags, *, limit: float, only_harmful: bool) -> None:
        self._limit, self._only_harmful, self._is_patient = limit, only_harmful, only_harmful
        self._flags = flags.as_given(*FLAGS)
        """What a reproduction is run with."""
        harmful = " --range_harmful" if self._only_harmful else ""
        self._state_name = f"--range {self._limit:g}{harmful} on the {flags['range_graph']} graph"
        """What was checked with another limit does not count."""
        self._awaited: dict[int, Reported] = {}
        """For each iteration that was probed, until its real outputs are checked."""
        self._untimed: list[tuple[Iteration, Reported]] = []
        self._reported: dict[int, Reported] = {}
        """For each input set, for when it comes round again."""
        self._held: tuple[Finding, Mapping[Tensor, Extent]] | None = None

    def prepare(self, run: Run) -> None:
        model, patterns = run.graph_model, run.flags["range_ignore"]
        is_optimized = run.flags["range_graph"] == "optimized"
        # There is no room for it beside the optimising of a copy, or beside probes that stay loaded.
        if not is_optimized and Rounds().is_single(run):
            run._load_ahead()
        self._graph = graph = model.optimized_graph if is_optimized else model.graph
        criteria = Criteria(self._limit, patterns, backward_factors(model.graph), self._flags)
        self.rounds = Rounds(every_iteration=graph.is_random)
        once = self.rounds.is_single(run)
        self._scan = scan = RangeScan(model, graph, criteria, run.iterations, once=once)
        for pattern in patterns:
            if not any(matches(pattern, tensor) for tensor in scan.ignored):
                run.note(f"--range_ignore {pattern.pattern} matches no tensor")
        self._clamping = Clamping(graph, self._limit, is_patient=self._is_patient)
        run.cleanup.callback(self._clamping.release)
        self._outputs = OutputCheck(model, graph, criteria)
        self._totals = RangeTotals(scan, scan.watch, self._only_harmful)
        run.stash[TENSOR_REMARKS].append(lambda: self._totals.remarks())
        # This fills the wait for the timed session. A damaged weight is the engine's to refuse first.
        with suppress(ModelError):
            self._read_stored(run)

    def lar_after_outspec(self, run: Run) -> None:
        self._read_stored(run)
        self._judge_stored(run, self._totals.stored)
        run.warn_of_skipped(CHECK, self._scan.watch.skipped.items())

    def check(self, run: Run, iteration: Iteration) -> None:
        reported = self._probe(run, iteration)
        computed_on.warn_of_displaced(run, CHECK, [self._graph])
        if run.progress.call or iteration.index < run.iterations:
            self._awaited[iteration.index] = reported
        else:
            self._untimed.append((iteration, reported))
        if not (self.rounds.expects_more and self.is_active(run)):
            self._rest()

    def lar_after_call(self, run: Run, iteration: Iteration) -> None:
        self._check_outputs(run, iteration, self._awaited.pop(iteration.index, frozenset()))

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        number = iteration.index % len(run.inputs.sets)
        reported = self._awaited.pop(iteration.index, self._reported.get(number, frozenset()))
        if run.model.is_stepped:  # Its outputs are not the graph's, which each call has shown.
            return
        self._reported[number] = self._check_outputs(run, iteration, reported)
        # These have waited for the timed session, so that it need not share memory with the probed one.
        while self._untimed and iteration.index == run.iterations - 1 and not run.stopped:
            due, reported = self._untimed.pop(0)
            self._check_outputs(run, replace(due, outputs=run.model.timed_outputs_for(due.inputs)), reported)

    def lar_save_state(self) -> Mapping[str, Any]:
        return {self._state_name: self._totals.state()}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        self._totals = replace(self._totals)
        self._awaited.clear()
        self.lar_merge_state(states)

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        self._totals.merge(states[self._state_name])

    def result(self, run: Run) -> Result:
        totals = self._totals
        self._clamping.release()
        if self._held and not totals.has_failed:
            self._fail_on_outputs(run, *self._held)
        if not run.has_failed:
            self._check_last_update(run)
        if totals.passes and not totals.measured.keys() - self._scan.ignored:
            run.warn_of_gap(CHECK, "the range check found no float tensor to look at")
        self.sets_checked = totals.passes  # These are saved and merged, and leave out an interrupted one.
        coverage = self.coverage(run)
        return describe(totals.as_json() | {"coverage": coverage.as_json()}, coverage, run.findings)

    def _read_stored(self, run: Run) -> None:
        """Bring the extents of the weights and constants that no input overrides up to date."""
        overridden, stored = set.intersection(*map(set, run.inputs.sets)), self._totals.stored
        for tensor in self._graph.tensors.values():
            if tensor.key in overridden:
                stored.pop(tensor, None)
            elif tensor.is_fixed and tensor.is_float and tensor not in stored:
                stored[tensor] = Extent.of(read_stored(tensor))

    def _rest(self) -> None:
        self._scan.watch.rest()
        self._clamping.release()

    def _probe(self, run: Run, iteration: Iteration) -> Reported:
        """Probe the graph, and judge what offends."""
        try:
            spread = Spread.of(self._scan.find_offenders(iteration))
        except EngineError as error:
            # A NaN that becomes an index or a shape fails a later node. Look at all before that node.
            broken = next((node for node in self._graph.main.nodes if node.key in error.nodes), None)
            if broken:
                self._scan.restart(end=broken.position)
                spread = Spread.of(self._scan.find_offenders(iteration))
                unknown = Effect(None, f"the model fails at {broken.name}, so it has no outputs to compare")
                self._conclude(run, iteration, spread, dict.fromkeys(spread.origins, unknown))
                found = "the likely cause, above," if spread.alarms else "nothing"
                error.details.append(f"The range check found {found} before {broken.name}, and ended there.")
            raise
        if spread.alarms and not (self.rounds.expects_more and (run.keep_going or self._only_harmful)):
            self._scan.watch.rest()
        return self._conclude(run, iteration, spread, self._judge(run, iteration, spread))

    def _judge_stored(self, run: Run, stored: Mapping[Tensor, Extent]) -> None:
        failure.warn_of_stored(run, self._scan, stored)

    def _judge(self, run: Run, iteration: Iteration, spread: Spread) -> dict[Tensor, Effect]:
        return self._clamping.judge(run, iteration.inputs, spread, self._scan.extents)

    def _blame(self, spread: Spread, effects: Mapping[Tensor, Effect]) -> Tensor | None:
        """Return the origin to tell of first, or None if the check passes."""
        gravest = self._clamping.first_to_blame(spread, effects)
        return gravest if gravest or self._only_harmful else next(iter(effects), None)

    def _conclude(
        self, run: Run, iteration: Iteration, spread: Spread, effects: Mapping[Tensor, Effect]
    ) -> Reported:
        """Record the last pass and its effects, and add a finding if they fail the check."""
        scan, blamed = self._scan, self._blame(spread, effects)
        self._totals.add_pass(iteration.inputs, spread)
        self._totals.add_origins(failure.describe_origins(spread, effects, iteration.index))
        if blamed is None:
            return frozenset()
        self._totals.has_failed = True
        if not run.keep_going:
            self._rest()
        finding = failure.describe(scan, spread, effects, blamed, iteration)
        advice = [] if self._only_harmful else failure.advise(spread, effects)
        if is_half(blamed):
            advice += run.hook.lar_cure(run=run, remedy="float16-overflow", frees_batch=False) or []
        case = failure.repro_case(scan, spread, blamed, iteration)
        run.add_finding(replace(finding, details=[*finding.details, *advice], repro_case=case))
        return frozenset(tensor.name for tensor in spread.alarms)

    def _check_outputs(self, run: Run, iteration: Iteration, reported: Reported) -> Reported:
        """Check the real outputs, and return `reported` with those that have failed."""
        offenders = self._wrong_outputs(iteration.outputs) if self.is_required or self.is_active(run) else ()
        wrong = {tensor: extent for tensor, extent in offenders if tensor.name not in reported}
        if not wrong or self._held:
            return reported
        finding = self._outputs.describe(iteration, next(iter(wrong)))
        # Only a probe's draws can be replayed, so its finding is worth waiting for, if the run ends here.
        can_wait = not (run.progress.is_on_worker or run.progress.checkpoint_interval or run.progress.call)
        if self._graph.is_random and can_wait:
            self._held = finding, wrong
            return reported
        self._fail_on_outputs(run, finding, wrong)
        return reported | {tensor.name for tensor in wrong}

    def _wrong_outputs(self, outputs: Mapping[str, Value]) -> Iterator[tuple[Tensor, Extent]]:
        return self._outputs.offenders(outputs)

    def _check_last_update(self, run: Run) -> None:
        weights = run.stash[LAST_UPDATE]()
        if wrong := dict(self._outputs.offenders(weights)):
            first = next(iter(wrong))
            why = "That is the last, incomplete update, which the saved model would hold."
            finding = failure.describe_output(first, weights[first.key], self._limit, why)
            self._fail_on_outputs(run, replace(finding, iteration=run.progress.next_iteration - 1), wrong)

    def _fail_on_outputs(self, run: Run, finding: Finding, wrong: Mapping[Tensor, Extent]) -> None:
        self._totals.add_wrong_outputs(wrong)
        run.add_finding(finding)
