"""--output_shape: holding outputs to given shapes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lar import Check, Finding, Iteration, Result, Run, UsageError, Verdict, text
from lar.flags import parse_dims, port_pairs
from lar.results import Coverage
from lar.tensors import Port, describe_value
from lar_plugins.checks.expect.result import add_findings, spell_iteration

CHECK, TITLE = "output_shape", "Output shape"
STATE = f"--{CHECK}"


class ShapeCheck(Check):
    name, title = CHECK, TITLE
    sees_outputs = True

    def __init__(self) -> None:
        self._wanted: list[Port] = []
        self._wrong = 0

    def prepare(self, run: Run) -> None:
        for port, value in port_pairs(run.flags, CHECK, run.model.visible.outputs, "output"):
            if (dims := parse_dims(value, free=("?", "-1"))) is None:
                raise UsageError(
                    f"--{CHECK}: {value!r} is not a shape for {port.name}",
                    "Write sizes like 1,10 or 1x10, ? for any size, and {} for a scalar. "
                    "Put ; between outputs.",
                )
            self._wanted.append(Port(port.name, port.dtype, dims))

    def check(self, run: Run, iteration: Iteration) -> None:
        outputs, findings = iteration.outputs or run.model.outputs_for(iteration.inputs), []
        for port in self._wanted:
            value = outputs[port.name]
            if not (isinstance(value, np.ndarray) and port.accepts(value.shape)):
                message = f"{port.name} is {describe_value(value)}, not {text.shape(port.shape)}"
                details = [f"at  {spell_iteration(run, iteration.index)}"]
                data = {"expected": port.shape, "actual": getattr(value, "shape", None)}
                findings.append(
                    Finding(CHECK, "error", message, port.name, None, None, iteration.index, details, data)
                )
        self._wrong += len(findings)
        add_findings(run, findings, iteration.index)

    def lar_save_state(self, run: Run) -> Mapping[str, Any]:
        # Fixed inputs are checked again after a checkpoint.
        return {STATE: [self.sets_checked, self._wrong]} if run.feed or run.inputs.carried else {}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        self.sets_checked, self._wrong = states.get(STATE, (0, 0))

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        checked, wrong = states.get(STATE, (0, 0))
        self.sets_checked += checked
        self._wrong += wrong

    def result(self, run: Run) -> Result | None:
        if not self.sets_checked:
            return None
        coverage = self.coverage(run)
        data = {"checked": len(self._wanted), "passed": not self._wrong, "coverage": coverage.as_json()}
        return describe(data, coverage)


def describe(data: Mapping[str, Any], coverage: Coverage) -> Result:
    """Return the Result of the check's data in the report."""
    summary = f"{text.count(data['checked'], 'output')} checked"
    verdict = Verdict.PASSED if data["passed"] else Verdict.FAILED
    return Result(CHECK, TITLE, summary, verdict=verdict, coverage=coverage, data=data, rank=44)
