"""The verdicts on speed, with a clock that only the models move."""

import itertools
import json
import os
import sys
from pathlib import Path

import pytest

import lar
from lar import read_report, text
from lar.context.clock import Clock
from lar.tensors import DTYPES, Port
from lar.timing.starvation import CpuCounters, Starvation, watch_cpu
from lar_plugins.performance.benchmark import calibration
from lar_plugins.performance.benchmark.handover import handover_ns
from lar_plugins.performance.benchmark.machine_change import MachineChange

from support import SCALE, errors, run, save, warnings


class Scripted:
    """A plugin that opens a text file as a model. Its runs take the microseconds in the file, in turn."""

    def __init__(self):
        self.now_ns = 0

    def lar_configure(self, run):
        run.pace.clock = Clock(lambda: self.now_ns, self.wait)

    def wait(self, seconds):
        self.now_ns += round(seconds * 1e9)

    def lar_open_model(self, path):
        latencies = itertools.cycle(map(float, path.read_text().split()))

        class Model(lar.Model):
            flavour, load_ms = "scripted", 0

            def read(_):
                return lar.Signature([], [Port("y", DTYPES["float32"], ())])

            def inference(_):
                return lambda inputs: [self.wait(next(latencies) / 1e6)]

        return Model(path)


def timed(latencies, **flags):
    Path("ours.txt").write_text(latencies)
    return run("ours.txt", plugins=[Scripted()], **{"iter": 60, "multithread": 1, **flags})


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict", "ratio"),
    [
        ("1000", "1000", "same", 1),
        ("1015", "1000", "same", 1.015),
        ("1030", "1000", "slower", 1.03),
        ("1000", "1030", "faster", 1 / 1.03),
        ("700 1100 1600", "1000", None, 1.1),
    ],
)
def test_versus(ours, theirs, verdict, ratio):
    Path("theirs.txt").write_text(theirs)
    found = timed(ours, versus="theirs.txt", iter=9)["versus"]
    assert (found["verdict"], found["ratio"]) == (verdict, pytest.approx(ratio))


@pytest.mark.parametrize(
    ("ours", "allowed", "passed"),
    [("1040", 5, True), ("1060", 5, False), ("500", 0, True), ("1010", 0, None), ("700 1100 1600", 5, None)],
)
def test_versus_with_a_limit(ours, allowed, passed):
    Path("theirs.txt").write_text("1000")
    flags = {"versus": "theirs.txt", "iter": 9}
    assert timed(ours, **flags)["exit_code"] == 0
    report = timed(ours, max_regression=allowed, **flags)
    assert (report["versus"]["passed"], report["exit_code"]) == (passed, int(passed is False))
    assert timed(ours, max_regression=allowed, fail_on_skipped=True, **flags)["exit_code"] == int(not passed)


def test_a_race_goes_on_until_its_answer_is_clear():
    """The first hundred turns are a toss-up, and then the machine calms down."""
    Path("theirs.txt").write_text("1000")
    latencies = "500 2000 " * 60 + "1500 " * 2000
    found = timed(latencies, versus="theirs.txt", iter=None)["versus"]
    assert (found["verdict"], found["ratio"]) == ("slower", pytest.approx(1.5))
    assert 100 < found["model"]["iterations"] <= 1600


def test_a_race_that_stays_open_says_so():
    Path("theirs.txt").write_text("1000")
    report = timed("600 1580 1580 600 1700", versus="theirs.txt", iter=9)
    assert result_of(report, "versus")["summary"].startswith("undecided, as noise allows for 0.")
    assert report["versus"]["model"]["iterations"] == 9


def test_a_wide_interval_is_no_pass_of_a_limit():
    Path("theirs.txt").write_text("1000")
    assert timed("600 1000 1600", versus="theirs.txt", iter=9, max_regression=5)["versus"]["passed"] is None


@pytest.mark.parametrize(("limit", "start"), [(5, "undecided, as noise"), (500, "passed, noise")])
def test_an_open_race_under_a_limit_has_one_verdict(capfd, limit, start):
    Path("theirs.txt").write_text("1000")
    timed("600 1000 1600", versus="theirs.txt", iter=9, max_regression=limit, quiet=False)
    assert f"versus: {start} allows for" in capfd.readouterr().out


def test_a_search_warns_once_that_it_was_starved(monkeypatch):
    class Twice:
        def lar_run_job(self, run):
            for _ in range(2):
                with watch_cpu(run, "search"):
                    pass

    monkeypatch.setattr(Starvation, "between", lambda *_: Starvation(0.5, "a test"))
    assert [found["starved_percent"] for found in warnings(run(SCALE, plugins=[Twice()]))] == [50]


