"""The comparison, stage by stage."""

from collections.abc import Mapping
from typing import Any

from lar import Finding, GraphModel, Iteration, Need, Option, Rounds, Run, UsageError, text
from lar.analysis.comparison.lockstep import Measure
from lar.analysis.comparison.models import ModelComparison
from lar.graph import Tensor
from lar.shared import keys
from lar.shared.results import TensorRemark
from lar.tensors import Discrepancy
from lar_plugins.checks.compare import failure, summary
from lar_plugins.checks.compare.reference import Reference

CHECK = "compare"


class Comparison(Option):
    flavours = ("mdl",)
    executor_needs = (Need.ONE_DEVICE, Need.WHOLE_GRAPH)

    def __init__(self, spec: str) -> None:
        self._spec = spec
        self._rounds = Rounds()
        self._comparison: ModelComparison | None = None
        self._totals: dict[Tensor, Discrepancy] = {}
        self._onset = summary.Onset()
        self._sets = 0

    def lar_before_load(self, run: Run) -> None:
        self._model, self._reference = run.graph_model, Reference(self._spec, run)

    def lar_before_compile(self, run: Run) -> None:
        reference = self._reference
        reference.load()
        if reference.is_itself:
            _warn(
                run, f"--compare {self._spec} is the model as it runs anyway, so it is compared with itself"
            )
        self._comparison = comparison = ModelComparison(self._model, reference, run.tolerance)
        self._totals, comparison.on_measure = comparison.totals, self._onset.add
        run.stash[keys.TENSOR_REMARKS].append(self._remarks)
        if comparison.loses_fusions:
            _warn(run, "the engine cannot save its graph, so only the outputs are compared with fusion on")
        if not isinstance(reference.model, GraphModel):
            if self._model.graph.is_random:
                raise UsageError(
                    f"--compare: the model has random operators, which cannot be seeded in {self._spec}"
                )
            if not comparison.inner:
                _warn(run, f"{self._spec} is a closed box, so only the outputs are compared")

        if not (paired := {*comparison.outputs, *(tensor.key for tensor in comparison.inner)}):
            raise UsageError(f"--compare: {self._spec} has no output or tensor in common with the model")
        if alone := [port.name for port in run.model.signature.outputs if port.name not in paired]:
            _warn(run, f"the output {text.listing(alone)} is not compared, as {self._spec} lacks it")

    def lar_check_inputs(self, run: Run, iteration: Iteration) -> None:
        assert self._comparison
        for due in self._rounds.due(run, iteration):
            failures = self._comparison.compare(due, run.console, keep=self._rounds.expects_more)
            # A whole run also reuses memory. Its random operators cannot be seeded, though.
            if not (failures or self._model.graph.is_random):
                failures = self._compare_whole_runs(run, due)
            if not self._rounds.expects_more:
                self._reference.model.release()
            if self._reference.model.ignores_device and not self._sets:
                _warn(run, f"{self._spec} takes none of the model's nodes, so the reference ran on the CPU")
            if failures:
                run.add_finding(failure.describe(run, self._reference, failures, self._totals, due))
            self._sets += 1

    def lar_save_state(self, run: Run) -> Mapping[str, Any]:
        totals = {tensor.key: total.state() for tensor, total in self._totals.items()}
        return {f"--compare {self._spec} {run.tolerance}": {"totals": totals, "sets": self._sets}}

    def lar_restore_state(self, run: Run, states: Mapping[str, Any]) -> None:
        self._totals.clear()
        self._sets = 0
        self.lar_merge_state(run, states)

    def lar_merge_state(self, run: Run, states: Mapping[str, Any]) -> None:
        state = states[f"--compare {self._spec} {run.tolerance}"]
        for key, sums in state["totals"].items():
            total = self._totals.setdefault(self._model.graph.tensors[key], Discrepancy(run.tolerance))
            total.merge(Discrepancy(run.tolerance, **sums))
        self._sets += state["sets"]

    def lar_after_run(self, run: Run) -> None:
        if not (self._comparison and (self._sets or self._totals)):
            return
        graph, matched = self._model.graph, set(self._comparison.inner)
        skipped = {t: why for t, why in self._comparison.skipped.items() if t not in self._totals}
        unseen = [t for t in graph.tensors.values() if t.kind == "computed" and t not in self._totals]
        skipped |= self._model.walk(unseen, shares=0).skipped
        run.warn_of_skipped(CHECK, skipped.items())
        run.report[CHECK] = section = {
            "reference": self._spec,
            **run.tolerance.as_json(),
            "passed": not run.interrupted and all(total.passed for total in self._totals.values()),
            "sets": self._sets,
            "budget_bytes": int(run.engine.tensor_budget),
            "tensors": summary.entries(graph, self._totals, self._onset),
            "unmatched": [tensor.label for tensor in unseen if not (tensor in matched or tensor in skipped)],
            "skipped": [{"name": tensor.label, "reason": why} for tensor, why in skipped.items()],
            "not_run": [tensor.label for tensor in unseen if tensor in matched and tensor not in skipped],
        }
        run.console.show(*summary.render(section, str(run.tolerance)))

    def _compare_whole_runs(self, run: Run, iteration: Iteration) -> dict[Tensor, Measure]:
        assert self._comparison
        reference, failures = self._reference, {}
        fed = reference.feed(iteration.inputs)
        with reference.blamed():
            theirs = reference.model.outputs_for(fed)
        if not self._rounds.expects_more:
            reference.model.release()
        ours, walked = self._model.outputs_for(iteration.inputs), set(self._comparison.inner)
        for name, their_name in self._comparison.outputs.items():
            tensor = self._model.graph.tensors[name]
            discrepancy = Discrepancy(run.tolerance).add(theirs[their_name], ours[name])
            if not (discrepancy.passed and tensor in walked):
                self._totals.setdefault(tensor, Discrepancy(run.tolerance)).merge(discrepancy)
            if not discrepancy.passed:
                failures[tensor] = Measure(tensor, (), discrepancy)
        return failures

    def _remarks(self) -> dict[Tensor, TensorRemark]:
        return {tensor: TensorRemark(total.passed) for tensor, total in self._totals.items()}


def _warn(run: Run, message: str) -> None:
    run.add_finding(Finding(CHECK, "warning", message))
