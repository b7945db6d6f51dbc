"""How often the model runs, and how long that took."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from lar import Flags, Option, Result, Run, hookimpl, text
from lar.flags import Trait, integer, seconds
from lar.results import Facts, Figure
from lar.timing.figures import Timing
from lar.timing.measure import iterations_overlap, measure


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
        "Seconds after which each phase ends, or a whole search. Default: none, or 10 in a benchmark.",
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


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if timing := Timing.of_report(report):
        runs = text.count(timing.iterations, "run")
        facts = _facts(timing, is_thorough="benchmark" in report, overlaps=timing.overlaps)
        yield _describe(timing, report["model"]["path"], runs, facts)


class TimedRuns(Option):
    def lar_configure(self, run: Run) -> None:
        pace, flags = run.pace, run.flags
        pace.iterations, pace.warmup_iterations = flags["iter"], flags["warmup_iter"]
        pace.max_seconds = flags["max_time"]
        pace.delay_seconds, pace.pause_seconds = flags["inference_delay"], flags["inter_benchmark_delay"]

    # First, as other plugins build on these figures.
    @hookimpl(tryfirst=True)
    def lar_add_results(self, run: Run) -> None:
        timing = measure(run)
        facts = _facts(timing, is_thorough=run.pace.is_thorough, overlaps=iterations_overlap(run))
        result = _describe(timing, _subject(run), _runs(timing, run), facts)
        run.add_result(_without_the_queue(result, facts) if run.pace.rate else result)


def _without_the_queue(result: Result, facts: Facts) -> Result:
    """Return the Result for requests at a rate, whose latency and throughput are not those of the runs."""
    kept = {
        "running" if label == "latency" else label: figure
        for label, figure in facts.values.items()
        if label != "throughput"
    }
    blocks = [Facts(kept)] if result.blocks else []
    return replace(result, title="Running time, without waiting", blocks=blocks, highlights={})


def _describe(timing: Timing, subject: str, runs: str, facts: Facts) -> Result:
    """Return the Result of the report's `timing`, whose first line is `SUBJECT: RUNS`."""
    highlights = {
        f"median of {text.count(timing.iterations, 'run')}": _duration(timing.median_ms),
        _rate_words(timing, "runs a second"): timing.rate and Figure(timing.rate, text.rate(timing.rate)),
        "to load": _duration(timing.load_ms or None),
    }
    summary, blocks = (runs, [facts]) if timing.iterations else ("", [])
    return Result(
        "timing",
        "Latency",
        summary,
        blocks,
        data=timing.as_json(),
        highlights=highlights,
        label=subject,
        rank=20,
    )


def _subject(run: Run) -> str:
    engine = run.engine
    subject = run.model.path.name + ("" if engine.device.is_cpu else f" on {engine.device.name}")
    if engine.device_io:
        subject += " as a captured graph, without copies" if engine.graph_capture else " without copies"
    return subject


def _runs(timing: Timing, run: Run) -> str:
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
    return f"{runs}{callers}{warm_up}{threads}"


def _facts(timing: Timing, *, is_thorough: bool, overlaps: bool) -> Facts:
    def listed(*names: str) -> str:
        return ", ".join(f"{name} {text.duration(ms)}" for name, ms in timing.durations(*names).items())

    mean = f"{listed('mean')} ± {text.duration(timing.stddev_ms or 0)} (standard deviation)"
    if timing.iterations == 1:
        lines = [text.duration(timing.mean_ms or 0)]
    elif is_thorough:
        bounds = " to ".join(map(text.duration, timing.median_interval_ms or ()))
        middle = listed("median") + (f" (95% interval {bounds})" if bounds else "")
        lines = [middle, mean, listed("min", "p90", "p99", "max")]
    else:
        lines = [mean, listed("median", "min", "max")]
    facts = {
        "load": _duration(timing.load_ms),
        "first run": _duration(timing.first_ms) if is_thorough else None,
        "latency": Figure(timing.median_ms, "\n".join(lines)),
    }
    if (is_thorough or overlaps) and (rate := timing.rate):
        facts["throughput"] = Figure(rate, _rate_words(timing, f"{text.rate(rate)} runs/s"))
        if (cpu := timing.cpu_percent) is not None or is_thorough:
            facts["CPU use"] = Figure(cpu, "too brief to tell" if cpu is None else f"{cpu:.0f}% of one core")
    return Facts(facts)


def _rate_words(timing: Timing, words: str) -> str:
    """Return the words for the rate, which say so if it does not follow from the median."""
    return f"{words}, measured" if timing.overlaps else words


def _duration(milliseconds: float | None) -> Figure | None:
    return None if milliseconds is None else Figure(milliseconds, text.duration(milliseconds))
