"""Expected values that go by the names of modules, as forward hooks in PyTorch record them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from lar import Finding, Gates, Iteration, ModuleCall, Run, UsageError, text
from lar.comparison.by_module import failure
from lar.comparison.by_module.comparison import ModuleComparison
from lar.tensors import Expected, Value


class ExpectedModules:
    def __init__(self, run: Run, gates: Gates) -> None:
        graph = run.graph_model.graph
        ignored = {tensor for tensor in graph.tensors.values() if gates.ignores(*tensor.names)}
        self.comparison = ModuleComparison(run.graph_model, run.tolerance, ignored, gates.ignores)

    def check(
        self, iteration: Iteration, given: Mapping[str, Expected], outputs: Mapping[str, Value], *, keep: bool
    ) -> Finding | None:
        """Compare the modules' values, and return the finding if they differ.

        `outputs` are the expected outputs.
        """
        calls = list(_calls(given))
        if not (found := self.comparison.compare(iteration, calls, outputs, keep=keep)):
            return None
        finding = failure.describe(self.comparison, found, "expect", "the expected values", iteration.index)
        if finding.op_type == "Conv" and not finding.data["folded"]:
            hint = "If the exporter has folded a normalisation into it, give that module's output too."
            finding = replace(finding, details=[*finding.details, hint])
        return finding

    def conclude(self, run: Run, *, has_other_values: bool) -> None:
        """Warn of the modules that have no tensor, as each value was asked for by name."""
        if not (self.comparison.totals or has_other_values):
            raise UsageError(
                "--expect: no tensor of the model has the place and the shape of any of the modules' values",
                "Give the inputs that they are from with --input.",
            )
        self.comparison.warn_of_gaps(run, "expect")
        if names := [name for name, e in self.comparison.modules.items() if e["status"] == "unmatched"]:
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
