"""Repeatability under --check_all: the outputs decide, and the graph is walked only to find a culprit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lar import Finding, Iteration, NotApplicable, Result, Run, text
from lar.experiment.searches import reachable
from lar.graph import Tensor
from lar.judging import Evidence, require_evidence
from lar.tensors import Discrepancy
from lar_plugins.checks.repeatability.bits import find_change
from lar_plugins.checks.repeatability.check import SHARES, RepeatabilityCheck
from lar_plugins.checks.repeatability.failure import CHECK, Difference, describe_difference, random_ancestor

REPEATS = 2


class RepeatedOutputs(RepeatabilityCheck):
    """Lets pass what a random operator reaches, and the rounding of sums that a device adds in any order."""

    state_name = f"--{CHECK} of the outputs"

    def __init__(self) -> None:
        super().__init__(REPEATS, 0)

    def clear(self) -> None:
        super().clear()
        self._evidence = Evidence()

    def state(self) -> dict[str, Any]:
        return super().state() | {"evidence": self._evidence.state()}

    def merge(self, state: Mapping[str, Any]) -> None:
        super().merge(state)
        self._evidence.merge(state["evidence"])

    def prepare(self, run: Run) -> None:
        self._model, self._walks, self._skipped = run.graph_model, [], []
        graph = self._model.graph
        outputs = [tensor for tensor in graph.main.outputs if not tensor.has_unset_rows]
        self._dice = {t: node for t in outputs if graph.is_random and (node := random_ancestor(t))}
        self._outputs = [tensor for tensor in outputs if tensor not in self._dice]
        if dropout := next((node for node in self._dice.values() if node.op_type == "Dropout"), None):
            message = f"{dropout.name} (Dropout) is in training mode"
            advice = "Unless the model is meant to sample, call eval() before exporting."
            run.add_finding(Finding(CHECK, "warning", message, node=dropout.name, details=[advice]))
        if self._dice and not self._outputs:
            node = next(iter(self._dice.values()))
            raise NotApplicable(f"the random operator {node.name} ({node.op_type}) makes each run differ")

    def check(self, run: Run, iteration: Iteration) -> None:
        first = self._model.outputs_for(iteration.inputs)
        self._compared.update(self._outputs)
        self._evidence.add_all({tensor.key: first[tensor.key] for tensor in self._outputs})
        for repeat in range(1, REPEATS + 1):
            again = self._model.outputs_for(iteration.inputs)
            for tensor in self._outputs:
                pair = first[tensor.key], again[tensor.key]
                if (change := find_change(*pair)) and not Discrepancy(run.tolerance).add(*pair).passed:
                    return self._blame(run, iteration, Difference(tensor, (), repeat, change))
        return None

    def result(self, run: Run) -> Result | None:
        if self.sets_checked:
            require_evidence(run, CHECK, self._evidence, is_required=False)
        if not (result := super().result(run)):
            return None
        summary = f"{text.count(len(self._outputs), 'output')} compared in {REPEATS} repeats"
        if self._dice:
            summary += f"; a random operator makes {text.listing([t.label for t in self._dice], 2)} differ"
        return replace(result, summary=summary, data=result.data | {"checked": len(self._outputs)})

    def _blame(self, run: Run, iteration: Iteration, seen: Difference) -> None:
        def before(tensor: Tensor) -> list[Tensor]:
            return list(tensor.producer.needs) if tensor.producer else []

        leading = set(reachable([seen.tensor], before))
        suspects = [t for t in self._model.graph.tensors.values() if t in leading and t.kind == "computed"]
        found = self._search(run, self._model.walk(suspects, shares=SHARES), iteration)
        self._failures += 1
        run.add_finding(describe_difference(run, found or seen, iteration, REPEATS, found is None))
