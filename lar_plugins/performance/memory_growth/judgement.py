"""Telling memory that levels off from memory that keeps growing, and saying so."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from lar import Finding, Result, Run, text
from lar.results import Block, Chart, Column, Series, Table
from lar_plugins.performance.memory_growth.trail import NOISE_BYTES, MemoryTrail

CHECK = "memory_growth"
NOTABLE_BYTES = 10 * 10**6
"""Less growth is not worth a warning, nor the time for trials."""
OWN_BYTES = 64
"""What lar itself may keep of each iteration: its times."""
LATE_SHARE = 0.1
"""Memory has levelled off once no more than this share of its growth is still to come."""
CLIMB_SHARE = 0.01
"""A third of a run climbs if it adds this share of what is held. The heap of a sound process creeps too."""
PARTS = 9
LONG_ITERATIONS, LONG_NS = 1000, 5 * 10**9

Trend = Literal["steady", "levels off", "keeps growing"]


def judge_growth(run: Run, trail: MemoryTrail) -> None:
    """Add the Result of a run that was long or has grown. Notable growth is tried with other settings."""
    done, held = np.array(trail.samples).T
    others = held - OWN_BYTES * done
    # An allocator gives memory back now and then, so the level is the most that has been held.
    levels = np.maximum.accumulate(others)
    growth = int(levels[-1] - levels[0])
    is_long = len(run.progress.latencies_ns) >= LONG_ITERATIONS or run.progress.stopwatch.wall_ns >= LONG_NS
    if growth < NOTABLE_BYTES and not is_long:
        return
    data: dict[str, Any] = {
        "trend": trend_of(others.tolist()),
        "start_bytes": int(held[0]),
        "peak_bytes": int(held.max()),
        "iterations": len(run.progress.latencies_ns),
        "level_from": int(done[np.argmax(levels >= levels[-1] - LATE_SHARE * growth)]),
        "samples": {"iteration": done, "bytes": held},
        "trials": [],
        "stopped_by": None,
        "needs_trim": False,
        "untried": [],
    }
    if growth >= NOTABLE_BYTES:
        from lar_plugins.performance.memory_growth.trials import try_settings

        data |= try_settings(run, done.tolist(), levels.tolist(), has_ended=data["trend"] != "keeps growing")
    run.add_result(describe(data, is_notable=growth >= NOTABLE_BYTES))


def trend_of(held: Sequence[int]) -> Trend:
    """Return the trend of the memory at even steps of a run.

    It keeps growing if it climbs through both later thirds, however much it took at the start, or if it
    leaps at the very end. One step with a level stretch after it is no leak, nor is a passing peak.
    """
    if (growth := max(held) - held[0]) < NOISE_BYTES:
        return "steady"
    parts = np.array_split(held, min(PARTS, len(held)))
    levels = np.maximum.accumulate([np.median(part) for part in parts])
    third = len(levels) // 3
    middle, late = levels[-1 - third] - levels[-1 - 2 * third], levels[-1] - levels[-1 - third]
    least = min(NOTABLE_BYTES, max(NOISE_BYTES / 2, CLIMB_SHARE * levels[-1]))
    climbs = min(middle, late) >= least and late >= middle / 2
    leaps = levels[-1] - levels[-2] >= max(NOTABLE_BYTES, LATE_SHARE * growth)
    return "keeps growing" if climbs or leaps else "levels off"


def describe(data: Mapping[str, Any], *, is_notable: bool) -> Result:
    start, peak = text.size(data["start_bytes"]), text.size(data["peak_bytes"])
    runs = text.count(data["iterations"], "run")
    summary = {
        "steady": f"levels off at once, at {peak} over {runs}",
        "levels off": f"grows from {start} to {peak}, and levels off after {data['level_from']:,} of {runs}",
        "keeps growing": f"keeps growing, from {start} to {peak} over {runs}",
    }[data["trend"]]
    if data["trend"] == "levels off" and not is_notable:  # So little may be lar's own, whenever it comes.
        summary = f"levels off, at {peak} over {runs}"
    if data["stopped_by"]:
        summary += f"; {' '.join(data['stopped_by'])} stops that"
        summary += ", but only with calls of malloc_trim" if data["needs_trim"] else ""
    findings = []
    if is_notable and data["trend"] == "keeps growing":
        findings.append(Finding(CHECK, "warning", f"the memory was still growing at the end, at {peak}"))
    samples = data["samples"]
    line = Series("held", list(samples["iteration"]), list(samples["bytes"]), style="line")
    return Result(
        CHECK,
        "Memory growth",
        summary,
        list(_trials(data)),
        details=[Chart("Memory held between runs", [line], x_title="runs", y_format=text.size)],
        findings=findings,
        data=data,
        label="memory",
        rank=49,
    )


def _trials(data: Mapping[str, Any]) -> Iterator[Block]:
    if untried := data["untried"]:
        yield f"Trials would take too long beside this run, so lar has not tried {', '.join(untried)}."
    if not (trials := data["trials"]):
        return
    keys = ("growth_bytes", "kept_bytes", "mean_ms")
    rows = [(*map(trial.get, keys), " ".join(trial["flags"]) or "as in this run") for trial in trials]
    sizes = Column("grew by", text.size), Column("kept by the engine", text.size)
    columns = (*sizes, Column("mean time", text.duration), "settings")
    yield Table(columns, rows, f"fresh sessions, each on {text.count(trials[0]['runs'], 'run')}")
    if len(trials) == 1:
        yield (
            "One caller of a fresh session does not grow like the run, so no setting was tried. "
            "Checks, plugins and further callers take memory too."
        )
    elif not data["stopped_by"]:
        yield "None of these settings stops the growth."
    elif data["needs_trim"]:
        yield (
            "Without its arena the engine frees the memory, but the C library holds on to it for later runs. "
            "A call of malloc_trim(0) gave it back."
        )
