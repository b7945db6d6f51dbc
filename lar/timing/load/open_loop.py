"""Serving requests at their due times, whether or not the earlier ones have been answered.

No thread sends them. A caller that is free takes the next request, and waits until that is due. So the queue
takes no memory, and a request that is taken late still counts from its due time.

Reading a feed and checking outputs would take the cores and the interpreter's lock from the model. So the
requests are prepared, served and finished in rounds, and between two rounds their clock stands still. Each
caller keeps the moment at which it is free, so the queue carries over as if there had been no pause.
"""

import gc
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from lar.context.run import Run
from lar.engine import Inference
from lar.engine.idle import let_threads_rest
from lar.files import guard
from lar.iteration import Finish, Iteration
from lar.models.base import EngineModel
from lar.tensors import Value, value_bytes
from lar.timing.cores import usable_cpus
from lar.timing.load.log import RequestLog
from lar.timing.load.queueing import arrivals

ROUND_NS, ROUND_BYTES, ROUND_REQUESTS = 2 * 10**9, 8 * 10**6, 2000
"""A round is full at any of these. The bytes count for its inputs, and again for its outputs."""
TURNS_A_ROUND, MAX_ROUND_BYTES = 8, 256 * 10**6
"""The callers overlap less at a round's ends, so each gets this many requests if the memory allows it."""
LEAD_NS = 500_000
"""The time that the callers have to wake up before a round begins."""
NAP_S = 0.05
"""A waiting caller looks this often whether the run has ended."""
MAX_SHAPES, WARMING_S, WARMING_SHARE = 128, 10, 0.2
"""Beyond these, a server too would keep meeting new shapes, so their first runs count."""
PATIENCE_NS, PATIENCE_IN_FEED_NS = 10**9, 10**10
"""A run ends early only once requests wait this long. The rest of a feed may be lighter than its start."""


@dataclass(slots=True)
class _Request:
    iteration: Iteration
    due_ns: int
    waiting_ns: int | None = None
    """It is known once the request has been served."""
    lag_ns: int = 0


