"""The assertions, stage by stage."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from lar import Finding, GraphModel, Iteration, Option, Rounds, Run, UsageError, text
from lar.context.coverage import measure_coverage
from lar.experiment.shortcuts import explain_shortcut
from lar.graph import modules
from lar.judging import computed_on
from lar.judging.float16 import warn_if_flattered
from lar.judging.keys import COMPARES_VALUES
from lar.judging.outputs import OutputJudge
from lar.tensors import Discrepancy, Value, named_paths
from lar_plugins.checks.expect import shapes
from lar_plugins.checks.expect.items import ExpectedFeed
from lar_plugins.checks.expect.stored import (
    ExpectedSet,
    module_names,
    read_expected,
    reading,
    tensors_by_name,
)
from lar_plugins.checks.expect.summary import render, shapes_verdict

if TYPE_CHECKING:
    from lar.graph import Tensor, Walk
    from lar_plugins.checks.expect.modules import ExpectedModules

SHOWN = 3
"""Findings of one input set."""


class TensorVerdict(NamedTuple):
    name: str
    trips: tuple[int, ...]
    discrepancy: Discrepancy


class Assertions(Option):
    def __init__(self) -> None:
        self._rounds = Rounds()
        self._sets: list[ExpectedSet] = []
        self._feed: ExpectedFeed | None = None
        self._names: list[str] = []
        """The tensors that have values and are judged."""
        self._tensors: dict[str, Tensor] = {}
        self._walk: Walk | None = None
        self._modules: ExpectedModules | None = None
        self._module_names: list[str] = []
        self._totals: dict[str, Discrepancy] = {}
        self._checked = self._sets_checked = self._wrong_shapes = 0

    def lar_configure(self, run: Run) -> None:
        run.plugins.checks_outputs = True
        run.stash[COMPARES_VALUES] |= bool(run.flags["expect"])

    def lar_before_load(self, run: Run) -> None:
        self._judge = OutputJudge(run, "expect")
        for path in named_paths(run.flags["expect"]):
            run.protect(path)

    def lar_before_compile(self, run: Run) -> None:
        self._shapes = shapes.read_shapes(run)
        self._outputs = [port.name for port in run.model.visible.outputs]
        if not run.flags["expect"]:
            return
        warn_if_flattered(run, run.model)
        self._tensors, gates = tensors_by_name(run), self._judge.gates
        if run.feed:
            with reading(run, self._tensors) as reader:
                self._feed = ExpectedFeed(run, reader)
            given = list(self._feed.names)
        elif run.inputs.carried.keys() - run.model.internal:
            raise UsageError(
                "--expect needs values for each iteration of --state, and takes those only beside a feed",
                "Keep the outputs with --output_folder, and read them with lar.read_outputs.",
            )
        else:
            self._module_names = module_names(run, self._tensors)
            self._sets = read_expected(run, self._tensors, self._module_names)
            given = list(dict.fromkeys(name for values in self._sets for name in values))
        wanted = (name for name in given if name in self._outputs or not gates.outputs_only)
        self._names = [name for name in wanted if not gates.ignores(name)]
        self._ignored = sorted(set(given).difference(self._names))
        if given and not self._names:
            raise UsageError(
                "--expect: --outputs_only or --compare_ignore leaves none of its values to check"
            )
        if set(self._names).intersection(self._module_names):
            from lar_plugins.checks.expect.modules import ExpectedModules

            self._modules = ExpectedModules(run, gates)
        names = set(self._names).difference(self._outputs, self._module_names)
        if names and isinstance(run.model, GraphModel):
            inner = {self._tensors[name] for name in names}
            self._walk = run.model.walk([t for t in run.model.graph.tensors.values() if t in inner])
            run.warn_of_skipped("expect", self._walk.skipped.items())

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        for due in self._rounds.due(run, iteration):
            outputs = due.outputs or run.model.outputs_for(due.inputs)
            findings = list(shapes.check_shapes(self._shapes, outputs, due.index, _which(run, due.index)))
            self._wrong_shapes += len(findings)
            # In training, fixed values are those of one pass: each later step has other weights.
            is_first_pass = due is iteration and due.index < len(self._sets)
            if self._feed or (self._sets and (not run.inputs.carried or is_first_pass)):
                self._sets_checked += 1
                findings += self._check_values(run, due, outputs)
            for number, finding in enumerate(findings):
                run.add_finding(finding, show=number < SHOWN)
            if (more := len(findings) - SHOWN) > 0:
                run.console.show(f"{more:,} more failed in iteration {due.index}; --report lists all")
            self._checked += 1

    def lar_save_state(self, run: Run) -> Mapping[str, Any]:
        # Fixed inputs are checked again after a checkpoint.
        states: dict[str, Any] = {}
        if run.feed or run.inputs.carried:
            states["--output_shape"] = [self._checked, self._wrong_shapes]
        if self._feed:
            totals = {name: total.state() for name, total in self._totals.items()}
            sums = {"totals": totals, "sets": self._sets_checked, "outputs": self._judge.state()}
            states[self._state_name(run)] = sums
        return states

    def lar_restore_state(self, run: Run, states: Mapping[str, Any]) -> None:
        self._checked = self._wrong_shapes = 0
        if self._feed:
            self._totals, self._sets_checked, self._judge = {}, 0, OutputJudge(run, "expect")
        self.lar_merge_state(run, states)

    def lar_merge_state(self, run: Run, states: Mapping[str, Any]) -> None:
        checked, wrong = states.get("--output_shape", (0, 0))
        self._checked, self._wrong_shapes = self._checked + checked, self._wrong_shapes + wrong
        if self._feed:
            state = states[self._state_name(run)]
            for name, sums in state["totals"].items():
                self._add(run, name, Discrepancy(run.tolerance, **sums))
            self._sets_checked += state["sets"]
            self._judge.merge(state["outputs"])

    def lar_after_run(self, run: Run) -> None:
        if self._sets or self._feed:
            outputs = self._judge.conclude("the expected values")
            inner = [total for name, total in self._totals.items() if name not in self._outputs]
            if self._modules and self._sets_checked:
                self._modules.conclude(run, has_other_values=bool(self._totals))
                inner += self._modules.comparison.totals.values()
            is_sound = all(total.passed for total in inner) and all(output["passed"] for output in outputs)
            is_sound &= not (self._modules and self._modules.comparison.has_failed)
            matched = self._modules.comparison.totals if self._modules else {}
            totals = {tensor.name: total for tensor, total in matched.items()} | self._totals
            coverage = measure_coverage(run, "expect", self._sets_checked)
            run.report["expect"] = section = {
                **run.tolerance.as_json(),
                "gates": self._judge.gates.bounds,
                "outputs_only": not inner,
                "passed": bool(self._sets_checked) and is_sound,
                "coverage": coverage.as_json(),
                "sets": run.inputs.reader.iterations if run.inputs.reader else len(run.inputs.sets),
                "sets_checked": self._sets_checked,
                "outputs": outputs,
                **computed_on.as_json([run.graph_model.graph] if self._walk else []),
                **(self._modules.comparison.as_json() if self._modules else {}),
                "tensors": [{"name": name, **total.as_json()} for name, total in totals.items()],
                "outputs_not_checked": [name for name in self._outputs if name not in totals],
                "ignored": self._ignored,
            }
            run.console.show(*render(section, str(run.tolerance), coverage))
        if run.flags["output_shape"] and self._checked:
            coverage = measure_coverage(run, "output_shape", self._checked)
            run.report["output_shape"] = {
                "checked": len(self._shapes),
                "passed": not self._wrong_shapes,
                "coverage": coverage.as_json(),
            }
            run.console.show(shapes_verdict(run.report["output_shape"], coverage))

    def _state_name(self, run: Run) -> str:
        """What was checked against other values, or by another rule, does not count after a resume."""
        assert self._feed
        return f"--expect (values {self._feed.fingerprint[:8]}) {run.tolerance}{self._judge.gates.scope}"

    def _add(self, run: Run, name: str, discrepancy: Discrepancy) -> None:
        self._totals.setdefault(name, Discrepancy(run.tolerance)).merge(discrepancy)

    def _check_values(self, run: Run, iteration: Iteration, outputs: Mapping[str, Value]) -> list[Finding]:
        given = (
            self._feed.at(iteration.index) if self._feed else self._sets[iteration.index % len(self._sets)]
        )
        expected = {name: given[name] for name in self._names if name in given}
        in_a_module = None
        if self._modules:
            stored = {name: expected.pop(name) for name in self._module_names if name in expected}
            ends = {
                name: expected[name].value((), outputs[name]) for name in self._outputs if name in expected
            }
            in_a_module = self._modules.check(iteration, stored, ends, keep=self._rounds.expects_more)
        first_failures: dict[str, TensorVerdict] = {}
        for verdict in self._judge_inner(run, iteration, expected):
            self._add(run, verdict.name, verdict.discrepancy)
            if not verdict.discrepancy.passed:
                first_failures.setdefault(verdict.name, verdict)
        for name in filter(expected.__contains__, self._outputs):
            actual = outputs[name]
            discrepancy, has_failed = self._judge.add(
                name, expected[name].value((), actual), actual, iteration.index
            )
            self._add(run, name, discrepancy)
            if has_failed:
                first_failures[name] = TensorVerdict(name, (), discrepancy)
        if in_a_module:
            return [in_a_module]
        findings = [self._describe(run, verdict, iteration.index) for verdict in first_failures.values()]
        if findings and not any(
            found.check == "expect" and found.severity == "error" for found in run.findings
        ):
            ends = {
                name: expected[name].value((), outputs[name]) for name in self._outputs if name in expected
            }
            notes = explain_shortcut(run, run.model, iteration.inputs, ends, "provider_option")
            findings[0] = replace(findings[0], details=[*findings[0].details, *notes])
        return findings

    def _judge_inner(self, run: Run, iteration: Iteration, expected: ExpectedSet) -> Iterator[TensorVerdict]:
        """Yield the verdicts on inner tensors, in order of execution.

        A value without trips, for a tensor in a loop, is that of its last trip.
        """
        if self._walk is None:
            return
        reachable = set(self._walk.tensors)
        names = {
            t: name
            for name in expected
            if name not in self._outputs and (t := self._tensors[name]) in reachable
        }
        unseen = {(name, trips): None for name in names.values() for trips in expected[name].sources}
        verdicts = {}
        for tensor, trips, value in self._walk.fetch(iteration, keep=self._rounds.expects_more):
            if name := names.get(tensor):
                stored = trips if trips in expected[name].sources else ()
                if stored in expected[name].sources:
                    discrepancy = Discrepancy(run.tolerance).add(expected[name].value(stored, value), value)
                    verdicts[name, stored] = TensorVerdict(name, trips, discrepancy)
                    unseen.pop((name, stored), None)
        computed_on.warn_of_displaced(run, "expect", [run.graph_model.graph])
        yield from verdicts.values()
        for name, trips in unseen:
            yield TensorVerdict(
                name,
                trips,
                Discrepancy(run.tolerance, mismatch="it was not computed, as its branch or trip did not run"),
            )

    def _describe(self, run: Run, verdict: TensorVerdict, iteration: int) -> Finding:
        name, trips, discrepancy = verdict
        tensor = self._tensors.get(name)
        node = tensor and tensor.producer
        which = _which(run, iteration)
        rows = [("node", f"{node.name} ({node.op_type}), {which}") if node else ("at", which)]
        rows += modules.rows(node.module if node else None)
        rows += text.labelled("in", tensor.place(trips) if tensor else ())
        details = text.table([*rows, *discrepancy.rows("expected")], indent=0)
        if run.model.visible.inputs and not run.inputs.origins:
            details.append("The inputs were generated. Give those that the values are from with --input.")
        if isinstance(run.model, GraphModel) and run.model.graph.is_random:
            details.append("The model has random operators. --check_var_value names the first.")
        return Finding(
            "expect",
            "error",
            f"{name} is not as expected",
            tensor.name if tensor else name,
            node.name if node else None,
            node.op_type if node else None,
            iteration,
            details,
            {"trips": trips, **discrepancy.evidence()},
        )


def _which(run: Run, iteration: int) -> str:
    sets = len(run.inputs.sets)
    return f"input set {iteration % sets}" if sets > 1 else f"iteration {iteration}"
