"""How far a step's logits may be from those of the whole pass."""

import math
from collections.abc import Sequence

import numpy as np

from lar import Run
from lar.graph import Graph
from lar.tensors import Array, Discrepancy, Tolerance

# The two passes add in different orders, so they differ by the rounding of the coarsest type in the graph.
LIMITS = {"bfloat16": 0.1, "float16": 0.02, "float32": 5e-4}
DEVICE_LIMIT = 5e-3
"""A GPU may multiply float32 matrices with the ten bits of TF32."""
MASK_LEVEL = 1e30


class LogitJudge:
    """An error is the root mean square of the difference, over the standard deviation of the logits."""

    def __init__(self, run: Run, graphs: Sequence[Graph]) -> None:
        types = {
            t.dtype.name
            for graph in graphs
            for t in graph.tensors.values()
            if t.kind == "computed" and t.dtype
        }
        self.limit = max(
            [LIMITS.get(name, 0) for name in (*types, "float32")]
            + [DEVICE_LIMIT] * (not run.engine.device.is_cpu)
        )
        self._tolerance = run.tolerance
        self.is_own = run.tolerance == Tolerance()
        """Whether `limit` judges, as the user has given no tolerance."""
        self.rule = f"limit {self.limit:g}" if self.is_own else f"judged by {run.tolerance}"

    def judge(self, whole: Array, step: Array) -> tuple[float, bool]:
        """Return the error, and whether it is allowed. A NaN never is, as it shows nothing."""
        if whole.shape != step.shape:
            return math.inf, False
        expected, actual = whole.astype(np.float64), step.astype(np.float64)
        kept = ~((expected < -MASK_LEVEL) & (actual < -MASK_LEVEL))  # Some models rule tokens out themselves.
        with np.errstate(all="ignore"):
            noise = math.sqrt(np.mean(np.square(expected[kept] - actual[kept]))) if kept.any() else math.nan
            error = float(noise and noise / np.std(expected[kept]))
        if not math.isfinite(error):
            return math.inf, False
        return error, error <= self.limit if self.is_own else Discrepancy(self._tolerance).add(
            whole, step
        ).passed
