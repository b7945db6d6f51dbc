"""--rate and --max_p99, against queueing theory."""

import itertools
import math
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import lar
from lar.timing.load import open_loop
from lar.timing.load.log import RequestLog

from simulated_server import SimulatedModel, SimulatedTime
from support import LAR, SCALE, errors, f32, load_json, run, save, warnings


@pytest.fixture
def clock(monkeypatch):
    return SimulatedTime(monkeypatch)


@pytest.fixture
def serve(clock, monkeypatch):
    """Run a model that takes `cost` milliseconds, on what looks like two cores."""
    for module in ("engine_threads", "concurrent_callers"):
        monkeypatch.setattr(f"lar_plugins.execution.{module}.usable_cores", lambda: 2)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)

    def start(cost, plugins=(), **flags):
        return run("any", plugins=[clock, SimulatedModel(clock, cost), *plugins], **{"iter": None, **flags})

    return start


@pytest.fixture
def no_overload(monkeypatch):
    """On the real clock, a stall could be one, and would end the run early."""
    for name in ("runs_away", "is_saturated"):
        monkeypatch.setattr(RequestLog, name, lambda *_: False)


def verdict(report, name="serving"):
    return next(result["verdict"] for result in report["results"] if result["name"] == name)


def kinds(report):
    return [found.get("kind") for found in report["findings"]]


def by_value(x, engine):
    return float(x[0])


def erlang(load, wait):
    """The chance of waiting no longer than so many runs in an M/D/1 queue."""
    terms = (
        (load * (k - wait)) ** k / math.factorial(k) * math.exp(-load * (k - wait))
        for k in range(int(wait) + 1)
    )
    return (1 - load) * sum(terms)


def md1_latency(load, share):
    return 1 + next(wait for wait in np.arange(0, 20, 0.005) if erlang(load, wait) >= share)


def crommelin(load, callers):
    """The mean wait of an M/D/c queue, in runs."""
    total = 0
    for i in range(1, 150):
        mean = i * load * callers
        for j in range(i * callers + 1, i * callers + 200):
            total += (j - i * callers) / mean * math.exp(j * math.log(mean) - mean - math.lgamma(j + 1))
    return total


def test_one_caller_is_an_m_d_1_queue(serve):
    served = serve(10, rate=70, iter=10_000)["serving"]
    assert (served["rate"], served["requests"], served["overloaded"]) == (70, 10_000, False)
    assert (served["achieved_rate"], served["load"]) == pytest.approx((70, 0.7), rel=0.001)
    assert served["waiting"]["mean_ms"] == pytest.approx(10 * 0.7 / (2 * 0.3), rel=0.1)
    assert served["mean_ms"] == pytest.approx(served["waiting"]["mean_ms"] + 10)
    assert (served["running"]["max_ms"], served["lag"]["max_ms"]) == (10, 0)
    for name, share in (("p50", 0.5), ("p90", 0.9), ("p99", 0.99)):
        low, high = served[f"{name}_interval_ms"]
        assert low < 10 * md1_latency(0.7, share) < high
    assert served["p90_ms"] == pytest.approx(10 * md1_latency(0.7, 0.9), rel=0.1)


