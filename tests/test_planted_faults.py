"""Each check finds a fault at a random node of a generated graph, and raises no alarm on the healthy one."""

import shlex

import numpy as np
import onnx
import pytest

from generated import Generated, quantise
from support import errors, failure, fetch_every_tensor, require_webgpu, run, save

SEEDS = [pytest.param(seed, marks=[pytest.mark.slow] if seed > 1 else []) for seed in range(8)]
pytestmark = pytest.mark.parametrize("seed", SEEDS)

OFFSET = "one = Constant<value=float{{1}}>() [fault] {t} = Add({right}, one)"
SMALL_BUDGET = 0.01  # Four tensors, so that the graph is cut into segments.


@pytest.fixture
def graph(seed):
    return Generated(seed)


def assert_reproduced(cli, report, op_types):
    section = report["repro"]
    assert [node["op_type"] for node in section["nodes"]] == op_types
    onnx.checker.check_model("case/model.onnx")
    result = cli(*shlex.split(section["command"])[1:])
    assert result.code == 1
    assert f"check failed: {section['tensor']} " in result.out


def test_no_alarm_on_the_healthy_graph(graph):
    truth = fetch_every_tensor(graph.model(), graph.inputs)
    checks = {"range": 1e4, "check_var_value": 2, "compare": "unoptimized", "fail_on_fallback": True}
    report = run(graph.model(), input=graph.inputs, expect=truth, tensor_budget=SMALL_BUDGET, **checks)
    assert report["findings"] == []
    assert report["check_var_value"]["checked"] == len(report["expect"]["tensors"]) == len(graph.steps)


def test_no_alarm_on_a_device(graph, webgpu):
    checks = {"range": 1e4, "check_var_value": 1, "compare": "cpu"}
    assert run(graph.model(), input=graph.inputs, device=webgpu, **checks)["findings"] == []


def test_range(graph, cli):
    model = graph.model("big = Constant<value=float{{1e9}}>() [fault] {t} = Add({right}, big)")
    report = run(model, input=graph.inputs, range=1e4, repro="case")
    assert errors(report)[0]["node"] == "fault"
    assert_reproduced(cli, report, ["Add"])


def test_nan_on_a_device(graph, webgpu):
    model = graph.model(
        "far = Constant<value=float{{1e3}}>() low_ = Sub({right}, far) [fault] {t} = Sqrt(low_)"
    )
    finding = failure(model, input=graph.inputs, range="inf", device=webgpu)
    assert (finding["node"], finding["value"]) == ("fault", "NaN")


def test_repeatability(graph, cli, custom_ops):
    model = graph.model("[fault] {t} = ai.onnx.contrib.Drift({right})")
    flags = {"c_opr_lib": custom_ops, "tensor_budget": SMALL_BUDGET, "repro": "case"}
    report = run(model, input=graph.inputs, check_var_value=2, **flags)
    (finding,) = errors(report)
    assert finding["node"] == "fault"
    assert "random_operator" not in finding
    assert_reproduced(cli, report, ["Drift"])


def test_expect(graph):
    run(graph.model(), input=graph.inputs, bin_io_dump="good")
    finding = failure(graph.model(OFFSET), input="good", expect="good", tensor_budget=SMALL_BUDGET)
    assert finding["node"] == "fault"
    assert finding["max_abs_error"] == pytest.approx(1, abs=1e-4)


def test_compare(graph, cli):
    flags = {
        "input": graph.inputs,
        "compare": save(graph.model(), "good.onnx"),
        "tensor_budget": SMALL_BUDGET,
    }
    report = run(graph.model(OFFSET), opt_level="none", repro="case", **flags)
    (finding,) = errors(report)
    assert finding["node"] == "fault"
    assert max(report["compare"]["tensors"], key=lambda tensor: tensor["growth"])["node"] == "fault"
    assert_reproduced(cli, report, [graph.steps[graph.victim].split("(")[0].split("<")[0], "Add"])

    # With fusion on, the fault's own result may be gone. The node is then among those named.
    finding = failure(graph.model(OFFSET), **flags)
    assert "fault" in [finding["node"], *finding["suspects"]]


def test_dead_node(graph):
    model = graph.model("[fault] unused = Neg({right}) {t} = Identity({right})")
    (finding,) = run(model, input=graph.inputs, check_dispatch=True)["findings"]
    assert (finding["status"], finding["nodes"]) == ("dead", ["fault"])