@pytest.mark.parametrize(
    ("counters", "share", "cause"),
    [
        ({"waits_ns": {"1": 10**9 + 10**7}}, 0, ""),
        ({"waits_ns": {"1": 2 * 10**9, "2": 2 * 10**9}}, 0.75, "other work"),
        ({"waits_ns": {"1": 2 * 10**9}, "throttled_ns": 10**9 // 2}, 0.5, "quota"),
        ({"waits_ns": {"1": 2 * 10**9}, "wall_ns": 20 * 10**9}, 0, ""),
        ({"stolen_ticks": 30, "busy_ticks": 100}, 0.3, "host"),
        ({"waits_ns": {"1": 2 * 10**9}, "cpu_ns": 10**6}, 0, ""),
    ],
)
def test_starvation_follows_from_the_counters(counters, share, cause):
    found = Starvation.between(CpuCounters(0, {"1": 10**9}), CpuCounters(**{"cpu_ns": 10**9, **counters}))
    assert found.share == pytest.approx(share)
    assert cause in found.cause


def test_a_starved_baseline_cannot_bear_a_pass():
    report = timed("8000", benchmark=True)
    starved = {"check": "benchmark", "severity": "warning", "message": "", "starved_percent": 50}
    Path("before.json").write_text(json.dumps({**report, "findings": [starved]}))
    assert result_of(timed("7600", baseline="before.json"), "baseline")["verdict"] == "undecided"
    assert result_of(timed("3600", baseline="before.json"), "baseline")["verdict"] == "passed"


class OnMachine(Scripted):
    """Its machine has a speed: all work takes so many times as long, the calibration's too."""

    def __init__(self, slowness):
        super().__init__()
        self.slowness = slowness

    def lar_configure(self, run):
        run.pace.clock = Clock(self.look, self.wait)

    def look(self):
        self.wait(1e-6)
        return self.now_ns

    def wait(self, seconds):
        super().wait(seconds * self.slowness)


def on_machine(slowness, latency, handovers_us=(15,), **flags):
    Path("ours.txt").write_text(str(latency))
    flags = {"iter": 60, "max_time": 0.5, "multithread": 1, **flags}
    handovers = itertools.cycle(handovers_us)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calibration, "handover_ns", lambda _: 1e3 * next(handovers))
        return run("ours.txt", plugins=[OnMachine(slowness)], **flags)


@pytest.mark.parametrize("is_benchmark", [False, True])
@pytest.mark.parametrize(
    ("then", "now", "latency", "verdict"),
    [
        (1, 1, 1000, "passed"),
        (1, 1, 1150, "failed"),
        (1, 1.04, 1040, "undecided"),  # Each is within the margin, and only both together are not.
        (1, 1.3, 1000, "undecided"),
        (1, 1.3, 700, "undecided"),
        (1.3, 1, 1250, "undecided"),
        (1.3, 1, 1600, "failed"),
        (1, 1.3, 3000, "failed"),
    ],
)
def test_a_busy_machine_neither_raises_nor_hides_a_regression(then, now, latency, verdict, is_benchmark):
    on_machine(then, 1000, report="before.json", benchmark=is_benchmark)
    report = on_machine(now, latency, baseline="before.json")
    assert (result_of(report, "baseline")["verdict"], report["exit_code"]) == (verdict, verdict == "failed")
    assert report["baseline"]["machine_ratio"] == pytest.approx(now / then)


@pytest.mark.parametrize("is_benchmark", [False, True])
@pytest.mark.parametrize(
    ("then", "now", "latency", "threads", "verdict"),
    [
        (15, 55, 1800, 2, "undecided"),
        (15, 55, 1000, 2, "passed"),
        (15, 55, 3000, 2, "failed"),
        (15, 22, 1300, 2, "failed"),  # With the cores where they were, a loss of threading is a regression.
        (55, 55, 1300, 2, "failed"),
        (55, 15, 1000, 2, "undecided"),  # The baseline's distant cores may hide one.
        (55, 15, 1300, 2, "failed"),
        (15, 55, 1300, 1, "failed"),
    ],
)
def test_cores_that_have_moved_neither_raise_nor_hide_a_regression(
    then, now, latency, threads, verdict, is_benchmark
):
    on_machine(1, 1000, [then], multithread=threads, report="before.json", benchmark=is_benchmark)
    report = on_machine(1, latency, [now], multithread=threads, baseline="before.json")
    assert (result_of(report, "baseline")["verdict"], report["exit_code"]) == (verdict, verdict == "failed")
    assert any("to pass data" in found["message"] for found in warnings(report)) == (verdict == "undecided")


def test_cores_that_are_apart_only_at_times_excuse_no_latency_when_calm():
    on_machine(1, 1000, multithread=2, report="before.json", benchmark=True)
    assert on_machine(1, 1300, [55, 55, 55, 15], multithread=2, baseline="before.json")["exit_code"] == 1


@pytest.mark.parametrize(("latency", "verdict"), [(1000, "undecided"), (1300, "failed"), (400, "passed")])
def test_a_baseline_whose_cores_were_mostly_apart_hides_no_slowdown(latency, verdict):
    stored = dict(on_machine(1, 1000, [55], multithread=2, report="before.json", benchmark=True))
    stored["calibration"]["calm_handover_us"] = 15
    Path("before.json").write_text(json.dumps(stored))
    report = on_machine(1, latency, [15], multithread=2, baseline="before.json")
    assert result_of(report, "baseline")["verdict"] == verdict


def test_a_calibration_without_handovers_is_judged_by_its_other_figures():
    stored = dict(on_machine(1, 1000, multithread=2, report="before.json"))
    del stored["calibration"]["handover_us"], stored["calibration"]["calm_handover_us"]
    Path("before.json").write_text(json.dumps(stored))
    found = on_machine(1, 1300, [55], multithread=2, baseline="before.json")["baseline"]
    assert (found["passed"], found["machine_ratio"]) == (False, pytest.approx(1))


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_each_handover_is_read_on_another_core_and_the_caller_stays_free():
    allowed, masks = os.sched_getaffinity(0), []
    assert handover_ns(lambda: masks.append(os.sched_getaffinity(0)) or 7 * len(masks)) == 7
    assert all(len(one) == 1 and one != other for one, other in itertools.pairwise(masks[::2]))
    assert os.sched_getaffinity(0) == allowed


def test_a_report_without_a_calibration_is_judged_by_its_times_alone():
    report = on_machine(1, 1000)
    assert "calibration" not in report
    Path("before.json").write_text(json.dumps(dict(report)))
    found = on_machine(1.3, 1000, baseline="before.json")["baseline"]
    assert (found["passed"], "machine_ratio" in found) == (False, False)


def test_a_busy_machine_raises_no_regression_against_a_report_without_a_calibration(monkeypatch):
    Path("before.json").write_text(json.dumps(dict(on_machine(1, 1000, multithread=2))))
    monkeypatch.setattr(Starvation, "between", lambda *_, **__: Starvation(0.5, "a test"))
    report = on_machine(1, 1800, multithread=2, baseline="before.json")
    assert (result_of(report, "baseline")["verdict"], report["baseline"]["machine_differs"]) == (
        "undecided",
        True,
    )


def test_a_baseline_that_waited_for_a_core_leaves_it_undecided():
    on_machine(1, 8000, report="before.json")
    stored = json.loads(Path("before.json").read_text())
    stored["calibration"]["starved_percent"] = 50
    Path("before.json").write_text(json.dumps(stored))
    assert result_of(on_machine(1, 3000, baseline="before.json"), "baseline")["verdict"] == "undecided"


@pytest.mark.parametrize(
    ("are_bursts_calm", "latency", "verdict"),
    [(True, 16000, "failed"), (False, 16000, "undecided"), (True, 8000, "undecided")],
)
def test_a_passing_wait_for_a_core_hides_no_large_regression(monkeypatch, are_bursts_calm, latency, verdict):
    on_machine(1, 8000, report="before.json", benchmark=True)

    def between(start, end, least_cpu_ns=None):
        return Starvation() if least_cpu_ns == 1 and are_bursts_calm else Starvation(0.3, "a test")

    monkeypatch.setattr(Starvation, "between", between)
    assert result_of(on_machine(1, latency, baseline="before.json"), "baseline")["verdict"] == verdict


def test_two_runs_that_both_waited_raise_no_small_regression():
    low, high = MachineChange(speed=1, waiting=1, both_waited=0.75).widen((1.15, 1.2), 1.05)
    assert (low, high) == pytest.approx((0.575, 2.4))


def result_of(report, name):
    return next(result for result in report["results"] if result["name"] == name)


def highlights(result):
    return {entry["label"]: entry["value"] for entry in result["highlights"]}


def columns(result):
    return {column["title"]: column["values"] for column in result["blocks"][0]["columns"]}


@pytest.mark.parametrize(("limit", "verdict"), [(None, None), (60, "passed"), (5, "failed")])
def test_the_result_of_versus_states_its_outcome(limit, verdict):
    Path("theirs.txt").write_text("1000")
    result = result_of(timed("1500", versus="theirs.txt", iter=9, max_regression=limit), "versus")
    assert (result["verdict"], result["summary"]) == (
        verdict,
        "ours.txt is 1.50 times slower than theirs.txt",
    )
    assert highlights(result) == {"as long as theirs.txt": pytest.approx(1.5)}
    assert columns(result)["median"] == [1.5, 1]


@pytest.mark.parametrize(("seconds", "turns"), [(0.1, 1), (0.9, 4), (1.1, 6), (1.9, 9)])
def test_a_race_keeps_to_its_time_but_for_the_turn_that_gives_it_an_interval(seconds, turns):
    Path("theirs.txt").write_text("100000")
    assert timed("100000", versus="theirs.txt", max_time=seconds)["versus"]["other"]["iterations"] == turns


def test_rates_agree_with_the_median_beside_them():
    """Every fifth run is slow, so the mean is 2 ms and the median 1 ms."""
    latencies = itertools.cycle([1, 1, 1, 1, 6])

    class Spiky(Clock):
        def lar_configure(self, run):
            run.pace.clock = self

        def time_call(self, infer, inputs):
            return infer(inputs), 0, next(latencies) * 10**6

    report = run(SCALE, sweep="n=2,10", iter=10, plugins=[Spiky()])
    assert report["timing"]["runs_per_second"] == report["sweep"]["points"][0]["runs_per_second"] == 500
    assert highlights(result_of(report, "timing")).items() >= {
        ("median of 10 runs", 1),
        ("runs a second", 1000),
    }
    sweep = result_of(report, "sweep")
    shown = [columns(sweep)[title] for title in ("n", "median", "runs/s", "items/s")]
    assert shown == [[2, 10], [1, 1], [1000, 1000], [2000, 10000]]
    assert sweep["summary"] == "at best 10,000 items/s, at n=10"
    assert list(highlights(sweep).values()) == [10000]


def test_throughput_follows_from_the_median_or_is_called_measured(cli):
    shown = cli(save(SCALE), "--benchmark", "--iter=8", "--max_time=0.1", "--report=one.json").out
    assert f"throughput  {text.rate(1e3 / read_report('one.json')['timing']['median_ms'])} runs/s\n" in shown
    assert " runs/s, measured\n" in cli(save(SCALE), "--thread", 2, "--iter", 8).out
    report = run(SCALE, thread=2, iter=8)
    shown = highlights(result_of(report, "timing"))
    assert shown["runs a second, measured"] == report["timing"]["runs_per_second"]


def test_with_several_callers_rates_are_measured_and_say_so():
    report = run(SCALE, sweep="callers=1,2", iter=8)
    shown, points = columns(result_of(report, "sweep")), report["sweep"]["points"]
    assert "runs/s" not in shown
    assert shown["measured runs/s"] == [point["runs_per_second"] for point in points]


def test_versus_says_when_it_cannot_tell():
    Path("theirs.txt").write_text("5000")
    assert timed("1000", versus="theirs.txt", iter=5)["versus"]["verdict"] is None


@pytest.mark.parametrize(
    ("now", "verdict"), [("900", "passed"), ("1040", "passed"), ("1060", "undecided"), ("1100", "FAILED")]
)
def test_a_baseline(capfd, now, verdict):
    timed("1000", benchmark=True, report="before.json")
    report = timed(now, baseline="before.json", quiet=False)
    assert f"baseline: {verdict}\n" in capfd.readouterr().out
    assert report["baseline"]["ratio"] == pytest.approx(int(now) / 1000)
    assert (bool(errors(report)), report["baseline"]["passed"]) == (verdict == "FAILED", verdict != "FAILED")
    assert any("noise leaves open" in found["message"] for found in warnings(report)) == (
        verdict == "undecided"
    )


def test_a_slow_spell_is_no_slowdown():
    timed("1000", benchmark=True, report="before.json")
    report = timed("2000 " * 400 + "1000 " * 4000, baseline="before.json")
    assert (report["timing"]["median_ms"], report["baseline"]["ratio"], report["exit_code"]) == (
        2,
        pytest.approx(1),
        0,
    )


def test_delays_and_limits_go_by_the_same_clock():
    timing = timed("1000", iter=1000, max_time=1, inference_delay=0.099)["timing"]
    assert (timing["iterations"], timing["max_ms"]) == (11, 1)
