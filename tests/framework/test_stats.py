import statistics
from array import array

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lar import stats
from lar_plugins.performance.benchmark.doubts import doubts


@given(st.lists(st.integers(1, 10**10), min_size=2, max_size=150))
def test_figures_are_numpys(latencies):
    found, times = stats.summarize(array("q", latencies)), np.array(latencies) / 1e6
    expected = {"mean": times.mean(), "median": np.median(times), "min": times.min(), "max": times.max()}
    expected |= {
        "stddev": statistics.stdev(times),
        "p90": np.percentile(times, 90) if len(times) >= 10 else None,
        "p99": np.percentile(times, 99) if len(times) >= 100 else None,
    }
    assert {name: found[f"{name}_ms"] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert (found["median_interval_ms"] is None) == (len(times) < 6)


@pytest.mark.parametrize("sample", [[3], [9, 1], array("q", [5, 1, 8, 1, 30])])
def test_a_quantile_is_numpys(sample):
    shares = [0, 0.1, 0.5, 0.99, 1]
    assert [stats.quantile(sample, share) for share in shares] == pytest.approx(np.quantile(sample, shares))


@pytest.mark.parametrize(("count", "streak"), [(6, 1), (10, 1), (30, 1), (100, 1), (200, 10)])
def test_the_interval_holds_the_true_median_95_times_in_100(count, streak):
    rng, trials = np.random.default_rng(0), 500
    samples = np.exp(rng.normal(0, 0.3, (trials, count // streak))).repeat(streak, axis=1)
    held = sum(low <= 1 <= high for low, high in (stats.median(sample).interval for sample in samples))
    assert 0.91 <= held / trials < 1


def test_pairs_cancel_a_machine_that_changes():
    rng = np.random.default_rng(0)
    machine = np.linspace(1, 3, 60)
    slower, faster = (machine * factor * rng.normal(1, 0.01, 60) for factor in (1.1, 1))
    assert stats.paired_ratio(slower, faster).interval == pytest.approx((1.1, 1.1), abs=0.02)
    assert not stats.ratio(stats.median(slower), stats.median(faster)).is_above(1)


def test_a_long_run_keeps_its_exact_extremes():
    latencies = np.random.default_rng(0).integers(1000, 2000, 500_001)
    latencies[1] = 10**9
    found = stats.summarize(latencies)
    assert (found["max_ms"], found["median_ms"]) == (1000, pytest.approx(0.0015, rel=0.01))
    assert found["stddev_ms"] == pytest.approx(latencies.std(ddof=1) / 1e6)


@pytest.mark.parametrize(
    ("shape", "kinds"),
    [
        (np.ones(100), []),
        (np.linspace(1, 1.3, 100), ["drift"]),
        (np.tile([1, 1.2, 0.8, 1], 25) * np.tile([1, 1.1, 0.9, 1, 1], 20), ["noise"]),
        (np.where(np.arange(100) % 40 == 0, 9, 1), ["outliers"]),
        (np.ones(3), ["few_runs"]),
    ],
)
def test_warnings(shape, kinds):
    latencies = (1e6 * shape * np.random.default_rng(0).normal(1, 0.01, len(shape))).astype(int)
    assert [finding.data["kind"] for finding in doubts(latencies)] == kinds
