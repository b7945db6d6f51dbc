"""The times of the requests that were served, and whether the callers keep up with them."""

from array import array
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from lar import stats
from lar.iteration import Iteration
from lar.tensors import Array
from lar.timing.load.queueing import Service, core_times

Bottleneck: TypeAlias = Literal["model", "lar"]

BRIEFEST_RUN_NS = 50_000
"""For each caller. A briefer run is mostly Python's call, and the wait for the interpreter's lock."""
LAG_SHARE = 0.1
"""A server also spends some time between two runs, so lar takes the blame only for more than this share."""
LONG_SAMPLE = 400
"""From so many requests on, a load that is just over 100% is no longer put down to the luck of their mix."""


def _times() -> "array[int]":
    return array("q")


@dataclass
class RequestLog:
    """The requests in the order of their arrival. Times count from the first, without lar's pauses."""

    rate: float
    callers: int
    due_ns: "array[int]" = field(default_factory=_times)
    waiting_ns: "array[int]" = field(default_factory=_times)
    lag_ns: "array[int]" = field(default_factory=_times)
    """The part of the waiting in which a caller was free, and lar had yet to start the run."""
    running_ns: "array[int]" = field(default_factory=_times)
    first_token_ns: "array[int]" = field(default_factory=_times)
    between_tokens_ns: "array[int]" = field(default_factory=_times)
    unanswered_ns: "array[int]" = field(default_factory=_times)
    """How long each request had waited that was still in the queue when the time ran out."""
    started_ns: "array[int]" = field(default_factory=_times)
    """On the run's clock, which tells the runs that have overlapped."""
    cores: int | None = None
    """The cores that the callers share, if those are fewer. The queue then forms for a core, and runs get
    slower while callers are still free. So the work is counted in the time of the cores."""

    def __len__(self) -> int:
        return len(self.due_ns)

    def add(self, iteration: Iteration, due_ns: int, waiting_ns: int, lag_ns: int) -> None:
        self.due_ns.append(due_ns)
        self.waiting_ns.append(waiting_ns)
        self.lag_ns.append(lag_ns)
        self.running_ns.append(iteration.latency_ns)
        if self.cores:
            self.started_ns.append(iteration.start_ns)
        if iteration.phases:
            self.first_token_ns.append(iteration.phases.first_token_ns)
            self.between_tokens_ns.extend(iteration.phases.decode_ns)

    @property
    def answering_ns(self) -> Array:
        """Each request's time from its start to its answer, which for a language model is the first token."""
        return np.array(self.first_token_ns or self.running_ns)

    @property
    def service(self) -> Service:
        lag = np.array(self.lag_ns)
        busy, answer = lag + self.running_ns, lag + self.answering_ns
        if not self.cores:
            return Service(busy, answer, self.callers)
        work = core_times(np.array(self.started_ns) - lag, busy, self.cores)
        return Service(work, answer * work / np.maximum(busy, 1), self.cores)

    @property
    def load(self) -> stats.Estimate:
        """The work that arrives, as a share of what the callers can do. It has none of lar's lag."""
        return stats.mean(self._loads(self._work_ns))

    @property
    def is_too_brief(self) -> bool:
        """Whether the runs are so brief that lar limits the rate more than the model does."""
        return float(self._work_ns.mean()) < BRIEFEST_RUN_NS * (self.cores or self.callers)

    def runs_away(self, patience_ns: float) -> bool:
        """Return whether the queue is long and will surely go on growing, so that the run may end.

        A queue's length alone says little, as one at 90% load is often long. So this goes by the work that
        arrives. It is asked again and again, and must not be lucky once, so it wants twice the usual margin.
        """
        if len(self) < stats.MIN_SAMPLE or self.waiting_ns[-1] < patience_ns:
            return False
        recent = self._loads(self.service.busy)[-max(stats.BLOCKS, len(self) // 2) :]
        load, interval = stats.mean(recent)
        return interval is not None and load - 2 * (load - interval[0]) > 1

    def is_saturated(self) -> bool:
        """Return whether, over a whole run, more work has arrived than the callers can do."""
        if not self.cores and self.waiting_ns[-1] == self.lag_ns[-1]:  # The last request found a caller free.
            return False
        loads = self._loads(self.service.busy)
        load = stats.mean(loads)
        # One stall of the machine can lift the mean, but not that of most blocks.
        blocks = [block.mean() for block in np.array_split(loads, min(stats.BLOCKS, len(loads)))]
        if len(loads) >= LONG_SAMPLE:
            return load.value > 1 and stats.quantile(blocks, 0.5) > 1
        return load.is_above(1) or min(blocks) > 2

    def bottleneck(self) -> Bottleneck:
        """Return which of the two is to blame, given that the queue keeps growing."""
        recent = slice(len(self) // 2, None)
        without_lag, load = (
            self._loads(costs[recent]).mean() for costs in (self._work_ns, self.service.busy)
        )
        is_lag = without_lag < 1 and load > (1 + LAG_SHARE) * without_lag
        return "lar" if self.is_too_brief or is_lag else "model"

    @property
    def _work_ns(self) -> Array:
        running = np.array(self.running_ns)
        return core_times(np.array(self.started_ns), running, self.cores) if self.cores else running

    def _loads(self, costs_ns: Array) -> Array:
        return costs_ns * (self.rate / 1e9 / (self.cores or self.callers))
