"""What the search for settings has found."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from lar import Finding, Result, Verdict, stats, text
from lar.results import Block, Column, Figure, Table
from lar.timing.load.result import spell_rate

LEGEND = "Each change was raced against the best settings so far. A time below 1× means that it was faster."
RATE_LEGEND = (
    "Each setting was timed with all its callers busy, which gives its rate at full load and the p99 of its "
    "runs. The highest rate is that at which a simulated queue just keeps to the limit. A real run must keep "
    "the whole interval of its p99 within the limit, so the confirmed rate is lower."
)


def describe(data: Mapping[str, Any], *, is_generation: bool) -> Result:
    """Return the Result of the report's `fitting`."""
    summary, highlights, blocks = "nothing beats the default", {}, list[Block]()
    if data.get("undecided"):
        summary = "undecided, as noise hides whether a change beats the default; raise --max_time"
    results = {trial["result"] for trial in data["trials"]}
    if "untried" in results and "undecided" not in results and not data["ratio"]:
        summary = "undecided, as no change that was tried beats the default"
    if data["improved"]:
        gain = 1 / data["ratio"]
        summary = f"{gain:.2f} times faster with {' '.join(data['flags'])}"
        highlights = {"faster with the fitted settings": Figure(gain, f"{gain:.2f}×")}
    if data["ratio"]:
        outcome = "confirmed" if data["improved"] else "the best was not confirmed"
        times = " against ".join(map(text.duration, filter(None, (data["median_ms"], data["default_ms"]))))
        factor = stats.Estimate(data["ratio"], data["ratio_interval"]).as_factor()
        blocks.append(f"{outcome}: {', '.join(filter(None, (times, factor)))}")
    time = Column("time a token" if is_generation else "time", "{:.2f}×".format)
    rows = [(trial.get("ratio"), trial["result"], _change(trial)) for trial in data["trials"]]
    blocks.append(Table([time, "result", "change to the best so far"], rows, brief=len(rows)))
    return _result(data, summary, blocks, highlights, LEGEND)


def describe_rates(data: Mapping[str, Any]) -> Result:
    """Return the Result of the report's `fitting`, if that is of a search for the highest rate."""
    limit, flags = text.duration(data["max_p99_ms"]), " ".join(data["flags"])
    highlights, findings = {}, []
    if data["passed"]:
        verdict, rate = Verdict.PASSED, data["rate"]
        summary = f"{spell_rate(rate)} within a p99 of {limit}, with {flags}"
        highlights = {f"requests a second within a p99 of {limit}": Figure(rate, text.rate(rate))}
    elif data["passed"] is False:
        verdict = Verdict.FAILED
        tried, details = data["runs"][-1:], []
        where = f"at {spell_rate(tried[0]['rate'])}" if tried else "at any rate"
        summary = f"even the best setting has a p99 above {limit} {where}"
        if tried:
            details.append(f"The result of that run: {tried[0]['result']}.")
        if not data["needed_rate"] and any(trial.get("simulated_rate") for trial in data["trials"]):
            details.append("A lower rate may keep to the limit: raise --max_time, or name one with --rate.")
        findings.append(Finding("fitting", "error", summary, details=details))
    else:
        verdict, summary = Verdict.UNDECIDED, f"the best is {flags}, but no run has confirmed a rate for it"
        if data["rate"]:
            summary = f"likely {spell_rate(data['rate'])} within a p99 of {limit}, with {flags}"
        message = f"no run was long enough to prove that the p99 is within {limit}: raise --max_time"
        findings.append(Finding("fitting", "warning", message, data={"gap": True}))
    result = _result(data, summary, list(_rate_tables(data)), highlights, RATE_LEGEND)
    return replace(result, verdict=verdict, findings=[*result.findings, *findings])


def _rate_tables(data: Mapping[str, Any]) -> Iterator[Table]:
    columns = (
        Column("highest rate", text.rate),
        Column("at full load", text.rate),
        Column("slowest runs", text.duration),
        "result",
        "settings",
    )
    keys = ["simulated_rate", "full_rate", "slowest_ms", "result"]
    rows = [(*map(trial.get, keys), _change(trial)) for trial in data["trials"]]
    yield Table(columns, rows, "simulated from timed runs", brief=len(rows))
    keys = ["rate", "requests", "p99_ms", "p99_at_most_ms", "result"]
    if runs := [list(map(one.get, keys)) for one in data["runs"]]:
        times = [Column("p99", text.duration), Column("at most", text.duration)]
        yield Table([Column("rate", text.rate), "requests", *times, "result"], runs, "real runs of the best")


def _result(
    data: Mapping[str, Any], summary: str, blocks: list[Block], highlights: Mapping[str, Any], legend: str
) -> Result:
    """Return the Result, whose first line says what the search has left out."""
    findings = []
    if untried := [_change(trial) for trial in data["trials"] if trial["result"] == "untried"]:
        share = f"{len(untried)} of {text.count(len(data['trials']), 'setting')} untried"
        summary += f"; {share}: {text.listing(untried, 3)}"
        details = ["Those are the least likely to win. Raise --max_time to try them."]
        findings.append(Finding("fitting", "warning", f"--max_time left {share}", details=details))
    return Result(
        "fitting",
        "Fitting",
        summary,
        blocks,
        details=[legend],
        findings=findings,
        data=data,
        highlights=highlights,
        rank=24,
    )


def _change(trial: Mapping[str, Any]) -> str:
    return " ".join(trial["flags"]) + (f": {trial['reason']}" if "reason" in trial else "")