class OpenLoop:
    """Some callers of one function, and the requests that arrive for them. Use it in a `with` block."""

    def __init__(self, run: Run, infer: Inference, callers: int, rate: float, count: int) -> None:
        """`count` is the planned number of requests. At an infinite rate, all are due at once."""
        self.log = RequestLog(rate, callers, cores=_shared_cores(run, callers))
        self.ran_away = False
        """Whether it has ended early, as the queue kept growing."""
        self.is_out_of_time = False
        self.deadline = math.inf
        """The time on the run's clock after which no request begins. Warming up moves it."""
        self.warming_s = min(WARMING_S, WARMING_SHARE * (run.pace.max_seconds or math.inf))
        """The seconds that are left for warming up new shapes."""
        self.must_serve = 1
        """Iterations below this index are served even after the deadline, and keep their outputs."""
        self.keeps_outputs = run._shows_outputs
        """Otherwise those of later iterations are freed at once, so that the engine reuses warm memory."""
        self.stock: Sequence[Mapping[str, Value]] = run.inputs.sets
        """Inputs that are held anyway, and so take no room in a round."""
        self._run, self._infer, self._clock = run, infer, run.pace.clock
        self._arrivals = arrivals(1e9 / rate, count, run.engine.seed)
        self._pool = ThreadPoolExecutor(callers, "lar-caller", guard.thread_initializer())
        self._lock, self._is_closed = threading.Lock(), False
        self._ready: deque[_Request] = deque()
        self._taken: list[_Request] = []
        self._free_ns = [0] * callers
        self._held_bytes = 0
        """The outputs of this round so far."""
        self._round_end_ns = self._offset_ns = 0
        """The offset is the run's time minus that of the requests."""
        self._warm_shapes: set[object] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._is_closed = True
        self._pool.shutdown()
        del self._infer  # Or the session would outlive `Model.release`.
        self._ready.clear()

    def serve(self, iterations: Iterator[Iteration], finish: Finish) -> None:
        """Serve these as requests, until they or the time run out, the queue runs away or the run stops."""
        run = self._run
        while not (self.ran_away or self.is_out_of_time or run.interrupted):
            self._prepare(iterations)
            if not self._ready:
                return
            self._warm_up()
            if run.feed:  # It reads ahead on a thread.
                let_threads_rest(self._clock.sleep)
            self._serve_round()
            if not self._finish_round(finish):
                return
            if self.is_out_of_time:
                free_ns = min(self._free_ns)
                self.log.unanswered_ns.extend(free_ns - r.due_ns for r in self._ready if r.due_ns < free_ns)
            if self.log.rate < math.inf:
                is_in_feed = run.feed and len(self.log) < run.feed.iterations
                self.ran_away = self.log.runs_away(PATIENCE_IN_FEED_NS if is_in_feed else PATIENCE_NS)

    def _prepare(self, iterations: Iterator[Iteration]) -> None:
        ready, stock = self._ready, {id(value) for inputs in self.stock for value in inputs.values()}

        def room_for(iteration: Iteration) -> int:
            own = (value for value in iteration.inputs.values() if id(value) not in stock)
            return sum(map(value_bytes, own))

        held = sum(room_for(request.iteration) for request in ready)
        while not self._is_full(held) and (iteration := next(iterations, None)):
            ready.append(_Request(iteration, next(self._arrivals)))
            held += room_for(iteration)

    def _is_full(self, size: int) -> bool:
        ready = self._ready
        if len(ready) < self.log.callers:
            return False
        if len(ready) < TURNS_A_ROUND * self.log.callers:
            return size >= MAX_ROUND_BYTES
        is_long = ready[-1].due_ns - ready[0].due_ns >= ROUND_NS
        return is_long or size >= ROUND_BYTES or len(ready) >= ROUND_REQUESTS

    def _warm_up(self) -> None:
        """Run the largest request on all callers at once, and then each shape that is new."""
        pace, started = self._run.pace, self._clock.now()
        if not pace.limits.warmup_iterations:
            return
        iterations = [request.iteration for request in self._ready]
        if not self.log:
            largest = max(iterations, key=lambda iteration: _bytes(iteration.inputs))
            self._on_every_caller(lambda _: self._rehearse(largest))
        # The steps of a generation have new shapes anyway.
        for iteration in () if pace.is_generation else iterations:
            if len(self._warm_shapes) >= MAX_SHAPES or self._clock.now() - started >= self.warming_s:
                break
            if (shapes := _shapes(iteration.inputs)) not in self._warm_shapes:
                self._warm_shapes.add(shapes)
                for _ in range(2):  # The engine lays out its memory anew in a shape's second run.
                    self._rehearse(iteration)
        spent = self._clock.now() - started
        self.warming_s -= spent
        self.deadline += spent

    def _rehearse(self, iteration: Iteration) -> None:
        self._run.execute(Iteration(iteration.index, iteration.inputs), self._infer)

    def _serve_round(self) -> None:
        def start_the_clock() -> None:
            now_ns = self._clock.now_ns()
            stopped_at = max(min(self._free_ns), self.log.due_ns[-1] if self.log else 0)
            self._offset_ns, self._round_end_ns = now_ns + LEAD_NS - stopped_at, now_ns + ROUND_NS

        self._held_bytes = 0
        with _without_collections():
            self._on_every_caller(self._work, start_the_clock)

    def _on_every_caller(self, work: Callable[[int], None], first: Callable[[], None] | None = None) -> None:
        """Have all callers do the work at once, each with its number, and raise the first error."""
        start = threading.Barrier(self.log.callers, first)

        def begin(caller: int) -> None:
            try:
                with suppress(threading.BrokenBarrierError):
                    start.wait()
                    work(caller)
            except BaseException:
                self._is_closed = True
                raise

        try:
            for done in [self._pool.submit(partial(begin, caller)) for caller in range(self.log.callers)]:
                done.result()
        finally:
            start.abort()

    def _work(self, caller: int) -> None:
        offset, free_ns = self._offset_ns, self._free_ns[caller]
        self._wait_until(free_ns + offset)
        while (request := self._take()) and self._wait_until(request.due_ns + offset):
            iteration = request.iteration
            self._run.execute(iteration, self._infer)
            start_ns = iteration.start_ns - offset
            request.waiting_ns = start_ns - request.due_ns
            request.lag_ns = start_ns - max(request.due_ns, free_ns)
            self._free_ns[caller] = free_ns = start_ns + iteration.latency_ns
            if self.keeps_outputs or iteration.index < self.must_serve:
                self._held_bytes += _bytes(iteration.outputs)
            else:
                iteration.outputs = {}

    def _take(self) -> _Request | None:
        with self._lock:
            if not self._ready or self._held_bytes >= MAX_ROUND_BYTES:
                return None
            now_ns, request = self._clock.now_ns(), self._ready[0]
            is_over = now_ns > self._round_end_ns or self._held_bytes >= ROUND_BYTES
            if is_over and len(self._taken) >= TURNS_A_ROUND * self.log.callers:
                return None
            is_late = max(now_ns, request.due_ns + self._offset_ns) > self.deadline * 1e9
            if is_late and request.iteration.index >= self.must_serve:
                self.is_out_of_time = True
                return None
            self._taken.append(self._ready.popleft())
            return request

    def _wait_until(self, moment_ns: int) -> bool:
        """Wait for a moment of the run's clock, and return False if the run has ended meanwhile."""
        clock = self._clock
        # A sleep ends late, so the last bit is spun. But that would hold up the other callers.
        spun_ns = clock.oversleep_ns if self.log.callers == 1 else 0
        while not (self._is_closed or self._run.interrupted):
            if (left_ns := moment_ns - clock.now_ns()) <= 0:
                return True
            if left_ns > spun_ns:
                clock.sleep(min(NAP_S, (left_ns - spun_ns) / 1e9))
        return False

    def _finish_round(self, finish: Finish) -> bool:
        """Log and finish the round's requests in order. Return whether the run goes on."""
        taken, self._taken = self._taken, []
        was_stopped = self._run.stopped and not self._run.interrupted
        for request in taken:
            if request.waiting_ns is None:
                return False
            self.log.add(request.iteration, request.due_ns, request.waiting_ns, request.lag_ns)
            finish(request.iteration)
            if self._run.stopped and not (was_stopped or self._run.interrupted):
                return False  # A check has failed, and would only repeat that.
        return True


def _shared_cores(run: Run, callers: int) -> int | None:
    """Return the cores if they are fewer than the callers. A device or a plugin's model may need none."""
    needs_core = run.engine.device.is_cpu and all(isinstance(part, EngineModel) for part in run.model.parts)
    return cores if needs_core and 0 < (cores := usable_cpus()) < callers else None


def _bytes(values: Mapping[str, Value]) -> int:
    return sum(map(value_bytes, values.values()))


def _shapes(inputs: Mapping[str, Value]) -> object:
    return tuple(value.shape if isinstance(value, np.ndarray) else None for value in inputs.values())


@contextmanager
def _without_collections() -> Iterator[None]:
    """Put off Python's collector, which would stop all callers for many milliseconds."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
