"""What a cause is, and the measurements in which causes are looked for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lar.context.run import Run
from lar.engine import Inference
from lar.tensors import Value
from lar.timing.layers import Entry
from lar.timing.measure import burst_median_ms

Inputs = Mapping[str, Value]

MIN_SAVING = 0.1
"""A trial of a few runs cannot tell a smaller saving from noise."""
TURNS, BURST_RUNS, BURST_S = 3, 20, 0.02
MIN_MS, MAX_TRIAL_MS = 0.1, 4000


class Cause(NamedTuple):
    name: str
    """A remedy's name, or the stable name of a cause outside the graph."""
    cause: str
    advice: str
    percent: float
    """The share of the time that it touches."""
    saved_percent: float | None = None
    """The share of the time that a trial without it has saved, if there was one."""
    nodes: Sequence[str] = ()

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"nodes": list(self.nodes)}


@dataclass(frozen=True)
class TimedModel:
    """The run's model, with the inputs that it was profiled on and the figures of its kernels."""

    run: Run
    input_sets: Sequence[Inputs]
    operators: Sequence[Entry]
    """The entries of `for_one_run`."""

    @property
    def kernel_ms(self) -> float:
        return time_of(self.operators) / 1e3

    @property
    def is_brief(self) -> bool:
        """Whether a run is so quick that its profile shows the profiler more than the kernels."""
        return min(self.kernel_ms, min(self.run.progress.latencies_ns, default=math.inf) / 1e6) < MIN_MS

    def affords(self, *, loads: int, runs: int) -> bool:
        """Return whether a trial with so many loads and runs is quick enough to be made unasked."""
        return loads * (self.run.model.load_ms or 0) + runs * self.kernel_ms < MAX_TRIAL_MS

    def burst_ms(self, infer: Inference, input_sets: Sequence[Inputs]) -> float:
        return burst_median_ms(self.run.pace, infer, input_sets, BURST_RUNS, BURST_S)


def time_of(operators: Iterable[Entry]) -> float:
    """Return the kernels' typical time in one run, in microseconds."""
    return float(sum(entry["typical_us"] for entry in operators))


def saving(with_cause: Callable[[], float], without: Callable[[], float], least: float = MIN_SAVING) -> float:
    """Return the share of time that the second of two timings saves, or 0 unless it does so in each turn."""
    without()  # It is the one that is not warm yet.
    slow, fast = list[float](), list[float]()
    for _ in range(TURNS):
        slow.append(with_cause())
        fast.append(without())
        if not slow[-1] or fast[-1] > (1 - least) * slow[-1]:
            return 0
    return share if (share := 1 - min(fast) / min(slow)) >= least else 0
