"""--expect: holding outputs and inner tensors to stored values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from lar import Finding, GraphModel, Iteration, Result, Run, StatefulCheck, UsageError, text
from lar.comparison.jitter import Jitter
from lar.comparison.ties import with_ties_in_order
from lar.experiment.shortcuts import explain_shortcut
from lar.graph import modules
from lar.inputs.choice import CHOICE
from lar.judging import computed_on, conclude, error_at, items_of, judge_for
from lar.judging.places import output_rows
from lar.judging.rounding import for_whole_models
from lar.results.findings import first_error
from lar.tensors import Discrepancy, Tolerance, Value, named_paths
from lar.tensors.expected import is_shape_only
from lar_plugins.checks.expect import stored
from lar_plugins.checks.expect.items import ExpectedFeed
from lar_plugins.checks.expect.result import CHECK, TITLE, add_findings, describe, spell_iteration
from lar_plugins.checks.expect.stored import ExpectedSet

if TYPE_CHECKING:
    from lar.graph import Node, Tensor, Walk
    from lar_plugins.checks.expect.modules import ExpectedModules

WIDENED = (
    "The CPU's float32 gives the expected values, but float16 as a device stores it does not; try --range."
)
HOW_TO_FIND_THE_NODE = (
    "Outputs alone cannot show which node is at fault. To find it, --compare with a model that is right,",
    "or give --expect the inner tensors that --bin_io_dump saves from one.",
)


class Compared(NamedTuple):
    name: str
    trips: tuple[int, ...]
    discrepancy: Discrepancy


class ExpectCheck(StatefulCheck):
    name, title = CHECK, TITLE
    sees_outputs = True

    def __init__(self) -> None:
        self._sets: list[ExpectedSet] = []
        self._feed: ExpectedFeed | None = None
        self._walk: Walk | None = None
        self._modules: ExpectedModules | None = None
        self._module_names: list[str] = []
        self._inner: dict[str, Discrepancy] = {}
        """The totals of the inner tensors. The judge has those of the outputs."""

    def lar_before_load(self, run: Run) -> None:
        # Values that were stored for generated inputs are those of a plain run.
        run.stash[CHOICE] = run.stash[CHOICE] or {}
        for path in named_paths(run.flags[CHECK]):
            run.protect(path)

    def prepare(self, run: Run) -> None:
        self._tensors = stored.tensors_by_name(run)
        self._outputs = [port.name for port in run.model.visible.outputs]
        given = self._read(run)
        self._judge = judge_for(run, given)
        gates, self._jitter = self._judge.gates, Jitter(run.model, self._judge.tolerance)
        wanted = (name for name in given if name in self._outputs or not gates.outputs_only)
        self._names = [name for name in wanted if not gates.ignores(name)]
        self._ignored = sorted(set(given).difference(self._names))
        if given and not self._names:
            raise UsageError(
                "--expect: --outputs_only or --compare_ignore leaves none of its values to check"
            )
        if set(self._names).intersection(self._module_names):
            from lar_plugins.checks.expect.modules import ExpectedModules

            self._modules = ExpectedModules(run)
        if names := set(self._names).difference(self._outputs, self._module_names):
            inner, model = {self._tensors[name] for name in names}, run.graph_model
            self._walk = model.walk([tensor for tensor in model.graph.tensors.values() if tensor in inner])
            run.warn_of_skipped(CHECK, self._walk.skipped.items())

    def check(self, run: Run, iteration: Iteration) -> None:
        if self._feed:
            given = self._feed.at(iteration.index)
        elif run.inputs.carried and iteration.index >= min(len(self._sets), run.iterations):
            # In training, fixed values are those of one pass: each later step has other weights.
            self.sets_checked -= 1
            return
        else:
            given = self._sets[iteration.index % len(self._sets)]
        expected = {name: given[name] for name in self._names if name in given}
        add_findings(run, self._compare(run, iteration, expected), iteration.index)

    def state(self) -> dict[str, Any]:
        totals = {name: total.state() for name, total in self._inner.items()}
        return {"totals": totals, "outputs": self._judge.state()}

    def clear(self) -> None:
        self._inner.clear()
        self._judge.clear()

    def merge(self, state: Mapping[str, Any]) -> None:
        for name, sums in state["totals"].items():
            if name not in self._outputs:
                self._add_inner(name, Discrepancy(self._judge.tolerance, **sums))
        self._judge.merge(state["outputs"])

    def result(self, run: Run) -> Result:
        outputs = conclude(run, CHECK, self._judge, "the expected values", is_required=self.is_required)
        inner = self._inner
        by_module: Mapping[str, Any] = {}
        if self._modules:
            if self.sets_checked:
                self._modules.conclude(run, has_other_values=bool(outputs or inner))
            inner = {tensor.name: total for tensor, total in self._modules.totals.items()} | inner
            by_module = self._modules.as_json()
        totals = inner | {name: total.discrepancy for name, total in self._judge.totals.items()}
        is_sound = all(total.passed for total in inner.values()) and all(entry["passed"] for entry in outputs)
        is_sound = is_sound and not first_error(run.findings, CHECK)
        coverage = self.coverage(run)
        data = {
            **run.tolerance.as_json(),
            "gates": self._judge.gates.bounds,
            "outputs_only": not inner,
            "passed": bool(self.sets_checked) and is_sound and by_module.get("modules_passed", True),
            "coverage": coverage.as_json(),
            "sets": run.inputs.reader.iterations if run.inputs.reader else len(run.inputs.sets),
            "sets_checked": self.sets_checked,
            "outputs": outputs,
            "task": self._judge.task_entry(),
            **computed_on.as_json([run.graph_model.graph] if self._walk else []),
            **by_module,
            "tensors": [{"name": name, **total.as_json()} for name, total in totals.items()],
            "outputs_not_checked": [name for name in self._outputs if name not in totals],
            "ignored": self._ignored,
        }
        return describe(data, coverage, is_interrupted=run.interrupted)

    @property
    def state_name(self) -> str:
        """The values and the rule. Fixed inputs have no state, as they are checked again after a resume."""
        if not self._feed:
            return ""
        rule = f"{self._judge.tolerance}{self._judge.gates.scope}"
        return f"--expect (values {self._feed.fingerprint[:8]}) {rule}"

    def _read(self, run: Run) -> list[str]:
        """Open the values, and return the names that they are for."""
        if run.feed:
            with stored.reading(run, self._tensors) as reader:
                self._feed = ExpectedFeed(run, reader)
            return list(self._feed.names)
        if run.inputs.carried.keys() - run.model.internal:
            raise UsageError(
                "--expect needs values for each iteration of --state, and takes those only beside a feed",
                "Keep the outputs with --output_folder, and read them with lar.read_outputs.",
            )
        self._module_names = stored.module_names(run, self._tensors)
        self._sets = stored.read_expected(run, self._tensors, self._module_names)
        return list(dict.fromkeys(name for values in self._sets for name in values))

    def _add_inner(self, name: str, discrepancy: Discrepancy) -> None:
        self._inner.setdefault(name, Discrepancy(self._judge.tolerance)).merge(discrepancy)

    def _compare(self, run: Run, iteration: Iteration, expected: ExpectedSet) -> list[Finding]:
        """Take in one input set, and return a finding for each tensor that fails at once."""
        outputs = iteration.outputs or run.model.outputs_for(iteration.inputs)
        given = [name for name in self._outputs if name in expected]
        ends = {name: expected.pop(name).value((), outputs[name]) for name in given}
        in_a_module = None
        if self._modules:
            of_modules = {name: expected.pop(name) for name in self._module_names if name in expected}
            in_a_module = self._modules.check(iteration, of_modules, ends, keep=self.rounds.expects_more)
        failures: dict[str, Compared] = {}
        for compared in self._compare_inner(run, self._walk, iteration, expected) if self._walk else ():
            self._add_inner(compared.name, compared.discrepancy)
            if not compared.discrepancy.passed:
                failures.setdefault(compared.name, compared)
        outputs, remarks = self._as_recorded(run, iteration, ends, outputs)
        items, pairs = items_of(run, iteration.index), {name: (ends[name], outputs[name]) for name in ends}
        if not any(map(is_shape_only, ends.values())):
            pairs = self._judge.add_task(iteration.inputs, pairs, items)
        is_gated = bool(self._judge.gates.bounds)
        for name, pair in with_ties_in_order(run.model, pairs, self._judge.tolerance).items():
            is_rounding = not (is_gated or failures) and self._jitter.excuses(iteration.inputs, name, *pair)
            figures, has_failed = self._judge.add(name, *pair, items, is_rounding=is_rounding)
            if has_failed:
                failures[name] = Compared(name, (), figures.discrepancy)
        if not self.rounds.expects_more:
            self._jitter.release()
        if in_a_module:
            return [in_a_module]
        findings = [self._describe(run, compared, iteration.index) for compared in failures.values()]
        if findings and not first_error(run.findings, CHECK):
            notes = explain_shortcut(run, run.model, iteration.inputs, ends, "provider_option")
            findings[0] = replace(findings[0], details=[*findings[0].details, *notes, *remarks])
        return findings

    def _as_recorded(
        self, run: Run, iteration: Iteration, expected: Mapping[str, Value], outputs: dict[str, Value]
    ) -> tuple[dict[str, Value], list[str]]:
        """Return the outputs to judge, and any remarks on a failure.

        Values from a plain run on the CPU had float16 computed in float32. They stand if storing it as a
        device does makes no more of a difference than rounding.
        """

        def agree(tolerance: Tolerance, one: Value, other: Value) -> bool:
            return Discrepancy(tolerance).add(one, other).passed

        names = expected if run.model.widens_float16 else ()
        if not (
            missed := [name for name in names if not agree(run.tolerance, expected[name], outputs[name])]
        ):
            return outputs, []
        timed, rounding = (
            run.model.timed_outputs_for(iteration.inputs),
            for_whole_models(Tolerance(), [run.model]),
        )
        recorded = [name for name in missed if agree(run.tolerance, expected[name], timed[name])]
        alike = {name: timed[name] for name in recorded if agree(rounding, timed[name], outputs[name])}
        return outputs | alike, [WIDENED] if len(alike) < len(recorded) else []

    def _compare_inner(
        self, run: Run, walk: Walk, iteration: Iteration, expected: ExpectedSet
    ) -> Iterator[Compared]:
        """Yield the comparisons of inner tensors, in order of execution.

        A value without trips, for a tensor in a loop, is that of its last trip.
        """
        reachable = set(walk.tensors)
        names = {self._tensors[name]: name for name in expected if self._tensors[name] in reachable}
        seen, lacks_outputs = {}, set(self._names).isdisjoint(self._outputs)
        for tensor, trips, value in walk.fetch(iteration, keep=self.rounds.expects_more):
            if name := names.get(tensor):
                key = trips if trips in expected[name].sources else ()
                if key in expected[name].sources:
                    discrepancy = Discrepancy(run.tolerance).add(expected[name].value(key, value), value)
                    if lacks_outputs:
                        self._judge.evidence.add(name, value)
                    seen[name, key] = Compared(name, trips, discrepancy)
        computed_on.warn_of_displaced(run, CHECK, [run.graph_model.graph])
        yield from seen.values()
        missing = "it was not computed, as its branch or trip did not run"
        for name in names.values():
            for key in expected[name].sources:
                if (name, key) not in seen:
                    yield Compared(name, key, Discrepancy(run.tolerance, mismatch=missing))

    def _has_sound_inputs(self, node: Node) -> bool:
        """Return whether all that a node reads is given or as expected, so that a fault must be its own."""
        sound = {self._tensors[name] for name, total in self._inner.items() if total.passed}
        return not node.bodies and all(tensor.kind != "computed" or tensor in sound for tensor in node.needs)

    def _describe(self, run: Run, compared: Compared, iteration: int) -> Finding:
        name, trips, discrepancy = compared
        tensor: Tensor | None = self._tensors.get(name)
        node, which = tensor.producer if tensor else None, spell_iteration(run, iteration)
        if is_unplaced := name in self._outputs and not (node and self._has_sound_inputs(node)):
            node, rows = None, output_rows(run, name, discrepancy, iteration, which)
        else:
            rows = [("node", f"{node.name} ({node.op_type}), {which}") if node else ("at", which)]
            rows += modules.rows(node.module if node else None)
            rows += text.labelled("in", tensor.place(trips) if tensor else ())
        details = text.table([*rows, *discrepancy.rows("expected")], indent=0)
        if is_unplaced and not self._inner:
            details += HOW_TO_FIND_THE_NODE
        if run.model.visible.inputs and not run.inputs.origins:
            details.append("The inputs were generated. Give those that the values are from with --input.")
        if isinstance(run.model, GraphModel) and run.model.graph.is_random:
            details.append("The model has random operators. --check_var_value names the first.")
        message, data = f"{name} is not as expected", {"trips": trips, **discrepancy.evidence()}
        return error_at(CHECK, message, tensor.name if tensor else name, node, iteration, details, data)
