"""Profiling: the timed iterations are run once more, on a session of their own.

The profiler slows every kernel, so it must not touch the runs that are timed.
"""

import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from lar import Finding, Iteration, Need, Option, Run, UsageError, hookimpl, text
from lar.files import write_json
from lar.profiles import Trace
from lar.tensors import Value, value_bytes
from lar.timing.profile_plan import take_phases, take_profile, warnings_of
from lar_plugins.performance.profile import host, operators

MAX_EVENTS = 900_000
"""Below the engine's own cap, which a Loop can still reach."""
MAX_SPANS = 100_000
MAX_KEPT_BYTES = 256 * 10**6
WARMUP = 2
"""The engine lays out its memory anew in a session's second run."""


class Profile(Option):
    executor_needs = (Need.ONE_PROCESS,)
    is_resumable = False

    def __init__(self) -> None:
        self._replay: list[Mapping[str, Value]] = []
        self._iterations = self._kept_bytes = 0
        self._room = 1
        self._trace = Trace([])

    def lar_before_load(self, run: Run) -> None:
        if not run.model.can_profile:
            flag = "--profile" if run.flags["profile"] else "--profile_host"
            raise UsageError(f"{flag}: the {run.model.flavour} flavour cannot be profiled", run.model.way_out)
        run.timeline.max_spans = MAX_SPANS
        run.model._loads_alone = True

    def lar_after_outspec(self, run: Run) -> None:
        # A run has two events beside those of its nodes.
        self._room = max(1, MAX_EVENTS // (run.model.facts().nodes + 2) - WARMUP)

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        run.timeline.record("run", "inference", iteration.start_ns, iteration.latency_ns)
        self._iterations += 1
        if len(self._replay) < self._room:
            self._keep(run, iteration.inputs, run.inputs.sets[iteration.index % len(run.inputs.sets)])

    def lar_add_results(self, run: Run) -> None:
        path = run.flags["profile"]
        if run.model.is_stepped and self._replay and not run.interrupted:
            traces = take_phases(run) if path else {}
        else:
            self._trace = self._record(run)
            traces = {"": self._trace}
        for warning in warnings_of(traces.values()):
            run.add_finding(Finding("profile", "warning", warning))
        if path:
            data, scales = operators.summarize(traces), self._trace.scales
            write_json(path, {**data, "traceEvents": list(operators.trace_events(traces))}, compact=True)
            run.add_result(operators.describe({"path": path, **data}, run.report, scales))
            for line in () if scales or "phases" in data else operators.uneven(data["operators"]):
                run.note(line)

    # These two go round all the other plugins, as the last stage is not over when its time is written.
    @hookimpl(wrapper=True, specname="lar_add_results")
    def lar_before_results(self) -> Generator[None, Any, Any]:
        self._ended_ns = time.perf_counter_ns()
        return (yield)

    @hookimpl(wrapper=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        if path := run.flags["profile_host"]:
            now = time.perf_counter_ns()
            run.timeline.record("stage", "after_run", self._ended_ns, now - self._ended_ns)
            data = host.summarize(run.timeline, self._trace)
            write_json(path, {**data, "traceEvents": host.trace_events(run.timeline)}, compact=True)
            run.add_result(host.describe({"path": path, **data}))
        return results

    def _keep(self, run: Run, given: Mapping[str, Value], own: Mapping[str, Value]) -> None:
        # A training step takes as long on the first weights, and each later set is the model's size.
        inputs = {**given, **{name: own[name] for name in run.model.internal & run.inputs.carried.keys()}}
        self._replay.append(inputs)
        # Inputs that a plugin makes anew for each iteration would otherwise pile up.
        fresh = (value for name, value in inputs.items() if value is not own.get(name))
        self._kept_bytes += sum(map(value_bytes, fresh))
        if self._kept_bytes > MAX_KEPT_BYTES:
            self._room = 0

    def _record(self, run: Run) -> Trace:
        # Whoever pressed Ctrl-C does not want to wait for all the iterations again.
        replay = self._replay[:1] if run.interrupted else self._replay
        if run.model.is_stepped and replay:
            return Trace([], ["the run was interrupted, so the profile is empty"])
        if not replay:
            return Trace([], ["the run stopped before its first iteration ended, so the profile is empty"])
        warmup = WARMUP if run.pace.limits.warmup_iterations else 0

        def schedule(count: int, warmup: int) -> Iterator[Mapping[str, Value]]:
            with run.console.progress("profiling", warmup + count) as advance:
                for inputs in [replay[0]] * warmup + replay[:count]:
                    yield inputs
                    advance()

        with run.timeline.span("run", "profiled runs"):
            trace = take_profile(run, replay, len(replay), warmup, schedule)
        if len(replay) < self._iterations and not trace.gaps:
            reason = "more would not fit the profiler's event cap or its memory"
            if run.interrupted:
                reason = "the run was interrupted"
            done = text.count(self._iterations, "iteration")
            trace.gaps.append(f"the profile covers the first {len(replay):,} of {done}: {reason}")
        return trace
