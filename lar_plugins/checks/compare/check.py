"""The comparison, stage by stage."""

from collections.abc import Container, Generator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from lar import (
    EngineError,
    Finding,
    GraphModel,
    Iteration,
    ModuleSource,
    Need,
    Option,
    Rounds,
    Run,
    UsageError,
    hookimpl,
)
from lar.comparison.by_module.summary import warn_of_gaps
from lar.comparison.lockstep import Measure
from lar.comparison.models import ModelComparison
from lar.context.coverage import measure_coverage, warn_of_gap
from lar.graph import Tensor
from lar.inputs.keys import INPUT_VARIANTS
from lar.inputs.variants import InputVariant
from lar.judging import computed_on
from lar.judging.float16 import warn_if_flattered
from lar.judging.keys import COMPARES_VALUES, REFERENCE, TENSOR_REMARKS, TensorRemark
from lar.judging.outputs import OutputJudge
from lar.references.named import NamedReference
from lar.tensors import Discrepancy, Tolerance, Value
from lar_plugins.checks.compare import devices, failure, summary
from lar_plugins.checks.compare.modules import ModuleCheck, describe_breakage, is_only_rounding
from lar_plugins.checks.compare.selection import select
from lar_plugins.checks.compare.variants import TriedSet, VariantTrials, explain, one_sided

CHECK = "compare"


