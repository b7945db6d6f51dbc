"""The one way in which lar times a model."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

from lar.engine import Inference
from lar.engine.resident import ResidentRun
from lar.tensors import Value


class Clock:
    """Tells the time, and waits. All that decides a verdict on speed goes by the run's clock."""

    def __init__(
        self,
        now_ns: Callable[[], int] = time.perf_counter_ns,
        sleep: Callable[[float], None] = time.sleep,
        *,
        oversleep_ns: int = 0,
    ) -> None:
        """`oversleep_ns` is how much longer than asked a sleep may well take."""
        self.now_ns, self.sleep, self.oversleep_ns = now_ns, sleep, oversleep_ns

    def now(self) -> float:
        """Return the time in seconds."""
        return self.now_ns() / 1e9

    def time_call(self, infer: Inference, inputs: Mapping[str, Value]) -> tuple[Sequence[Value], int, int]:
        """Return the outputs, the start and the latency.

        Freeing the outputs is no part of the latency, and neither are the copies under --device_io.
        """
        now_ns = self.now_ns
        if isinstance(infer, ResidentRun):
            infer.copy_in(inputs)
            start = now_ns()
            infer.compute()
            end = now_ns()
            return infer.copy_out(), start, end - start
        start = now_ns()
        outputs = infer(inputs)
        end = now_ns()
        return outputs, start, end - start


SYSTEM_CLOCK = Clock(oversleep_ns=250_000)


class Stopwatch:
    """Measures the timed phase, with all that happens between its iterations."""

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self.wall_ns = self.cpu_ns = 0
        self.deadline = math.inf
        """The time at which the phase is over, in seconds on the run's clock."""
        self._now = now
        self._started: tuple[float, int] | None = None

    @property
    def is_over(self) -> bool:
        return self.deadline < math.inf and self._now() >= self.deadline

    def start(self, seconds: float) -> None:
        self._started = self._now(), time.process_time_ns()
        self.deadline = self._started[0] + seconds

    def end_early(self) -> None:
        """Have the phase be over, as nothing more fits before its deadline."""
        self.deadline = min(self.deadline, self._now())

    def stop(self) -> None:
        if self._started:
            self.wall_ns = round((self._now() - self._started[0]) * 1e9)
            self.cpu_ns = time.process_time_ns() - self._started[1]
