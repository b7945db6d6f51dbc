"""--thread: several callers run one session at once."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from lar import Alternative, Executor, Flags, Iteration, Need, Option, Run, Tunable
from lar.files import guard
from lar.flags import integer
from lar.tensors import Value
from lar.timing.cores import usable_cores

MAX_CALLERS = 1024


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "thread",
        "Callers that run the model at once, and share the --iter runs.",
        metavar="N",
        parse=integer(1, MAX_CALLERS),
        default=1,
        setup=True,
    )


def lar_create_option(flags: Flags) -> Option | None:
    return Callers() if flags["thread"] > 1 else None


def lar_tunables() -> list[Tunable]:
    return [Tunable(["callers", "thread"], lambda size: {"thread": size}, _counts, most=MAX_CALLERS)]


def _counts(run: Run) -> Iterator[Alternative]:
    """Offer the cores, and the powers of two below them. Two callers can overlap on a device in any case."""
    if run.flags.given("thread"):
        counts = [run.flags["thread"]]
    else:
        cores = len(run.engine.cores) or usable_cores() or os.cpu_count() or 1
        most = min(MAX_CALLERS, max(cores, 1 if run.engine.device.is_cpu else 2))
        counts = [most, *(2**power for power in reversed(range((most - 1).bit_length())))]
    for count in counts:
        yield Alternative([("thread", str(count))], callers=count)


class Callers(Option, Executor):
    executor_needs = (Need.ONE_PROCESS,)
    offers = (Need.ONE_PROCESS, Need.ONE_SESSION, Need.ONE_DEVICE, Need.WHOLE_GRAPH)

    def lar_configure(self, run: Run) -> None:
        self._run, run.pace.callers = run, run.flags["thread"]
        if not run.pace.rate:  # Requests at a rate have an executor that takes any number of callers.
            run.executor = self

    def load(self, inputs: Mapping[str, Value]) -> None:
        self._run.model.inference()
        self._run.model.prepare(self._run.pace.callers, inputs)

    def warm_up(self, trial: Iteration) -> None:
        self._run.execute(trial, self._run.model.inference())

    def execute(self, iterations: Iterator[Iteration], finish: Callable[[Iteration], None]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        queue, count = WorkQueue(self._run, iterations, finish), self._run.pace.callers
        with ThreadPoolExecutor(count, initializer=guard.thread_initializer()) as pool:
            try:
                for caller in [pool.submit(queue.work) for _ in range(count)]:
                    caller.result()
            finally:
                queue.close()


class WorkQueue:
    """Hands out iterations and takes them back. Hooks see them one at a time, and in order."""

    def __init__(
        self, run: Run, iterations: Iterator[Iteration], finish: Callable[[Iteration], None]
    ) -> None:
        self._run, self._iterations, self._finish = run, iterations, finish
        self._infer = run.model.inference()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._start = threading.Barrier(run.pace.callers)
        self._done: dict[int, Iteration] = {}

    def work(self) -> None:
        try:
            with suppress(threading.BrokenBarrierError):
                self._start.wait()  # Or the first caller could be done before the last has started.
            while iteration := self._take():
                self._run.execute(iteration, self._infer)
                self._hand_in(iteration)
                if self._run.pace.delay_seconds:
                    self._closed.wait(self._run.pace.delay_seconds)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed.set()
        self._start.abort()

    def _take(self) -> Iteration | None:
        with self._lock:
            return None if self._closed.is_set() else next(self._iterations, None)

    def _hand_in(self, iteration: Iteration) -> None:
        with self._lock:
            self._done[iteration.index] = iteration
            while next_up := self._done.pop(self._run.progress.next_iteration, None):
                self._finish(next_up)
