from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest

import lar

import decoders
from support import f32, run, save, warnings

BRANCHES = """g (float[2,2] x, bool flag) => (float[2,2] y) {
    [constant] two = Constant<value=float[2]{2, 2}>()
    [folded] bias = Neg(two)
    [product] p = MatMul(x, w)
    [shift] s = Add(p, bias)
    [copy] c = Identity(s)
    [spare] unused = Exp(c)
    [choice] y = If(flag) <
        then_branch = yes () => (float[2,2] a) { [sine] a = Sin(c) },
        else_branch = no () => (float[2,2] b) { [cosine] b = Cos(c) }>
}"""
MIXED = "g (float[64] x) => (y) { [first] a = Exp(x) [odd] b = Softsign(a) [last] y = Tanh(b) }"


def statuses(report):
    return {node["name"]: node["status"] for node in report["check_dispatch"]["nodes"]}


def branches(*flags):
    for number, flag in enumerate(flags):
        np.savez(f"{number}.npz", x=f32([[1, 2], [3, 4]]), flag=flag)
    sets = [f"{number}.npz" for number in range(len(flags))]
    return run(save(BRANCHES, w=np.eye(2, dtype=np.float32)), input=sets, check_dispatch=True)


def test_every_node_is_accounted_for():
    report = branches(True)
    assert statuses(report) == {
        "constant": "folded",
        "folded": "folded",
        "product": "fused",
        "shift": "fused",
        "copy": "removed",
        "spare": "dead",
        "choice": "ran",
        "sine": "ran",
        "cosine": "not_taken",
    }
    assert {n["kernel_type"] for n in report["check_dispatch"]["nodes"] if n["status"] == "fused"} == {"Gemm"}
    assert [warning["nodes"] for warning in warnings(report)] == [["spare"], ["cosine"]]
    assert report["exit_code"] == 0


def test_a_branch_counts_if_any_input_set_takes_it():
    found = statuses(branches(True, False))
    assert (found["sine"], found["cosine"]) == ("ran", "ran")


def test_a_loop_of_no_trips():
    model = """g (float[2] x, int64 n) => (y) { [loop] y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] s)
        => (bool c, float[2] t) { [inner] t = Exp(s) }> }"""
    for trips, status in ((0, "not_taken"), (2, "ran")):
        assert statuses(run(model, input={"n": trips}, check_dispatch=True)) == {
            "loop": "ran",
            "inner": status,
        }


def test_nodes_of_functions_are_named_with_their_call():
    model = save(
        """g (float[2] x) => (y) { [call] y = local.F(x) }
        <domain: "local", opset_import: ["": 21]> F (a) => (b) { [inner] b = Exp(a) }""",
        domains=["local"],
    )
    (node,) = run(model, check_dispatch=True)["check_dispatch"]["nodes"]
    assert (node["name"], node["status"], node["scope"]) == ("inner", "ran", ["function F, called by call"])


def test_a_fallback_warns_with_its_copies(cli, webgpu):
    report = run(MIXED, device=webgpu, check_dispatch=True)
    assert statuses(report) == {"first": "ran", "odd": "fallback", "last": "ran"}
    copies = report["check_dispatch"]["copies"]
    assert (copies["to_host"], copies["to_device"], copies["bytes"]) == (1, 1, 2 * 64 * 4)
    assert 0 < copies["percent"] < 100

    result = cli("model.onnx", "--device", webgpu, "--check_dispatch")
    assert result.code == 0
    assert "warning: 1 node fell back from webgpu to CPU" in result.err
    assert "Softsign" in result.err
    assert cli("model.onnx", "--device", webgpu, "--fail_on_fallback").code == 1
    assert cli("model.onnx", "--fail_on_fallback").code == 0


def test_lite_is_refused(cli):
    cli(save(), "--lite", "--check_dispatch").refused("--check_dispatch", "Leave out --lite")


def test_an_if_with_a_constant_condition():
    model = """g (float[2] x) => (y) <bool flag = {1}> { [choice] y = If(flag) <
        then_branch = yes () => (float[2] a) { [sine] a = Sin(x) }, else_branch = no () => (float[2] b) { [cosine] b = Cos(x) }> }"""
    found = statuses(run(model, check_dispatch=True))
    assert (found["choice"], found["sine"]) == ("folded", "ran")


@pytest.mark.parametrize("convention", ["optimum", "paired"])
def test_each_file_of_a_language_model_is_accounted_for(convention):
    folder, _ = decoders.export(convention)
    report = lar.run(folder, generate=3, check_dispatch=True, iter=1, quiet=True)
    written = [node for file in Path(folder).glob("*.onnx") for node in onnx.load(file).graph.node]
    fates = report["check_dispatch"]["nodes"]
    assert Counter(node["op_type"] for node in fates) == Counter(node.op_type for node in written)
    assert {node["status"] for node in fates if node["op_type"] == "Softmax"} == {"ran"}
    assert report["check_dispatch"]["coverage"]["complete"]
