"""The assertions, stage by stage."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from lar import Finding, GraphModel, Iteration, Option, Rounds, Run, UsageError, text
from lar.tensors import Discrepancy, Value, named_paths
from lar_plugins.checks.expect import shapes
from lar_plugins.checks.expect.stored import ExpectedSet, read_expected, tensors_by_name

if TYPE_CHECKING:
    from lar.graph import Tensor, Walk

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
        self._tensors: dict[str, Tensor] = {}
        self._walk: Walk | None = None
        self._totals: dict[str, Discrepancy] = {}
        self._checked = self._sets_checked = self._wrong_shapes = 0

    def lar_before_load(self, run: Run) -> None:
        for path in named_paths(run.flags["expect"]):
            run.protect(path)

    def lar_before_compile(self, run: Run) -> None:
        self._shapes = shapes.read_shapes(run)
        self._outputs = [port.name for port in run.model.visible.outputs]
        if not run.flags["expect"]:
            return
        if run.feed or run.inputs.carried.keys() - run.model.internal:
            raise UsageError(
                "--expect holds the values for fixed inputs, so it excludes a feed and --state",
                "Keep the outputs with --output_folder, and read them with lar.read_outputs.",
            )
        self._tensors = tensors_by_name(run)
        self._sets = read_expected(run, self._tensors)
        names = {name for values in self._sets for name in values}.difference(self._outputs)
        if names and isinstance(run.model, GraphModel):
            inner = {self._tensors[name] for name in names}
            self._walk = run.model.walk([t for t in run.model.graph.tensors.values() if t in inner])
            run.warn_of_skipped("expect", self._walk.skipped.items())

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        for due in self._rounds.due(run, iteration):
            outputs = due.outputs or run.model.outputs_for(due.inputs)
            findings = list(shapes.check_shapes(self._shapes, outputs, due.index, _which(run, due.index)))
            self._wrong_shapes += len(findings)
            # In training, the values are those of one pass: each later step has other weights.
            if self._sets and (not run.inputs.carried or (due is iteration and due.index < len(self._sets))):
                self._sets_checked += 1
                findings += self._check_values(run, due, outputs)
            for number, finding in enumerate(findings):
                run.add_finding(finding, show=number < SHOWN)
            if (more := len(findings) - SHOWN) > 0:
                run.console.show(f"{more:,} more failed in iteration {due.index}; --report lists all")
            self._checked += 1

    def lar_save_state(self, run: Run) -> Mapping[str, Any]:
        # Fixed inputs are checked again after a checkpoint.
        return (
            {"--output_shape": [self._checked, self._wrong_shapes]} if run.feed or run.inputs.carried else {}
        )

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        self._checked, self._wrong_shapes = states.get("--output_shape", (0, 0))

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        checked, wrong = states["--output_shape"]
        self._checked, self._wrong_shapes = self._checked + checked, self._wrong_shapes + wrong

    def lar_after_run(self, run: Run) -> None:
        sets = len(run.inputs.sets)
        if self._sets:
            run.report["expect"] = section = {
                **run.tolerance.as_json(),
                "passed": bool(self._sets_checked) and all(total.passed for total in self._totals.values()),
                "sets": sets,
                "sets_checked": self._sets_checked,
                "tensors": [{"name": name, **total.as_json()} for name, total in self._totals.items()],
                "outputs_not_checked": [name for name in self._outputs if name not in self._totals],
            }
            run.console.show(*render(section, str(run.tolerance)))
        if run.flags["output_shape"] and self._checked:
            run.report["output_shape"] = {"checked": len(self._shapes), "passed": not self._wrong_shapes}
            verdict = "FAILED" if self._wrong_shapes else "passed"
            run.console.show(f"output_shape: {verdict}, {text.count(len(self._shapes), 'output')} checked")

    def _check_values(self, run: Run, iteration: Iteration, outputs: Mapping[str, Value]) -> list[Finding]:
        expected = self._sets[iteration.index % len(self._sets)]
        verdicts = list(self._judge_inner(run, iteration, expected))
        for name in filter(expected.__contains__, self._outputs):
            actual = outputs[name]
            verdicts.append(
                TensorVerdict(
                    name, (), Discrepancy(run.tolerance).add(expected[name].value((), actual), actual)
                )
            )
        first_failures: dict[str, TensorVerdict] = {}
        for verdict in verdicts:
            self._totals.setdefault(verdict.name, Discrepancy(run.tolerance)).merge(verdict.discrepancy)
            if not verdict.discrepancy.passed:
                first_failures.setdefault(verdict.name, verdict)
        return [self._describe(run, verdict, iteration.index) for verdict in first_failures.values()]

    def _judge_inner(self, run: Run, iteration: Iteration, expected: ExpectedSet) -> Iterator[TensorVerdict]:
        """In order of execution. A value without trips, for a tensor in a loop, is that of its last trip."""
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
        yield from verdicts.values()
        for name, trips in unseen:
            yield TensorVerdict(
                name, trips, Discrepancy(run.tolerance, mismatch="it was not computed: that did not run")
            )

    def _describe(self, run: Run, verdict: TensorVerdict, iteration: int) -> Finding:
        name, trips, discrepancy = verdict
        tensor = self._tensors.get(name)
        node = tensor and tensor.producer
        which = _which(run, iteration)
        rows = [("node", f"{node.name} ({node.op_type}), {which}") if node else ("at", which)]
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


def render(section: Mapping[str, Any], tolerance: str) -> list[str]:
    tensors, checked = section["tensors"], section["sets_checked"]
    if not checked:
        return ["expect: nothing was checked before the run stopped"]
    sets = text.count(section["sets"], "set")
    scope = f"in {sets}" if checked >= section["sets"] else f"in {checked:,} of {sets}"
    counted = text.count(len(tensors), "tensor")
    if section["passed"]:
        largest = max((tensor["max_rel_error"] for tensor in tensors), default=0)
        lines = [f"expect: passed, {counted} {scope}; largest error {largest:.3g} ({tolerance})"]
    else:
        lines = [f"expect: FAILED, {sum(not tensor['passed'] for tensor in tensors):,} of {counted} {scope}"]
    if section["outputs_not_checked"]:
        lines.append(f"  no value was given for {text.listing(section['outputs_not_checked'])}")
    return lines
