"""Each check finds a fault at a random node of a generated graph, and raises no alarm on the healthy one."""

import shlex

import onnx
import pytest

from generated import Generated
from support import errors, failure, fetch_every_tensor, run, save

pytestmark = pytest.mark.parametrize("seed", range(8))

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
