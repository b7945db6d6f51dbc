"""--range checks what users really get: the outputs of the timed run, and the weights that are saved."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from support import errors, f32, run, save

FOLDED = """g (float16[n,1,2,2] x) => (float16[n,1,2,2] y) {
    [conv] filtered = Conv(x, w) [norm] normalised = BatchNormalization(filtered, one, zero, zero, zero)
    [last] y = Neg(normalised) }"""


def folded():
    half = np.float16
    return save(FOLDED, w=half([[[[300]]]]), one=half([1]), zero=half([0]))


SMALL = {"x": np.full((1, 1, 2, 2), 0.005, np.float16)}


@pytest.mark.parametrize("flags", [{}, {"range_harmful": True}, {"thread": 2}, {"pipeline": 1}])
def test_an_overflow_that_only_optimisation_causes_is_traced_to_its_kernel(flags):
    assert np.isinf(onnxruntime.InferenceSession(folded()).run(None, SMALL)[0]).all()
    report = run("model.onnx", range="inf", input=SMALL, **flags)
    (finding,) = errors(report)
    assert (finding["tensor"], finding["node"], finding["output"]) == ("normalised", "norm", "y")
    assert (finding["source_nodes"], report["range"]["passed"]) == (["conv", "norm"], False)
    assert run("model.onnx", range="inf", input=SMALL, opt_level="none")["exit_code"] == 0


def test_a_comparison_in_stored_float16_still_sees_it():
    assert run(folded(), compare="unoptimized", input=SMALL)["exit_code"] == 1


def test_its_case_shows_it(cli):
    case = run(folded(), range="inf", input=SMALL, repro="case")["repro"]
    assert [node["name"] for node in case["nodes"]] == ["conv", "norm"]
    assert "failed: normalised" in cli(*shlex.split(case["command"])[1:]).out


def test_it_is_reported_once_for_each_input_set():
    report = run(folded(), range="inf", input=SMALL, iter=5, disable_assert_throw=True)
    assert len(errors(report)) == 1


@pytest.mark.parametrize("graph", ["original", "optimized"])
@pytest.mark.parametrize("body", ["", "stored = Constant<value = float[2] {1, nan}>()"])
def test_a_stored_output(graph, body):
    weights = {} if body else {"stored": f32([1, np.nan])}
    model = save(f"g (float[3] x) => (float[3] y, float[2] stored) {{ y = Relu(x) {body} }}", **weights)
    (finding,) = errors(run(model, range="inf", range_graph=graph))
    assert (finding["tensor"], finding["index"], finding["value"]) == ("stored", [1], "NaN")
    assert run(model, range="inf", range_graph=graph, range_ignore="stored")["exit_code"] == 0


def test_a_folded_output_is_traced_in_the_graph_as_written():
    model = "g (float[1] x) => (y, z) <float zero = {0}> { y = Relu(x) [log] a = Log(zero) z = Neg(a) }"
    (finding,) = errors(run(model, range="inf", range_graph="optimized"))
    assert (finding["tensor"], finding["node"], finding["output"]) == ("a", "log", "z")


def hidden_exp():
    """No probe reaches the Exp, and no plain tensor comes of it."""
    return save("""g (float[n,1] x) => (seq(float[n,1]) r) { s = SequenceConstruct(x)
        [map] r = SequenceMap(s) <body = b (float[n,1] e) => (float[n,1] hidden) { hidden = Exp(e) }> }""")


def test_the_output_of_a_skipped_subgraph():
    (finding,) = errors(run(hidden_exp(), range="inf", input="[[100]]"))
    assert (finding["tensor"], finding["node"], finding["value"]) == ("r", "map", "Infinity")


def test_input_sets_without_a_timed_iteration():
    for number, value in enumerate([1, 2, 100]):
        np.save(f"{number}.npy", f32([[value]]))
    report = run(hidden_exp(), range="inf", input="0.npy;1.npy;2.npy", iter=1)
    assert (errors(report)[0]["iteration"], report["timing"]["iterations"]) == (2, 1)


@pytest.mark.parametrize("executor", ["", "thread", "scheduler"])
def test_each_item_of_a_feed(executor, request):
    np.save("x.npy", f32([[1], [2], [3], [100], [4]]))
    flags = {executor: 3 if executor == "thread" else request.getfixturevalue("cluster")} if executor else {}
    report = run(hidden_exp(), range="inf", feed="x.npy", iter=None, **flags)
    assert ([finding["item"] for finding in errors(report)], report["range"]["passed"]) == ([3], False)


def test_a_random_model_fails_on_a_timed_output_that_no_probe_sees():
    model = """g (float[1] x) => (seq(float[1]) r) { noise = RandomUniformLike<low=99.0, high=100.0>(x)
        s = SequenceConstruct(noise) r = SequenceMap(s) <body = b (float[1] e) => (float[1] h) { h = Exp(e) }> }"""
    assert [f["tensor"] for f in errors(run(model, range="inf", iter=3))] == ["r"]


def test_the_last_incomplete_update_is_checked_before_it_is_saved():
    model = save("g (float[1,1] x) => (float[1,1] y) { [dense] y = MatMul(x, w) }", w=f32([[1]]))
    job = {"train": True, "input": {"x": f32([[1]])}, "accumulate": 4, "iter": 2, "learning_rate": 10}
    run(model, **job, save_model="unchecked.onnx")
    saved = onnx.numpy_helper.to_array(onnx.load("unchecked.onnx").graph.initializer[0]).item()

    report = run(model, **job, range=abs(saved), save_model="out.onnx")
    (finding,) = errors(report)
    assert (finding["tensor"], finding["node"], finding["value"]) == ("w.next", "dense", saved)
    assert (report["range"]["passed"], Path("out.onnx").exists()) == (False, False)
    assert run(model, **job, range=abs(saved) + 1, save_model="out.onnx")["exit_code"] == 0
