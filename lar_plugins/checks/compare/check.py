"""The comparison of tensors, stage by stage."""

from collections.abc import Container, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from lar import (
    EngineError,
    Finding,
    GraphModel,
    InputVariant,
    Iteration,
    ModuleSource,
    Need,
    Result,
    Run,
    UsageError,
    hookimpl,
)
from lar.comparison.jitter import Jitter
from lar.comparison.lockstep import Measure, ValuePairs
from lar.comparison.models import ModelComparison
from lar.comparison.ties import with_ties_in_order
from lar.graph import Tensor
from lar.judging import OutputFigures, computed_on, items_of
from lar.judging.keys import TENSOR_REMARKS, TensorRemark
from lar.references.other_engine import spell_kernels
from lar.results.findings import first_error
from lar.tensors import Discrepancy, Tolerance, Value
from lar_plugins.checks.compare import course, devices, drift, failure, growth
from lar_plugins.checks.compare.base import ReferenceCheck
from lar_plugins.checks.compare.coarse import CoarseOutputs
from lar_plugins.checks.compare.modules import ModuleCheck, describe_breakage
from lar_plugins.checks.compare.result import ONE_SIDED, describe
from lar_plugins.checks.compare.selection import select
from lar_plugins.checks.compare.variants import TriedSet, VariantTrials, explain

FUSED_ROUNDING = 5
"""A whole run may fuse more than a walk does, and give so many times the noise."""


