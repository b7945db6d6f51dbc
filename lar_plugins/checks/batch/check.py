"""Running each item of a batch by itself, and with and without padding."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Check, EngineError, Iteration, Need, NotApplicable, Result, Run, Verdict
from lar.graph.ancestry import nodes_behind
from lar.inputs.frozen import with_cure
from lar.inputs.trial import try_inputs
from lar.judging import Items, items_of, require_evidence
from lar.judging.gates import spell_gates
from lar.results.findings import first_error
from lar.tensors import Discrepancy, Tolerance
from lar_plugins.checks.batch import batches, failure
from lar_plugins.checks.batch.axes import AxisSearch, BatchAxis
from lar_plugins.checks.batch.batches import Batch
from lar_plugins.checks.batch.layout import Setting
from lar_plugins.checks.batch.loss import find_loss
from lar_plugins.checks.batch.padding import PaddingTrials
from lar_plugins.checks.batch.result import CHECK, TITLE, describe
from lar_plugins.checks.batch.trials import BatchTrial, BatchTrials, Dependence, Outputs


class BatchCheck(Check):
    name, title = CHECK, TITLE
    flavours = ("mdl",)
    executor_needs = (Need.WHOLE_GRAPH,)

    def __init__(self) -> None:
        self._items = 0
        self._cause: str | None = None
        self._dim: str | None = None
        self._fact: str | None = None
        """The reason why there is nothing to check."""
        self._has_begun = False
        self._random: list[str] = []
        self._restored: Mapping[str, Any] = {}

    def why_not(self, run: Run) -> str | None:
        if run.model.mode_flag:
            return f"it checks the model as exported, so it excludes {run.model.mode_flag}"
        return None if run.inputs.maker else "it generates neighbours for an item, so it excludes --strict"

    def prepare(self, run: Run) -> None:
        assert run.inputs.maker
        self._run, self._maker = run, run.inputs.maker
        self._trials = BatchTrials(run, admits_shared_scale=not self.is_required)
        self._padding, self._search = (
            PaddingTrials(run, self._maker, self._trials),
            AxisSearch(run, self._maker),
        )
        self._rule = " ".join(spell_gates(run.gates.bounds)) or str(run.tolerance)
        self._words = " ".join(spell_gates(run.gates.bounds)) or run.tolerance.words

    def check(self, run: Run, iteration: Iteration) -> None:
        if self._fact:
            return
        trials, is_first = self._trials, not self._has_begun
        if is_first:
            self._has_begun, self._candidates = True, self._search.candidates()
            self._axis = next(self._candidates, None)
        while True:
            batch, found = self._vary_company(iteration, is_first=is_first)
            mixer = found.mixing.tensor.producer if found and found.mixing else None
            is_doubtful = trials.names and (found or "neighbours" not in trials.effects)
            if not (is_first and self._axis and is_doubtful and self._search.refutes(self._axis, mixer)):
                break
            self._start_from(self._restored)
            self._axis = next(self._candidates, None)
        self._items, self._dim = self._items + batch.size, self._axis and self._axis.name
        if trials.names and not found:
            padded = self._padding.of(batch, is_fixed=bool(self._axis and not self._axis.dims))
            found = next(filter(None, map(trials.dependence, padded)), None)
        if found:
            self._cause = self._cause or found.trial.cause
            finding = failure.describe(found, iteration.index, self._words)
            run.add_finding(finding if found.trial.cause == "padding" else with_cure(run, finding))
        elif is_first and self._axis and self._axis.dims and batch.size == 1 and trials.names:
            self._refuse_company(self._axis, batch, iteration)
        elif is_first and self._axis and self._axis.dims and (lost := find_loss(trials, batch, self._axis)):
            self._cause = "size"
            finding = failure.describe_loss(run.graph_model, self._axis.name, lost, batch, iteration.index)
            run.add_finding(with_cure(run, finding))
        elif refusal := self._padding.refusal:
            self._cause = self._cause or "padding"
            run.add_finding(failure.describe_refused_padding(*refusal, iteration.index))
        self._padding.refusal = None
        if not (self.rounds.expects_more or run.checks_all):
            run.model.release()  # The timed session starts cold.
        if not (trials.effects or trials.evidence.spreads or self._cause):
            self._stand_aside()
            return
        for gap in trials.gaps:
            run.warn_of_gap(CHECK, f"--{CHECK} leaves out {gap}")

    def lar_save_state(self) -> Mapping[str, Any]:
        trials, counts = self._trials, {"sets": self.sets_checked, "items": self._items}
        figures = {"effects": dict(trials.effects), "evidence": trials.evidence.state()}
        found = {"cause": self._cause, "dim": self._dim, "fact": self._fact}
        return {
            f"--{CHECK} {self._rule}": {**counts, **figures, **found, "tasks": trials.judge.tasks.state()}
        }

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        self._restored = state = states[f"--{CHECK} {self._rule}"]
        self.sets_checked, self._items = state["sets"], state["items"]
        self._cause, self._dim, self._fact = state["cause"], state.get("dim"), state.get("fact")
        self._start_from(state)

    def result(self, run: Run) -> Result | None:
        trials = self._trials
        if self._fact:
            return Result(CHECK, TITLE, self._fact, verdict=Verdict.NOT_APPLICABLE)
        if not (trials.effects or trials.evidence.spreads or self._cause):
            return None
        self._hold_task_to_gates()
        if trials.shared_scale:
            run.add_finding(failure.describe_shared_scale(trials.shared_scale))
        has_evidence = require_evidence(run, CHECK, trials.evidence, is_required=self.is_required)
        coverage = self.coverage(run)
        data = {
            "passed": not (self._cause or first_error(run.findings, CHECK)),
            "cause": self._cause,
            "rule": self._words,
            "coverage": coverage.as_json(),
            "batch_dim": self._dim,
            "items": self._items,
            "effects": trials.effects,
            "blank": not has_evidence,
            "random": self._random,
            "shares_scale": bool(trials.shared_scale),
            "task": trials.judge.task_entry(),
        }
        return describe(data, coverage)

    def _start_from(self, state: Mapping[str, Any]) -> None:
        """Forget the trials' figures, but for those of a stored state."""
        trials = self._trials
        trials.clear()
        if state:
            trials.effects = dict(state["effects"])
            trials.evidence.merge(state.get("evidence", {}))
            trials.judge.tasks.merge(state.get("tasks", {"tallies": [], "has_missed_items": True}))

    def _stand_aside(self) -> None:
        """Note the fact that leaves nothing to check, or refuse if the model only hides its items."""
        if self._random and not self._trials.names:
            self._fact = "a random operator draws other outputs in each run"
        elif self._axis and not self._trials.names:
            self._fact = "no output follows from the values of the items"
        elif self._axis and not self._axis.is_sure:
            self._fact = f"no output shows {self._axis.name} to be a batch"
        elif self._axis and not self._is_declared_for_outputs(self._axis):
            self._fact = f"no output has an axis for the items along {self._axis.name}"
        elif self._axis:
            raise NotApplicable(
                "it finds nothing that it can check", *map("It leaves out {}.".format, self._trials.gaps)
            )
        else:
            self._fact = self._search.absence

    def _is_declared_for_outputs(self, axis: BatchAxis) -> bool:
        """Return whether an output may have the items by its declaration, unlike a loss or a total."""
        shapes = [port.shape for port in self._run.model.visible.outputs]
        return not axis.dims or any(
            shape is None or not all(isinstance(n, int) for n in shape) for shape in shapes
        )

    def _refuse_company(self, axis: BatchAxis, batch: Batch, iteration: Iteration) -> None:
        """Report a free batch that takes only one item."""
        error = try_inputs(self._run, self._run.model, batch.of([0] * batches.ITEMS, 0).inputs)
        is_frozen = isinstance(error, EngineError) and (axis.is_sure or not self._search.takes_more(axis))
        if isinstance(error, EngineError) and is_frozen and not self._maker.cache_dims[0]:
            self._cause = "size"
            finding = failure.describe_refusal(axis.name, error, iteration.index)
            self._run.add_finding(with_cure(self._run, finding))
        else:
            self._trials.gaps[f"neighbours, as the model fails on more than one item along {axis.name}"] = (
                None
            )

    def _hold_task_to_gates(self) -> None:
        trials, run = self._trials, self._run
        entries = (trials.judge.tasks.entry(run.gates, is_beside=each) for each in (False, True))
        failing = (
            e for e in entries if e and any(trials.judge.tasks.missed(n, run.gates) for n in e["outputs"])
        )
        if (task := next(failing, None)) and not (self._cause or run.interrupted):
            self._cause = "neighbours" if task["agreement"] is not None else None
            found = trials.located(trials.worst) if trials.worst and self._cause else None
            run.add_finding(failure.describe_task(task, found, self._words))

    def _vary_company(self, iteration: Iteration, *, is_first: bool) -> tuple[Batch, Dependence | None]:
        if not self._axis and not any(self._padding.masks(batch := Batch(iteration.inputs, {}))):
            return batch, None
        batch, outputs = self._choose_batch(iteration)
        if is_first and self._run.graph_model.graph.is_random:
            self._leave_out_random(batch, outputs)
        if batch.size == 1 or not self._trials.names:
            return batch, None
        source = items_of(self._run, iteration.index).words
        for item in range(batch.size):
            place = Items(range(self._items + item, self._items + item + 1), f"item {item} of {source}")
            if found := next(filter(None, self._try_item(batch, item, outputs, place)), None):
                return batch, found
        return batch, None

    def _choose_batch(self, iteration: Iteration) -> tuple[Batch, Outputs]:
        """Return the iteration's inputs, in company that the model accepts, and their outputs."""
        run, dims = self._run, self._axis.dims if self._axis else ()
        own = Batch.along(iteration.inputs, self._axis.axes if self._axis else {})
        has_origin = any(name in run.inputs.origins for name in own.axes or own.inputs)
        if not (has_origin or run.inputs.carried):
            choices = batches.generated_batches(self._maker, self._axis.axes if self._axis else {}, dims)
        elif dims and own.has_one_item:
            choices = iter([batches.with_neighbours(self._maker, own, dims)])
        else:
            choices = iter([])
        for batch in choices:
            if (outputs := self._trials.attempt(batch.inputs)) is not None:
                return batch, outputs
        return own, run.model.outputs_for(own.inputs)

    def _leave_out_random(self, batch: Batch, outputs: Outputs) -> None:
        trials, again = self._trials, self._run.model.outputs_for(batch.inputs)
        tensors = self._run.graph_model.graph.tensors

        def is_random(name: str) -> bool:
            # Two draws of a few labels may well be the same.
            is_label = not tensors[name].is_float
            is_drawn = is_label and any(node.is_random for node in nodes_behind([tensors[name]]))
            return is_drawn or not Discrepancy(Tolerance()).add(outputs[name], again[name]).passed

        for name in list(filter(is_random, trials.names)):
            trials.names.remove(name)
            self._random.append(name)

    def _try_item(
        self, batch: Batch, item: int, outputs: Outputs, place: Items
    ) -> Iterator[Dependence | None]:
        """Yield the ways in which an item may depend on the batch.

        Among its own copies, only the place and the size of the batch are left to matter.
        """
        trials, among, alone = self._trials, Setting(batch.inputs, batch.size, [item]), batch.of([item], 0)
        copies = batch.of([item] * batch.size, 0)
        if not (self._axis and self._axis.dims and (by_itself := trials.attempt(alone.inputs))):
            alone, by_itself = copies._replace(places=[item]), self._run.model.outputs_for(copies.inputs)
        in_company = BatchTrial("neighbours", item, (alone, among), (by_itself, outputs))
        if not (failing := trials.measure(in_company, place)) and alone.count == 1:
            return
        copied = self._run.model.outputs_for(copies.inputs) if alone.count == 1 else by_itself
        for other in range(1, batch.size) if failing or not item else ():
            settings = copies, copies._replace(places=[other])
            yield trials.dependence(BatchTrial("place", item, settings, (copied, copied)))
        if alone.count == 1:
            yield trials.dependence(BatchTrial("size", item, (alone, copies), (by_itself, copied)))
            at_place = BatchTrial(
                "neighbours", item, (copies._replace(places=[item]), among), (copied, outputs)
            )
            if not (trials.measure(at_place) or self._run.gates.bounds or not self._run.tolerance.is_default):
                return
        yield trials.dependence(in_company, failing)
