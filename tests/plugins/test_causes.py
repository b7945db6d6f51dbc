"""The causes that a benchmark names. Kernels and runs have prices, so that no real time decides."""

import math
import sys

import numpy as np
import onnx
import pytest
from speeding import Clinic

import lar
from lar.engine.flushing import on_flushing_thread
from lar.remedies.causes import bounds, denormals, diagnosis, in_graph, threads, timed_model
from lar.remedies.causes.peaks import Peaks, measure_peaks
from lar.remedies.causes.timed_model import saving
from lar.timing.layers import for_one_run
from lar_plugins.performance.benchmark import result

from remedying import build, noise
from support import load_json

SOFTMAX = """p = MatMul(x, w)  [exp] e = Exp(p)  [sum] s = ReduceSum(e, last)  [div] y = Div(e, s)"""
SPELLED = {"MatMul": 400, "Exp": 200, "ReduceSum": 200, "Div": 200}


@pytest.fixture
def priced(monkeypatch):
    """The microseconds of each type of kernel, on a machine that does a MAC or a byte in a nanosecond."""
    prices = {}

    def with_prices(*arguments):
        entries = for_one_run(*arguments)
        for entry in entries:
            entry.update(dict.fromkeys(("typical_us", "mean_us", "run_us"), prices.get(entry["op_type"], 1)))
        return entries

    for module in (result, in_graph, diagnosis):
        monkeypatch.setattr(module, "for_one_run", with_prices)
    for module in (bounds, in_graph):
        monkeypatch.setattr(module, "measure_peaks", lambda threads: Peaks(1e9, 1e9))
    monkeypatch.setattr(denormals, "slows_this_processor", lambda: False)
    monkeypatch.setattr(in_graph, "MATCHING_SECONDS", math.inf)
    monkeypatch.setattr(timed_model, "MAX_TRIAL_MS", math.inf)
    return prices


def save(body, ports="float[8,200] x", **weights):
    weights = {"w": 0.1 * noise(200, 200), "last": np.array([-1])} | weights
    used = {name: value for name, value in weights.items() if f" {name})" in body}
    onnx.save(build(f"g ({ports}) => (float[?,?] y) {{ {body} }}", **used), "model.onnx")


def benchmark(prices=None, **flags):
    plugin = [Clinic([], prices or {})]
    return lar.run("model.onnx", benchmark=True, iter=3, plugins=plugin, **flags)["benchmark"]


def named(report):
    return {cause["name"]: cause for cause in report["causes"]}


def test_a_cause_in_the_graph_has_its_nodes_its_share_and_a_trial(priced):
    save(SOFTMAX)
    priced |= SPELLED | {"Softmax": 100}
    [cause] = benchmark(SPELLED)["causes"]
    assert (cause["name"], cause["nodes"]) == ("softmax", ["exp", "sum", "div"])
    assert (cause["percent"], cause["saved_percent"]) == pytest.approx((60, 50))
    assert "--speed_up" in cause["advice"]


@pytest.mark.parametrize(
    "kernels, runs",
    [
        ({"Softmax": 590}, SPELLED),
        ({"MatMul": 100_000}, SPELLED),
        ({"Softmax": 100}, SPELLED | {"Softmax": 600}),
    ],
    ids=["its cure is no faster", "its share is slight", "only the profiler gains"],
)
def test_a_pattern_that_costs_nothing_is_no_cause(priced, kernels, runs):
    save(SOFTMAX)
    priced |= SPELLED | kernels
    report = benchmark(runs)
    assert (report["causes"], report["causes_complete"]) == ([], True)


def test_a_cause_is_found_though_the_engine_fuses_its_cure_into_a_neighbour(priced):
    body = "c = Conv(x, k)  [add] a = Add(c, three)  [clip] b = Clip(a, zero, six)  [div] y = Div(b, six)"
    text = f"g (float[1,3,9] x) => (float[1,5,9] y) <float three={{3}}, float zero={{0}}, float six={{6}}> {{ {body} }}"
    onnx.save(build(text, k=noise(5, 3, 1)), "model.onnx")
    priced |= (prices := {"Conv": 700, "FusedConv": 720, "Add": 100, "Clip": 100, "Div": 100})
    assert any("clip" in cause["nodes"] for cause in benchmark(prices)["causes"])


def test_a_loop_is_named_once_and_not_for_each_remedy_that_prepares_its_removal(priced):
    text = """g (float[9,1,4] x, float[1,4] start) => (float[1,4] y) {
        [scan] y, same = Scan<num_scan_inputs=1, body = trip (float[1,4] h, float[4,4] v, float[1,4] row)
            => (float[1,4] o, float[4,4] u) {
            u = Identity(v)  p = MatMul(row, w)  q = MatMul(h, v)  a = Add(p, q)  [last] o = Tanh(a)
        }>(start, r, x) }"""
    onnx.save(build(text, w=noise(4, 4), r=noise(4, 4, seed=1)), "model.onnx")
    priced |= (prices := {"Scan": 900, "Tanh": 100})
    [cause] = benchmark(prices)["causes"]
    assert cause["name"] == "cell-in-a-loop" and {"scan", "last"} <= set(cause["nodes"])


