"""Expected values that go by the names of modules, as forward hooks in PyTorch record them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from lar import Finding, Iteration, ModuleCall, Run, UsageError, text
from lar.comparison.by_module import failure
from lar.comparison.by_module.comparison import ModuleComparison
from lar.tensors import Expected, Value


class ExpectedModules(ModuleComparison):
    def __init__(self, run: Run) -> None:
        tensors = run.graph_model.graph.tensors.values()
        super().__init__(run, {tensor for tensor in tensors if run.gates.ignores(*tensor.names)})

    def check(
        self, iteration: Iteration, given: Mapping[str, Expected], outputs: Mapping[str, Value], *, keep: bool
    ) -> Finding | None:
        """Compare the modules' values, and return their finding. `outputs` are the expected ones."""
        if not (found := self.compare(iteration, list(_calls(given)), outputs, keep=keep)):
            return None
        finding = failure.describe(self, found, "expect", "the expected values", iteration.index)
        if finding.op_type == "Conv" and not finding.data["folded"]:
            hint = "If the exporter has folded a normalisation into it, give that module's output too."
            finding = replace(finding, details=[*finding.details, hint])
        return finding

    def conclude(self, run: Run, *, has_other_values: bool) -> None:
        """Warn of the modules that have no tensor, as each value was asked for by name."""
        if not (self.totals or has_other_values):
            raise UsageError(
                "--expect: no tensor of the model has the place and the shape of any of the modules' values",
                "Give the inputs that they are from with --input.",
            )
        self.warn_of_gaps(run, "expect")
        if names := [name for name, e in self.modules.items() if e["status"] == "unmatched"]:
            run.warn_of_gap("expect", f"the expect check found no tensor for {text.listing(names)}")


def _calls(given: Mapping[str, Expected]) -> Iterator[ModuleCall]:
    """Yield a call for each stored value.

    A file has them in the order in which the hooks ran. A module whose value repeats the last one has passed
    that on.
    """
    last = np.empty(0)
    for name, expected in given.items():
        steps, value = name.split("."), np.asarray(expected.value((), None))
        callers = (".".join(steps[:end]) for end in range(1, len(steps)))
        last = last if np.array_equal(value, last) else value
        yield ModuleCall(name, [last], callers=["", *(caller for caller in callers if caller in given)])
