"""The Result of requests at a rate, with its findings."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from lar import text
from lar.results import Block, Column, Facts, Figure, Result, Table, Verdict
from lar.results.findings import Finding
from lar.timing.load.figures import P99_REQUESTS, SHARES, is_lars_fault, is_open, may_be_overloaded

CHECK = "serving"
NOTABLE_LAG_MS, NOTABLE_LAG_SHARES = 1, {"mean": 0.1, "p99": 0.5}
LEGEND = (
    "Latency counts from the moment that a request was due, and is its waiting and its running. "
    "lar's own lag is the part of the waiting that callers without any overhead would have saved. "
    "Demand is the work that arrives, as a share of what the callers can do, or the cores if they are fewer. "
    "The intervals allow for the luck of the arrivals."
)

Entry = dict[str, Any]


def describe_serving(data: Entry) -> Result:
    """Return the Result of the report's `serving`."""
    is_steady = data["kept_pace"] and not data["overloaded"]
    whose = " to the first token" if "first_token" in data else ""
    summary = f"{text.count(data['requests'], 'request')} at {spell_rate(data['rate'])}"
    if not is_steady:
        summary = f"{'overloaded' if data['overloaded'] else 'lar cannot keep the pace'} after {summary}"
    elif data["p99_ms"] is not None:
        summary += f", p99 {text.duration(data['p99_ms'])}{whose}"
    if "max_p99_ms" in data and is_steady:
        summary += f", limit {text.duration(data['max_p99_ms'])}"
    achieved, load = data["achieved_rate"], data["load"]
    workers = (
        text.count(data["cores"], "core") if data.get("cores") else text.count(data["callers"], "caller")
    )
    facts = {
        "achieved": Figure(achieved, spell_rate(achieved)),
        "demand": Figure(load, f"{load:,.0%} of what {workers} can do"),
        "first token" if "first_token" in data else "latency": _latency(data, with_intervals=is_steady),
    }
    if data.get("between_tokens"):
        facts["between tokens"] = _latency(data["between_tokens"], with_intervals=True)
    blocks: list[Block] = [Facts(facts), _parts(data)]
    highlights = {"requests a second": Figure(achieved, text.rate(achieved))}
    for name in ("p50", "p99") if is_steady else ():
        if (value := data[f"{name}_ms"]) is not None:
            highlights[name + (whose or " of a request")] = Figure(value, text.duration(value))
    return Result(
        CHECK,
        "Serving",
        summary,
        blocks,
        details=[LEGEND],
        verdict=_verdict(data),
        findings=list(_findings(data)),
        data=data,
        highlights=highlights,
        rank=18,
    )


def spell_outcome(data: Mapping[str, Any]) -> str:
    """Return a few words on how a run went, for a row of a table."""
    if data["overloaded"]:
        return "overloaded"
    if not data["kept_pace"]:
        return "lar cannot keep the pace"
    if data.get("passed") is not None:
        if data["passed"]:
            return "within the limit"
        return "over the limit by lar's own lag" if is_lars_fault(data) else "over the limit"
    if may_be_overloaded(data):
        return "close to an overload"
    if data["p99_ms"] is None:
        return "too few for a p99"
    return "undecided" if "passed" in data else ""


def spell_rate(rate: float) -> str:
    return f"{text.rate(rate)} a second"


def spell_percentile(figures: Mapping[str, Any], name: str = "p99") -> str:
    bounds = " to ".join(map(text.duration, figures[f"{name}_interval_ms"]))
    return f"{text.duration(figures[f'{name}_ms'])} (95% interval {bounds})"


def _verdict(data: Entry) -> Verdict | None:
    if data["overloaded"] or data.get("passed") is False:
        return Verdict.FAILED
    if data.get("passed"):
        return Verdict.PASSED
    return Verdict.UNDECIDED if "passed" in data or not data["kept_pace"] else None


