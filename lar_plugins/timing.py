"""How often the model runs, and how long that took."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lar import Flags, Option, Run, hookimpl, text
from lar.flags import integer


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "iter",
        "Timed runs. Default: 10, or one for each input set if there are more.",
        metavar="N",
        parse=integer(1),
        common=True,
    )
    flags.add_value("warmup_iter", "Untimed runs before them.", metavar="N", parse=integer(0), default=1)


@hookimpl
def lar_create_option(flags: Flags) -> Option:
    return Timing()


class Timing(Option):
    @hookimpl(tryfirst=True)
    def lar_before_load(self, run: Run) -> None:
        run.requested_iterations = run.flags["iter"]
        run.warmup_iterations = run.flags["warmup_iter"]

    @hookimpl(tryfirst=True)
    def lar_after_run(self, run: Run) -> None:
        run.report["timing"] = timing = {
            "load_ms": run.model.load_ms,
            "warmup_iterations": run.warmup_iterations,
            **summarize(run.latencies_ns),
        }
        if timing["iterations"]:
            run.console.show(*render(timing, run))


def summarize(latencies_ns: Sequence[int]) -> dict[str, Any]:
    names = ("mean_ms", "median_ms", "min_ms", "max_ms", "stddev_ms")
    if not latencies_ns:
        return {"iterations": 0, **dict.fromkeys(names)}
    times = np.sort(latencies_ns) / 1e6
    middle = times[(len(times) - 1) // 2 : len(times) // 2 + 1]  # np.median takes 15 ms to import.
    figures = (times.mean(), middle.mean(), times[0], times[-1], times.std(ddof=1) if len(times) > 1 else 0)
    return {"iterations": len(times), **dict(zip(names, map(float, figures), strict=True))}


def render(timing: dict[str, Any], run: Run) -> list[str]:
    def shown(name: str) -> str:
        return text.duration(timing[f"{name}_ms"])

    runs = text.count(timing["iterations"], "run")
    if timing["iterations"] < run.iterations:
        runs = f"stopped after {timing['iterations']:,} of {run.iterations:,} runs"
    threads = f", {text.count(run.engine.threads, 'thread')}" if run.engine.threads else ""
    device = "" if run.engine.device.is_cpu else f" on {run.engine.device.name}"
    rows = [("load", shown("load"))] if timing["load_ms"] is not None else []
    if timing["iterations"] == 1:
        rows.append(("latency", shown("mean")))
    else:
        rows.append(("latency", f"mean {shown('mean')} ± {shown('stddev')} (standard deviation)"))
        rows.append(("", f"median {shown('median')}, min {shown('min')}, max {shown('max')}"))
    return [
        f"{run.model.path.name}{device}: {runs}, {run.warmup_iterations:,} to warm up{threads}",
        *text.table(rows),
    ]
