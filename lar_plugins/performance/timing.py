"""How often the model runs, and how long that took."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option, Run, hookimpl, text
from lar.flags import Trait, integer, seconds
from lar.timing.figures import Timing
from lar.timing.keys import TIMING
from lar.timing.measure import iterations_overlap, measure

if TYPE_CHECKING:
    from lar.results.overview import Overview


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
        "Untimed runs before the timed ones. Default: 1, or 3 in a benchmark.",
        metavar="N",
        parse=integer(0),
        aliases=["warmup_runs"],
    )
    flags.add_value(
        "max_time",
        "Seconds after which each phase ends, or a whole --convert. Default: none, or 10 in a benchmark.",
        metavar="S",
        parse=seconds(above_zero=True),
        traits=Trait.DRIVER,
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


def lar_create_option(flags: Flags) -> Option:
    return TimedRuns()


def lar_page_overview(report: Mapping[str, Any]) -> "Overview | None":
    from lar.results.overview import Headline, Overview

    if not (timing := Timing.of_report(report)):
        return None
    figures: list[tuple[float | None, Callable[[float], str], str]] = [
        (timing.median_ms, text.duration, f"median of {text.count(timing.iterations, 'run')}"),
        (timing.runs_per_second, text.rate, "runs a second"),
        (timing.load_ms, text.duration, "to load"),
    ]
    return Overview([Headline(10, spell(figure), caption) for figure, spell, caption in figures if figure])


class TimedRuns(Option):
    def lar_configure(self, run: Run) -> None:
        pace, flags = run.pace, run.flags
        pace.iterations, pace.warmup_iterations = flags["iter"], flags["warmup_iter"]
        pace.max_seconds = flags["max_time"]
        pace.delay_seconds, pace.pause_seconds = flags["inference_delay"], flags["inter_benchmark_delay"]

    # First, as other plugins build on these figures.
    @hookimpl(tryfirst=True)
    def lar_add_results(self, run: Run) -> None:
        run.stash[TIMING] = timing = measure(run)
        run.report["timing"] = timing.as_json()
        if timing.iterations:
            run.console.show(_title(timing, run), *text.table(_rows(timing, run)))


def _title(timing: Timing, run: Run) -> str:
    runs = text.count(timing.iterations, "run")
    if timing.iterations < (planned := run.iterations - run.progress.first_iteration):
        cut = f"stopped after {timing.iterations:,} of {planned:,} runs"
        runs = cut if run.stopped else f"{runs} until --max_time"
    callers = f" by {timing.callers:,} callers" if timing.callers > 1 else ""
    warm_up = f", {timing.warmup_iterations:,} to warm up"
    threads = f", {text.count(run.engine.threads, 'thread')}" if run.engine.threads else ""
    if run.executor.is_remote:
        callers, warm_up = f" on {text.count(timing.callers, 'worker')}", ""
    elif run.executor.is_pipelined:
        callers = f" through {text.count(timing.pipeline_stages, 'device')}"
        threads = threads and f"{threads} each"
    device = "" if run.engine.device.is_cpu else f" on {run.engine.device.name}"
    if run.engine.device_io:
        device += " as a captured graph, without copies" if run.engine.graph_capture else " without copies"
    return f"{run.model.path.name}{device}: {runs}{callers}{warm_up}{threads}"


def _rows(timing: Timing, run: Run) -> list[tuple[str, str]]:
    is_thorough, known = run.pace.is_thorough, timing.durations("load", "first", "mean", "stddev")
    shown = {name: text.duration(milliseconds) for name, milliseconds in known.items()}

    def listed(*names: str) -> str:
        return ", ".join(f"{name} {text.duration(ms)}" for name, ms in timing.durations(*names).items())

    rows = [("load", shown["load"])] if "load" in shown else []
    mean = f"{listed('mean')} ± {shown['stddev']} (standard deviation)"
    if timing.iterations == 1:
        lines = [shown["mean"]]
    elif is_thorough:
        bounds = " to ".join(map(text.duration, timing.median_interval_ms or ()))
        middle = listed("median") + (f" (95% interval {bounds})" if bounds else "")
        lines = [middle, mean, listed("min", "p90", "p99", "max")]
    else:
        lines = [mean, listed("median", "min", "max")]
    if is_thorough:
        rows.append(("first run", shown["first"]))
    rows += text.labelled("latency", lines)
    if (is_thorough or iterations_overlap(run)) and timing.runs_per_second:
        cpu = timing.cpu_percent
        rows.append(("throughput", f"{text.rate(timing.runs_per_second)} runs/s"))
        if cpu is not None or is_thorough:
            rows.append(("CPU use", "too brief to tell" if cpu is None else f"{cpu:.0f}% of one core"))
    return rows