def _latency(figures: Mapping[str, Any], *, with_intervals: bool) -> Figure:
    lines = [
        f"{name} {spell_percentile(figures, name) if with_intervals else text.duration(value)}"
        for name in SHARES
        if (value := figures[f"{name}_ms"]) is not None
    ]
    lines.append(f"mean {text.duration(figures['mean_ms'])}, max {text.duration(figures['max_ms'])}")
    return Figure(figures["mean_ms"], "\n".join(lines))


def _parts(data: Entry) -> Table:
    names = ("mean", *SHARES, "max")
    parts = {
        "waiting": "waiting",
        "lag": "lar's own lag",
        "running": "running",
        "whole_answer": "whole answer",
    }
    rows = [
        [label, *(data[key][f"{name}_ms"] for name in names)] for key, label in parts.items() if key in data
    ]
    return Table(["time", *(Column(name, text.duration) for name in names)], rows)


def _findings(data: Entry) -> Iterator[Finding]:
    rate, most = spell_rate(data["rate"]), spell_rate(data["achieved_rate"])
    if data["overloaded"]:
        message = f"the model is overloaded at {rate}: it answers {most}, so the queue keeps growing"
        advice = "--fitting --max_p99 MS finds the callers and threads that take the highest rate."
        details = ["The latencies would only grow with a longer run.", advice]
        yield Finding(CHECK, "error", message, details=details, data={"kind": "overloaded"})
        return
    if not data["kept_pace"]:
        message = f"lar itself cannot keep the pace of {rate}: it sends only {most}"
        details = ["So the waiting is not the model's, and this run does not show what the model can take."]
        yield Finding(CHECK, "warning", message, details=details, data={"kind": "pace", "gap": True})
        if data.get("passed") is False:
            yield _missed_limit(data)
        return
    for name, share in NOTABLE_LAG_SHARES.items():
        if (lag := data["lag"][f"{name}_ms"]) and lag > max(NOTABLE_LAG_MS, share * data[f"{name}_ms"]):
            message = (
                f"lar itself started requests late, which added {text.duration(lag)} to the {name} latency"
            )
            details = ["That is not the model's time. Is the machine busy?"]
            yield Finding(CHECK, "warning", message, details=details, data={"kind": "lag"})
            break
    if may_be_overloaded(data):
        message = f"the demand is about {data['load']:.0%}, so a longer run may show an overload"
        yield Finding(CHECK, "warning", message, data={"kind": "load"})
    if data.get("passed") is False:
        yield _missed_limit(data)
    elif data["p99_ms"] is None:
        seconds = math.ceil(1.1 * P99_REQUESTS / data["rate"])
        message = f"too few requests for a p99: it needs {P99_REQUESTS}, and the run had {data['requests']:,}"
        details = [f"At this rate they take --max_time {seconds}, without a lower --iter."]
        kind = {"kind": "too_few", "gap": "passed" in data}
        yield Finding(CHECK, "warning", message, details=details, data=kind)
    elif "passed" in data and not data["passed"]:
        message = f"noise leaves open whether the p99 is within {text.duration(data['max_p99_ms'])}"
        details = [f"It was {spell_percentile(data)}. Raise --max_time. --fail_on_skipped fails such a run."]
        yield Finding(CHECK, "warning", message, details=details, data={"kind": "max_p99", "gap": True})


def _missed_limit(data: Entry) -> Finding:
    over = f"{data['over_limit']:,} of {text.count(data['requests'] + data['unanswered'], 'request')}"
    message, details = f"{over} took longer than --max_p99 {data['max_p99_ms']:g}", []
    if data["kept_pace"] and (data["p99_ms"] or 0) > data["max_p99_ms"]:
        message = f"the p99 is {spell_percentile(data)}, and {message}"
    if data["unanswered"]:
        details.append(f"--max_time left {data['unanswered']:,} in the queue, which no percentile includes.")
    if is_lars_fault(data):
        details.append("That is lar's own lag, not the model's time. Try an idle machine or a lower rate.")
    elif is_open(data):
        details.append("It may be bad luck, which a longer run would show: raise --iter or --max_time.")
    return Finding(CHECK, "error", message, details=details, data={"kind": "max_p99"})
