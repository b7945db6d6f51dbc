"""The executor whose iterations are requests at a rate."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

from lar import Executor, Iteration, Need, Option, Result, Run, UsageError, Verdict, hookimpl, text
from lar.tensors import Value
from lar.timing.load.figures import (
    LATENCY_GOAL,
    P99_REQUESTS,
    LatencyGoal,
    is_open,
    summarize_requests,
)
from lar.timing.load.open_loop import OpenLoop
from lar.timing.load.result import CHECK, describe_serving
from lar.timing.starvation import watch_cpu

MOST_LENGTHS, MOST_LENGTHS_OF_GATE = 3, 8
"""A run whose verdict is open may take so many times its usual length, unless the user has set the length."""


class GoalOfSearch(Option):
    """Under a search, the run itself is a plain one, and the requests go to the settings that are found."""

    def lar_configure(self, run: Run) -> None:
        run.stash[LATENCY_GOAL] = LatencyGoal(run.flags["max_p99"], run.flags["rate"])


class Serving(Option, Executor):
    flag = "--rate"
    offers = (Need.ONE_PROCESS, Need.ONE_SESSION, Need.ONE_DEVICE, Need.WHOLE_GRAPH)
    is_resumable = False
    _loop: OpenLoop | None = None
    _is_complete = False
    """Whether the requests have come to their own end, which Ctrl-C or a failed check would prevent."""

    # First, so that the callers know of the rate.
    @hookimpl(tryfirst=True)
    def lar_configure(self, run: Run) -> None:
        self._run, self._rate, self._limit = run, run.flags["rate"], run.flags["max_p99"]
        run.executor = self
        run.pace.rate = run.conditions["rate"] = self._rate

    def lar_before_load(self, run: Run) -> None:
        if run.pace.delay_seconds:
            raise UsageError("--rate sets the time between requests, so it excludes --inference_delay")

    def load(self, inputs: Mapping[str, Value]) -> None:
        self._run.model.inference()
        self._run.model.prepare(self._run.pace.callers, inputs)

    def warm_up(self, trial: Iteration) -> None:
        self._run.execute(trial, self._run.model.inference())

    def execute(self, iterations: Iterator[Iteration], finish: Callable[[Iteration], None]) -> None:
        run, stopwatch = self._run, self._run.progress.stopwatch
        count = run.iterations - run.progress.first_iteration
        self._loop = loop = OpenLoop(run, run.model.inference(), run.pace.callers, self._rate, count)
        loop.deadline, loop.must_serve = stopwatch.deadline, len(run.inputs.sets)
        stopwatch.deadline = float("inf")  # Requests are prepared ahead, so it is for the loop to keep time.
        is_watched = "benchmark" in run.plugins.with_options
        with loop, nullcontext() if is_watched else watch_cpu(run, CHECK):
            loop.serve(islice(iterations, count), finish)
            most_lengths = MOST_LENGTHS_OF_GATE if self._limit else MOST_LENGTHS
            while self._needs_overtime(loop, most_lengths):
                # Each look is a chance for luck to decide, so the length doubles between two looks.
                run.pace.lengths = min(2 * run.pace.lengths, most_lengths)
                if (more := run.iterations - run.progress.next_iteration) > 0:
                    time = text.duration(1e3 * more / self._rate)
                    run.note(f"the verdict is open after {len(loop.log):,} requests, so it takes {time} more")
                    loop.serve(islice(iterations, more), finish)
        if loop.is_out_of_time:
            stopwatch.end_early()
        self._is_complete = not run.stopped
        run.stopped |= loop.ran_away

    def lar_add_results(self, run: Run) -> None:
        if not (self._loop and self._loop.log):
            verdict = Verdict.STOPPED if self._limit else None
            run.add_result(Result(CHECK, "Serving", "no request was answered", verdict=verdict))
            return
        data = self._summarize(self._loop, self._limit if self._is_complete else None)
        result = describe_serving(data)
        if not self._is_complete:  # Figures over a part of the run decide nothing.
            result = replace(result, findings=(), verdict=Verdict.STOPPED if self._limit else None)
        elif run.feed and data.get("passed"):
            result = replace(result, coverage=run.coverage(CHECK, data["requests"]))
        run.add_result(result)

    def _needs_overtime(self, loop: OpenLoop, most_lengths: int) -> bool:
        run, pace = self._run, self._run.pace
        if pace.iterations or pace.max_seconds or run.stopped or loop.ran_away:
            return False
        longest = replace(pace, lengths=most_lengths).requests(run.feed.iterations if run.feed else 0)
        if longest <= run.iterations or longest < P99_REQUESTS:
            return False
        return is_open(self._summarize(loop, self._limit))

    def _summarize(self, loop: OpenLoop, limit: float | None) -> dict[str, Any]:
        return summarize_requests(loop.log, ran_away=loop.ran_away, max_p99_ms=limit)
