"""Outputs that float16 leads to, where only outputs are judged.

A deep model's rounding leaves as much in an output as a fault of 1% in one layer does, so no bound on the
output tells the two apart. A walk of the inner tensors does, and it is made only for an output in doubt.
"""

import math

from lar import GraphModel, Iteration, ReferenceModel, Run
from lar.comparison.models import ModelComparison
from lar.tensors import Discrepancy, Tolerance, Value
from lar.tensors.rounding import FLOAT16, FLOAT32

LIKE_A_FAULT = 2 * FLOAT16.noise
"""A change of 1% in one layer may leave this little in an output."""
LIKE_THE_WALKED = 2
"""Another input set needs no walk if its errors are within so many times those of one that had it."""


class CoarseOutputs:
    def __init__(self, run: Run, check: str, reference: ReferenceModel, tolerance: Tolerance) -> None:
        self._run, self._check, self._reference, self._tolerance = run, check, reference, tolerance
        self._cleared: dict[str, Discrepancy] = {}
        """By output, the difference that a walk has put down to rounding."""
        self._doubt: str | None = None
        """The reason why a walk could not do that."""

    def excuses(self, iteration: Iteration, name: str, pair: tuple[Value, Value]) -> bool:
        """Return whether inner tensors show a difference to be rounding. Note a gap if it passes unshown."""
        tolerance = self._tolerance.of(name)
        if not (tolerance.is_default and tolerance.rounding > FLOAT32.limit):
            return False
        found = Discrepancy(tolerance).add(*pair)
        is_float = self._run.graph_model.graph.tensors[name].is_float
        if (
            not is_float
            or math.isinf(found.noise_ratio)
            or (found.passed and found.noise_ratio <= LIKE_A_FAULT)
        ):
            return False
        if not (self._doubt or self._is_cleared(name, found)):
            self._doubt = self._walk(iteration)
        if self._doubt and found.passed:
            gap = f"{name} differs by as much as float16's rounding or a small fault may explain"
            self._run.warn_of_gap(self._check, f"{gap}, and {self._doubt}")
        return not self._doubt and self._is_cleared(name, found)

    def _is_cleared(self, name: str, found: Discrepancy) -> bool:
        known = self._cleared.get(name)
        if known is None or found.noise_ratio > LIKE_THE_WALKED * known.noise_ratio:
            return False
        return found.passed or found.max_rel <= LIKE_THE_WALKED * known.max_rel

    def _walk(self, iteration: Iteration) -> str | None:
        """Compare the inner tensors, and return the reason why they do not clear the outputs, if any."""
        run, model = self._run, self._run.graph_model
        unseen = "no inner tensor can be compared to tell which"
        if not isinstance(self._reference.model, GraphModel):
            return unseen
        ignored = {tensor for tensor in model.graph.tensors.values() if run.gates.ignores(*tensor.names)}
        walk, outputs = (
            ModelComparison(model, self._reference, Tolerance(), ignored),
            model.graph.main.outputs,
        )
        if set(walk.inner) <= set(outputs):
            return unseen
        if failures := walk.compare(iteration, run.console, keep=False):
            first = next(iter(failures)).label
            return f"{first} differs by more than rounding, as a run without --outputs_only shows"
        self._cleared = {tensor.key: walk.latest[tensor] for tensor in outputs if tensor in walk.latest}
        return None
