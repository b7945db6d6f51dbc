"""The range check, stage by stage."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lar import EngineError, Finding, Iteration, Need, Option, ReproCase, Rounds, Run
from lar.context.coverage import measure_coverage, warn_of_gap
from lar.context.updates import LAST_UPDATE
from lar.graph import Tensor, read_stored
from lar.judging import computed_on
from lar.judging.float16 import warn_if_flattered
from lar.judging.keys import TENSOR_REMARKS
from lar_plugins.checks.range import advice, cautions, failure, summary
from lar_plugins.checks.range.criteria import Criteria, backward_factors, matches
from lar_plugins.checks.range.extent import Extent
from lar_plugins.checks.range.harm import Effect, Judge
from lar_plugins.checks.range.origins import Spread
from lar_plugins.checks.range.outputs import OutputCheck, Probed
from lar_plugins.checks.range.scan import RangeScan
from lar_plugins.checks.range.unexercised import masks_with_padding


class RangeCheck(Option):
    flavours = ("mdl",)
    executor_needs = (Need.WHOLE_GRAPH,)

    def __init__(
        self, limit: float, ignore: Sequence[re.Pattern[str]], which_graph: str, *, only_harmful: bool
    ) -> None:
        self._limit, self._ignore, self._which_graph = limit, ignore, which_graph
        self._only_harmful = only_harmful
        self._state_name = f"--range {limit:g}{' --range_harmful' * only_harmful} on the {which_graph} graph"
        """What was checked with another limit does not count."""
        self._totals: summary.RangeTotals | None = None
        self._awaited: dict[int, Probed] = {}
        """The probed inputs by their iteration's index, until the timed iteration ends."""
        self._untimed: list[Probed] = []
        self._reported: dict[int, frozenset[str]] = {}
        """For each input set, the offenders that need no second finding when it comes round again."""
        self._held: tuple[Finding, Mapping[Tensor, Extent]] | None = None

    def lar_before_compile(self, run: Run) -> None:
        model = run.graph_model
        warn_if_flattered(run, run.model)
        self._graph = graph = model.optimized_graph if self._which_graph == "optimized" else model.graph
        self._criteria = Criteria(self._limit, self._ignore, backward_factors(model.graph))
        ignored = self._criteria.ignored(graph)
        for pattern in self._ignore:
            if not any(matches(pattern, tensor) for tensor in ignored):
                run.note(f"--range_ignore {pattern.pattern} matches no tensor")
        self._scan = RangeScan(model, graph, self._limit, ignored)
        self._rounds = Rounds(every_iteration=graph.is_random)
        self._judge = Judge(graph, self._limit, is_patient=self._only_harmful)
        run.cleanup.callback(self._judge.release)
        self._outputs = OutputCheck(model, graph, self._criteria)
        self._totals = summary.RangeTotals(
            graph, self._limit, self._which_graph, self._only_harmful, self._scan.watch, ignored
        )
        run.stash[TENSOR_REMARKS].append(lambda: self._totals.remarks() if self._totals else {})

    def lar_after_outspec(self, run: Run) -> None:
        assert self._totals
        overridden = set.intersection(*map(set, run.inputs.sets))
        for tensor in self._graph.tensors.values():
            if tensor.is_fixed and tensor.is_float and tensor.key not in overridden:
                self._totals.stored[tensor] = Extent.of(read_stored(tensor))
        cautions.warn_of_stored(run, self._totals)
        run.warn_of_skipped("range", self._scan.watch.skipped.items())

    def lar_check_inputs(self, run: Run, iteration: Iteration) -> None:
        for due in self._rounds.due(run, iteration):
            probed = Probed(due, self._check(run, due))
            computed_on.warn_of_displaced(run, "range", [self._graph])
            if due is iteration:
                self._awaited[due.index] = probed
            else:
                self._untimed.append(probed)
            if not self._rounds.expects_more:
                self._scan.watch.rest()
                self._judge.release()

    def lar_after_call(self, run: Run, iteration: Iteration) -> None:
        self._check_outputs(run, self._awaited.pop(iteration.index))

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        number = iteration.index % len(run.inputs.sets)
        probed = self._awaited.pop(iteration.index, None)
        if run.model is not run.graph_model:  # Its outputs are not the graph's, which each call has shown.
            return
        reported = probed.reported if probed else self._reported.get(number, frozenset())
        self._reported[number] = self._check_outputs(run, Probed(iteration, reported))
        # These have waited for the timed session, so that it need not share memory with the probed one.
        while self._untimed and iteration.index == run.iterations - 1 and not run.stopped:
            due, reported = self._untimed.pop(0)
            self._check_outputs(
                run, Probed(replace(due, outputs=run.model.outputs_for(due.inputs)), reported)
            )

    def lar_save_state(self) -> Mapping[str, Any]:
        assert self._totals
        return {self._state_name: self._totals.state()}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        assert self._totals
        self._totals = replace(
            self._totals, measured={}, passes=0, offenders=set(), origins={}, has_failed=False, masks={}
        )
        self._awaited.clear()
        self.lar_merge_state(states)

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        assert self._totals
        self._totals.merge(states[self._state_name])

    def lar_after_run(self, run: Run) -> None:
        if not self._totals:
            return
        self._judge.release()
        if self._held and not self._totals.has_failed:
            self._fail_on_outputs(run, *self._held)
        if not run.has_failed:
            self._check_last_update(run)
        if self._totals.passes and not self._totals.measured.keys() - self._totals.ignored:
            warn_of_gap(run, "range", "the range check found no float tensor to look at")
        coverage = measure_coverage(run, "range", self._totals.passes)
        run.report["range"] = self._totals.as_json() | {"coverage": coverage.as_json()}
        run.console.show(*summary.render(run.report["range"], coverage.passed))

    def _check(self, run: Run, iteration: Iteration) -> frozenset[str]:
        """Probe the graph, and return the names of the offenders if that gave a finding."""
        try:
            spread = self._measure(iteration)
        except EngineError as error:
            # A NaN that becomes an index or a shape fails a later node. Look at all before that node.
            broken = next((node for node in self._graph.main.nodes if node.key in error.nodes), None)
            if broken:
                self._scan.restart(end=broken.position)
                spread = self._measure(iteration)
                unknown = Effect(None, f"the model fails at {broken.name}, so it has no outputs to compare")
                self._report(run, iteration, spread, dict.fromkeys(spread.origins, unknown))
                verdict = "the likely cause, above," if spread.alarms else "nothing"
                error.details.append(
                    f"The range check found {verdict} before {broken.name}, and ended there."
                )
            raise
        if not spread.alarms:
            return frozenset()
        if not (self._rounds.expects_more and (run.keep_going or self._only_harmful)):
            self._scan.watch.rest()
        effects = self._judge.judge(run, iteration.inputs, spread, self._scan.extents)
        has_failed = self._report(run, iteration, spread, effects)
        return frozenset(tensor.name for tensor in spread.alarms if has_failed)

    def _measure(self, iteration: Iteration) -> Spread:
        assert self._totals
        spread = Spread.of(self._scan.find_offenders(iteration))
        self._totals.add_pass(self._scan.extents)
        self._totals.add_masks(masks_with_padding(iteration.inputs))
        self._totals.offenders.update(tensor.key for tensor in spread.alarms)
        return spread

    def _report(
        self, run: Run, iteration: Iteration, spread: Spread, effects: Mapping[Tensor, Effect]
    ) -> bool:
        """Record the effects, and return whether they fail the check."""
        assert self._totals
        scan = self._scan
        self._totals.add_origins(spread, effects, iteration.index)
        blamed = (
            self._judge.first_to_blame(spread, effects) if self._only_harmful else next(iter(effects), None)
        )
        if blamed is None:
            return False
        self._totals.has_failed = True
        if not run.keep_going:
            scan.watch.rest()
            self._judge.release()
        finding = failure.describe(scan, spread, effects, blamed, iteration)
        lines = [] if self._only_harmful else advice.advise(spread, effects)
        flags = self._criteria.flags(run, scan, spread, blamed)
        written = blamed.origin if scan.is_optimized else blamed
        trips = spread.alarms[blamed].trips
        case = ReproCase(written, trips, iteration, flags, scan.replays) if written else None
        run.add_finding(replace(finding, details=[*finding.details, *lines], repro_case=case))
        return True

    def _check_outputs(self, run: Run, probed: Probed) -> frozenset[str]:
        """Return the names of all the offenders that findings have told of for these inputs."""
        iteration, reported = probed
        wrong = {
            t: extent for t, extent in self._outputs.offenders(iteration.outputs) if t.name not in reported
        }
        if not wrong or self._held:
            return reported
        finding = self._outputs.describe(run, iteration, next(iter(wrong)))
        # Only a probe's draws can be replayed, so its finding is worth waiting for, if the run ends here.
        can_wait = not (run.progress.is_on_worker or run.progress.checkpoint_interval or run.progress.call)
        if self._graph.is_random and can_wait:
            self._held = finding, wrong
            return reported
        self._fail_on_outputs(run, finding, wrong)
        return reported | {tensor.name for tensor in wrong}

    def _check_last_update(self, run: Run) -> None:
        weights = run.stash[LAST_UPDATE]()
        if wrong := dict(self._outputs.offenders(weights)):
            first, why = (
                next(iter(wrong)),
                "That is the last, incomplete update, which the saved model would hold.",
            )
            finding = failure.describe_output(first, weights[first.key], self._limit, why)
            self._fail_on_outputs(run, replace(finding, iteration=run.progress.next_iteration - 1), wrong)

    def _fail_on_outputs(self, run: Run, finding: Finding, wrong: Mapping[Tensor, Extent]) -> None:
        assert self._totals
        self._totals.add_wrong_outputs(wrong)
        run.add_finding(finding)
