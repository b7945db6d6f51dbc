"""Which side is faster."""

from collections.abc import Mapping
from typing import Any

from lar import Result, Verdict, stats, text
from lar.results import Column, Figure, Table
from lar.timing.race import spell_outcome

OUTCOMES = {True: Verdict.PASSED, False: Verdict.FAILED, None: Verdict.UNDECIDED}


def describe(data: Mapping[str, Any]) -> Result:
    """Return the Result of the report's `versus`. It has a verdict only under --max_regression."""
    ours, theirs, ratio = data["model"], data["other"], data["ratio"]
    summary = spell_outcome(data["verdict"], ratio, data["ratio_interval"])
    if data["verdict"] in ("faster", "slower"):
        summary = f"{ours['label']} is {summary} than {theirs['label']}"
    columns: list[Column | str] = [
        "median",
        f"of {text.count(ours['iterations'], 'run')} in turn",
        *(Column(title, text.duration, is_detail=True) for title in ("min", "p90")),
        Column("engine", is_detail=True),
    ]
    each = " for each token" if "tokens_per_second" in theirs else ""
    factor = stats.Estimate(ratio, data["ratio_interval"]).as_factor()
    remarks, verdict = [f"the first takes {factor} the second's time{each}"], None
    if "passed" in data:
        remarks.append(f"--max_regression allows it to be {data['max_regression_percent']:g}% slower")
        verdict = OUTCOMES[data["passed"]]
    highlight = {f"as long as {theirs['label']}": Figure(ratio, f"{ratio:.2f}×")}
    return Result(
        "versus",
        "Versus",
        summary,
        [Table(columns, [_row(ours), _row(theirs)]), *remarks],
        verdict=verdict,
        data=data,
        highlights=highlight if data["verdict"] else {},
        rank=21,
    )


def _row(side: Mapping[str, Any]) -> tuple[Any, ...]:
    median, engine = Figure(side["median_ms"], text.duration(side["median_ms"])), side["engine"]
    if rate := side.get("tokens_per_second"):
        median = Figure(rate, f"{text.rate(rate)} tokens/s")
    name = f"onnxruntime {engine['onnxruntime']}" if "onnxruntime" in engine else engine.get("flavour")
    runtime = name and f"{name} on {engine.get('device', 'its own device')}"
    return median, side["label"], side["min_ms"], side["p90_ms"], runtime