class Comparison(ReferenceCheck):
    flavours = ("mdl",)
    executor_needs = (Need.ONE_DEVICE, Need.WHOLE_GRAPH)

    def __init__(self, spec: str | None = None) -> None:
        super().__init__(spec)
        self._walk: ModelComparison | None = None
        self._modules: ModuleCheck | None = None
        self._breakage: EngineError | None = None
        """An error of the model's that has become a finding, as the source of the export runs."""
        self._totals: dict[Tensor, Discrepancy] = {}
        self._masks: dict[str, None] = {}
        """The labels of the tensors whose masks differ without effect, in order."""
        self._rounded: dict[str, None] = {}
        """The labels of the tensors in which rounding has added up, or has been magnified."""
        self._variants: list[dict[str, Any]] | None = None
        """What became of each further set of generated inputs, once they have been tried."""
        self._takes_timed_outputs = False

    def _prepare(self, run: Run) -> None:
        super()._prepare(run)
        self._model, reference, gates, spec = run.graph_model, self._reference, self._judge.gates, self._spec
        # A model that is meant to differ does so inside too, where only a given tolerance applies.
        self._judges_inner = not gates.outputs_only and (
            not gates.bounds or not self._judge.tolerance.is_default
        )
        # A random operator is the fault itself if the source of the export has none.
        self._is_source = isinstance(reference.model, ModuleSource)
        self._is_random = self._model.graph.is_random and not self._is_source
        is_closed = not isinstance(reference.model, GraphModel)
        if is_closed and self._is_random:
            raise UsageError(f"--compare: the model has random operators, which cannot be seeded in {spec}")
        self._selection = selection = select(run, reference, gates)
        if self._is_source and not gates.outputs_only:
            self._modules = ModuleCheck(run, reference, selection.ignored)
            self._totals = self._modules.totals
        # The random operators of a whole run cannot be seeded, so such a model's outputs come from a walk.
        elif self._is_random or not gates.outputs_only:
            self._walk = walk = ModelComparison(
                self._model,
                reference,
                self._judge.tolerance,
                selection.ignored,
                is_judged=self._judges_inner or not gates.bounds,
            )
            self._totals = walk.totals
            if walk.loses_fusions:
                lost = "a provider compiles the graph, so only the outputs are compared with all its fusions"
                run.warn_of_gap(self.name, lost)
            if is_closed and not walk.inner and self._judges_inner and not reference.is_function:
                closed = f"{spec} does not show its inner tensors, so only the outputs are compared"
                run.warn_of_gap(self.name, closed)
        if not selection.outputs:
            if not (self._walk and self._walk.inner and self._judges_inner):
                hints = ["--compare_ignore leaves none to compare."] if gates.ignore else []
                raise UsageError(
                    f"--compare: {spec} has no output or tensor in common with the model", *hints
                )
            run.warn_of_gap(self.name, f"no output is compared with {spec}")
        if self._judges_inner:
            totals = self._totals
            run.stash[TENSOR_REMARKS].append(lambda: {t: TensorRemark(d.passed) for t, d in totals.items()})
        self._jitter = Jitter(self._model, self._judge.tolerance)
        self._takes_timed_outputs = not (self._walk or self._is_source)
        self._coarse = CoarseOutputs(run, self.name, reference, self._judge.tolerance)

    @hookimpl(wrapper=True)
    def lar_execute(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except EngineError as error:
            if error is not self._breakage:
                raise
            return True

    def lar_check_inputs(self, run: Run, iteration: Iteration) -> None:
        if not self._takes_timed_outputs:
            self._check(run, iteration)

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        if self._takes_timed_outputs:
            self._check(run, iteration)

    def result(self, run: Run) -> Result | None:
        if not (self.sets_checked or self._totals):
            return None
        graph, walk, selection, totals = self._model.graph, self._walk, self._selection, self._totals
        matched, outputs = set(walk.inner if walk else ()), set(graph.main.outputs)
        skipped = {t: why for t, why in walk.skipped.items() if t not in totals} if walk else {}
        wanted = (t for t in graph.tensors.values() if t.kind == "computed" and t not in selection.ignored)
        unseen = [tensor for tensor in wanted if tensor not in totals]
        skipped |= self._model.walk(unseen, shares=0).skipped
        run.warn_of_skipped(
            self.name, ((t, skipped[t]) for t in skipped if self._judges_inner or t in outputs)
        )
        selection.fail_unpaired(
            run, self.name, self._spec
        )  # A checkpoint holds only the findings of iterations.
        if self._modules:
            self._modules.warn_of_gaps(run, self.name)
        variants, alone = self._variants or [], [*selection.extra, *selection.lacking]
        is_sound = not (
            (self._judges_inner and any(not total.passed for t, total in totals.items() if t not in outputs))
            or (self._modules and self._modules.has_failed)
            or any(variant["reason"] == ONE_SIDED for variant in variants)
            or self._breakage
            or alone
        )
        data = self._conclude(run, is_sound=is_sound) | {
            "reference_engine": self._reference.describe_engine(),
            **computed_on.as_json(walk.graphs if walk else ()),
            "outputs_only": not self._judges_inner,
            "input_variants": variants,
            "budget_bytes": int(run.engine.tensor_budget),
            "outputs_on_one_side": alone,
            "rounding": list(self._rounded),
            **(self._modules.as_json() if self._modules else {}),
            **({"is_broken": True} if self._breakage else {}),
            "tensors": growth.entries(graph, totals, walk.onset if walk else {}),
            "ignored": selection.named,
            "harmless_masks": list(self._masks),
            "unmatched": [tensor.label for tensor in unseen if not (tensor in matched or tensor in skipped)],
            "skipped": [{"name": tensor.label, "reason": why} for tensor, why in skipped.items()],
            "not_run": [tensor.label for tensor in unseen if tensor in matched and tensor not in skipped],
        }
        error = first_error(run.findings, self.name)
        if error and error.data.get("kind") == drift.KIND:
            data["course"] = error.data["course"]
        elif walk and self._reference.other_engine and not (error and error.node):
            data["course"] = course.trace(walk, totals, graph.main.outputs)
        return describe(data, self.coverage(run), error.tensor if error else None, name=self.name)

    def state(self) -> dict[str, Any]:
        return {
            "outputs": self._judge.state(),
            "totals": {tensor.key: total.state() for tensor, total in self._totals.items()},
            "masks": list(self._masks),
            "rounding": list(self._rounded),
            "skipped": {tensor.key: why for tensor, why in self._walk.skipped.items()} if self._walk else {},
            "variants": self._variants,
            **(self._modules.as_json() if self._modules else {}),
        }

    def clear(self) -> None:
        self._judge.clear()
        self._totals.clear()
        if self._modules:
            self._modules.clear()

    def merge(self, state: Mapping[str, Any]) -> None:
        tensors, tolerance = self._model.graph.tensors, self._judge.tolerance
        if "outputs" in state:
            self._judge.merge(state["outputs"])
        for key, sums in state["totals"].items():
            self._add(tensors[key], total := Discrepancy(tolerance, **sums))
            # A checkpoint of the first release has only these sums, and an output's are among them.
            if "outputs" not in state and key in self._selection.outputs:
                self._judge.add_figures(key, OutputFigures(total, total, Discrepancy(tolerance)))
        self._variants = state.get("variants")
        self._masks |= dict.fromkeys(state.get("masks", ()))
        self._rounded |= dict.fromkeys(state.get("rounding", ()))
        if self._walk:
            self._walk.skipped |= {tensors[key]: why for key, why in state.get("skipped", {}).items()}
        if self._modules:
            self._modules.merge(state)

    def _check(self, run: Run, iteration: Iteration) -> None:
        for due in takewhile(lambda _: self.is_active(run), self.rounds.due(run, iteration)):
            maker = run.inputs.maker
            offered = maker.variants() if maker and self._may_vary(run, due) else ()
            variants = [variant for variant in offered if self._is_source or not variant.is_for_tracing]
            trials = VariantTrials(run, self.name, self._reference) if variants else None
            keep = self.rounds.expects_more or bool(trials and trials.keeps_sessions)
            with self._minding_refusal(run, due):
                if finding := self._compare(run, due, keep=keep):
                    run.add_finding(finding)
                self.sets_checked += 1
                if trials:
                    self._variants = trials.entries
                    self._compare_variants(run, due.index, trials, variants)

    def _may_vary(self, run: Run, iteration: Iteration) -> bool:
        """Return whether further inputs may be tried, which they may only if no plugin has changed any."""
        stock = run.inputs.sets[0]
        if self._variants is not None or stock.keys() != {port.name for port in run.model.visible.inputs}:
            return False
        return iteration.inputs.keys() == stock.keys() and all(iteration.inputs[n] is stock[n] for n in stock)

    def _compare_variants(
        self, run: Run, index: int, trials: VariantTrials, variants: Sequence[InputVariant]
    ) -> None:
        for variant in takewhile(lambda _: not run.stopped and self.is_active(run), variants):
            if trial := trials.run_both(variant):
                iteration = Iteration(index, dict(trial.inputs))
                if finding := self._compare(run, iteration, keep=trials.keeps_sessions, trial=trial):
                    run.add_finding(explain(finding, trial.label))
        if not self.rounds.expects_more:
            self._reference.model.release()
            if walk := self._modules or self._walk:
                walk.release()
        if not (self._takes_timed_outputs or run.checks_all):
            self._model.release()  # The timed session starts cold, and with fresh random operators.

    def _compare(
        self, run: Run, iteration: Iteration, *, keep: bool, trial: TriedSet | None = None
    ) -> Finding | None:
        """Compare one input set, and return its finding. `keep` holds on to the sessions for further ones."""
        graph, walk = self._model.graph, self._walk
        values: ValuePairs = {}
        failures: dict[Tensor, Measure] = {}
        if walk:
            walked_outputs = values if self._is_random else None
            failures = walk.compare(iteration, run.console, keep=keep, outputs=walked_outputs)
            self._masks |= dict.fromkeys(tensor.label for tensor in walk.inner if tensor in walk.excused)
            self._rounded |= dict.fromkeys(tensor.label for tensor in walk.inner if tensor in walk.rounded)
        if not self._is_random:  # A whole run also reuses memory, which a walk does not.
            theirs, ours = (trial.theirs, trial.ours) if trial else self._run_whole(run, iteration, keep)
            values = {name: (theirs[other], ours[name]) for name, other in self._selection.outputs.items()}
            values = self._reference.align(self.name, values)
        elif not self.sets_checked:
            missing = (name for name in self._selection.outputs if name not in values)
            run.warn_of_skipped(self.name, ((name, "no node computes it") for name in missing))

        in_a_module = None
        if self._modules:
            expected = {name: pair[0] for name, pair in values.items()}
            in_a_module = self._modules.check(iteration, expected, keep=keep, is_judged=self._judges_inner)

        # The judge of the outputs has the last word on them, if it has gates to go by.
        is_gated, outputs = bool(self._judge.gates.bounds), graph.main.outputs
        failures = {
            t: m for t, m in failures.items() if (not is_gated if t in outputs else self._judges_inner)
        }
        self._judge.failed.update(tensor.key for tensor in failures if tensor in outputs)
        inner, drifted = set(failures), set[Tensor]()
        walked = set(walk.inner if walk else self._totals if self._modules else ())
        rounded = {t.key: noise for t, noise in walk.rounded.items()} if walk else {}
        rounded |= self._modules.rounded_outputs if self._modules else {}
        items = trial.items if trial else items_of(run, iteration.index)
        aligned = self._judge.add_task(iteration.inputs, values, items)
        for name, pair in with_ties_in_order(self._model, aligned, self._judge.tolerance).items():
            tensor = graph.tensors[name]
            is_rounding = name in rounded and _is_as_walked(pair, rounded[name])
            if not (is_rounding or is_gated or failures or in_a_module):
                is_rounding = self._jitter.excuses(iteration.inputs, name, *pair) or (
                    not (self._judges_inner or self._is_random)
                    and self._coarse.excuses(iteration, name, pair)
                )
            if (
                is_rounding
                and self._reference.other_engine
                and drift.is_felt(tensor, pair, self._judge.tolerance)
            ):
                is_rounding = False
                drifted.add(tensor)
            figures, has_failed = self._judge.add(name, *pair, items, is_rounding=is_rounding)
            is_news = has_failed and tensor not in failures
            if tensor not in walked or (is_news and not is_gated):
                self._add(tensor, figures.discrepancy.excused() if is_rounding else figures.discrepancy)
            if is_news:
                failures[tensor] = Measure(tensor, (), figures.discrepancy)

        if not keep:
            self._reference.model.release()
            self._jitter.release()
        computed_on.warn_of_displaced(run, self.name, walk.graphs if walk else ())
        self._warn_if_on_cpu(run)
        if not self.sets_checked:
            self._selection.fail_unpaired(run, self.name, self._spec)
        if in_a_module:
            return in_a_module
        if failures and walk and self._reference.other_engine and self._judges_inner:
            if not self._judge.tolerance.is_default:
                drifted |= _only_handed_on(walk, failures, inner, iteration, values)
            if faults := {t: measure for t, measure in failures.items() if t not in drifted}:
                failures = faults
            elif finding := drift.describe(run, self._reference, walk, failures, iteration):
                return finding
        return self._describe(run, iteration, failures, inner, values) if failures else None

    def _describe(
        self,
        run: Run,
        iteration: Iteration,
        failures: Mapping[Tensor, Measure],
        inner: Container[Tensor],
        values: ValuePairs,
    ) -> Finding:
        """Return the finding of the failures, of which a walk has found those in `inner`."""
        reference, first, part, notes = self._reference, next(iter(failures)), None, []
        if not first_error(
            run.findings, self.name
        ):  # The experiments are slow, and would say the same again.
            notes = devices.explain_shortcuts(run, reference, iteration, values, self._selection.outputs)
            is_walked = first in inner
            if (
                self._walk
                and self._judges_inner
                and devices.can_narrow(self._model, reference, first, is_walked)
            ):
                ignored = None if is_walked else self._selection.ignored | self._walk.excused
                if not (
                    part := devices.narrow(run, reference, iteration, first, ignored, self._judge.tolerance)
                ):
                    notes.append(devices.NOT_NARROWED)
        if self._walk and reference.other_engine and first in inner:
            ours, theirs = map(course.kernel_types, self._walk.kernels_of(first))
            if sorted(ours) != sorted(theirs):
                notes.append(f"The engines fuse it differently: {spell_kernels(ours, theirs)}.")
        compared = self._totals if self._judges_inner else None
        finding = failure.describe(run, reference, self._judge.tolerance, failures, compared, iteration, part)
        return replace(finding, check=self.name, details=[*finding.details, *notes])

    def _run_whole(
        self, run: Run, iteration: Iteration, keep: bool
    ) -> tuple[Mapping[str, Value], Mapping[str, Value]]:
        """Return the reference's outputs, and the model's."""
        reference = self._reference
        fed = reference.feed(iteration.inputs)
        with reference.blamed():
            theirs = reference.model.outputs_for(fed)
        if not keep:
            reference.model.release()
        for line in (line for line in reference.model.notes if self._is_source and line not in run.notes):
            run.note(line)
        try:
            return theirs, iteration.outputs or self._model.outputs_for(iteration.inputs)
        except EngineError as error:
            if self._is_source and error._inputs is not None and not run.engine.is_cancelled:
                finding = describe_breakage(run, self._spec, iteration.inputs, error)
                run.add_finding(replace(finding, iteration=iteration.index))
                self._breakage, run.stopped = error, True
            raise

    def _add(self, tensor: Tensor, discrepancy: Discrepancy) -> None:
        self._totals.setdefault(tensor, Discrepancy(self._judge.tolerance)).merge(discrepancy)


def _is_as_walked(pair: tuple[Value, Value], noise: float) -> bool:
    """Return whether an output of whole runs has about the noise that a walk has put down to rounding."""
    return Discrepancy(Tolerance(atol=0)).add(*pair).noise_ratio <= FUSED_ROUNDING * noise


def _only_handed_on(
    walk: ModelComparison,
    failures: Iterable[Tensor],
    inner: set[Tensor],
    iteration: Iteration,
    values: ValuePairs,
) -> set[Tensor]:
    """Return the tensors that fail a given tolerance only as rounding adds up. A walk has failed `inner`."""
    innocent = set(walk.only_rounded(inner, iteration, values))
    if inner and innocent == inner:
        outputs = (tensor for tensor in failures if tensor not in inner and tensor in walk.latest)
        innocent.update(t for t in outputs if _is_as_walked(values[t.key], walk.latest[t].noise_ratio))
    return innocent
