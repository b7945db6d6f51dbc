"""--thread: several callers run one session at once."""

import threading
from collections.abc import Callable, Iterator

from lar import Flags, Iteration, Option, Run, hookimpl
from lar.flags import integer

MAX_CALLERS = 1024


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "thread",
        "Callers that run the model at once, and share the --iter runs.",
        metavar="N",
        parse=integer(1, MAX_CALLERS),
        default=1,
        setup=True,
    )


@hookimpl
def lar_create_option(flags: Flags) -> Option | None:
    return Callers() if flags["thread"] > 1 else None


class Callers(Option):
    is_local = True

    @hookimpl(tryfirst=True)
    def lar_before_load(self, run: Run) -> None:
        run.pace.callers = run.flags["thread"]

    @hookimpl
    def lar_execute(self, run: Run) -> bool:
        from concurrent.futures import ThreadPoolExecutor

        count = run.pace.callers
        progress = run.console.progress(
            "running", run.iterations - run.first_iteration, run.pace.limits.seconds
        )
        with progress as advance, ThreadPoolExecutor(count) as pool:
            desk = Desk(run, advance)
            try:
                for caller in [pool.submit(desk.call) for _ in range(count)]:
                    caller.result()
            finally:
                desk.close()
        return True


class Desk:
    """Hands out iterations and takes them back. Hooks see them one at a time, and in order."""

    def __init__(self, run: Run, advance: Callable[[], None]) -> None:
        self._run, self._advance = run, advance
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._start = threading.Barrier(run.pace.callers)
        self._done: dict[int, Iteration] = {}
        self._turns = run.turns()
        self._ready = [run.begin_iteration(index) for index in [next(self._turns, None)] if index is not None]
        if self._ready:
            self._infer = run.warm_up(self._ready[0].inputs)

    def call(self) -> None:
        try:
            for iteration in self._iterations():
                self._run.execute(iteration, self._infer)
                self._hand_in(iteration)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed.set()
        self._start.abort()

    def _iterations(self) -> Iterator[Iteration]:
        try:
            self._start.wait()  # Or the first caller could be done before the last has started.
        except threading.BrokenBarrierError:
            return
        while not self._closed.is_set():
            with self._lock:
                if self._ready:
                    iteration = self._ready.pop()
                elif (index := next(self._turns, None)) is not None:
                    iteration = self._run.begin_iteration(index)
                else:
                    return
            yield iteration
            if self._run.pace.delay_seconds:
                self._closed.wait(self._run.pace.delay_seconds)

    def _hand_in(self, iteration: Iteration) -> None:
        with self._lock:
            self._done[iteration.index] = iteration
            while next_up := self._done.pop(self._run.first_iteration + len(self._run.latencies_ns), None):
                self._run.finish_iteration(next_up)
                self._advance()
