"""The benchmark, stage by stage. The runner does the first two phases, and this the third."""

import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from lar import Finding, Iteration, Need, Option, Run, UsageError, hookimpl, stats
from lar.profiles import Trace
from lar.tensors import Value
from lar.timing.even_sample import EvenSample
from lar.timing.figures import Timing
from lar.timing.measure import peak_memory
from lar.timing.operator_tables import by_phase
from lar.timing.profile_plan import take_phases, take_profile, warnings_of
from lar.timing.race import is_within
from lar.timing.starvation import watch_cpu
from lar_plugins.performance.benchmark import device, export
from lar_plugins.performance.benchmark.baseline import Baseline, describe_best_burst
from lar_plugins.performance.benchmark.best_burst import BestBurst
from lar_plugins.performance.benchmark.doubts import doubts
from lar_plugins.performance.benchmark.result import describe, summarize

# The engine keeps each event of a profile in memory, at about 2 kB.
MAX_PROFILED_RUNS = 1000
MAX_EVENTS = 100_000
MIN_PROFILED_RUNS = 5
MAX_SETS = 100
WARMUP = 2
BURSTS_SHARE, MAX_BURSTS_S = 0.3, 3
"""The share of --max_time, and the most seconds, for finding the latency when calm."""


class Benchmark(Option):
    executor_needs = (Need.ONE_PROCESS,)
    is_resumable = False

    def __init__(self, limits: Mapping[str, int]) -> None:
        """`limits` has the tables to show, and the rows of each."""
        self._limits = limits
        self._baseline: Baseline | None = None
        self._sample = EvenSample[Mapping[str, Value]](MAX_SETS)

    def lar_configure(self, run: Run) -> None:
        if "timing" in run.flags["no_plugin"]:
            raise UsageError("a benchmark needs the timing plugin, which is switched off")
        if not run.model.can_profile:
            run.note(f"the {run.model.flavour} flavour cannot be profiled, so there are no operator tables")
        run.pace.is_thorough = run.model._loads_alone = True
        if path := run.flags["baseline"]:
            run.protect(path)
            self._baseline = Baseline(path)

    @hookimpl(wrapper=True)
    def lar_execute(self, run: Run) -> Generator[None, Any, Any]:
        with watch_cpu(run, "benchmark"):
            return (yield)

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        if run.feed or run.inputs.carried:
            self._sample.offer(iteration.inputs, iteration.inputs)

    def lar_add_results(self, run: Run) -> None:
        if not run.progress.latencies_ns:
            if self._baseline and not run.stopped:
                raise UsageError("--baseline: no iteration was timed, so there is nothing to compare")
            return
        timing, flags, limits = Timing.of_report(run.report), run.flags, dict(self._limits)
        assert timing
        data = {"name": flags["benchmark_name"] or run.model.path.name, "peak_memory_bytes": peak_memory()}
        for doubt in doubts(run.progress.latencies_ns):
            run.add_finding(doubt)
        if phases := {} if run.interrupted else take_phases(run):
            data |= _measure_phases(run, phases)
            # Each layer has the same kernels, so the slowest of them are shown only on request.
            if not (flags.given("show_time") or flags.given("time_limit")):
                del limits["time"]
        else:
            best = self._find_best_burst(run)
            data["calm"] = best and describe_best_burst(best, timing)
            data |= _measure(run, self._sample.items or run.inputs.sets)
        data |= _diagnose(run, data, self._sample.items or run.inputs.sets)
        run.add_result(describe(data, run.environment(), limits))
        if path := flags["export_csv"]:
            export.write_csv(path, data)
            run.console.show(f"wrote {path}")
        if self._baseline and not run.interrupted:
            self._baseline.judge(run, timing, data)

    def _find_best_burst(self, run: Run) -> stats.Estimate | None:
        """Return the latency when calm, but only for a run that is held to a baseline or may become one."""
        # A burst on the first inputs would be unlike a feed's runs.
        if run.interrupted or run.feed or run.inputs.carried or not (self._baseline or run.flags["report"]):
            return None
        best, baseline = BestBurst(run), self._baseline
        best.sample_while(lambda: True, min(MAX_BURSTS_S, BURSTS_SHARE * run.pace.limits.seconds))
        if baseline and (theirs := baseline.best_burst):
            # It may be a slow spell, so a slowdown has to last.
            limit = 1 + run.flags["max_regression"] / 100

            def is_open() -> bool:
                return not is_within(stats.ratio(best.latency, stats.around(theirs.value, 0)), limit)

            best.sample_while(is_open, run.pace.limits.seconds)
        return best.latency


def _measure(run: Run, sets: Sequence[Mapping[str, Value]]) -> dict[str, Any]:
    """Return the report's entries on the device's times and on the kernels."""
    device_time = device.measure(run, sets)
    trace = _profile(run, sets) if run.model.can_profile and not run.interrupted else Trace([])
    for warning in warnings_of([trace]):
        run.add_finding(Finding("benchmark", "warning", warning))
    sums = summarize(trace, run.flags["module_depth"] if run.flags.given("module_depth") else None)
    if run.flags["show_modules"] and not sums["modules"]:
        run.note("no node has a path for a name, or an exporter's metadata, so there are no modules to show")
    return device_time | sums


def _measure_phases(run: Run, traces: Mapping[str, Trace]) -> dict[str, Any]:
    """Return the report's entries on a generation. Its own sums are those of one call of the last phase."""
    for warning in warnings_of(traces.values()):
        run.add_finding(Finding("benchmark", "warning", warning))
    depth = run.flags["module_depth"]
    phases = {label: summarize(trace, depth, is_phase=True) for label, trace in traces.items()}
    operators = [
        entry | {"phase": label} for label, sums in phases.items() for entry in sums.pop("operators")
    ]
    return {"calm": None, **[*phases.values()][-1], "operators": operators, "phases": phases}


def _diagnose(run: Run, data: Mapping[str, Any], sets: Sequence[Mapping[str, Value]]) -> dict[str, Any]:
    """Return the report's entries on the causes and the bounds. Of a generation, the last phase counts."""
    from lar.remedies.causes.diagnosis import diagnose
    from lar.remedies.causes.timed_model import TimedModel

    *_, (_, operators, _) = by_phase(data)
    return diagnose(TimedModel(run, sets, operators))


def _profile(run: Run, sets: Sequence[Mapping[str, Value]]) -> Trace:
    room = min(MAX_PROFILED_RUNS, max(MIN_PROFILED_RUNS, MAX_EVENTS // (run.model.facts().nodes + 2)))
    count = min(run.iterations, room) if not run.stopped else 1
    warmup = min(WARMUP, len(run.progress.warmup_latencies_ns))
    run.pace.pause()

    def schedule(count: int, warmup: int) -> Iterator[Mapping[str, Value]]:
        yield from itertools.repeat(sets[0], warmup)
        with run.console.progress("profiling", count, run.pace.limits.seconds) as advance:
            for turn in run.pace.turns(count):
                yield sets[turn % len(sets)]
                advance()

    with run.timeline.span("run", "profiled runs"):
        trace = take_profile(run, sets, count, warmup, schedule)
    if len(trace.runs) == room < run.iterations:
        run.note(f"the operators' figures are from {room:,} runs, as a longer profile takes too much memory")
    return trace
