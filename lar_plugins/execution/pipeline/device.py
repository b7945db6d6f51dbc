"""One device's thread: its passes, its stash, and the versions of its weights.

A forward pass takes the oldest of `max_stash` versions of the weights, and each update adds a new one. That
bounds the stash, and it settles which weights a micro-batch meets, however the threads are scheduled.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from queue import Queue
from typing import NamedTuple

from lar import Inference, Iteration
from lar.profiles import Submodel
from lar.tensors import Value
from lar_plugins.execution.pipeline.plan import Stage

Values = dict[str, Value]
Loaded = tuple[Submodel, Inference]


class Handoff(NamedTuple):
    """A micro-batch at one hop. Its iteration stands for the host, which any device may talk to."""

    phase: str
    iteration: Iteration
    copies: Values


@dataclass
class Tally:
    batches: int = 0
    busy_ns: int = 0
    cpu_ns: int = 0
    """The CPU time of the device's own thread."""
    peak_stash: int = 0


class StageFailure(NamedTuple):
    error: Exception
    stage: Stage
    program: str
    iteration: Iteration


@dataclass(eq=False)
class StageWorker:
    stage: Stage
    programs: Mapping[str, Loaded]
    inbox: Queue[Handoff | None]
    send_on: Callable[[Handoff], None]
    send_back: Callable[[Handoff], None]
    """The ends of the row hand their micro-batches to the host."""
    fail: Callable[[StageFailure], None]
    state: Values
    """The newest of its carried values."""
    versions: deque[Values]
    """The weights for the next forward passes."""
    is_stale: bool
    """Whether those are used. If not, the host flushes before the weights change."""
    tally: Tally = field(default_factory=Tally)
    _stash: deque[Values] = field(default_factory=deque)
    _running: str = "forward"

    def serve(self) -> None:
        """Run passes until a None arrives, or a pass fails."""
        waiting = {"forward": deque[Handoff](), "backward": deque[Handoff]()}
        forward, backward = waiting.values()
        while True:
            can_start = forward and (self.versions or not self.stage.max_stash)
            if not (backward or can_start) or not self.inbox.empty():
                if (message := self.inbox.get()) is None:
                    return
                waiting[message.phase].append(message)
                continue
            message = (backward or forward).popleft()
            try:
                (self._forward if message.phase == "forward" else self._backward)(message)
            except Exception as error:
                self.fail(StageFailure(error, self.stage, self._running, message.iteration))
                return

    def _forward(self, message: Handoff) -> None:
        stage, iteration = self.stage, message.iteration
        iteration.start_ns = iteration.start_ns or time.perf_counter_ns()
        values = self.state | message.copies
        if stage.max_stash:
            oldest = self.versions.popleft()
            values |= oldest if self.is_stale else {}
        self._run("forward", values, iteration)
        if stage.max_stash:
            self._stash.append({key: values[key] for key in stage.stashes if key in values})
            self.tally.peak_stash = max(self.tally.peak_stash, len(self._stash))
        self.tally.batches += 1
        self.send_on(Handoff("forward", iteration, _pick(values, stage.sends["forward"])))

    def _backward(self, message: Handoff) -> None:
        """Take the gradients at the weights of the forward pass, and apply them to the newest ones."""
        stage, iteration, stashed = self.stage, message.iteration, self._stash.popleft()
        values = stashed | self.state | _pick(stashed, stashed.keys() & stage.weights) | message.copies
        self._run("backward", values, iteration)
        values |= self.state
        self._run("update", values, iteration)
        self.state = {key: values[output] for key, output in stage.carried.items()}
        self.versions.append(_pick(self.state, stage.weights))
        self.send_back(Handoff("backward", iteration, _pick(values, stage.sends["backward"])))

    def _run(self, name: str, values: Values, iteration: Iteration) -> None:
        if name not in self.programs:
            return
        self._running, (submodel, infer), given = name, self.programs[name], iteration.inputs
        inputs = {
            k: values[k] if k in values else given[k] for k in submodel.inputs if k in values or k in given
        }
        start, cpu = time.perf_counter_ns(), time.thread_time_ns()
        outputs = dict(zip(submodel.outputs, infer(inputs), strict=True))
        self.tally.busy_ns += time.perf_counter_ns() - start
        self.tally.cpu_ns += time.thread_time_ns() - cpu
        values |= outputs
        iteration.outputs.update(_pick(outputs, outputs.keys() & self.stage.results))


def _pick(values: Values, keys: Iterable[str]) -> Values:
    return {key: values[key] for key in keys}
