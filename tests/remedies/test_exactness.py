"""Models on which a remedy that overlooks one thing would give other answers, each under all remedies."""

import numpy as np
import pytest
from sketching import ints, sketch
from treating import steps_to_fixed_point

from remedying import assert_same, build, noise
from support import unoptimized_session

F = np.float32


def assert_kept(model, *input_sets):
    for _, after in steps_to_fixed_point(model, input_sets[:1]):
        assert_same(model, after, *input_sets)


@pytest.mark.parametrize(
    "body",
    [
        "a = Sub(n, ten)  b = Div(a, d)  c = Add(b, one)  y = Floor(c)",
        "a = Div(n, d)  b = Mul(a, ten)  c = Unsqueeze(b, axes)  y = Cast<to=7>(c)",
        "a = Mul(n, ten)  b = Div(a, d)  c = Max(b, one)  y = Ceil(c)",
        "a = Mul(n, d)  b = Div(a, ten)  c = Div(b, d)  t = Div(n, ten)  y = Less(c, t)",
        "a = MatMul(n, w)  b = Div(a, d)  y = Floor(b)",
        "a = Div(n, d)  b = MatMul(a, w)  y = Floor(b)",
        "a = Div(n, d)  b = Max(a, one)  c = Min(b, ten)  e = Mul(c, ten)  y = Floor(e)",
    ],
)
def test_counts_that_are_rounded_afterwards_keep_their_last_bit(body):
    counts = np.arange(2000, dtype=F)[:, None]
    weights = {"ten": F(10), "one": F(1), "d": F(41), "w": F([[1, 3]]), "axes": ints(0)}
    assert_kept(*sketch(body, {"n": counts}, **weights))


@pytest.mark.parametrize(
    "body",
    [
        "c = Greater(x, zero)  y = Where(c, x, zero)",
        "c = Less(x, six)  a = Where(c, x, six)  d = Greater(a, zero)  y = Where(d, a, zero)",
    ],
)
def test_a_comparison_that_clears_missing_values_is_no_activation(body):
    model, inputs = sketch(body, {"x": (4, 8)}, zero=F(0), six=F(6))
    assert_kept(model, inputs, {"x": np.resize(F([np.nan, np.inf, -np.inf, 1, -1]), (4, 8))})


def test_one_name_for_two_axes_does_not_make_them_equal():
    body = "t = Transpose(x)  s = Shape(t)  r = Reshape(x, s)  y = Relu(r)"
    model, inputs = sketch(body, {"x": (4, 4)}, shapes={"x": ["dynamic", "dynamic"]})
    assert_kept(model, inputs, {"x": noise(3, 5)})


def test_a_name_is_not_trusted_that_the_inputs_contradict():
    body = "s = Shape(z)  e = Expand(x, s)  y = Relu(e)"
    model, inputs = sketch(body, {"x": (1, 4), "z": (3, 4)}, shapes={"x": ["n", 4], "z": ["n", 4]})
    assert_kept(model, inputs)


def test_a_sequences_annotation_may_hold_for_one_size_only():
    model = build(
        "g (float[n,4] x) => (int64[2] y) <seq(float[3,4]) s> "
        "{ s = SequenceConstruct(x, x)  a = SequenceAt(s, first)  b = Shape(a)  y = Add(b, b) }",
        first=np.int64(0),
    )
    assert_kept(model, {"x": noise(3, 4)}, {"x": noise(5, 4)})


@pytest.mark.parametrize(
    "nodes",
    [
        "same = Identity(x)  y = Loop<body=b (int64 i, bool c, float[4] x) => (bool d, float[4] r) "
        "{ d = Identity(c)  r = Mul(x, same) }>(trips, , z)",
        "k, y = Loop<body=b (int64 i, bool c, float[4] z, float[4] x) => (bool d, float[4] q, float[4] r) "
        "{ d = Identity(c)  q = Identity(z)  r = Mul(x, z) }>(trips, , x, z)",
    ],
)
def test_a_bodys_input_does_not_capture_an_outer_value_of_its_name(nodes):
    model = build(f"g (float[4] x, float[4] z) => (float[4] y) {{ {nodes} }}", trips=np.int64(3))
    assert_kept(model, {"x": noise(4), "z": noise(4, seed=1)})


def test_a_bias_may_spread_one_channel_over_many():
    body = "a = MatMul(x, v)  b = Add(a, bias)  c = Relu(b)  y = MatMul(c, w)"
    assert_kept(*sketch(body, {"x": (3, 4)}, v=noise(4, 1), bias=noise(16), w=noise(16, 4)))


def test_a_factor_may_add_the_axes_that_are_reduced():
    body = "a = Mul(x, k)  y = ReduceMean<axes=[2]>(a)"
    assert_kept(*sketch(body, {"x": (3, 4)}, k=noise(2, 1, 1)))


def test_an_old_softmax_still_takes_an_empty_tensor_once_the_opset_is_raised():
    spelled = "e = Exp(x)  s = ReduceSum<axes=[1]>(e)  p = Div(e, s)"
    model, inputs = sketch(f"{spelled}  y = Softmax<axis=1>(p)", {"x": (2, 40, 3)}, 11, {"x": [2, 40, "n"]})
    assert_kept(model, inputs, {"x": noise(2, 40, 0)})


@pytest.mark.parametrize("draw", ["Bernoulli(p)", "Dropout(p, half, yes)", "RandomUniformLike(p)"])
def test_two_draws_stay_two(draw):
    body = f"a = {draw}  b = {draw}  d = Sub(a, b)  u = Relu(x)  v = Relu(x)  y = Sum(d, u, v)"
    model, inputs = sketch(body, {"x": np.zeros(200, F)}, p=np.full(200, 0.5, F), half=F(0.5), yes=True)
    for _, after in steps_to_fixed_point(model):
        session = unoptimized_session(after)
        first, second = (session.run(None, inputs)[0] for _ in range(2))
        assert (first != second).any()


def test_features_keep_their_last_bit_for_a_models_thresholds():
    body = "a = Sub(n, ten)  b = Div(a, d)  c = Add(b, one)  y = ai.onnx.ml.Binarizer<threshold=2.0>(c)"
    model = build(f"g (float[n] n) => (float[n] y) {{ {body} }}", ten=F(10), d=F(41), one=F(1))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    steps = [name for name, _ in steps_to_fixed_point(model)]
    assert "scales-in-a-row" not in steps
