import shlex
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.numpy_helper import to_array

from support import errors, f32, parse, run, save, warnings

GROWTH = "g (float[2] x) => (y) { a = Add(x, x) [culprit] b = Exp(a) y = Neg(b) }"


def case_inputs(folder="case"):
    tensors = map(onnx.load_tensor, Path(folder).glob("test_data_set_0/input_*.pb"))
    return {tensor.name: to_array(tensor) for tensor in tensors}


def test_the_case_is_one_node_with_its_real_inputs_and_needs_no_lar(cli):
    result = cli(save(GROWTH), "--input", "x:[1,5]", "--range", 100, "--repro", "my case")
    assert result.code == 1
    assert result.out.endswith("  lar 'my case' --range 100\n")
    assert case_inputs("my case")["a"].tolist() == [2, 10]
    (value,) = onnxruntime.InferenceSession("my case/model.onnx").run(None, case_inputs("my case"))
    np.testing.assert_allclose(value, np.exp([2, 10]), rtol=1e-6)
    assert [node.name for node in onnx.load("my case/model.onnx").graph.node] == ["culprit"]


def test_a_node_is_lifted_out_of_its_trip():
    model = """g (float[1] x) => (y) <int64 n = {9}, float three = {3}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] s) => (bool c, float[1] t) { t = Mul(s, three) }> }"""
    report = run(model, input="x:[1]", range=100, repro="case")
    assert [node["op_type"] for node in report["repro"]["nodes"]] == ["Mul"]
    assert case_inputs()["s"].tolist() == [81]


def test_weights_come_along_from_external_data(cli):
    weights = np.full((128, 128), 50, np.float32)
    model = parse("g (float[1,128] x) => (y) { a = Abs(x) y = MatMul(a, w) }", w=weights)
    onnx.save(model, "big.onnx", save_as_external_data=True, location="big.data")
    command = run("big.onnx", range=100, repro="case")["repro"]["command"]
    Path("big.data").unlink()
    assert cli(*shlex.split(command)[1:]).code == 1


def test_the_input_set_and_the_random_draws_are_those_of_the_finding():
    model = "g (float[1] x) => (y) { noise = RandomNormalLike(x) a = Mul(noise, x) y = Exp(a) }"
    report = run(model, input="x:[3]", range=50, iter=200, repro="case")
    assert errors(report)[0]["iteration"] > 0
    assert np.exp(case_inputs()["a"]) == f32(errors(report)[0]["value"])


def test_a_device_is_part_of_the_command(webgpu):
    report = run(GROWTH, input="x:[1,5]", range=100, device=webgpu, repro="case")
    assert report["repro"]["command"] == "lar case --range 100 --device webgpu"


def test_without_a_case_it_says_why():
    for flags, reason in (({}, "no --range"), ({"input": "x:[1,500]"}, "x is an input")):
        report = run(GROWTH, range=100, repro="case", **flags)
        assert reason in warnings(report)[0]["message"]
        assert not report["repro"]["confirmed"]
        assert not Path("case").exists()


def test_a_folder_with_another_model_is_refused_before_the_work(cli):
    result = cli(save(GROWTH, "case/model.onnx"), "--range", 1, "--repro", "case")
    result.refused("model.onnx", "will not replace")
    assert result.out == ""
