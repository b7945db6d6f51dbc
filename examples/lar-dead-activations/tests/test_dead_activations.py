"""The installed plugin, with numpy as the oracle."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

RELU = "g (float[n] x) => (float[n] y) { y = Relu(x) }"
LAYERS = """g (float[batch, 8] x) => (float[batch, 8] y) {
    product = MatMul(x, w) hidden = Relu(product) negative = Neg(hidden) y = Relu(negative) }"""
BRANCHES = """g (float[n] x, bool flip) => (float[n] y) { y = If(flip) <
    then_branch = t () => (float[n] flipped) { negative = Neg(x) flipped = Relu(negative) },
    else_branch = e () => (float[n] straight) { straight = Relu(x) }> }"""
LOOP = """g (float[n] x, int64 trips) => (float[n] y) <bool go = {1}, float one = {1}> {
    y = Loop(trips, go, x) <body = b (int64 i, bool on, float[n] last) => (bool more, float[n] next) {
        more = Identity(on) less = Sub(last, one) next = Relu(less) }> }"""


def test_a_dead_relu_fails_the_run(lar_tester):
    report = lar_tester.run(RELU, input="[-1, -2, 0]", dead_activations=100)
    assert report["dead_activations"] == [{"tensor": "y", "zeros": 3, "values": 3}]
    assert (report["exit_code"], report["findings"][0]["tensor"]) == (1, "y")


def row(tensor, values):
    return {"tensor": tensor, "zeros": np.count_nonzero(values == 0), "values": values.size}


@pytest.mark.parametrize(("percent", "code"), [(75, 1), (76, 0)])
def test_the_limit_itself_fails(lar_tester, percent, code):
    assert lar_tester.run(RELU, input="[-1, -2, -3, 4]", dead_activations=percent)["exit_code"] == code


@pytest.mark.parametrize("callers", [1, 3])
def test_every_item_of_a_feed_counts(lar_tester, callers):
    # Whole numbers, so that no rounding decides a sign.
    items, w = (np.random.default_rng(n).integers(-5, 6, (n, 8)).astype("float32") for n in (21, 8))
    np.save("items.npy", items)
    model = lar_tester.save(LAYERS, w=w)
    report = lar_tester.run(
        model, feed="items.npy", batch_size=4, iter=6, thread=callers, dead_activations=100
    )
    hidden = np.maximum(items @ w, 0)
    assert report["dead_activations"] == [row("hidden", hidden), row("y", np.maximum(-hidden, 0))]
    assert [finding["tensor"] for finding in report["findings"]] == ["y"]


@pytest.mark.parametrize("iterations", [1, 7])
def test_each_input_set_counts_once(lar_tester, iterations):
    sets = np.float32([[-1, -2], [-3, -4], [-5, 6]])
    for number, values in enumerate(sets):
        Path(f"sets/test_data_set_{number}").mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(values), f"sets/test_data_set_{number}/input_0.pb")
    report = lar_tester.run(RELU, input="sets", iter=iterations, dead_activations=100)
    assert (report["dead_activations"], report["exit_code"]) == ([row("y", np.maximum(sets, 0))], 0)


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize(("element", "dtype"), [("float16", "f2"), ("float", "f4"), ("double", "f8")])
def test_nan_and_tiny_values_are_not_zeros(lar_tester, opset, element, dtype):
    x = np.array([np.nan, np.finfo(dtype).tiny, -0.0, -1, np.inf], dtype)
    model = lar_tester.save(RELU.replace("float", element), opset=opset)
    report = lar_tester.run(model, input={"x": x}, dead_activations=100)
    assert report["dead_activations"] == [row("y", np.maximum(x, 0))]


def test_every_trip_of_a_loop_counts(lar_tester):
    report = lar_tester.run(LOOP, input="x:[1, 3, 9];trips:4", dead_activations=100)
    trips = np.array([np.maximum(np.array([1, 3, 9]) - trip, 0) for trip in (1, 2, 3, 4)])
    assert report["dead_activations"] == [row("next", trips)]


def test_a_branch_not_taken_is_skipped_and_not_dead(lar_tester):
    report = lar_tester.run(BRANCHES, input="x:[1, -2];flip:false", dead_activations=100)
    assert (report["dead_activations"], report["exit_code"]) == ([row("straight", np.array([1, 0]))], 0)
    assert "skipped 1 tensor (no values): flipped" in report["findings"][0]["message"]


def test_a_relu_out_of_reach_is_named(lar_tester):
    source = """g (seq(float[n]) xs) => (seq(float[n]) ys) {
        ys = SequenceMap(xs) <body = b (float[n] x) => (float[n] mapped) { mapped = Relu(x) }> }"""
    report = lar_tester.run(source, dead_activations=100)
    (warning,) = report["findings"]
    assert (report["dead_activations"], warning["severity"]) == ([], "warning")
    assert "SequenceMap" in warning["message"] and "mapped" in warning["message"]


def test_the_page_of_a_stored_report(lar_tester):
    lar_tester.run(RELU, input="[-1, -2, 3]", dead_activations=100, report="report.json")
    assert lar_tester.command("report.json", "--html", "page.html").code == 0
    page = Path("page.html").read_text("utf-8")
    assert "Dead activations" in page and "66.7%" in page


@pytest.mark.parametrize(("arguments", "words"), [("101", "100"), ("50 --lite", "needs the mdl flavour")])
def test_bad_usage(lar_tester, arguments, words):
    lar_tester.command(lar_tester.save(RELU), "--dead_activations", *arguments.split()).refused(words)


def test_other_runs_do_not_import_onnx(lar_tester):
    script = f"import sys, lar; lar.run({lar_tester.save(RELU)!r}); print('onnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split()[-1] == "False"
