"""The statistics of requests at a rate, over many simulated runs."""

from array import array
from itertools import islice

import numpy as np
import pytest

from lar import stats
from lar.timing.even_sample import RandomSample
from lar.timing.load.figures import summarize_requests
from lar.timing.load.log import RequestLog
from lar.timing.load.queueing import arrivals, waits

COSTS = {
    "constant": lambda random, count: np.full(count, 1e7),
    "exponential": lambda random, count: random.exponential(1e7, count),
    "long-tailed": lambda random, count: random.lognormal(-0.5, 1, count) * 1e7,
}


def logged(kind, load, count, seed):
    due = np.array(list(islice(arrivals(1e7 / load, count, seed), count)))
    costs = COSTS[kind](np.random.default_rng([seed, 1]), count).astype(np.int64)
    waiting = waits(due, costs, 1)
    return RequestLog(100 * load, 1, *(array("q", times) for times in (due, waiting, 0 * due, costs)))


@pytest.mark.parametrize("callers", [1, 2, 5])
def test_waits_are_those_of_a_plain_queue(callers):
    random = np.random.default_rng(0)
    due, costs = np.cumsum(random.exponential(1, 500)), random.exponential(0.9 * callers, 500)
    free, expected = [0] * callers, []
    for arrival, cost in zip(due, costs, strict=True):
        start = max(arrival, free.pop(free.index(min(free))))
        free.append(start + cost)
        expected.append(start - arrival)
    assert waits(due, costs, callers) == pytest.approx(expected, abs=1e-9)


def test_arrivals_have_exponential_gaps_and_the_exact_rate():
    due = np.array(list(islice(arrivals(1e6, 5000, 0), 10_001)))
    assert (due[0], due[5000], due[10_000]) == (0, 5000 * 10**6, 10_000 * 10**6)
    gaps = np.diff(due) / 1e6
    assert np.quantile(gaps, [0.1, 0.5, 0.9]) == pytest.approx(-np.log([0.9, 0.5, 0.1]), rel=0.06)
    assert abs(np.corrcoef(gaps[1:], gaps[:-1])[0, 1]) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "load", "count"),
    [("constant", 0.7, 1000), ("constant", 0.9, 400), ("exponential", 0.9, 1000), ("long-tailed", 0.5, 400)],
)
def test_the_interval_of_the_p99_covers_the_truth_where_ranks_alone_do_not(kind, load, count):
    random = np.random.default_rng(7)
    costs = COSTS[kind](random, 10**6)
    truth = np.quantile(waits(np.cumsum(random.exponential(1e7 / load, 10**6)), costs, 1) + costs, 0.99) / 1e6
    covered, by_ranks, passed = [], [], []
    for seed in range(40):
        log = logged(kind, load, count, seed)
        data = summarize_requests(log, ran_away=False, max_p99_ms=0.999 * truth)
        covered.append(data["p99_interval_ms"][0] <= truth <= data["p99_interval_ms"][1])
        low, high = stats.percentile(np.add(log.waiting_ns, log.running_ns) / 1e6, 0.99).interval
        by_ranks.append(low <= truth <= high)
        passed.append(bool(data["passed"]))
    assert np.mean(covered) >= 0.95 and np.mean(passed) <= 0.025 and np.mean(by_ranks) < 0.85


@pytest.mark.parametrize("kind", COSTS)
def test_overload_over_many_runs(kind):
    heavy, over = ([logged(kind, load, 3000, seed) for seed in range(25)] for load in (0.9, 1.05))
    assert not any(log.is_saturated() or log.runs_away(0) for log in heavy)
    assert np.mean([log.is_saturated() for log in over]) >= 0.85


def test_a_random_sample_has_the_mix_of_a_periodic_feed(monkeypatch):
    monkeypatch.setattr("lar.timing.even_sample.MAX_BYTES", 20_000)
    sample = RandomSample(10_000)
    for index in range(10_000):
        sample.offer(index, {"x": np.zeros(99 if index % 2 else 1, np.uint8)})
    assert sample.items == sorted(sample.items) and 300 < len(sample.items) < 500
    assert np.mean(np.array(sample.items) % 2) == pytest.approx(0.5, abs=0.08)
