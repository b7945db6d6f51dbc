"""The row of devices as the host sees it: micro-batches go in, and come out in the same order."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from queue import Queue
from typing import Self

from lar import Engine, EngineError, Feed, Iteration
from lar.tensors import Value
from lar_plugins.execution.pipeline.device import Handoff, Loaded, StageFailure, StageWorker
from lar_plugins.execution.pipeline.plan import Plan, Stage

Older = Mapping[str, Sequence[Value]]
"""For each weight, its values before the newest, oldest first."""


class Versions:
    """The record of the weights that micro-batches to come will meet, from which a run can go on."""

    def __init__(self, plan: Plan, inputs: Mapping[str, Value], older: Older, *, is_stale: bool) -> None:
        """`inputs` has the newest carried values. Where `older` is too short, its oldest stands in."""
        self.is_stale = is_stale
        self._outputs = {key: output for stage in plan.stages for key, output in stage.carried.items()}
        self._values = {key: deque([inputs[key]], 1) for key in self._outputs}
        for stage in plan.stages if is_stale else ():
            for key in stage.weights:
                known = [*older.get(key, ()), inputs[key]]
                self._values[key] = deque(known[:1] * stage.max_stash + known, stage.max_stash)

    def newest(self, stage: Stage) -> dict[str, Value]:
        return {key: self._values[key][-1] for key in stage.carried}

    def upcoming(self, stage: Stage) -> list[dict[str, Value]]:
        """Return the weights for each of the device's next forward passes."""
        keys = stage.weights if self.is_stale else ()
        return [{key: self._values[key][age] for key in keys} for age in range(stage.max_stash)]

    def next_weights(self) -> dict[str, Value]:
        """Return the weights that the next micro-batch meets, if none is in flight."""
        return {key: values[0] for key, values in self._values.items()}

    def add(self, outputs: Mapping[str, Value]) -> None:
        for key, output in self._outputs.items():
            self._values[key].append(outputs[output])

    def older(self) -> Older:
        return {key: list(values)[:-1] for key, values in self._values.items() if len(values) > 1}


class Flow:
    """A context in which the devices' threads run. They are gone when it ends, however that is."""

    def __init__(
        self,
        plan: Plan,
        programs: Sequence[Mapping[str, Loaded]],
        versions: Versions,
        engine: Engine,
        feed: Feed | None,
    ) -> None:
        """`engine` is the one that cancels all the programs."""
        count = len(plan.stages)
        self.window = 1 + (plan.stages[0].max_stash or count)
        """The most micro-batches in flight: enough for every device, and one to spare."""
        self.in_flight = 0
        self.versions = versions
        """The weights' versions, as of the last iteration that was taken."""
        self.failure: StageFailure | None = None
        self._engine, self._feed, self._lock = engine, feed, threading.Lock()
        # A micro-batch is in one queue at a time, so none can overflow. The extra place is for the end.
        self._done = Queue[Iteration | None](self.window + 1)
        inboxes = [Queue[Handoff | None](self.window + 1) for _ in plan.stages]

        def turn_round(message: Handoff) -> None:
            inboxes[-1].put_nowait(message._replace(phase="backward"))

        onward = [*(inbox.put_nowait for inbox in inboxes[1:]), turn_round if plan.trains else self._deliver]
        back = [self._deliver, *(inbox.put_nowait for inbox in inboxes[:-1])]
        self.devices = [
            StageWorker(
                stage,
                programs[number],
                inboxes[number],
                onward[number],
                back[number],
                self._fail,
                versions.newest(stage),
                deque(versions.upcoming(stage)),
                versions.is_stale,
            )
            for number, stage in enumerate(plan.stages)
        ]
        self._threads = [
            threading.Thread(target=device.serve, name=f"lar-device-{number}", daemon=True)
            for number, device in enumerate(self.devices)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.in_flight:
            self._engine.cancel()
        for device in self.devices:
            device.inbox.put_nowait(None)
        for thread in self._threads:
            thread.join()
        if self.in_flight:
            self._engine.resume()

    def put(self, iteration: Iteration) -> None:
        assert self.in_flight < self.window
        self.in_flight += 1
        self.devices[0].inbox.put_nowait(Handoff("forward", iteration, {}))

    def take(self) -> Iteration:
        """Return the oldest in flight, with its outputs and its latency, or raise what a device failed of."""
        if (iteration := self._done.get()) is None:
            assert self.failure
            error, stage, program, failed = self.failure
            if isinstance(error, EngineError):
                submodel, _ = self.devices[stage.number].programs[program]
                where = f"device {stage.number} ({submodel.engine.device.name}), in the {program} pass"
                item = f", on {self._feed.locate(failed.index)[1]}" if self._feed else "."
                error.details.append(f"That was on {where} of iteration {failed.index}{item}")
            raise error
        self.in_flight -= 1
        self.versions.add(iteration.outputs)
        return iteration

    def _deliver(self, message: Handoff) -> None:
        message.iteration.latency_ns = time.perf_counter_ns() - message.iteration.start_ns
        self._done.put_nowait(message.iteration)

    def _fail(self, failure: StageFailure) -> None:
        """Record a failure if it is the first. The other devices fail only because the first cancels them."""
        with self._lock:
            if self.failure is None:
                self.failure = failure
                self._engine.cancel()
                self._done.put_nowait(None)