def test_work_of_no_known_kind_is_named_by_its_operators(priced, capsys):
    save("y = Erf(x)")
    priced["Erf"] = 1000
    benchmark()
    assert "100% of the time is in Erf," in capsys.readouterr().out


def test_a_large_graph_is_left_to_speed_up(priced, monkeypatch, capsys):
    save(SOFTMAX)
    priced |= SPELLED
    monkeypatch.setattr(diagnosis, "MAX_NODES", 3)
    report = benchmark(SPELLED)
    assert (report["causes"], report["causes_complete"]) == ([], False)
    assert "Not all remedies were tried" in capsys.readouterr().out


def test_a_model_of_microseconds_imports_no_remedy_and_a_failure_fails_nothing(priced, monkeypatch):
    save(SOFTMAX)
    monkeypatch.setitem(sys.modules, in_graph.__name__, None)
    assert benchmark()["causes_complete"]
    priced |= SPELLED
    assert not benchmark()["causes_complete"]


@pytest.mark.parametrize("lengths, percent", [([16, 2, 4, 2], 62.5), ([16, 15, 14, 16], None)])
def test_padding_is_measured_by_a_run_without_it(priced, lengths, percent):
    save("m = Cast<to=1>(attention_mask)  y = Mul(x, m)", "float[n,t] x, int64[n,t] attention_mask")
    priced["Mul"] = 1000
    np.savez("inputs.npz", x=noise(4, 16), attention_mask=1 * (np.arange(16) < np.c_[lengths]))
    found = named(benchmark(lambda nodes, inputs: 1000 * inputs["x"].size, input="inputs.npz"))
    if percent is None:
        assert not found
    else:
        assert (found["padding"]["percent"], found["padding"]["saved_percent"]) == pytest.approx(
            [percent] * 2, 0.01
        )
        assert not benchmark(lambda nodes, inputs: 1, input="inputs.npz")["causes"]


def test_more_threads_than_cores_are_named_if_fewer_are_faster(priced, monkeypatch):
    save("y = MatMul(x, w)")
    priced["MatMul"] = 1000
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    assert not benchmark(multithread=3)["causes"]
    monkeypatch.setattr(threads, "saving", lambda *timings: 0.5)
    assert "--multithread 2" in named(benchmark(multithread=3))["threads"]["advice"]
    assert not benchmark(multithread=2)["causes"]


def test_denormal_weights_are_named_with_what_flushing_saves(priced, monkeypatch, capsys):
    save("y = MatMul(x, w)", w=np.float32(1e-40) * np.sign(noise(200, 200)))
    priced["MatMul"] = 1000
    assert not benchmark()["causes"]
    assert "100% of the weights are denormal" in "".join(capsys.readouterr())

    monkeypatch.setattr(denormals, "slows_this_processor", lambda: True)
    cause = named(benchmark(lambda nodes, inputs: 3 if keeps_denormals() else 0))["denormals"]
    assert cause["saved_percent"] == pytest.approx(75)
    assert not benchmark()["causes"]


def keeps_denormals():
    return bool((np.uint32([1000]).view(np.float32) * np.float32(2)).view(np.uint32).any())


def test_only_the_flushing_thread_flushes():
    lar.Engine().try_device()  # The first session of a process would set the caller's thread too.
    assert (on_flushing_thread(keeps_denormals), keeps_denormals()) == (False, True)
    with pytest.raises(ZeroDivisionError):
        on_flushing_thread(lambda: 1 / 0)


def test_a_saving_has_to_show_in_each_turn():
    assert saving(lambda: 10, iter([0, 5, 6, 5]).__next__) == 0.5
    assert saving(lambda: 10, iter([0, 5, 10, 5]).__next__) == 0


def test_nodes_that_fall_back_are_named_with_their_copies(priced, webgpu):
    save("a = Relu(x)  [odd] b = Hardmax(a)  y = Relu(b)")
    priced |= {"Relu": 100, "Hardmax": 100, "MemcpyToHost": 50, "MemcpyFromHost": 50}
    cause = named(benchmark(device=webgpu))["fallback"]
    assert (cause["nodes"], cause["percent"]) == (["odd"], 50)


@pytest.mark.parametrize(
    "rows, microseconds, bound, words",
    [
        (8, 400, "arithmetic", "at 80% of this machine's measured peak of 1 GMAC/s"),
        (1, 202, "memory", "at 80% of this machine's measured peak of 1 GB/s"),
        (8, 4000, None, "at 8% of"),
        (8, 2, "calls", "in calls of tiny kernels"),
    ],
)
@pytest.mark.usefixtures("no_built_in_remedies")
def test_speed_up_says_what_bounds_a_model_that_nothing_helps(priced, cli, rows, microseconds, bound, words):
    save("y = MatMul(x, w)", f"float[{rows},200] x")
    priced["MatMul"] = microseconds
    shown = cli("model.onnx", "--speed_up", "fast.onnx", "--report", "report.json").out
    assert words in " ".join(shown.split())
    [kind] = load_json("report.json")["speed_up"]["bounds"]["kinds"]
    assert (kind["percent"], kind["bound_by"]) == (100, bound)


def test_the_peaks_are_those_of_a_computer():
    assert all(1e6 < rate < 1e14 for rate in measure_peaks(1))
