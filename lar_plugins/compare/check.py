"""The comparison, stage by stage."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lar import Finding, GraphModel, Iteration, Option, Rounds, Run, UsageError, hookimpl, text
from lar.graph import Tensor
from lar.tensors import Discrepancy
from lar_plugins.compare import blame, failure, summary
from lar_plugins.compare.lockstep import Lockstep, Measure
from lar_plugins.compare.matching import Side
from lar_plugins.compare.reference import Reference

CHECK = "compare"


class Comparison(Option):
    flavours = ("mdl",)

    def __init__(self, spec: str) -> None:
        self._spec = spec
        self._rounds = Rounds()
        self._lockstep: Lockstep | None = None
        self._totals: dict[Tensor, Discrepancy] = {}
        self._onset = summary.Onset()
        self._sets = 0

    # Last, to start from the engine's final settings.
    @hookimpl(trylast=True)
    def lar_before_load(self, run: Run) -> None:
        self._model, self._reference = run.graph_model, Reference(self._spec, run)

    @hookimpl
    def lar_before_outspec(self, run: Run) -> None:
        reference = self._reference
        reference.load()
        if reference.is_itself:
            _warn(
                run, f"--compare {self._spec} is the model as it runs anyway, so it is compared with itself"
            )
        if isinstance(reference.model, GraphModel):
            ours = Side(self._model)
            with reference.blamed():
                theirs = Side(reference.model)
            self._lockstep = Lockstep(ours, theirs, reference)
            if ours.is_as_written or theirs.is_as_written:
                _warn(
                    run, "the engine cannot save its graph, so only the outputs are compared with fusion on"
                )
        elif self._model.graph.is_random:
            raise UsageError(
                f"--compare: the model has random operators, which cannot be seeded in {self._spec}"
            )
        else:
            _warn(run, f"{self._spec} is a closed box, so only the outputs are compared")
        pairs = self._lockstep.pairs if self._lockstep else []
        if not (paired := {*reference.outputs, *(pair.subject.key for pair in pairs)}):
            raise UsageError(f"--compare: {self._spec} has no output or tensor in common with the model")
        if alone := [port.name for port in run.model.signature.outputs if port.name not in paired]:
            _warn(
                run,
                f"the output {text.listing(alone)} is not compared, as {self._spec} lacks it",
            )

    @hookimpl(trylast=True)
    def lar_before_iteration(self, run: Run, iteration: Iteration) -> None:
        for due in self._rounds.due(run, iteration):
            failures = self._gather(run, self._walked(run, due))
            # A whole run also reuses memory. Its random operators cannot be seeded, though.
            if not (failures or self._model.graph.is_random):
                failures = self._gather(run, self._from_whole_runs(run, due))
            if failures:
                run.add_finding(failure.describe(run, self._reference, failures, self._totals, due))
            self._sets += 1
            if not self._rounds.expects_more:
                self._reference.model.release()

    @hookimpl
    def lar_save_state(self, run: Run) -> Mapping[str, Any]:
        totals = {tensor.key: total.state() for tensor, total in self._totals.items()}
        return {f"--compare {self._spec} {run.tolerance}": {"totals": totals, "sets": self._sets}}

    @hookimpl
    def lar_restore_state(self, run: Run, states: Mapping[str, Any]) -> None:
        self._totals, self._sets = {}, 0
        self.lar_merge_state(run, states)

    @hookimpl
    def lar_merge_state(self, run: Run, states: Mapping[str, Any]) -> None:
        state = states[f"--compare {self._spec} {run.tolerance}"]
        for key, sums in state["totals"].items():
            total = self._totals.setdefault(self._model.graph.tensors[key], Discrepancy(run.tolerance))
            total.merge(Discrepancy(run.tolerance, **sums))
        self._sets += state["sets"]

    @hookimpl(trylast=True)
    def lar_after_run(self, run: Run) -> None:
        if not (self._sets or self._totals):
            return
        graph, lockstep = self._model.graph, self._lockstep
        skipped = {
            t: why for t, why in (lockstep.skipped if lockstep else {}).items() if t not in self._totals
        }
        matched = {pair.subject for pair in lockstep.pairs} if lockstep else set()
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

    def _gather(self, run: Run, measures: Iterable[Measure]) -> dict[Tensor, Measure]:
        """Add them to the totals, and return each tensor's first failure."""
        failures: dict[Tensor, Measure] = {}
        seen: dict[Tensor, Discrepancy] = {}
        for measure in measures:
            seen.setdefault(measure.subject, Discrepancy(run.tolerance)).merge(measure.discrepancy)
            self._onset.add(measure)
            if not measure.discrepancy.passed:
                failures.setdefault(measure.subject, measure)
        if failures and self._lockstep:
            for tensor in blame.mistaken(self._model.graph, seen, self._lockstep.renamed):
                self._lockstep.skipped[tensor] = "renamed by the engine, and not found for sure"
                del seen[tensor], failures[tensor]
        for tensor, discrepancy in seen.items():
            self._totals.setdefault(tensor, Discrepancy(run.tolerance)).merge(discrepancy)
        return failures

    def _walked(self, run: Run, iteration: Iteration) -> Iterator[Measure]:
        if self._lockstep:
            with run.console.progress("comparing", len(self._lockstep.pairs)) as advance:
                for measure in self._lockstep.measures(iteration, run.tolerance, self._rounds.expects_more):
                    yield measure
                    if not any(measure.trips):
                        advance()

    def _from_whole_runs(self, run: Run, iteration: Iteration) -> Iterator[Measure]:
        """Only what tells more than the walk has."""
        reference = self._reference
        fed = reference.feed(iteration.inputs)
        with reference.blamed():
            theirs = reference.model.outputs_for(fed)
        if reference.model.ignores_device and not self._sets:
            _warn(run, f"{self._spec} takes none of the model's nodes, so the reference ran on the CPU")
        if not self._rounds.expects_more:
            reference.model.release()
        ours = self._model.outputs_for(iteration.inputs)
        walked = {pair.subject for pair in self._lockstep.pairs} if self._lockstep else set()
        for name, port in reference.outputs.items():
            tensor = self._model.graph.tensors[name]
            discrepancy = Discrepancy(run.tolerance).add(theirs[port.name], ours[name])
            if not (discrepancy.passed and tensor in walked):
                yield Measure(tensor, (), discrepancy)


def _warn(run: Run, message: str) -> None:
    run.add_finding(Finding(CHECK, "warning", message))
