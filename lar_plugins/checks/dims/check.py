"""The check of the free dimensions, which is done before the first iteration."""

from collections.abc import Iterator, Sequence

from lar import Check, Finding, FreeDim, Need, Result, Run, UsageError, text
from lar.inputs.frozen import FreezeFinder, with_cure
from lar.timing.time_limit import OutOfTime
from lar_plugins.checks.dims import failure
from lar_plugins.checks.dims.annotations import Annotations
from lar_plugins.checks.dims.axis import Axis
from lar_plugins.checks.dims.design import spelt
from lar_plugins.checks.dims.result import CHECK, TITLE, describe, entry, fixed_entry, spell_sizes
from lar_plugins.checks.dims.rules import AxisVerdict, RuleJudge, SizeFault, is_as_written
from lar_plugins.checks.dims.screening import clear_together
from lar_plugins.checks.dims.silent import SilentFaults, above_nan
from lar_plugins.checks.dims.start import StartSearch
from lar_plugins.checks.dims.ties import judge_tied
from lar_plugins.checks.dims.trials import SizeOutcome, Sizes, SizeTrials

RUNS_FOR_EACH = 8
STALE_TRIALS = 4


class DimsCheck(Check):
    name, title = CHECK, TITLE
    flavours = ("mdl",)
    executor_needs = (Need.ONE_PROCESS, Need.WHOLE_GRAPH)
    is_resumable = True

    def __init__(self) -> None:
        self._verdicts: list[AxisVerdict] = []
        self._runs: int | None = None
        self._has_failed = False

    def why_not(self, run: Run) -> str | None:
        if run.model.mode_flag:
            return f"it checks the model as exported, so it excludes {run.model.mode_flag}"
        if not (maker := run.inputs.maker):
            return "it generates inputs of other sizes, so it excludes --strict"
        is_fixed = not maker.dims and all(port.shape is not None for port in run.model.visible.inputs)
        return "all sizes are fixed" if is_fixed and not self.is_required else None

    def lar_after_outspec(self, run: Run) -> None:
        maker = run.inputs.maker
        assert maker
        self._run, self._maker = run, maker
        if unranked := [port.name for port in run.model.visible.inputs if port.shape is None]:
            run.warn_of_gap(CHECK, f"--{CHECK} cannot vary {text.listing(unranked)}, as no rank is declared")
        elif not (maker.dims or maker.fixed_by_weights):
            run.warn_of_gap(CHECK, f"--{CHECK} has nothing to vary, as no input has a free dimension")
        with run.console.progress("trying sizes", RUNS_FOR_EACH * len(maker.dims)) as advance:
            self._trials, self._finder = SizeTrials(run, maker, advance), FreezeFinder(run.graph_model)
            self._annotations = Annotations(self._trials, self._finder)
            findings: list[Finding] = []
            try:
                findings.extend(self._check())
            except OutOfTime:
                breaks = self._trials.breaks
                broken = f", of which {breaks:,} broke the model" if breaks else ""
                run.warn_of_gap(CHECK, f"--max_time ended --{CHECK} before it had judged all sizes{broken}")
        batch = {None, *(dim.name for dim in maker.dims if dim.is_batch)}
        findings = [with_cure(run, each) if each.data.get("dim") in batch else each for each in findings]
        # Beside a frozen size, a shape that differs from the declared one is no news.
        for finding in findings or map(failure.describe_misdeclared, self._trials.misdeclared.values()):
            run.add_finding(finding)
        self._runs, self._has_failed = self._trials.runs, bool(findings)
        del self._finder, self._trials, self._annotations
        if not run.checks_all:
            run.model.release()  # The timed session starts cold.

    def result(self, run: Run) -> Result | None:
        if self._runs is None:
            return None
        # It makes its own inputs, so those of the run do not count.
        coverage = self.coverage(run)._replace(checked=1, total=1)
        fixed = (fixed_entry(*pair) for pair in self._maker.fixed_by_weights.items())
        data = {
            "passed": not self._has_failed,
            "coverage": coverage.as_json(),
            "runs": self._runs,
            "dims": [*map(entry, self._verdicts), *fixed],
        }
        return describe(data, coverage)

    def _check(self) -> Iterator[Finding]:
        trials, dims = self._trials, self._maker.dims
        own = {dim.name: dim.size for dim in dims}
        as_given = trials.as_given(own)
        if as_given.error is None and (error := trials.at(own).error):
            raise UsageError(
                f"--{CHECK} needs generated inputs, but the model runs only on the given ones",
                *error,
                "Say with --input_range which values it takes.",
            )
        start = StartSearch(trials, self._finder).search()
        if not start.works:
            yield self._describe("the model", SizeFault("works at no sizes that lar has tried", start, None))
            self._run.stopped |= self._run.checks_all and bool(as_given.error)  # No other check can run it.
            return
        judge, left, sizes = RuleJudge(trials, self._finder), list(dims), dict(start.sizes)
        while left:
            self._verdicts.append(verdict := self._judge_first(judge, left, sizes))
            if verdict.fault:
                window = SilentFaults(trials, self._finder, verdict).traced_window()
                yield window or self._describe(verdict.axis.name, verdict.fault, verdict.axis)
            if trials.at(tied := sizes | {dim.name: verdict.axis.size for dim in verdict.axis.dims}).works:
                sizes = tied
            left = [dim for dim in left if dim not in verdict.axis.dims]
            if len(self._verdicts) == 1:  # Only now, as many dimensions may have turned out to be one.
                others = [dim for dim in left if dim.name not in self._maker.cache_dims]
                self._verdicts += clear_together(trials, others, sizes, judge.table_lengths)
                cleared = {verdict.axis.name for verdict in self._verdicts}
                left = [dim for dim in left if dim.name not in cleared]
        order = {dim.name: number for number, dim in enumerate(dims)}
        self._verdicts = sorted(map(above_nan, self._verdicts), key=lambda verdict: order[verdict.axis.name])
        chosen = {**sizes, **{dim.name: dim.size for dim in dims if dim.is_chosen}}
        finding = None
        if not any(verdict.fault for verdict in self._verdicts):
            is_given_sound = trials.judged(as_given).works
            finding = self._try_together(judge, sizes, None if is_given_sound else chosen)
            finding = finding or next(self._silent_faults(), None)
        if finding:
            yield finding
        has_failed = finding or any(verdict.fault for verdict in self._verdicts)
        goes_on = self._run.checks_all or self._run.keep_going or not has_failed
        if as_given.error and goes_on and trials.at(chosen).error is None:
            self._go_on_with(chosen)

    def _silent_faults(self) -> Iterator[Finding]:
        for number, verdict in enumerate(self._verdicts):
            faults = SilentFaults(self._trials, self._finder, verdict)
            if found := faults.search():
                if size := found.data["frozen_size"]:
                    fault = SizeFault(f"is frozen at {size}", self._trials.at(found.data["sizes"]), size)
                    self._verdicts[number] = verdict._replace(fault=fault)
                yield found
            for doubt in faults.doubts:
                gap = f"--{CHECK} cannot tell whether {doubt} is meant, or was frozen by tracing"
                self._run.warn_of_gap(CHECK, f"{gap}; compare it with its source")

    def _try_together(self, judge: RuleJudge, start: Sizes, chosen: Sizes | None) -> Finding | None:
        """Return the finding of the user's sizes, or of those that work one at a time, if they break it."""
        if chosen and (outcome := self._believing(chosen)).breaks:
            return self._describe("the sizes given", SizeFault("break the model", outcome, None))
        for outcome in (
            outcome for outcome in map(self._believing, self._combinations(start)) if outcome.breaks
        ):
            if not (node := judge.cramped(outcome)):
                return self._describe(
                    "sizes that work one at a time", SizeFault("break the model", outcome, None)
                )
            self._qualify(f"it needs more if others are small too, for {spelt(node)}")
        stale = self._annotations.blame(self._varied(start)) if self._annotations.may_mislead else None
        return failure.describe_stale("a size", stale) if stale else None

    def _believing(self, sizes: Sizes) -> SizeOutcome:
        """Return the outcome of sizes of which none is frozen, so that a wrong shape is the declaration's."""
        trials = self._trials
        while (outcome := trials.at(sizes)).contradiction and is_as_written(trials, self._finder, outcome):
            trials.disbelieve(outcome)
        return outcome

    def _qualify(self, reason: str) -> None:
        for number, verdict in enumerate(self._verdicts):
            if not (verdict.axis.is_batch or reason in verdict.reasons):
                self._verdicts[number] = verdict._replace(reasons=[*verdict.reasons, reason])

    def _go_on_with(self, sizes: Sizes) -> None:
        """Give the run generated inputs on which the model works, for the other checks and the timing."""
        inputs = self._run.inputs
        inputs.sets[0].update({n: v for n, v in self._maker.at(sizes).items() if n not in inputs.origins})
        self._run.note(f"the run goes on with {spell_sizes(sizes)}, as its own sizes break the model")

    def _describe(self, subject: str, fault: SizeFault, axis: Axis | None = None) -> Finding:
        outcomes = [fault.outcome]
        if axis:  # Strides may break the nearest size too.
            roundest = sorted(axis.breaking, key=lambda size: -(size & -size))
            outcomes += [axis.outcomes[size] for size in roundest[:STALE_TRIALS] if not axis.is_batch]
        if stale := self._annotations.blame(outcomes):
            return failure.describe_stale(subject if axis else "a size", stale, axis)
        return failure.describe(self._trials, self._finder, subject, fault, axis)

    def _judge_first(self, judge: RuleJudge, dims: Sequence[FreeDim], start: Sizes) -> AxisVerdict:
        """Judge the first dimension alone, and if that fails, along with those that it may have to equal."""
        first, (past, new) = dims[0], self._maker.cache_dims
        if first.name == new and past and self._trials.at(empty := {**start, past: 0}).works:
            start = empty  # Many decoders take several tokens only at the first step.
        alone = judge.judge(Axis(self._trials, [first], start))
        return (alone.fault and judge_tied(self._trials, judge, alone, dims[1:])) or alone

    def _varied(self, start: Sizes) -> Iterator[SizeOutcome]:
        """Yield the outcome of sizes at which the model was hardly traced."""
        sizes = dict(start)
        for verdict in self._verdicts:
            size = next((n for n in verdict.sizes if n > verdict.axis.size), verdict.axis.size)
            sizes |= {dim.name: size for dim in verdict.axis.dims}
        if (outcome := self._trials.at(sizes)).works:
            yield outcome

    def _combinations(self, start: Sizes) -> Iterator[Sizes]:
        """Yield sizes that work one at a time: the least of each, and small ones that all differ."""
        new = self._maker.cache_dims[1]
        axes = [verdict for verdict in self._verdicts if verdict.axis.name != new]
        for order, first in ((axes, 0), (axes, 1), (axes[::-1], 1)) if len(axes) > 1 else ():
            sizes, taken = dict(start), set[int]()
            for verdict in order:
                if size := next((n for n in verdict.sizes[first:] if not (first and n in taken)), None):
                    taken.add(size)
                    sizes |= {dim.name: size for dim in verdict.axis.dims}
            yield sizes
