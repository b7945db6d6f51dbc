"""The report's `serving`: the figures of requests at a rate, and whether they keep to a limit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lar import stats
from lar.stash import Key
from lar.timing.load.log import RequestLog
from lar.timing.load.luck import Luck
from lar.timing.load.queueing import waits

SHARES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
P99 = SHARES["p99"]
P99_REQUESTS = stats.fewest_for(P99)


class LatencyGoal(NamedTuple):
    """What a search for settings is to achieve."""

    max_p99_ms: float
    rate: float | None
    """The rate that the user needs, or None for the highest."""


LATENCY_GOAL = Key[LatencyGoal | None](lambda: None)


def summarize_requests(log: RequestLog, *, ran_away: bool, max_p99_ms: float | None) -> dict[str, Any]:
    """Return the figures of at least one request. A language model's latency is that of its first token."""
    due, waiting, running = (np.array(times) for times in (log.due_ns, log.waiting_ns, log.running_ns))
    latencies = waiting + log.answering_ns
    without_lag = waits(due, running, log.callers) + log.answering_ns
    bottleneck = log.bottleneck() if ran_away or log.is_saturated() else None
    duration_ns = max(float((due + waiting + running).max()), due[-1] + 1e9 / log.rate)
    load = log.load
    data = {
        "rate": log.rate,
        "achieved_rate": len(log) / duration_ns * 1e9,
        "requests": len(log),
        "unanswered": len(log.unanswered_ns),
        "callers": log.callers,
        "cores": log.cores,
        "overloaded": bottleneck == "model",
        "kept_pace": bottleneck != "lar",
        "load": load.value,
        "load_interval": load.interval,
        **_distribution(latencies, None if bottleneck else Luck(log.service, log.rate, len(log))),
        "waiting": _distribution(waiting),
        "running": _distribution(running),
        "lag": _distribution(latencies - without_lag),
    }
    if log.first_token_ns:
        data["first_token"] = {key: data[key] for key in data["waiting"]}
        data["between_tokens"] = _distribution(log.between_tokens_ns) if log.between_tokens_ns else None
        data["whole_answer"] = _distribution(waiting + running)
    if max_p99_ms is not None:
        data["max_p99_ms"] = max_p99_ms
        # Without those that were left in the queue, a stall just before the time ran out would go unseen.
        for key, times in (("over_limit", latencies), ("over_limit_without_lag", without_lag)):
            data[key] = int(np.count_nonzero(np.append(times, log.unanswered_ns) > max_p99_ms * 1e6))
        data["passed"] = _keeps_limit(data)
    return data


def is_open(data: dict[str, Any]) -> bool:
    """Return whether more requests could well change the verdict on the load, or that on the limit."""
    if data["overloaded"] or not data["kept_pace"] or data.get("passed"):
        return False
    if "passed" not in data:
        return may_be_overloaded(data)
    if data["passed"] is None:
        return True
    if interval := data["p99_interval_ms"]:
        return bool(interval[0] <= data["max_p99_ms"])
    return not _are_too_many(data["over_limit"], P99_REQUESTS)


def is_lars_fault(data: Mapping[str, Any]) -> bool:
    """Return whether a run that has missed its limit would have kept to it, but for lar's own lag."""
    over, without_lag = data["over_limit"], data["over_limit_without_lag"]
    is_lag = without_lag < over and not _are_too_many(without_lag, data["requests"])
    return not data["kept_pace"] or (is_lag and not data["overloaded"])


def may_be_overloaded(data: Mapping[str, Any]) -> bool:
    """Return whether noise leaves room for a load of 100%."""
    return bool((data["load_interval"] or [data["load"]])[-1] >= 1)


def _are_too_many(over_limit: int, requests: int) -> bool:
    return 100 * over_limit > requests


def _keeps_limit(data: dict[str, Any]) -> bool | None:
    """Return whether the p99 is within the limit, or None if the requests were so, but do not prove it."""
    if data["overloaded"] or _are_too_many(data["over_limit"], data["requests"]):
        return False
    if data["p99_ms"] is not None and data["p99_ms"] > data["max_p99_ms"]:
        return False
    if not data["kept_pace"]:
        return None
    interval = data["p99_interval_ms"]
    return True if interval and interval[1] <= data["max_p99_ms"] and not may_be_overloaded(data) else None


def _distribution(times_ns: stats.Sample, luck: Luck | None = None) -> dict[str, Any]:
    """Return the mean, the greatest and those percentiles for which there are enough times."""
    times = np.asarray(times_ns) / 1e6
    figures: dict[str, Any] = {"mean_ms": float(times.mean()), "max_ms": float(times.max())}
    for name, share in SHARES.items():
        value, interval = stats.percentile(times, share) or (None, None)
        if value and interval and luck:
            low, high = luck.interval(value * 1e6, share)
            interval = min(interval[0], low / 1e6), max(interval[1], high / 1e6)
        figures |= {f"{name}_ms": value, f"{name}_interval_ms": interval}
    return figures
