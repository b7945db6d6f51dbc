"""How often the model runs, and how long that took."""

from collections.abc import Mapping
from typing import Any

from lar import Flags, Option, Pace, Run, hookimpl, stats, text
from lar.flags import integer, seconds

MIN_CPU_WINDOW_NS = 10**8
"""The system counts the time of other threads in ticks of several milliseconds."""


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "iter",
        "Timed runs. Default: 10; 100 in a benchmark.",
        metavar="N",
        parse=integer(1),
        aliases=["iterations", "max_num_runs"],
        common=True,
    )
    flags.add_value(
        "warmup_iter",
        "Untimed runs before them. Default: 1, or 3 in a benchmark.",
        metavar="N",
        parse=integer(0),
        aliases=["warmup_runs"],
    )
    flags.add_value(
        "max_time",
        "Seconds after which each phase ends. Default: none, or 10 in a benchmark.",
        metavar="S",
        parse=seconds(above_zero=True),
    )
    flags.add_value(
        "inference_delay",
        "Seconds to wait between runs.",
        metavar="S",
        parse=seconds(),
        default=0,
        setup=True,
    )
    flags.add_value(
        "inter_benchmark_delay", "Seconds to wait between phases.", metavar="S", parse=seconds(), default=0
    )


@hookimpl
def lar_create_option(flags: Flags) -> Option:
    return Timing()


class Timing(Option):
    @hookimpl(tryfirst=True)
    def lar_before_load(self, run: Run) -> None:
        pace, flags = run.pace, run.flags
        pace.iterations, pace.warmup_iterations = flags["iter"], flags["warmup_iter"]
        pace.max_seconds = flags["max_time"]
        pace.delay_seconds, pace.pause_seconds = flags["inference_delay"], flags["inter_benchmark_delay"]

    @hookimpl(tryfirst=True)
    def lar_after_run(self, run: Run) -> None:
        run.report["timing"] = timing = measure(run)
        if timing["iterations"]:
            run.console.show(_title(timing, run), *text.table(_rows(timing, run.pace)))


def measure(run: Run) -> dict[str, Any]:
    figures, clocks = stats.summarize(run.latencies_ns), run.stopwatch
    count, first_ns = figures["iterations"], next(iter(run.warmup_latencies_ns or run.latencies_ns), None)
    # One caller's throughput leaves out what lar does between the runs.
    busy_ns = clocks.wall_ns if run.pace.overlaps else sum(run.latencies_ns)
    knows_cpu = clocks.wall_ns >= MIN_CPU_WINDOW_NS and run.pace.crew != "workers"
    return {
        "load_ms": run.model.load_ms,
        "first_ms": first_ns and first_ns / 1e6,
        "warmup_iterations": len(run.warmup_latencies_ns),
        **figures,
        "callers": run.pace.callers,
        "pipeline_stages": run.pace.stages,
        "runs_per_second": count / busy_ns * 1e9 if busy_ns else None,
        "cpu_percent": 100 * clocks.cpu_ns / clocks.wall_ns if knows_cpu else None,
    }


def _title(timing: Mapping[str, Any], run: Run) -> str:
    runs = text.count(timing["iterations"], "run")
    if timing["iterations"] < (planned := run.iterations - run.first_iteration):
        cut = f"stopped after {timing['iterations']:,} of {planned:,} runs"
        runs = cut if run.stopped else f"{runs} until --max_time"
    callers = f" by {timing['callers']:,} callers" if timing["callers"] > 1 else ""
    warm_up = f", {timing['warmup_iterations']:,} to warm up"
    threads = f", {text.count(run.engine.threads, 'thread')}" if run.engine.threads else ""
    if run.pace.crew == "workers":
        callers, warm_up = f" on {text.count(timing['callers'], 'worker')}", ""
    elif run.pace.crew == "pipeline":
        callers, threads = f" through {text.count(run.pace.stages, 'device')}", threads and f"{threads} each"
    device = "" if run.engine.device.is_cpu else f" on {run.engine.device.name}"
    return f"{run.model.path.name}{device}: {runs}{callers}{warm_up}{threads}"


def _rows(timing: Mapping[str, Any], pace: Pace) -> list[tuple[str, str]]:
    is_thorough = pace.is_thorough

    def listed(*names: str) -> str:
        known = (name for name in names if timing[f"{name}_ms"] is not None)
        return ", ".join(f"{name} {text.duration(timing[f'{name}_ms'])}" for name in known)

    rows = [("load", text.duration(timing["load_ms"]))] if timing["load_ms"] is not None else []
    mean = f"{listed('mean')} ± {text.duration(timing['stddev_ms'])} (standard deviation)"
    if timing["iterations"] == 1:
        lines = [text.duration(timing["mean_ms"])]
    elif is_thorough:
        bounds = " to ".join(map(text.duration, timing["median_interval_ms"] or ()))
        middle = listed("median") + (f" (95% interval {bounds})" if bounds else "")
        lines = [middle, mean, listed("min", "p90", "p99", "max")]
    else:
        lines = [mean, listed("median", "min", "max")]
    if is_thorough:
        rows.append(("first run", text.duration(timing["first_ms"])))
    rows += text.labelled("latency", lines)
    if (is_thorough or pace.overlaps) and timing["runs_per_second"]:
        cpu = timing["cpu_percent"]
        rows.append(("throughput", f"{text.rate(timing['runs_per_second'])} runs/s"))
        if cpu is not None or is_thorough:
            rows.append(("CPU use", "too brief to tell" if cpu is None else f"{cpu:.0f}% of one core"))
    return rows
