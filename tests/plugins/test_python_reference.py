"""--compare python:FILE.py:FUNCTION, with references written in plain numpy."""

from pathlib import Path

import numpy as np
import pytest

from support import errors, f32, run, save, warnings

X = np.random.default_rng(0).normal(size=(6, 2)).astype("f")
CLASSIFIER = """g (float[n,2] features) => (string[n] label, seq(map(string, float[])) chances) {
    label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings=["yes", "no"], post_transform="SOFTMAX",
        coefficients=[1.0, 2.0, -1.0, 0.5], intercepts=[0.0, 0.0]>(features)
    chances = ai.onnx.ml.ZipMap<classlabels_strings=["yes", "no"]>(scores) }"""
PRELUDE = """
import numpy as np

def chances(x):
    scores = np.exp(x @ np.array([[1, -1], [2, 0.5]]))
    return scores / scores.sum(1, keepdims=True)

def labels(x):
    return np.array(["yes", "no"])[chances(x).argmax(1)]

class Estimator:
    classes_ = np.array(["no", "yes"])
    predict = staticmethod(labels)
    predict_proba = staticmethod(lambda x: chances(x)[:, ::-1])

def spoilt(values):
    values[4] = values[4, ::-1].copy()
    return values
"""


def reference(returned):
    Path("ref.py").write_text(f"{PRELUDE}\ndef build():\n    return {returned}\n")
    return "python:ref.py:build"


def verdict(report):
    return next(result["verdict"] for result in report["results"] if result["name"] == "compare")


@pytest.mark.parametrize(
    "returned",
    [
        "lambda features: (labels(features), chances(features))",
        "lambda x: [chances(x), labels(x)]",
        "lambda x: [labels(x).tolist(), chances(x).tolist()]",
        "lambda **named: {'chances': chances(named['features']), 'label': labels(named['features'])}",
        "lambda inputs: (labels(inputs['features']), chances(inputs['features']))",
        "lambda d: (labels(d['features'])[:, None], chances(d['features'])[:, 1])",
        "lambda x: (labels(x), [{'no': no, 'yes': yes} for yes, no in chances(x)])",
        "lambda x: (labels(x), __import__('pandas').DataFrame(chances(x)[:, ::-1], columns=['no', 'yes']))",
        "Estimator()",
    ],
)
def test_any_usual_form_is_taken(returned):
    if "pandas" in returned:
        pytest.importorskip("pandas")
    assert (
        verdict(run(save(CLASSIFIER, domains=["ai.onnx.ml"]), compare=reference(returned), input=X))
        == "passed"
    )


def test_a_mismatch_names_the_output_and_the_row_but_no_node():
    spec = reference("lambda x: (labels(x), spoilt(chances(x)))")
    (error,) = errors(run(save(CLASSIFIER, domains=["ai.onnx.ml"]), compare=spec, input=X))
    assert (error["tensor"], error["node"], error["index"][0]) == ("chances", None, 4)
    assert "row 4" in error["details"][1]
    assert "ZipMap" not in str(error)


def test_an_output_that_the_reference_leaves_out_is_a_gap():
    report = run(save(CLASSIFIER, domains=["ai.onnx.ml"]), compare=reference("chances"), input=X)
    assert verdict(report) == "partial"
    assert "no value for the output label" in warnings(report)[0]["message"]


@pytest.mark.parametrize(
    ("returned", "code"),
    [("lambda b, a: (a - b).ravel()", 0), ("lambda p, q: (p - q).tolist()", 0), ("lambda b, a: b - a", 1)],
)
def test_inputs_go_by_name_or_by_order_and_a_vector_stands_for_a_column(returned, code):
    model = save("g (float[n,1] a, float[n,1] b) => (float[n,1] y) { y = Sub(a, b) }")
    assert run(model, compare=reference(returned))["exit_code"] == code


def test_a_transposed_result_is_no_matter_of_form():
    model = save("g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }")
    assert errors(run(model, compare=reference("lambda x: -x.reshape(3, 2)")))[0]["mismatch"]


def test_the_reference_may_write_to_its_inputs_and_refuse_further_ones():
    model = save("g (float[8] x) => (float[8] y) { y = Neg(x) }")
    spec = reference("lambda x: np.negative(x, out=x) if x.min() > 0 else 1 / 0")
    assert verdict(run(model, compare=spec)) == "passed"


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        ("3", "returns a int"),
        ("1 / 0", "ref.py:"),
        ("lambda x: None", "nothing that"),
        ("lambda x: object()", "neither"),
    ],
)
def test_a_faulty_reference_is_refused(cli, returned, words):
    np.save("x.npy", f32([1, 2]))
    cli(save(), "--input", "x.npy", "--compare", reference(returned)).refused(words)
