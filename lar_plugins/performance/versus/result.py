"""Which side is faster."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Result, Verdict, stats, text
from lar.references.other_engine import spell_kernels
from lar.results import Block, Column, Figure, Table
from lar.timing.operator_tables import microseconds
from lar.timing.race import spell_outcome

CHANGES_SHOWN = 8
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
        summary = summary.removeprefix("undecided, " if data["passed"] is None else "undecided, as ")
    highlight = {f"as long as {theirs['label']}": Figure(ratio, f"{ratio:.2f}×")}
    return Result(
        "versus",
        "Versus",
        summary,
        [Table(columns, [_row(ours), _row(theirs)]), *remarks, *_inside(data)],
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


def _inside(data: Mapping[str, Any]) -> Iterator[Block]:
    """Yield what has changed in the operators and the fusions, if two engines were profiled."""
    if "operators" not in data:
        return
    times = Column("first", microseconds), Column("second", microseconds)
    if data["operators"]:
        rows = [(e["model_us"], e["other_us"], _kernels(e), _nodes(e)) for e in data["operators"]]
        yield Table([*times, "operators", "nodes"], rows, "Operators whose time changed", brief=CHANGES_SHOWN)
    elif data["profiled_rounds"] < stats.MIN_SAMPLE:
        yield "there was no time to compare the operators' times: raise --max_time"
    else:
        yield "no operator's time changed beyond noise"
    if data["fusions"]:
        fusions = [
            (e["model_us"], e["other_us"], e["change"], _kernels(e), _nodes(e)) for e in data["fusions"]
        ]
        title = f"Fusions that {data['model']['label']} has gained or lost"
        yield Table([*times, "fusion", "operators", "nodes"], fusions, title, brief=CHANGES_SHOWN)
    else:
        yield "both have the same fusions"


def _kernels(entry: Mapping[str, Any]) -> str:
    return spell_kernels(entry["kernels"], entry["other_kernels"])


def _nodes(entry: Mapping[str, Any]) -> str:
    return text.listing(entry["nodes"], 1) or "added by the engine"
