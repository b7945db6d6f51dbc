"""Which side is faster, for the terminal and for the page."""

from collections.abc import Mapping
from typing import Any

from lar import stats, text
from lar.page import Block, Column, Section, Table
from lar.results.page_parts import VerdictLine

SIDES = ("model", "other")

Entry = Mapping[str, Any]


def render(results: Entry) -> list[str]:
    labels = [results[side]["label"] for side in SIDES]
    rows = [("median", f"of {text.count(results['model']['iterations'], 'run')} in turn")]
    for side, label in zip(SIDES, labels, strict=True):
        rate = results[side].get("tokens_per_second")
        rows.append(
            (f"{text.rate(rate)} tokens/s" if rate else text.duration(results[side]["median_ms"]), label)
        )
    return [f"versus: {_verdict(results, *labels)}", *text.table(rows, right=[0]), f"  {_ratio(results)}"]


def section(report: Entry) -> Section:
    results = report["versus"]
    files = (report["model"]["path"], results["path"])  # A report of the first release has no labels.
    labels = [results[side].get("label", file) for side, file in zip(SIDES, files, strict=True)]
    verdict = f"versus: {_verdict(results, *labels)}"
    if "passed" in results:
        outcome = {True: "passed", False: "FAILED", None: "undecided"}[results["passed"]]
        verdict = VerdictLine(
            f"{verdict}; {outcome} under --max_regression {results['max_regression_percent']:g}%"
        )
    keys = ("median_ms", "min_ms", "p90_ms", "iterations", "tokens_per_second")
    rows = [
        (label, *map(results[side].get, keys), _engine(results[side].get("engine", {})))
        for side, label in zip(SIDES, labels, strict=True)
    ]
    times = [Column(title, text.duration) for title in ("median", "min", "p90")]
    table = Table(["side", *times, "runs", Column("tokens/s", text.rate), "engine"], rows)
    blocks: list[Block] = [verdict, table, f"They ran in turn, and {_ratio(results)}."]
    return Section("versus", "Versus", blocks, rank=21)


def _verdict(results: Entry, name: str, other: str) -> str:
    factor = max(results["ratio"], 1 / results["ratio"])
    return {"same": "no difference beyond noise", None: "too few runs to tell"}.get(
        results["verdict"], f"{name} is {factor:.2f} times {results['verdict']} than {other}"
    )


def _ratio(results: Entry) -> str:
    change = stats.Estimate(results["ratio"], results["ratio_interval"])
    each = " for each token" * ("tokens_per_second" in results["other"])
    return f"the first takes {change.as_factor()} the second's time{each}"


def _engine(engine: Entry) -> str | None:
    name = f"onnxruntime {engine['onnxruntime']}" if "onnxruntime" in engine else engine.get("flavour")
    return name and f"{name} on {engine.get('device', 'its own device')}"
