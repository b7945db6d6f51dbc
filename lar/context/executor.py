"""What runs the iterations, and what options may need of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum
from typing import TYPE_CHECKING

from lar.context.pace import Pace
from lar.engine import Inference
from lar.iteration import Finish, Iteration
from lar.models.base import Model
from lar.tensors import Value

if TYPE_CHECKING:
    from lar.profiling.trace import Trace


class Need(Enum):
    """What an option may need of the executor. A value is the reason that a refusal gives."""

    ONE_PROCESS = "needs the iterations in one process"
    CARRIED_STATE = "makes each iteration wait for the last"
    WEIGHT_UPDATES = "makes each iteration wait for the last one's update of the weights"
    ONE_SESSION = "measures the whole model in one session"
    ONE_DEVICE = "judges the whole model on one device"
    WHOLE_GRAPH = "runs the whole graph beside the iterations"


class Executor(ABC):
    """The one object that runs a run's iterations. Set `run.executor` to one in `lar_configure`.

    lar's own loop begins the iterations, warms up, keeps the time and calls the hooks, whatever the executor.
    """

    offers: Collection[Need] = (Need.ONE_PROCESS, Need.WHOLE_GRAPH)
    """The needs that it meets. lar refuses the run if an option has any other."""
    flag = ""
    """What refusals call it. lar sets it to the plugin's first flag, unless the executor has set it."""
    is_remote = False
    """Whether the hooks of an iteration are called in other processes. It is then given bare indices."""
    is_pipelined = False
    """Whether an iteration begins before the last has ended, even with one caller."""
    stages = 1
    """The number of devices that each iteration goes through."""
    profiler: Callable[[Iterable[Mapping[str, Value]], int], Trace] | None = None
    """What takes the place of `Model.profile`, if that is not how the executor runs the model."""

    def prepare(self) -> None:  # noqa: B027
        """Plan the work. The graph is final by now, and `lar_after_outspec` is yet to be called."""

    def supply(self, iteration: Iteration) -> None:  # noqa: B027
        """Put into an iteration the inputs that only the executor knows, before any hook sees them."""

    def load(self, inputs: Mapping[str, Value]) -> None:  # noqa: B027
        """Load what is to be timed, for inputs like these. The first iteration has been checked by now."""

    @abstractmethod
    def execute(self, iterations: Iterator[Iteration], finish: Finish) -> None:
        """Fill in the outputs and the latency of each iteration, and pass it to `finish`, in order.

        Taking an iteration and finishing one both call hooks, so only one thread may do either at a time.
        With several `pace.callers`, it is for the executor to have each wait for `pace.delay_seconds`.
        """

    def warm_up(self, trial: Iteration) -> None:
        """Run one untimed iteration, which must leave no trace in the later ones."""
        self.execute(iter([trial]), lambda _: None)


class SerialExecutor(Executor):
    """Runs one iteration after the other, on the model's one session. It is the default."""

    offers: Collection[Need] = tuple(Need)

    def __init__(self, model: Model, pace: Pace, run_once: Callable[[Iteration, Inference], None]) -> None:
        self._model, self._pace, self._run_once = model, pace, run_once

    def load(self, inputs: Mapping[str, Value]) -> None:
        self._model.inference()
        self._model.prepare(self._pace.callers, inputs)

    def execute(self, iterations: Iterator[Iteration], finish: Finish) -> None:
        # It is not kept, or the session would outlive `Model.release`.
        infer, run_once = self._model.inference(), self._run_once
        for iteration in iterations:
            run_once(iteration, infer)
            finish(iteration)