def test_fallback(graph, webgpu):
    graph.steps = [step.replace("Sum", "Add") for step in graph.steps]  # WebGPU has neither Sum nor Softsign.
    flags = {"input": graph.inputs, "device": webgpu, "fail_on_fallback": True}
    assert run(graph.model(), **flags)["findings"] == []
    *before, last = failure(graph.model("[fault] {t} = Softsign({right})"), **flags)["nodes"]
    assert last == "fault"
    assert before in ([], ["n0"])  # The engine may leave a node between it and the input on the CPU too.


TOLERANCES = [{}, {"maxerr": 0.02}, {"rtol": 0.01, "atol": 0.3}, {"maxerr": 1e9}]
SHIFT = "[fault] {t} = Add({right}, shift)"


def shifts(graph, seed, extent):
    """Return zeros, the same with a fault in one channel or one element, and the fault's index."""
    index = [int(i) for i in np.random.default_rng(seed).integers(graph.shape)]
    if extent == "channel":
        zeros, index = np.zeros((graph.shape[1], 1, 1), np.float32), index[:2]
    else:
        zeros = np.zeros(graph.shape, np.float32)
    shift = zeros.copy()
    shift[index[1] if extent == "channel" else tuple(index)] = 9
    return zeros, shift, index


def compared(report):
    return [(tensor["name"], tensor["elements"]) for tensor in report["compare"]["tensors"]]


@pytest.mark.parametrize("device", ["cpu", pytest.param("webgpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("extent", ["channel", "element"])
@pytest.mark.parametrize(("channels", "side"), [(20, 6), (12, 12)])
def test_compare_finds_a_small_fault_in_any_layout(seed, device, extent, channels, side):
    if device == "webgpu":
        require_webgpu()
    graph = Generated(seed, channels=channels, side=side)
    zeros, shift, _ = shifts(graph, seed, extent)
    good, bad = graph.model(SHIFT, shift=zeros + 1e-3), graph.model(SHIFT, shift=shift + 1e-3)
    expected, actual = (fetch_every_tensor(model, graph.inputs) for model in (good, bad))
    flags = {"input": graph.inputs, "compare": save(good, "good.onnx"), "device": device}
    reports = [run(bad, **flags, **tolerance) for tolerance in TOLERANCES]
    assert all(compared(report) == compared(reports[0]) for report in reports)
    assert {elements for _, elements in compared(reports[0])} == {graph.inputs["x"].size}
    assert reports[-1]["findings"] == []

    for tolerance, report in zip(TOLERANCES[:-1], reports, strict=False):
        over = {name: is_over(expected[name], actual[name], **tolerance) for name, _ in compared(report)}
        first = next((name for name in over if over[name].any()), None)
        assert [finding["tensor"] for finding in errors(report)] == [first] * bool(first)
        for finding in errors(report):
            index = tuple(finding["index"])
            assert "fault" in [finding["node"], *finding["suspects"]]
            assert over[first][index]
            assert finding["actual"] == pytest.approx(actual[first][index], rel=1e-3, abs=1e-3)


def is_over(expected, actual, maxerr=1e-4, rtol=None, atol=None):
    if atol:
        return ~np.isclose(actual, expected, rtol, atol)
    return abs(expected - actual) > maxerr * np.maximum(1, np.minimum(abs(expected), abs(actual)))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("extent", ["channel", "element"])
def test_compare_finds_a_small_fault_beside_the_noise_of_quantisation(seed, form, extent):
    """The quantised copy is sound, and the float model has the fault, in the middle of four convolutions."""
    graph = Generated(seed, nodes=4, channels=20)
    rng = np.random.default_rng(seed)
    graph.weights = {f"P{n}": rng.uniform(-0.3, 0.3, (20, 20, 1, 1)).astype(np.float32) for n in range(4)}
    graph.steps = [f"Conv({source}, P{n})" for n, source in enumerate(["x", "t0", "t1", "t2"])]
    zeros, shift, index = shifts(graph, seed, extent)
    good, bad = graph.model(SHIFT, shift=zeros + 0.1), graph.model(SHIFT, shift=shift + 0.1)
    flags = {"input": graph.inputs, "compare": quantise(good, graph.inputs, form, "small.onnx")}
    assert run(good, **flags, atol=0.3)["findings"] == []
    reports = [run(bad, **flags, **tolerance) for tolerance in [{"atol": 0.3}, {"maxerr": 0.5}, *TOLERANCES]]
    assert all(compared(report) == compared(reports[0]) for report in reports)
    for report in reports[:2]:
        (finding,) = errors(report)
        assert (finding["node"], finding["index"][: len(index)]) == ("fault", index)