@pytest.mark.parametrize("callers", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_several_callers_are_an_m_d_c_queue(serve, callers):
    served = serve(10, rate=60 * callers, thread=callers, iter=4000)["serving"]
    assert served["waiting"]["mean_ms"] == pytest.approx(10 * crommelin(0.6, callers), rel=0.15)
    assert (served["load"], served["lag"]["max_ms"]) == (pytest.approx(0.6), 0)


@pytest.mark.parametrize("callers", [1, 3])
def test_the_queue_carries_over_the_pauses_in_which_lar_prepares_and_checks(
    serve, clock, monkeypatch, callers
):
    class Slow:
        def lar_before_iteration(self):
            clock.spend(70)

        def lar_after_iteration(self):
            clock.spend(300)

    flags = {"rate": 16 * callers, "thread": callers, "iter": 400, "feed": {"x": f32([20, 30, 100])}}
    plain = serve(by_value, **flags)["serving"]
    monkeypatch.setattr(open_loop, "ROUND_BYTES", 1)
    assert serve(by_value, [Slow()], **flags)["serving"] == plain
    assert plain["running"]["mean_ms"] == pytest.approx(50, rel=0.01)


def test_a_stall_counts_for_every_request_that_was_due_in_it(serve):
    costs = itertools.chain([1] * 300, [1000], itertools.repeat(1))
    served = serve(lambda *_: next(costs), rate=100, iter=1000)["serving"]
    assert served["running"]["p99_ms"] == 1
    assert served["p99_ms"] > 850 and not served["overloaded"]
    assert served["p50_interval_ms"][0] == 1


def test_a_stall_at_the_end_counts_for_the_requests_that_the_time_limit_leaves_waiting(serve):
    costs = itertools.chain([1] * 900, [3000], itertools.repeat(1))
    report = serve(lambda *_: next(costs), rate=100, max_time=10, max_p99=500)
    assert report["serving"]["p99_ms"] < 500 and report["serving"]["unanswered"] > 50
    assert (report["exit_code"], kinds(report)[-1]) == (1, "max_p99")


def test_the_seed_sets_the_arrivals(serve):
    first, again, other = (serve(10, rate=50, iter=100, seed=seed)["serving"] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("callers", [1, 2])
@pytest.mark.parametrize(("load", "is_overloaded"), [(0.9, False), (1.05, True)])
def test_overload_is_told_from_a_heavy_load(serve, load, is_overloaded, callers):
    feed = {"x": f32([2, 3, 5, 8, 32])}
    report = serve(by_value, rate=100 * load * callers, thread=callers, feed=feed)
    assert (report["serving"]["overloaded"], report["exit_code"]) == (is_overloaded, int(is_overloaded))


@pytest.mark.parametrize(("load", "is_overloaded"), [(0.7, False), (1.08, True)])
def test_more_callers_than_cores_hide_no_overload(serve, clock, monkeypatch, load, is_overloaded):
    """Runs share two cores, so they get slower while callers are still free."""
    monkeypatch.setattr(open_loop, "_shared_cores", lambda run, callers: 2)
    monkeypatch.setattr(open_loop, "ROUND_BYTES", 1)
    running = []

    def shares_the_cores(x, engine):
        running.append(x)
        for _ in range(3):
            clock.spend(10 / 3 * max(1, len(running) / 2))
        running.pop()
        return 0

    served = serve(shares_the_cores, rate=200 * load, thread=20, iter=400, max_p99=1000)["serving"]
    assert served["load"] == pytest.approx(load, rel=0.05)
    assert (served["overloaded"], served["passed"]) == (is_overloaded, not is_overloaded)


@pytest.mark.parametrize(("callers", "workers"), [(2, "2 callers"), (3, "2 cores")])
def test_demand_is_of_the_callers_or_the_cores_whichever_are_fewer(cli, monkeypatch, callers, workers):
    monkeypatch.setattr(open_loop, "usable_cpus", lambda: 2)
    assert f"of what {workers} can do" in cli(save(), "--rate=1000", "--iter=6", "--thread", callers).out


def test_an_overload_ends_the_run_early_and_few_requests_are_held(serve):
    class Counter:
        begun = most_held = 0

        def lar_before_iteration(self, run, iteration):
            self.begun += 1
            iteration.inputs["x"] = np.zeros(25_000, np.float32)
            self.most_held = max(self.most_held, self.begun - run.progress.next_iteration)

    report = serve(10, [counter := Counter()], rate=10_000, iter=10**9)
    served = report["serving"]
    assert (report["exit_code"], served["overloaded"], kinds(report)) == (1, True, ["overloaded"])
    assert served["requests"] < 300 and served["achieved_rate"] == pytest.approx(100)
    assert counter.most_held * 100_000 <= 2 * open_loop.ROUND_BYTES


def test_a_feed_that_starts_with_its_heavy_items_is_no_overload(serve):
    feed = {"x": f32([16] * 400 + [2] * 600)}
    assert not serve(by_value, rate=100, feed=feed)["serving"]["overloaded"]


def test_lar_takes_the_blame_for_a_pace_that_it_cannot_keep(serve):
    report = serve(0.005, rate=10**6, iter=2000)
    assert (report["serving"]["overloaded"], report["serving"]["kept_pace"]) == (False, False)
    assert (report["exit_code"], verdict(report), kinds(report)) == (0, "undecided", ["pace"])
    assert verdict(serve(0.005, rate=10**6, iter=2000, max_p99=100)) == "undecided"
    gated = serve(0.005, rate=10**6, iter=2000, max_p99=1)
    assert gated["exit_code"] == 1 and "not the model's time" in errors(gated)[0]["details"][0]


def test_lars_own_lag_is_told_apart_but_passes_no_gate(serve, clock):
    clock.oversleep_ms = 8
    report = serve(1, rate=10, iter=400, max_p99=5)
    served = report["serving"]
    assert served["p50_ms"] > 8 and served["mean_ms"] - served["lag"]["mean_ms"] == pytest.approx(1, abs=0.02)
    assert (report["exit_code"], verdict(report), kinds(report)) == (1, "failed", ["lag", "max_p99"])
    assert "not the model's time" in errors(report)[0]["details"][0]


def test_a_p99_that_is_mostly_lars_own_lag_says_so(serve, clock):
    turns = itertools.count()

    def is_late_now_and_then(x, engine):
        clock.oversleep_ms = 8 if next(turns) % 30 == 0 else 0
        return 0.5

    report = serve(is_late_now_and_then, rate=50, iter=400)
    assert report["serving"]["lag"]["mean_ms"] < 1
    assert ["to the p99 latency" in found["message"] for found in warnings(report)] == [True]


@pytest.mark.parametrize(
    ("flags", "requests"),
    [
        ({"rate": 500}, 5000),
        ({"rate": 20}, 1000),
        ({"rate": 0.5}, 30),
        ({"rate": 20, "feed": {"x": f32([1] * 1100)}}, 1100),
        ({"rate": 20, "iter": 7, "feed": {"x": f32([1] * 3)}}, 7),
        ({"rate": 20, "max_time": 100}, 2000),
        ({"rate": 20, "max_time": 5, "iter": 10**6}, 100),
    ],
)
def test_the_length_of_a_run(serve, flags, requests):
    report = serve(1, **flags)
    assert report["serving"]["requests"] == pytest.approx(requests, rel=0.15 if "max_time" in flags else 0)
    assert report["serving"]["requests"] == report["timing"]["iterations"]


@pytest.mark.parametrize(("requests", "known"), [(1, []), (6, [50]), (367, [50, 90]), (368, [50, 90, 99])])
def test_no_percentile_comes_from_too_few_requests(serve, requests, known):
    report = serve(10, rate=30, iter=requests)
    for key in ("p{}_ms", "p{}_interval_ms"):
        assert [rank for rank in (50, 90, 99) if report["serving"][key.format(rank)]] == known
    assert kinds(report) == ([] if 99 in known else ["too_few"])


@pytest.mark.parametrize(
    ("flags", "expected", "code", "requests"),
    [
        ({"max_p99": 200}, "passed", 0, 1000),
        ({"max_p99": "0.03s"}, "failed", 1, 1000),
        ({"max_p99": 200, "iter": 300}, "undecided", 0, 300),
        ({"max_p99": 200, "iter": 300, "fail_on_skipped": True}, "undecided", 1, 300),
        ({"max_p99": 5, "iter": 20}, "failed", 1, 20),
        ({"max_p99": 200, "rate": 200}, "failed", 1, None),
    ],
)
def test_the_gate(serve, flags, expected, code, requests):
    report = serve(10, **{"rate": 70, **flags})
    assert (verdict(report), report["exit_code"]) == (expected, code)
    assert requests in (None, report["serving"]["requests"])


@pytest.mark.parametrize(
    ("requests", "slow", "code"),
    [(1, 1, 1), (3, 3, 1), (99, 1, 1), (100, 1, 0), (200, 3, 1), (400, 4, 1), (400, 3, 0)],
)
def test_a_gate_exits_with_0_only_if_its_own_requests_keep_to_the_limit(
    serve, monkeypatch, requests, slow, code
):
    """With 4 of 400 over, the p99 lies between a quick and a slow one."""
    monkeypatch.setattr(open_loop, "NAP_S", math.inf)
    feed = {"x": f32([1] * (requests - slow) + [200] * slow)}
    report = serve(by_value, rate=0.01, iter=requests, feed=feed, max_p99=2)
    assert (report["serving"]["over_limit"], report["exit_code"]) == (slow, code)


def test_one_slow_request_among_few_does_not_end_a_default_run(serve):
    costs = itertools.chain([1] * 30, [200], itertools.repeat(1))
    served = serve(lambda *_: next(costs), rate=1, max_p99=50)["serving"]
    assert (served["requests"], served["passed"] is False) == (480, False)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_limit_just_below_the_true_p99_gets_overtime_and_no_pass(serve, seed):
    served = serve(10, rate=70, max_p99=9.9 * md1_latency(0.7, 0.99), seed=seed)["serving"]
    assert served["requests"] > 1000 and not served["passed"]


def test_a_gate_on_a_part_of_the_feed_says_so(serve):
    assert verdict(serve(1, rate=100, iter=400, max_p99=50, feed={"x": f32([1] * 500)})) == "partial"


def test_each_caller_and_each_size_is_warm_before_the_clock_starts(serve):
    seen = set()

    def slow_at_first(x, engine):
        met = {len(x), threading.current_thread().name}
        is_new = not met <= seen
        seen.update(met)
        return 100 if is_new else 1

    Path("items").mkdir()
    for number, size in enumerate([1] * 150 + [2, 3, 4]):
        np.save(f"items/{number:03}.npy", np.ones(size, np.float32))
    report = serve(slow_at_first, rate=50, thread=3, iter=200, feed="x:items")
    assert report["serving"]["running"]["max_ms"] == 1 and {2, 3, 4} <= seen


def test_a_language_model_is_held_to_its_first_token(serve):
    served = serve([10, 4, 4, 4, 8], rate=1, iter=400, max_p99=60)["serving"]
    assert served["p50_ms"] == served["first_token"]["p50_ms"] == 10 and served["passed"]
    assert (served["between_tokens"]["p50_ms"], served["between_tokens"]["p90_ms"]) == (4, 8)
    assert (served["whole_answer"]["p50_ms"], served["load"]) == (30, pytest.approx(0.03))


def test_real_threads_begin_no_request_before_it_is_due(iterations, monkeypatch, no_overload):
    waits, add = [], RequestLog.add
    monkeypatch.setattr(RequestLog, "add", lambda *given: waits.append(given[3]) or add(*given))
    seen = iterations(save(), rate=2000, thread=2, iter=400, feed={"x": f32(range(7))}, report="r.json")
    assert [one.outputs["y"].item() for one in seen] == [2 * (n % 7) for n in range(400)]
    report = load_json("r.json")
    served = report["serving"]
    assert served["achieved_rate"] <= 2000 * 1.01 and min(waits) >= 0
    assert served["mean_ms"] == pytest.approx(served["waiting"]["mean_ms"] + report["timing"]["mean_ms"])


def test_a_failed_check_stops_the_run_and_the_gate(no_overload):
    report = run(SCALE, rate=1000, iter=500, max_p99=1000, range=100, feed={"x": f32([1, 2, 3, 900, 5])})
    assert [(found["check"], found["iteration"]) for found in errors(report)] == [("range", 3)]
    assert (verdict(report), report["serving"]["requests"]) == ("stopped", 4)


@pytest.mark.parametrize("callers", [1, 3])
def test_an_error_in_a_caller_ends_the_run_and_names_its_item(cli, callers, no_overload):
    np.save("at.npy", np.array([0] * 50 + [9] + [0] * 50))
    model = save("g (int64[1] at) => (y) { y = Gather(w, at) }", w=f32([1, 2]))
    result = cli(model, "--feed", "at.npy", "--rate", 1000, "--thread", callers)
    assert result.code == 2 and "iteration 50" in result.err
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("lar-caller")]


@pytest.mark.slow
def test_ctrl_c_ends_a_long_wait_at_once():
    Path("begun.py").write_text("""import lar
class Begun(lar.Option):
    def lar_before_iteration(self): print(flush=True)
def lar_create_option(): return Begun()""")
    flags = ["--rate=0.002", "--iter=5", "--max_p99=9", "--plugin=begun.py", "--report=r.json"]
    process = subprocess.Popen(
        [*LAR, save(), *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        for _ in range(5):
            process.stdout.readline()
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    finally:
        process.kill()
    assert (process.returncode, verdict(load_json("r.json"))) == (130, "stopped")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--rate 0", "expected requests a second"),
        ("--rate nan", "expected requests a second"),
        ("--rate 5 --max_p99 0", "expected milliseconds"),
        ("--max_p99 5", "does nothing without --rate or --fitting"),
        ("--rate 5 --inference_delay 1", "excludes --inference_delay"),
        ("--rate 5 --state y:x", "excludes --rate"),
        ("--sweep threads=1.5", "whole number"),
        ("--sweep rate=0,5", "any number above 0"),
        ("--fitting best.flags --max_p99 5", "--fitting_output best.flags"),
    ],
)
def test_refusals(cli, flags, words):
    cli(save(), *flags.split()).refused(words)


def test_a_baseline_from_another_rate_is_pointed_out():
    run(SCALE, report="before.json")
    report = run(SCALE, rate=1000, iter=20, baseline="before.json", max_regression="1e9%")
    assert report["baseline"]["differences"] == {"rate": [None, 1000]}


# A second thread gains a quarter, and a second caller doubles the capacity.
def by_threads(x, engine):
    return float(x[0]) * (0.8 if engine.threads == 2 else 1)


MIX = {"x": f32([10, 10, 10, 50])}


@pytest.mark.slow
def test_fitting_finds_the_highest_rate_and_its_flag_file_holds_it(serve):
    report = serve(by_threads, feed=MIX, fitting_output="best.flags", max_p99=200, multithread=1)
    found, served = report["fitting"], report["serving"]
    assert (verdict(report, "fitting"), found["flags"]) == ("passed", ["--thread 2"])
    assert served["rate"] == found["rate"] and served["p99_interval_ms"][1] <= 200
    assert 0.7 * found["trials"][0]["simulated_rate"] < found["rate"] < 100
    again = serve(by_threads, feed=MIX, flagfile="best.flags", max_p99=200, iter=3000, seed=5)["serving"]
    assert (again["rate"], again["callers"], again["passed"]) == (found["rate"], 2, True)


@pytest.mark.slow
def test_a_tight_limit_takes_more_threads(serve):
    found = serve(by_threads, feed=MIX, fitting=True, max_p99=48, thread=2)["fitting"]
    assert found["flags"] == ["--thread 2", "--multithread 2"]
    assert [trial["simulated_rate"] > 0 for trial in found["trials"]] == [False, True]


def test_the_real_run_corrects_the_simulation(serve, clock):
    ended = [0]

    def slow_after_a_rest(x, engine):
        cost = 30 if clock.now_ns - ended[0] > 10**6 else 10
        ended[0] = clock.now_ns + cost * 10**6
        return cost

    found = serve(slow_after_a_rest, fitting=True, max_p99=60, thread=1, multithread=1)["fitting"]
    assert found["runs"][0]["result"] != "within the limit"
    assert found["rate"] is None or found["rate"] < found["runs"][0]["rate"]


@pytest.mark.parametrize(
    ("flags", "expected", "is_written"),
    [
        ({"max_p99": 20}, "failed", False),
        ({"max_p99": 200, "rate": 150}, "failed", False),
        ({"max_p99": 200, "rate": 60}, "passed", True),
        ({"max_p99": 200, "max_time": 2}, "undecided", True),
    ],
)
def test_the_verdict_of_the_search(serve, flags, expected, is_written):
    report = serve(by_threads, feed=MIX, fitting_output="best.flags", multithread=1, **flags)
    assert (verdict(report, "fitting"), report["exit_code"]) == (expected, int(expected == "failed"))
    assert Path("best.flags").exists() == is_written
    assert report["fitting"]["rate"] == (60 if expected == "passed" else None)


def test_a_rate_that_kept_to_the_limit_without_proof_is_handed_on_as_such(serve):
    flags = {"thread": 1, "multithread": 1, "rate": 70, "max_time": 10, "max_p99": 90}
    report = serve(10, fitting_output="best.flags", **flags)
    assert report["serving"]["p99_ms"] < 90 < report["serving"]["p99_interval_ms"][1]
    assert (verdict(report, "fitting"), report["fitting"]["rate"]) == ("undecided", 70)
    assert "too short to be sure" in Path("best.flags").read_text()


def test_a_search_whose_real_runs_all_miss_the_limit_fails(serve, clock):
    ended = [0]

    def stalls_after_a_rest(x, engine):
        cost = 100 if clock.now_ns - ended[0] > 15 * 10**6 and clock.now_ns > 3 * 10**9 else 10
        ended[0] = clock.now_ns + cost * 10**6
        return cost

    report = serve(stalls_after_a_rest, fitting=True, max_p99=90, max_time=10, thread=1, multithread=1)
    assert report["fitting"]["runs"] and report["serving"]["passed"] is False
    assert (report["exit_code"], report["fitting"]["rate"]) == (1, None)


def test_the_search_tries_the_likeliest_first_and_says_what_it_left_out(serve):
    report = serve(1000, fitting=True, max_p99=5000, max_time=10)
    trials = [
        (" ".join(trial["flags"]), trial["result"] == "untried") for trial in report["fitting"]["trials"]
    ]
    assert trials == [
        ("--thread 2 --multithread 1", False),
        ("--thread 1 --multithread 2", False),
        ("--thread 2 --multithread 2", True),
        ("--thread 1 --multithread 1", True),
    ]
    assert any("2 of 4 settings untried" in found["message"] for found in warnings(report))


def test_a_sweep_over_the_rate_shows_the_knee(serve):
    report = serve(10, sweep="rate=7.5,40,90,150", iter=500, html="page.html")
    served = [point["serving"] for point in report["sweep"]["points"]]
    assert [(one["rate"], one["overloaded"]) for one in served] == [
        (7.5, False),
        (40, False),
        (90, False),
        (150, True),
    ]
    assert served[0]["p99_ms"] < served[1]["p99_ms"] < served[2]["p99_ms"]
    page = Path("page.html").read_text("utf-8")
    assert "the knee is between rate=40 and 90, overloaded from 150" in page and "p99 at rate=90" in page
    assert report["exit_code"] == 0


def test_a_limit_holds_for_each_rate_of_a_sweep(serve):
    report = serve(10, sweep="rate=20,90", iter=500, max_p99=60)
    assert (report["exit_code"], [one["size"] for one in report["sweep"]["failed"]]) == (1, [90])


def test_sweeps_over_callers_and_threads_take_a_feed(serve):
    points = serve(by_threads, feed=MIX, sweep="threads=1,2")["sweep"]["points"]
    assert [point["mean_ms"] for point in points] == [20, 16]
    points = serve(by_threads, feed=MIX, sweep="callers=1,2", rate=40, iter=100, multithread=1)["sweep"][
        "points"
    ]
    assert [point["serving"]["load"] for point in points] == pytest.approx([0.8, 0.4])
    np.save("x.npy", np.ones(12, np.float32))
    points = run(SCALE, feed="x.npy", sweep="callers=1,3", iter=None)["sweep"]["points"]
    assert [(point["callers"], point["iterations"]) for point in points] == [(1, 12), (3, 12)]
    with pytest.raises(lar.UsageError, match="excludes a feed"):
        run(SCALE, feed="x.npy", sweep="n=1,3")
