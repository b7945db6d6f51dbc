"""The benchmark, stage by stage. The runner does the first two phases, and this the third."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import Finding, Iteration, Need, Run, UsageError, stats
from lar.models.stepped import SteppedModel
from lar.profiles import Trace, tabulate_operators
from lar.tensors import Value
from lar.timing import layers
from lar.timing.even_sample import EvenSample
from lar.timing.keys import COMPARES_SPEED, KERNELS, TIMING, ProfiledKernels
from lar.timing.memory import peak_memory
from lar.timing.profile_plan import take_profile
from lar_plugins.performance.benchmark import device, export, rollup, tables
from lar_plugins.performance.benchmark.baseline import Baseline, allowed_slowdown, describe_best_burst
from lar_plugins.performance.benchmark.best_burst import BestBurst
from lar_plugins.performance.benchmark.doubts import doubts
from lar_plugins.performance.benchmark.regression import MaxRegression

# The engine keeps each event of a profile in memory, at about 2 kB.
MAX_PROFILED_RUNS = 1000
MAX_EVENTS = 100_000
MIN_PROFILED_RUNS = 5
MAX_SETS = 100
WARMUP = 2


class Benchmark(MaxRegression):
    executor_needs = (Need.ONE_PROCESS,)
    is_resumable = False

    def __init__(self, limits: Mapping[str, int]) -> None:
        """`limits` has the tables to show, and the rows of each."""
        self._limits = limits
        self._baseline: Baseline | None = None
        self._sample = EvenSample[Mapping[str, Value]](MAX_SETS)

    def lar_configure(self, run: Run) -> None:
        super().lar_configure(run)
        if "timing" in run.flags["no_plugin"]:
            raise UsageError("a benchmark needs the timing plugin, which is switched off")
        if not run.model.can_profile:
            run.note(f"the {run.model.flavour} flavour cannot be profiled, so there are no operator tables")
        run.pace.is_thorough = True
        if path := run.flags["baseline"]:
            run.protect(path)
            run.stash[COMPARES_SPEED] = True
            self._baseline = Baseline(path)

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        if run.feed or run.inputs.carried:
            self._sample.offer(iteration.inputs, iteration.inputs)

    def lar_after_run(self, run: Run) -> None:
        if not run.progress.latencies_ns:
            if self._baseline and not run.stopped:
                raise UsageError("--baseline: no iteration was timed, so there is nothing to compare")
            return
        timing = run.stash[TIMING]
        assert timing
        section = {
            "name": run.flags["benchmark_name"] or run.model.path.name,
            "peak_memory_bytes": peak_memory(),
        }
        for doubt in doubts(run.progress.latencies_ns):
            run.add_finding(doubt)
        if isinstance(run.model, SteppedModel) and not run.interrupted:
            chosen = self._tabulate_phases(run, run.model, section)
        else:
            best = self._find_best_burst(run)
            section["calm"] = best and describe_best_burst(best, timing)
            chosen = device.measure(run, self._sample.items or run.inputs.sets, section)
            chosen += self._tabulate(run, section)
        run.report["benchmark"] = section
        for table in chosen:
            run.console.show(*table.for_terminal())
        if path := run.flags["export_csv"]:
            export.write_csv(path, section)
            run.console.show(f"wrote {path}")
        if self._baseline and not run.interrupted:
            self._baseline.judge(run, timing, section)

    def _tabulate(self, run: Run, section: dict[str, Any]) -> list[tables.TextTable]:
        """Add the operators to the section, and return the tables to show."""
        can_profile = run.model.can_profile and not run.interrupted
        trace = _profile(run, self._sample.items or run.inputs.sets) if can_profile else Trace([])
        for warning in (*trace.gaps, *trace.caveats):
            run.add_finding(Finding("benchmark", "warning", warning))
        depth = run.flags["module_depth"] if run.flags.given("module_depth") else None
        section |= rollup.summarize(trace, tabulate_operators(trace), depth)
        run.stash[KERNELS] = ProfiledKernels(section["operators"], len(trace.runs))
        if run.flags["show_modules"] and not section["modules"]:
            run.note(
                "no node has a path for a name, or an exporter's metadata, so there are no modules to show"
            )
        return list(tables.choose(section, self._limits)) if trace.runs else []

    def _tabulate_phases(
        self, run: Run, model: SteppedModel, section: dict[str, Any]
    ) -> list[tables.TextTable]:
        """A run is one call of a phase here. The section's own sums are those of the last phase."""
        phases = {
            label: rollup.summarize_phase(trace, tabulate_operators(trace), run.flags["module_depth"])
            for label, trace in layers.profile_phases(run, model, "benchmark").items()
        }
        # Each layer has the same kernels, so the slowest of them are shown only on request.
        limits = {
            name: rows
            for name, rows in self._limits.items()
            if name != "time" or run.flags.given("show_time") or run.flags.given("time_limit")
        }
        chosen = [
            table
            for label, phase in phases.items()
            for table in tables.choose_for_phase(label, phase, limits)
        ]
        section |= {"calm": None, **[*phases.values()][-1], "operators": layers.join_phases(phases)}
        section["phases"] = {
            label: {k: v for k, v in phase.items() if k != "operators"} for label, phase in phases.items()
        }
        return chosen

    def _find_best_burst(self, run: Run) -> stats.Estimate | None:
        """Return the latency when calm, but only for a run that is held to a baseline or may become one."""
        # A burst on the first inputs would be unlike a feed's runs.
        if run.interrupted or run.feed or run.inputs.carried or not (self._baseline or run.flags["report"]):
            return None
        best, baseline = BestBurst(run), self._baseline
        best.sample()
        if baseline and (theirs := baseline.best_burst):
            # It may be a slow spell, so a slowdown has to last.
            limit = 1 + allowed_slowdown(run) / 100
            best.sample_while(lambda: best.latency.value > limit * theirs.value, run.pace.limits.seconds)
        return best.latency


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
