"""The figures of a sweep whose runs are requests at a rate."""

import math
from collections.abc import Mapping
from typing import Any

from lar import Result, text
from lar.results import Chart, Column, Figure, Series, Table
from lar.timing.load.figures import SHARES
from lar.timing.load.result import LEGEND, spell_outcome

KNEE = 2
"""Up to the knee, a request takes on average no more than this many times as long as it runs."""

Served = Mapping[float, Mapping[str, Any]]
"""The report's `serving` of each size."""


def describe_knee(data: Mapping[str, Any]) -> Result:
    """Return the Result of the report's `sweep`."""
    name, failed = data["name"], {entry["size"]: entry["reason"] for entry in data["failed"]}
    served = {point["size"]: point["serving"] for point in sorted(data["points"], key=lambda p: p["size"])}
    steady = {size: one for size, one in served.items() if one["kept_pace"] and not one["overloaded"]}
    of = " to the first token" if any("first_token" in one for one in served.values()) else ""
    columns = [
        name,
        "requests",
        Column("achieved", text.rate),
        Column("demand", "{:,.0%}".format),
        *(Column(title, text.duration) for title in (*SHARES, "p99 at most", "between tokens")),
        "outcome",
    ]
    cells = {size: (*[None] * (len(columns) - 2), reason) for size, reason in failed.items()}
    cells |= {size: _cells(one, is_steady=size in steady) for size, one in served.items()}
    rows = [(size, *cells[size]) for size in sorted(cells)]
    summary, highlights = _summarize(name, served, steady)
    if failed:
        summary = f"FAILED at {text.listing([f'{name}={size}' for size in failed])}; {summary}"
    return Result(
        "sweep",
        "Sweep",
        summary,
        [Table(columns, rows, of and f"latencies{of}", brief=len(rows))],
        details=[_chart(f"Latency{of}", name, served, steady), LEGEND],
        data=data,
        highlights=highlights,
        label=f"sweep over {name}",
        rank=17,
    )


def _cells(one: Mapping[str, Any], *, is_steady: bool) -> tuple[Any, ...]:
    """Return a size's cells. While a queue keeps growing, its latencies tell only how long the run was."""
    latencies = [one[f"{name}_ms"] if is_steady else None for name in SHARES]
    at_most = one["p99_interval_ms"][1] if latencies[-1] else None
    between = (one.get("between_tokens") or {}).get("p50_ms")
    counts = one["requests"], one["achieved_rate"], one["load"]
    return *counts, *latencies, at_most, between, spell_outcome(one) or None


def _summarize(name: str, served: Served, steady: Served) -> tuple[str, dict[str, Figure]]:
    if not steady:
        return f"the queue keeps growing at each of {text.count(len(served), 'size')}", {}
    if len({one["rate"] for one in served.values()}) == 1:
        # The sizes differ in a setting, and are told apart by the highest percentile that all of them have.
        figure = next(
            key for key in ("p99", "p90", "p50", "mean") if all(one[f"{key}_ms"] for one in steady.values())
        )
        size = min(steady, key=lambda size: steady[size][f"{figure}_ms"])
        best = Figure(steady[size][f"{figure}_ms"], text.duration(steady[size][f"{figure}_ms"]))
        return f"at best a {figure} of {best.words}, at {name}={size}", {f"{figure} at {name}={size}": best}
    words, highlights = [], {}
    if passed := [size for size, one in steady.items() if one.get("passed")]:
        words.append(f"within the limit up to {name}={passed[-1]}")
    is_past = {size: size not in steady or _is_past_the_knee(one) for size, one in served.items()}
    first_past = next((size for size in served if is_past[size]), math.inf)
    if not (before := [size for size in served if size < first_past]):
        words.append(f"the knee is below {name}={first_past}")
    elif first_past == math.inf:
        words.append(f"the knee is above {name}={before[-1]}")
    else:
        words.append(f"the knee is between {name}={before[-1]} and {first_past}")
        highlights["requests a second before the knee"] = Figure(before[-1], text.rate(before[-1]))
    if overloaded := [size for size, one in served.items() if one["overloaded"]]:
        words.append(f"overloaded from {overloaded[0]}")
    return ", ".join(words), highlights


def _is_past_the_knee(one: Mapping[str, Any]) -> bool:
    queueing = one["waiting"]["mean_ms"] - one["lag"]["mean_ms"]
    return bool(queueing > (KNEE - 1) * (one["mean_ms"] - one["waiting"]["mean_ms"]))


def _chart(title: str, name: str, served: Served, steady: Served) -> Chart:
    series = []
    for figure in reversed(SHARES):
        curve = {size: one[f"{figure}_ms"] for size, one in steady.items() if one[f"{figure}_ms"]}
        labels = [f"{figure} at {name}={size}: {text.duration(ms)}" for size, ms in curve.items()]
        series.append(Series(figure, list(curve), list(curve.values()), style="line", labels=labels))
    if lost := {size: one for size, one in served.items() if size not in steady}:
        labels = [f"{name}={size}: {spell_outcome(one)}" for size, one in lost.items()]
        slowest = [one["max_ms"] for one in lost.values()]
        legend = "the queue keeps growing: the slowest request so far"
        series.append(Series(legend, list(lost), slowest, labels=labels, is_alarming=True))
    limit = next(iter(served.values())).get("max_p99_ms")
    levels = {"--max_p99": limit} if limit else {}
    x_title = "requests a second" if name == "rate" else name
    return Chart(title, series, x_title=x_title, is_log=True, levels=levels, y_format=text.duration)