class Comparison(Option):
    flavours = ("mdl",)
    executor_needs = (Need.ONE_DEVICE, Need.WHOLE_GRAPH)

    def __init__(self, spec: str) -> None:
        self._spec = spec
        self._rounds = Rounds()
        self._walk: ModelComparison | None = None
        self._modules: ModuleCheck | None = None
        self._breakage: EngineError | None = None
        """An error of the model's that has become a finding, as the source of the export runs."""
        self._totals: dict[Tensor, Discrepancy] = {}
        self._onset = summary.Onset()
        self._masks: dict[str, None] = {}
        """The labels of the tensors whose masks differ without effect, in order."""
        self._sets = 0
        self._variants: list[dict[str, Any]] | None = None
        """What became of each further set of generated inputs, once they have been tried."""

    def lar_configure(self, run: Run) -> None:
        run.stash[COMPARES_VALUES] = True

    def lar_before_load(self, run: Run) -> None:
        self._model = run.graph_model
        self._reference = NamedReference(run, CHECK, self._spec, run.flags["compare_provider_option"])
        run.stash[REFERENCE] = self._reference
        self._judge = OutputJudge(run, CHECK)
        gates = self._judge.gates
        self._state_name = f"--compare {self._reference.identity} {run.tolerance}{gates.scope}"
        # A model that is meant to differ does so inside too, where only a given tolerance applies.
        self._judges_inner = not gates.outputs_only and (not gates.bounds or run.tolerance != Tolerance())

    def lar_before_compile(self, run: Run) -> None:
        reference, gates = self._reference, self._judge.gates
        reference.load()
        # A random operator is the fault itself if the source of the export has none.
        self._is_source = isinstance(reference.model, ModuleSource)
        self._is_random = is_random = self._model.graph.is_random and not self._is_source
        warn_if_flattered(run, self._model)
        warn_if_flattered(run, reference.model)
        if reference.is_itself:
            itself = f"--compare {self._spec} is the model as it runs anyway, so it is compared with itself"
            warn_of_gap(run, CHECK, itself)
        is_closed = not isinstance(reference.model, GraphModel)
        if is_closed and is_random:
            raise UsageError(
                f"--compare: the model has random operators, which cannot be seeded in {self._spec}"
            )
        self._selection = selection = select(run, reference, gates)
        if self._is_source and not gates.outputs_only:
            self._modules = ModuleCheck(run, reference, gates, selection.ignored)
            self._totals = self._modules.comparison.totals
        # The random operators of a whole run cannot be seeded, so such a model's outputs come from a walk.
        elif is_random or not gates.outputs_only:
            self._walk = walk = ModelComparison(self._model, reference, run.tolerance, selection.ignored)
            self._totals, walk.on_measure = walk.totals, self._onset.add
            if walk.loses_fusions:
                lost = "a provider compiles the graph, so only the outputs are compared with all its fusions"
                warn_of_gap(run, CHECK, lost)
            if is_closed and not walk.inner and self._judges_inner:
                warn_of_gap(
                    run,
                    CHECK,
                    f"{self._spec} does not show its inner tensors, so only the outputs are compared",
                )
        if not selection.outputs:
            if not (self._walk and self._walk.inner and self._judges_inner):
                raise UsageError(
                    f"--compare: {self._spec} has no output or tensor in common with the model",
                    *["--compare_ignore leaves none to compare."] * bool(gates.ignore),
                )
            warn_of_gap(run, CHECK, f"no output is compared with {self._spec}")
        run.stash[TENSOR_REMARKS].append(self._remarks)
        self._takes_timed_outputs = not (self._walk or self._is_source)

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

    def lar_save_state(self) -> Mapping[str, Any]:
        totals = {tensor.key: total.state() for tensor, total in self._totals.items()}
        state = {"totals": totals, "sets": self._sets, "outputs": self._judge.state()}
        skipped = {tensor.key: why for tensor, why in self._walk.skipped.items()} if self._walk else {}
        return {
            self._state_name: state
            | {"masks": list(self._masks), "skipped": skipped, "variants": self._variants}
            | (self._modules.comparison.as_json() if self._modules else {})
        }

    def lar_restore_state(self, run: Run, states: Mapping[str, Any]) -> None:
        self._totals.clear()
        if self._modules:
            self._modules.comparison.clear()
        self._sets, self._judge = 0, OutputJudge(run, CHECK)
        self.lar_merge_state(run, states)

    def lar_merge_state(self, run: Run, states: Mapping[str, Any]) -> None:
        state = states[self._state_name]
        for key, sums in state["totals"].items():
            self._add(run, self._model.graph.tensors[key], Discrepancy(run.tolerance, **sums))
        self._sets += state["sets"]
        self._variants = state.get("variants")
        self._masks |= dict.fromkeys(state.get("masks", ()))
        if self._walk:
            self._walk.skipped |= {
                self._model.graph.tensors[k]: why for k, why in state.get("skipped", {}).items()
            }
        if self._modules:
            self._modules.comparison.merge(state)
        if "outputs" in state:
            self._judge.merge(state["outputs"])
        else:  # The first release kept an output's sums only among the other tensors'.
            for name in self._selection.outputs.keys() & state["totals"].keys():
                self._judge.add_sums(name, Discrepancy(run.tolerance, **state["totals"][name]))

    def lar_after_run(self, run: Run) -> None:
        if not (self._sets or self._totals):
            return
        graph, walk, selection, gates = self._model.graph, self._walk, self._selection, self._judge.gates
        matched = set(walk.inner if walk else ())
        skipped = {t: why for t, why in walk.skipped.items() if t not in self._totals} if walk else {}
        wanted = (t for t in graph.tensors.values() if t.kind == "computed" and t not in selection.ignored)
        unseen = [tensor for tensor in wanted if tensor not in self._totals]
        skipped |= self._model.walk(unseen, shares=0).skipped
        is_output = set(graph.main.outputs).__contains__
        run.warn_of_skipped(
            CHECK, (pair for pair in skipped.items() if self._judges_inner or is_output(pair[0]))
        )
        self._fail_unpaired_outputs(run)  # A checkpoint holds only the findings of iterations.
        if by_module := self._modules.comparison.as_json() if self._modules else {}:
            warn_of_gaps(run, CHECK, by_module)
        outputs = self._judge.conclude(self._spec)
        inner = [
            total for tensor, total in self._totals.items() if self._judges_inner and not is_output(tensor)
        ]
        is_sound = all(total.passed for total in inner) and all(output["passed"] for output in outputs)
        is_sound &= by_module.get("modules_passed", True) and not self._breakage
        is_lopsided = selection.lacking or selection.extra or one_sided(self._variants or [])
        coverage = measure_coverage(run, CHECK, self._sets)
        run.report[CHECK] = section = {
            "reference": self._spec,
            "reference_engine": self._reference.describe_engine(),
            **computed_on.as_json(walk.graphs if walk else ()),
            **run.tolerance.as_json(),
            "gates": gates.bounds,
            "outputs_only": not self._judges_inner,
            "passed": is_sound and not (run.interrupted or is_lopsided),
            "coverage": coverage.as_json(),
            "sets": self._sets,
            "input_variants": self._variants or [],
            "budget_bytes": int(run.engine.tensor_budget),
            "outputs": outputs,
            "outputs_on_one_side": [*selection.extra, *selection.lacking],
            **by_module,
            **({"is_broken": True} if self._breakage else {}),
            "tensors": summary.entries(graph, self._totals, self._onset),
            "ignored": selection.named,
            "harmless_masks": list(self._masks),
            "unmatched": [tensor.label for tensor in unseen if not (tensor in matched or tensor in skipped)],
            "skipped": [{"name": tensor.label, "reason": why} for tensor, why in skipped.items()],
            "not_run": [tensor.label for tensor in unseen if tensor in matched and tensor not in skipped],
        }
        by_rows = " of each row's size" * (self._is_source and run.tolerance == Tolerance())
        run.console.show(*summary.render(section, f"{run.tolerance}{by_rows}", coverage))

    def _check(self, run: Run, iteration: Iteration) -> None:
        for due in self._rounds.due(run, iteration):
            offered = run.stash[INPUT_VARIANTS]() if self._may_vary(run, due) else ()
            variants = [variant for variant in offered if self._is_source or not variant.is_for_tracing]
            trials = VariantTrials(run, self._reference) if variants else None
            keep = self._rounds.expects_more or bool(trials and trials.keeps_sessions)
            if finding := self._compare(run, due, keep=keep):
                run.add_finding(finding)
            self._sets += 1
            if trials:
                self._variants = trials.entries
                self._compare_variants(run, due.index, trials, variants)

    def _may_vary(self, run: Run, iteration: Iteration) -> bool:
        """Return whether further inputs may be tried, which they may only if no plugin has changed any."""
        stock = run.inputs.sets[0]
        is_stock = iteration.inputs.keys() == stock.keys() and all(
            iteration.inputs[n] is stock[n] for n in stock
        )
        return (
            self._variants is None and is_stock and stock.keys() == {p.name for p in run.model.visible.inputs}
        )

    def _compare_variants(
        self, run: Run, index: int, trials: VariantTrials, variants: Sequence[InputVariant]
    ) -> None:
        for variant in takewhile(lambda _: not run.stopped, variants):
            for trial in trials.run_both(variant):
                iteration = Iteration(index, dict(trial.inputs))
                if finding := self._compare(run, iteration, keep=trials.keeps_sessions, trial=trial):
                    run.add_finding(explain(finding, trial.label))
        if not self._rounds.expects_more:
            self._reference.model.release()
            if walk := self._modules.comparison if self._modules else self._walk:
                walk.release()
        if not self._takes_timed_outputs:
            self._model.release()  # The timed session starts cold, and with fresh random operators.

    def _compare(
        self, run: Run, iteration: Iteration, *, keep: bool, trial: TriedSet | None = None
    ) -> Finding | None:
        """`keep` holds on to the sessions for further inputs."""
        graph = self._model.graph
        values: dict[str, tuple[Value, Value]] = {}
        failures: dict[Tensor, Measure] = {}
        if self._walk:
            if self._is_random:
                self._walk.on_output = lambda tensor, *pair: values.update({tensor.key: pair})
            failures = self._walk.compare(iteration, run.console, keep=keep)
            self._masks |= dict.fromkeys(tensor.label for tensor in self._walk.excused)
        if not self._is_random:  # A whole run also reuses memory, which a walk does not.
            theirs, ours = (trial.theirs, trial.ours) if trial else self._run_whole(run, iteration, keep)
            values = {name: (theirs[other], ours[name]) for name, other in self._selection.outputs.items()}
        elif missing := [name for name in self._selection.outputs if name not in values]:
            run.warn_of_skipped(CHECK, ((name, "no node computes it") for name in missing if not self._sets))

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
        inner = set(failures)
        walked = set(self._walk.inner if self._walk else self._totals if self._modules else ())
        variant = (len(self._variants or ()), trial.label) if trial else None
        for name, pair in values.items():
            tensor = graph.tensors[name]
            is_rounding = self._is_source and is_only_rounding(run, self._modules, name, *pair)
            discrepancy, has_failed = self._judge.add(
                name, *pair, iteration.index, variant, is_rounding=is_rounding
            )
            is_news = has_failed and tensor not in failures
            if tensor not in walked or (is_news and not is_gated):
                self._add(run, tensor, discrepancy)
            if is_news:
                failures[tensor] = Measure(tensor, (), discrepancy)

        if not keep:
            self._reference.model.release()
        computed_on.warn_of_displaced(run, CHECK, self._walk.graphs if self._walk else ())
        if self._reference.model.ignores_device:
            on_cpu = f"{self._spec} takes none of the model's nodes, so the reference ran on the CPU"
            warn_of_gap(run, CHECK, on_cpu)
        if not self._sets:
            self._fail_unpaired_outputs(run)
        if in_a_module:
            return in_a_module
        return self._describe(run, iteration, failures, inner, values) if failures else None

    def _describe(
        self,
        run: Run,
        iteration: Iteration,
        failures: Mapping[Tensor, Measure],
        inner: Container[Tensor],
        values: Mapping[str, tuple[Value, Value]],
    ) -> Finding:
        """`inner` has the failures that a walk has found. Only the run's first finding gets experiments."""
        reference, first, part, notes = self._reference, next(iter(failures)), None, []
        if not any(found.check == CHECK and found.severity == "error" for found in run.findings):
            notes = devices.explain_shortcuts(run, reference, iteration, values, self._selection.outputs)
            if self._walk and self._judges_inner and devices.can_narrow(self._model, reference, first):
                ignored = None if first in inner else {*self._selection.ignored, *self._walk.excused}
                part = devices.narrow(run, reference, iteration, first, ignored)
                notes += [devices.NOT_NARROWED] * (part is None)
        compared = self._totals if self._judges_inner else None
        finding = failure.describe(run, reference, failures, compared, iteration, part)
        return replace(finding, details=[*finding.details, *notes])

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

    def _fail_unpaired_outputs(self, run: Run) -> None:
        for finding in self._selection.findings(self._spec):
            if not any(finding.message == known.message for known in run.findings):
                run.add_finding(finding)

    def _add(self, run: Run, tensor: Tensor, discrepancy: Discrepancy) -> None:
        self._totals.setdefault(tensor, Discrepancy(run.tolerance)).merge(discrepancy)

    def _remarks(self) -> dict[Tensor, TensorRemark]:
        return {
            tensor: TensorRemark(total.passed) for tensor, total in self._totals.items() if self._judges_inner
        }
