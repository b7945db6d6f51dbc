"""The result of the search for settings, for the terminal and for the page."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import stats, text
from lar.page import Section, Table
from lar.results.page_parts import sentences


def render(results: Mapping[str, Any], measure: str) -> list[str]:
    rows = [(ratio, result, change) for change, result, ratio in _trials(results)]
    table = text.table([(measure, "result", "change to the best so far"), *rows], right=[0])
    return [*_verdict(results), *table]


def section(results: Mapping[str, Any]) -> Section:
    verdict, *rest = _verdict(results)
    table = Table(["change to the best so far", "result", "time"], list(_trials(results)))
    return Section("fitting", "Fitting", [verdict, *sentences(rest), table], rank=24)


def _verdict(results: Mapping[str, Any]) -> Iterator[str]:
    if results["improved"]:
        yield f"fitting: {1 / results['ratio']:.2f} times faster with {' '.join(results['flags'])}"
    else:
        yield "fitting: nothing beats the default"
    if results["ratio"]:
        figures = [stats.Estimate(results["ratio"], results["ratio_interval"]).as_factor()]
        if "median_ms" in results:  # A report of the first release has no times.
            figures.insert(
                0, " against ".join(text.duration(results[key]) for key in ("median_ms", "default_ms"))
            )
        outcome = "confirmed" if results["improved"] else "the best was not confirmed"
        yield f"  {outcome}: {', '.join(figures)}"


def _trials(results: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for trial in results["trials"]:
        change = " ".join(trial["flags"]) + (f": {trial['reason']}" if "reason" in trial else "")
        yield change, trial["result"], f"{trial['ratio']:.2f}×" if "ratio" in trial else "-"
