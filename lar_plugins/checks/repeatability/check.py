"""Repeating each segment of the graph on the first run's values."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from lar import EngineError, Iteration, Need, Result, Run, StatefulCheck, UsageError, Verdict, text
from lar.graph import Tensor, Walk
from lar.judging import computed_on
from lar.results import Coverage
from lar.tensors import Value
from lar_plugins.checks.repeatability.bits import find_change
from lar_plugins.checks.repeatability.failure import CHECK, Difference, describe_difference

TITLE = "Repeatability"
SHARES = 2
"""The first run's tensors are held beside those of a repeat."""


class RepeatabilityCheck(StatefulCheck):
    name, title = CHECK, TITLE
    flavours = ("mdl", "generation")
    executor_needs = (Need.WHOLE_GRAPH,)
    state_name = f"--{CHECK}"

    def __init__(self, repeats: int, start: int) -> None:
        self._repeats, self._start = repeats, start
        self.clear()

    def clear(self) -> None:
        self._compared: set[Tensor] = set()
        self._failures = 0

    def prepare(self, run: Run) -> None:
        self._model = run.graph_model
        tensors = [tensor for tensor in run.graph_model.graph.tensors.values() if tensor.kind == "computed"]
        if self._start and self._start >= len(tensors):
            raise UsageError(
                f"--{CHECK}: there is no tensor number {self._start}; the model has {len(tensors):,}"
            )
        parts = (tensors[self._start :], tensors[: self._start])
        self._walks = [run.graph_model.walk(part, shares=SHARES) for part in parts if part]
        self._skipped = [(tensor.label, why) for walk in self._walks for tensor, why in walk.skipped.items()]
        run.warn_of_skipped(CHECK, self._skipped)

    def state(self) -> dict[str, Any]:
        return {"compared": sorted(tensor.key for tensor in self._compared), "failures": self._failures}

    def merge(self, state: Mapping[str, Any]) -> None:
        self._compared.update(filter(None, map(self._model.graph.tensors.get, state["compared"])))
        self._failures += state["failures"]

    def result(self, run: Run) -> Result | None:
        if not self.sets_checked:
            return None
        tensors = [tensor for walk in self._walks for tensor in walk.tensors]
        is_whole, coverage = not (self._failures or run.interrupted), self.coverage(run)
        data = {
            "passed": is_whole,
            "coverage": coverage.as_json(),
            **computed_on.as_json([self._model.graph]),
            "repeats": self._repeats,
            "sets": self.sets_checked,
            "budget_bytes": int(run.engine.tensor_budget),
            "checked": len(self._compared.intersection(tensors)),
            "skipped": [label for label, _ in self._skipped],
            "not_run": [tensor.label for tensor in tensors if is_whole and tensor not in self._compared],
        }
        return describe(data, coverage, has_failed=bool(self._failures))

    def check(self, run: Run, iteration: Iteration) -> None:
        searches = (self._search(run, walk, iteration) for walk in self._walks)
        difference = next(filter(None, searches), None)
        # What really runs has other kernels, and reuses memory. Its outputs must repeat too.
        whole = None if difference else self._repeat_whole_runs(iteration)
        if whole:
            with suppress(EngineError):  # A compiling provider cannot save its graph.
                graph = self._model.optimized_graph
                computed = (tensor for tensor in graph.tensors.values() if tensor.kind == "computed")
                made = [tensor for tensor in computed if tensor.origin and tensor.origin.producer]
                difference = self._search(run, self._model.walk(made, graph, shares=SHARES), iteration)
        if found := difference or whole:
            self._failures += 1
            run.add_finding(describe_difference(run, found, iteration, self._repeats, found is whole))
        computed_on.warn_of_displaced(run, CHECK, [self._model.graph])

    def _search(self, run: Run, walk: Walk, iteration: Iteration) -> Difference | None:
        with run.console.progress("repeating", len(walk.tensors)) as advance:
            seen: set[Tensor] = set()
            for step in walk.steps(iteration, keep=self.rounds.expects_more):
                self._compared.update(step.values)
                if difference := self._repeat(step.values, step.again, step.trips):
                    return difference
                for _ in step.values.keys() - seen:
                    advance()
                seen.update(step.values)
        return None

    def _repeat_whole_runs(self, iteration: Iteration) -> Difference | None:
        def again() -> dict[Tensor, Value]:
            values = self._model.outputs_for(iteration.inputs)
            return {t: values[t.key] for t in self._model.graph.main.outputs if t.producer}

        return self._repeat(again(), again, ())

    def _repeat(
        self, truth: Mapping[Tensor, Value], again: Callable[[], dict[Tensor, Value]], trips: tuple[int, ...]
    ) -> Difference | None:
        """Return the difference in the earliest tensor that shows one in any repeat."""
        suspects, difference = [tensor for tensor in truth if not tensor.has_unset_rows], None
        for repeat in range(1, self._repeats + 1):
            later = again()
            for position, tensor in enumerate(suspects):
                if tensor in later and (change := find_change(truth[tensor], later.pop(tensor))):
                    difference = Difference(tensor, trips, repeat, change)
                    del suspects[position:]
                    break
            later.clear()
            if not suspects:
                break
        return difference


def describe(data: Mapping[str, Any], coverage: Coverage, *, has_failed: bool = False) -> Result:
    """Return the Result of the check's data in the report."""
    repeats = text.count(data["repeats"], "repeat")
    if data["sets"] > 1:
        repeats += f" of {data['sets']:,} input sets"
    tensors = text.count(data["checked"], "tensor")
    summary = f"{tensors} compared in {repeats}, {len(data['skipped']):,} skipped"
    if data["not_run"]:
        summary += f", {len(data['not_run']):,} in subgraphs that did not run"
    verdict = Verdict.PASSED if data["passed"] else Verdict.FAILED if has_failed else Verdict.STOPPED
    remarks = computed_on.paragraphs(data)
    return Result(CHECK, TITLE, summary, remarks, verdict=verdict, coverage=coverage, data=data, rank=44)
