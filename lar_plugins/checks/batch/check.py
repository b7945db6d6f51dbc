"""Running each item of a batch by itself, and with and without padding."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Check, EngineError, Iteration, Need, Result, Run, UsageError
from lar.inputs.trial import try_inputs
from lar.judging import Judge, OutputFigures
from lar.judging.gates import spell_gates
from lar.tensors import Value
from lar_plugins.checks.batch import batches, failure
from lar_plugins.checks.batch.batches import Batch, TokenMask
from lar_plugins.checks.batch.failure import Dependence
from lar_plugins.checks.batch.layout import Setting, nearest_parts
from lar_plugins.checks.batch.result import CHECK, TITLE, describe

Outputs = Mapping[str, Value]

NO_BATCH = "The model takes one item at a time, and has no mask."


class BatchCheck(Check):
    name, title = CHECK, TITLE
    flavours = ("mdl",)
    executor_needs = (Need.WHOLE_GRAPH,)

    def __init__(self) -> None:
        self._items = 0
        self._effects: dict[str, dict[str, Any]] = {}
        """For each kind of trial, their number and the worst of their effects."""
        self._cause: str | None = None

    def prepare(self, run: Run) -> None:
        if run.model.mode_flag:
            raise UsageError(f"--{CHECK} checks the model as exported, so it excludes {run.model.mode_flag}")
        if not run.inputs.maker:
            raise UsageError(f"--{CHECK} generates neighbours for an item, so it excludes --strict")
        self._run, self._maker = run, run.inputs.maker
        # It spares no cache, as the same model must fill that alike for an item in any company.
        self._judge = Judge(run.gates, run.tolerance)
        self._dim, self._axes = batches.batch_axes(run, self._maker)
        self._has_free_batch = any(dim.is_batch for dim in self._maker.dims)
        gates = self._judge.gates
        self._rule = " ".join(spell_gates(gates.bounds)) or str(run.tolerance)
        self._outputs = [port.name for port in run.model.visible.outputs if not gates.ignores(port.name)]

    def check(self, run: Run, iteration: Iteration) -> None:
        batch, outputs = self._choose_batch(iteration)
        self._items += batch.size
        found = next(self._vary_company(batch, outputs), None) or next(self._vary_padding(batch), None)
        if not self.rounds.expects_more:
            run.model.release()  # The timed session starts cold.
        if found:
            self._cause = self._cause or found.cause
            run.add_finding(failure.describe(run, found, iteration.index, self._rule))
        elif not self._effects:
            gaps = [finding.message for finding in run.findings if finding.check == CHECK]
            raise UsageError(f"--{CHECK} finds nothing that it can check", *(gaps or [NO_BATCH]))

    def lar_save_state(self) -> Mapping[str, Any]:
        counts = {"sets": self.sets_checked, "items": self._items}
        return {f"--{CHECK} {self._rule}": {**counts, "effects": dict(self._effects), "cause": self._cause}}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        state = states[f"--{CHECK} {self._rule}"]
        self.sets_checked, self._items = state["sets"], state["items"]
        self._effects, self._cause = state["effects"], state["cause"]

    def result(self, run: Run) -> Result | None:
        if not self._effects:
            return None
        coverage = self.coverage(run)
        data = {
            "passed": not self._cause,
            "cause": self._cause,
            "rule": self._rule,
            "coverage": coverage.as_json(),
            "batch_dim": self._dim,
            "items": self._items,
            "effects": self._effects,
        }
        return describe(data, coverage)

    def _choose_batch(self, iteration: Iteration) -> tuple[Batch, Outputs]:
        """Return the iteration's inputs, in company that the model accepts, and their outputs."""
        run, own = self._run, Batch(iteration.inputs, self._axes)
        has_origin = any(name in run.inputs.origins for name in own.axes or own.inputs)
        if not (has_origin or run.inputs.carried):
            choices = batches.generated_batches(self._maker, own.axes)
        elif own.axes and own.size == 1 and self._has_free_batch:
            choices = iter([batches.with_neighbours(self._maker, own)])
        else:
            choices = iter([])
        for batch in choices:
            if (outputs := self._attempt(batch.inputs)) is not None:
                return batch, outputs
        return own, run.model.outputs_for(own.inputs)

    def _vary_company(self, batch: Batch, outputs: Outputs) -> Iterator[Dependence]:
        size, shapes = batch.size, [port.shape or () for port in self._run.model.visible.inputs]
        if size == 1:
            if self._has_free_batch:
                self._leave_out(f"neighbours, as the model fails on more than one item along {self._dim}")
            elif any(len(shape) > 1 and shape[0] != 1 for shape in shapes):
                self._leave_out("neighbours, as no dimension is a batch; for a fixed one, give --batch_size")
            return
        for item in range(size):
            among, alone = Setting(batch.inputs, size, [item]), batch.of([item], 0)
            if (by_itself := self._attempt(alone.inputs)) is None:
                alone = batch.of([item] * size, item)
                by_itself = self._run.model.outputs_for(alone.inputs)
            found = self._compare("neighbours", item, (alone, among), by_itself, outputs)
            if found or alone.count > 1:
                yield from self._among_copies(batch, item, alone, by_itself)
            if found:
                yield found

    def _among_copies(self, batch: Batch, item: int, alone: Setting, own: Outputs) -> Iterator[Dependence]:
        """Yield the ways in which an item depends on a batch of its own copies.

        Where all items are the same, only the place and the size of the batch are left to matter.
        """
        first, is_single = batch.of([item] * batch.size, 0), alone.count == 1
        outputs = self._run.model.outputs_for(first.inputs) if is_single else own
        for place in range(1, first.count):
            settings = first, first._replace(places=[place])
            if found := self._compare("place", item, settings, outputs, outputs):
                yield found
        if is_single and (found := self._compare("size", item, (alone, first), own, outputs)):
            yield found

    def _vary_padding(self, batch: Batch) -> Iterator[Dependence]:
        for mask in batches.find_masks(self._run.model.visible.inputs, batch, self._maker.cache_dims[1]):
            if isinstance(mask, str):
                self._leave_out(f"the padding that {mask} marks, as it is not a mask of an input's tokens")
                continue
            for item in range(batch.size):
                lone = batch.of([item], 0).inputs
                if self._dim and not self._has_free_batch:
                    lone = batch.of([item] * batch.size, 0).inputs
                if found := self._pad(mask, item, lone):
                    yield found

    def _pad(self, mask: TokenMask, item: int, inputs: Mapping[str, Value]) -> Dependence | None:
        """Return an item's dependence on its padding. If it has none, its last tokens are masked."""
        places, whole = mask.real_places(inputs), mask.padded(inputs, []).count
        if places is None:
            self._leave_out(f"the padding that {mask.name} marks, as it has other values than 0 and 1")
            return None
        if len(places) in (0, whole):
            places = list(range(whole - max(1, whole // 3)))
        padded = mask.padded(inputs, places)
        if (outputs := self._attempt(padded.inputs)) is not None:
            for other in mask.cut(padded), mask.refilled(padded):
                if (expected := self._attempt(other.inputs)) is not None:
                    return self._compare("padding", item, (other, padded), expected, outputs)
        self._leave_out(f"the padding that {mask.name} marks, as the model fails on it")
        return None

    def _compare(
        self, cause: str, item: int, settings: tuple[Setting, Setting], expected: Outputs, actual: Outputs
    ) -> Dependence | None:
        """Note the effect of one trial, and return it if it fails. A gate has to hold for each item."""
        judge, measured = self._judge, {}
        for name in self._outputs:
            parts = nearest_parts(expected[name], actual[name], settings, judge.tolerance)
            if parts and not (parts.is_whole and cause != "padding"):
                measured[name] = judge.measure(parts.expected, parts.actual)
            elif not (parts and parts.discrepancy.passed):
                self._leave_out(f"the output {name}, in which it cannot tell the items apart")
        failing = [name for name, figures in measured.items() if not judge.admits(name, figures)]
        if not measured:
            return None
        worst = min(failing or measured, key=lambda name: _snr_db(measured[name]))
        effect, snr_db = measured[worst].discrepancy, _snr_db(measured[worst])
        known = self._effects.get(kind := "padding" if cause == "padding" else "neighbours", {"trials": 0})
        if not known["trials"] or snr_db < float(known["snr_db"]):
            known = known | {"output": worst, "max_abs_error": effect.max_abs, "snr_db": snr_db}
        self._effects[kind] = known | {"trials": known["trials"] + 1}
        return Dependence(cause, item, worst, effect, snr_db, settings) if failing else None

    def _attempt(self, inputs: Mapping[str, Value]) -> Outputs | None:
        outputs = try_inputs(self._run, self._run.model, inputs)
        return None if isinstance(outputs, EngineError) else outputs

    def _leave_out(self, what: str) -> None:
        self._run.warn_of_gap(CHECK, f"--{CHECK} leaves out {what}")


def _snr_db(figures: OutputFigures) -> float:
    """Return the SNR that --min_snr bounds, which leaves masks out. Labels have only the plain one."""
    return figures.discrepancy.snr_db if figures.snr_db is None else figures.snr_db
