"""Repeating each segment of the graph on the first run's values."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from lar import EngineError, Iteration, Need, Option, Rounds, Run, UsageError
from lar.analysis import computed_on
from lar.analysis.coverage import measure_coverage
from lar.graph import Tensor, Walk
from lar.tensors import Value
from lar_plugins.checks.repeatability.bits import find_change
from lar_plugins.checks.repeatability.failure import CHECK, Difference, describe
from lar_plugins.checks.repeatability.summary import render

SHARES = 2
"""The first run's tensors are held beside those of a repeat."""


class RepeatabilityCheck(Option):
    flavours = ("mdl",)
    executor_needs = (Need.WHOLE_GRAPH,)

    def __init__(self, repeats: int, start: int) -> None:
        self._repeats, self._start = repeats, start
        self._rounds = Rounds()
        self._walks: list[Walk] = []
        self._compared: set[Tensor] = set()
        self._sets = self._failures = 0

    def lar_before_compile(self, run: Run) -> None:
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

    def lar_check_inputs(self, run: Run, iteration: Iteration) -> None:
        for due in self._rounds.due(run, iteration):
            self._sets += 1
            self._check(run, due)
            computed_on.warn_of_displaced(run, CHECK, [self._model.graph])

    def lar_save_state(self) -> Mapping[str, Any]:
        compared = sorted(tensor.key for tensor in self._compared)
        return {f"--{CHECK}": {"compared": compared, "sets": self._sets, "failures": self._failures}}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        self._compared, self._sets, self._failures = set(), 0, 0
        self.lar_merge_state(states)

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        state = states[f"--{CHECK}"]
        self._compared.update(filter(None, map(self._model.graph.tensors.get, state["compared"])))
        self._sets += state["sets"]
        self._failures += state["failures"]

    def lar_after_run(self, run: Run) -> None:
        if not self._sets:
            return
        tensors = [tensor for walk in self._walks for tensor in walk.tensors]
        is_whole = not (self._failures or run.interrupted)
        coverage = measure_coverage(run, CHECK, self._sets)
        run.report[CHECK] = section = {
            "passed": is_whole,
            "coverage": coverage.as_json(),
            **computed_on.as_json([self._model.graph]),
            "repeats": self._repeats,
            "sets": self._sets,
            "budget_bytes": int(run.engine.tensor_budget),
            "checked": len(self._compared.intersection(tensors)),
            "skipped": [label for label, _ in self._skipped],
            "not_run": [tensor.label for tensor in tensors if is_whole and tensor not in self._compared],
        }
        run.console.show(
            *render(section, "FAILED" if self._failures else coverage.passed if is_whole else "stopped")
        )

    def _check(self, run: Run, iteration: Iteration) -> None:
        searches = (self._search(run, walk, iteration) for walk in self._walks)
        difference = next(filter(None, searches), None)
        # What really runs has other kernels, and reuses memory. Its outputs must repeat too.
        whole = None if difference else self._repeat_whole_runs(iteration)
        if whole:
            with suppress(EngineError):  # A compiling provider cannot save its graph.
                graph = self._model.optimized_graph
                made = [
                    t
                    for t in graph.tensors.values()
                    if t.kind == "computed" and t.origin and t.origin.producer
                ]
                difference = self._search(run, self._model.walk(made, graph, shares=SHARES), iteration)
        if found := difference or whole:
            self._failures += 1
            run.add_finding(describe(run, found, iteration, found is whole))

    def _search(self, run: Run, walk: Walk, iteration: Iteration) -> Difference | None:
        with run.console.progress("repeating", len(walk.tensors)) as advance:
            seen: set[Tensor] = set()
            for step in walk.steps(iteration, keep=self._rounds.expects_more):
                self._compared.update(step.values)
                if difference := self._repeat(step.values, step.again, step.trips):
                    return difference
                for _ in step.values.keys() - seen:
                    advance()
                seen.update(step.values)
        return None

    def _repeat_whole_runs(self, iteration: Iteration) -> Difference | None:
        def run_whole(outputs: list[Tensor]) -> dict[Tensor, Value]:
            values = self._model.outputs_for(iteration.inputs)
            return {tensor: values[tensor.key] for tensor in outputs}

        again = partial(run_whole, [tensor for tensor in self._model.graph.main.outputs if tensor.producer])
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
