"""Normalisations are recognised by their formulas, in any spelling."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lar.remedies.speed.normalisations.channel_norm import SpelledChannelNorm
from lar.remedies.speed.normalisations.instance_norm import SpelledInstanceNorm
from lar.remedies.speed.normalisations.layer_norm import SpelledLayerNorm
from lar.remedies.speed.normalisations.residual_norm import ResidualNorm
from lar.remedies.speed.normalisations.rms_norm import SpelledRmsNorm
from lar.remedies.speed.normalisations.softmax import SpelledSoftmax

from remedying import applied, build, cured, left_alone, noise, op_types

SCALARS = "float e={0.001}, float one={1}, float two={2}, float half={0.5}, float less={-0.5}, float zero={0}"
INPUTS = [
    {"x": noise(2, 4, 6, 8) + 1},
    {"x": 30 * noise(1, 4, 6, 8, seed=1)},
    {"x": 0.01 * noise(3, 4, 6, 8)},
]

MEANS = [
    "m = ReduceMean<axes={axes}>(x)",
    "total = ReduceSum(x, axes)  m = Div(total, count)",
    "flat = ReduceMean<axes={axes}, keepdims=0>(x)  m = Unsqueeze(flat, axes)",
]
VARIANCES = [
    "c = Sub(x, m)  q = Mul(c, c)  v = ReduceMean<axes={axes}>(q)",
    "c = Sub(m, x)  f = Cast<to=1>(c)  q = Pow(f, two)  v = ReduceMean<axes={axes}>(q)",
    "c = Sub(x, m)  q = ReduceSumSquare<axes={axes}>(c)  v = Div(q, fewer)",
    "q = Mul(x, x)  s = ReduceMean<axes={axes}>(q)  k = Pow(m, two)  raw = Sub(s, k)  v = Max(zero, raw)",
]
SQUARES = [
    "q = Mul(x, x)  v = ReduceMean<axes={axes}>(q)",
    "f = Cast<to=1>(x)  q = Pow(f, two)  v = ReduceSum(q, axes)",
    "v = ReduceSumSquare<axes={axes}>(x)",
]
INVERSES = [
    "a = Add(v, e)  r = Pow(a, less)",
    "a = Add(e, v)  root = Sqrt(a)  r = Reciprocal(root)",
    "a = Add(v, e)  root = Pow(a, half)  r = Div(one, root)",
    "a = Add(v, e)  over = Reciprocal(a)  r = Sqrt(over)",
]
CENTRED = [
    "d = Sub(x, m)  y = Mul(d, r)",
    "d = Sub(x, m)  n = Mul(r, d)  t = Mul(w, n)  y = Add(b, t)",
    "g = Mul(r, w)  t = Mul(x, g)  u = Mul(m, g)  z = Sub(b, u)  y = Add(t, z)",
]
UNCENTRED = ["y = Mul(x, r)", "n = Mul(x, r)  t = Mul(n, w)  y = Add(n, t)", "t = Mul(x, w)  y = Mul(t, r)"]
PLAIN = f"{MEANS[0]} {VARIANCES[0]} {INVERSES[0]} {CENTRED[1]}"


def spelled(body, axes=(-1,), weights=(8,), shape="n,4,6,8", more=""):
    text = (
        f"g (float[{shape}] x) => (float[{shape}] y{more}) <{SCALARS}> {{ {body.format(axes=list(axes))} }}"
    )
    count = np.prod(np.array([1, 4, 6, 8])[list(axes)])
    counts = {"count": np.float32(count), "fewer": np.float32(count - 1)}
    return build(text, 13, w=noise(*weights), b=noise(*weights, seed=1), axes=np.array(axes), **counts)


def spellings(*steps):
    return st.tuples(*map(st.sampled_from, steps)).map("  ".join)


@settings(max_examples=30)
@given(
    spellings(MEANS, VARIANCES, INVERSES, CENTRED),
    st.sampled_from(
        [
            (SpelledLayerNorm, [-1], (8,), ["LayerNormalization"]),
            (SpelledLayerNorm, [2, 3], (1, 1, 6, 1), ["LayerNormalization"]),
            (SpelledInstanceNorm, [2, 3], (4, 1, 1), ["InstanceNormalization"]),
            (SpelledChannelNorm, [1], (4, 1, 1), ["Transpose", "LayerNormalization", "Transpose"]),
        ]
    ),
)
def test_each_spelling_of_a_centred_normalisation_becomes_one_node(body, case):
    remedy, axes, weights, expected = case
    after = cured(remedy, spelled(body, axes, weights), *INPUTS)
    assert op_types(after) == expected
    assert left_alone(remedy, after)


@settings(max_examples=12)
@given(spellings(SQUARES, INVERSES, UNCENTRED))
def test_each_spelling_of_an_rms_or_l2_normalisation_becomes_one_node(body):
    assert op_types(cured(SpelledRmsNorm, spelled(body), *INPUTS)) == ["RMSNormalization"]


JAX = """total = ReduceSum<keepdims=0>(x, axes)  flat = Div(total, count)  q = Mul(x, x)
    s = ReduceMean<axes={axes}, keepdims=0>(q)  k = Mul(flat, flat)  raw = Sub(s, k)
    kept = Constant<value_ints=[-1,4,6,1]>()  v = Reshape(raw, kept)
    size = Constant<value_ints=[1,4,6,8]>()  m = Unsqueeze(flat, axes)  a = Add(v, e)  r = Pow(a, less)
    d = Sub(x, m)  y = Mul(d, r)"""


def test_statistics_may_get_their_axes_back_late_but_must_get_them():
    assert op_types(cured(SpelledLayerNorm, spelled(JAX), *INPUTS)) == ["LayerNormalization"]
    expanded = JAX.replace("d = Sub(x, m)", "all = Expand(m, size)  d = Sub(x, all)")
    assert op_types(cured(SpelledLayerNorm, spelled(expanded), *INPUTS)) == ["LayerNormalization"]
    assert left_alone(SpelledLayerNorm, spelled(JAX.replace("[-1,4,6,1]", "[-1,6,4,1]")))
    unaligned = PLAIN.replace("v = ReduceMean<", "v = ReduceMean<keepdims=0, ")
    assert left_alone(SpelledLayerNorm, spelled(unaligned, shape="8,8,8,8"))


def test_weights_along_another_axis_stay_outside():
    after = cured(SpelledLayerNorm, spelled(PLAIN, weights=(4, 1, 1)), *INPUTS)
    assert op_types(after) == ["LayerNormalization", "Mul", "Add"]


def test_a_scale_that_can_be_fed_stays_outside():
    (model := spelled(PLAIN)).graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [8]))
    after = cured(SpelledLayerNorm, model, INPUTS[0] | {"w": noise(8, seed=5)})
    assert op_types(after) == ["LayerNormalization", "Mul", "Add"]


def test_the_channels_are_known_after_a_convolution_of_unknown_rank():
    body = f"s = Squeeze(raw)  x = Conv(s, k)  {PLAIN.format(axes=[2])}"
    text = f"g (float[n,1,3,t] raw) => (float[n,4,t] y) <{SCALARS}> {{ {body} }}"
    model = build(text, k=noise(4, 3, 1), w=noise(4, 1), b=noise(4, 1))
    assert op_types(cured(SpelledInstanceNorm, model, {"raw": noise(2, 1, 3, 9)}))[2:] == [
        "InstanceNormalization"
    ]


@pytest.mark.parametrize(
    "right, wrong",
    [
        ("a = Add(v, e)  r = Pow(a, less)", "a = Sqrt(v)  late = Add(a, e)  r = Reciprocal(late)"),
        ("r = Pow(a, less)", "r = Reciprocal(a)"),
        ("a = Add(v, e)", "a = Sub(v, e)"),
        ("a = Add(v, e)", "a = Add(v, w)"),
        ("a = Add(v, e)", "a = Max(v, e)"),
        ("d = Sub(x, m)", "d = Add(x, m)"),
        ("q = Mul(c, c)", "q = Mul(c, m)"),
        ("q = Mul(c, c)", "q = Abs(c)"),
        ("q = Mul(c, c)", "h = Cast<to=10>(c)  f = Cast<to=1>(h)  q = Mul(f, f)"),
        ("v = ReduceMean<axes={axes}>", "v = ReduceMean<axes=[2]>"),
        ("m = ReduceMean<axes={axes}>", "m = ReduceMax<axes={axes}>"),
    ],
)
def test_another_formula_is_left_alone(right, wrong):
    assert right in PLAIN
    model = spelled(PLAIN.replace(right, wrong))
    assert all(left_alone(remedy, model) for remedy in (SpelledLayerNorm, SpelledRmsNorm, SpelledChannelNorm))


def test_a_second_reader_or_a_portable_model_stops_it():
    assert left_alone(SpelledLayerNorm, spelled(PLAIN, more=", float[n,4,6,1] v"))
    assert left_alone(SpelledLayerNorm, spelled(PLAIN), is_portable=True)


SHIFTS = ["m = ReduceMax<axes={axes}>(x)  d = Sub(x, m)", "d = Identity(x)"]
ENDS = {
    "y = Div(p, s)": "Softmax",
    "r = Reciprocal(s)  y = Mul(r, p)": "Softmax",
    "l = Log(s)  y = Sub(d, l)": "LogSoftmax",
    "z = Div(p, s)  y = Log(z)": "LogSoftmax",
}


@settings(max_examples=12)
@given(st.sampled_from(SHIFTS), st.sampled_from(list(ENDS)), st.sampled_from([-1, 1]), st.booleans())
def test_each_spelling_of_a_softmax_becomes_one_node(shift, end, axis, is_fixed):
    body = f"{shift}  p = Exp(d)  s = ReduceSum(p, axes)  {end}"
    model = spelled(body, [axis], shape="n,4,6,8" if is_fixed else "n,c,h,k")
    assert op_types(cured(SpelledSoftmax, model, INPUTS[0], is_portable=True)) == [ENDS[end]]


@pytest.mark.parametrize(
    "end", ["t = Add(s, e)  y = Div(p, t)", "y = Div(x, s)", "t = ReduceMean<axes=[-1]>(p)  y = Div(p, t)"]
)
def test_what_only_resembles_a_softmax_is_left_alone(end):
    assert left_alone(SpelledSoftmax, spelled(f"p = Exp(x)  s = ReduceSum(p, axes)  {end}"))


def residual(body):
    text = f"g (float[n,6,8] x, float[n,6,8] u) => (float[n,6,8] y) {{ {body} }}"
    model = build(text, w=noise(8), b=noise(8, seed=1), c=noise(8, seed=2))
    if "com.microsoft" not in [opset.domain for opset in model.opset_import]:
        model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize(
    "body",
    [
        "s = Add(x, u)  y = LayerNormalization(s, w, b)",
        "y = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, u, w, b, c)",
        'n, "", "", s = com.microsoft.SkipLayerNormalization(x, u, w)  y = Mul(n, s)',
    ],
)
def test_the_engine_keeps_a_residual_sum_apart_from_its_normalisation(body):
    after = cured(ResidualNorm, residual(body), {"x": noise(2, 6, 8), "u": noise(2, 6, 8, seed=1)})
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimised.onnx", 3
    ort.InferenceSession(after.SerializeToString(), options, ["CPUExecutionProvider"])
    assert "LayerNormalization" in op_types(onnx.load("optimised.onnx"))
    assert not applied(ResidualNorm, after)[0]


def test_a_bias_before_a_normalisation_is_no_residual():
    assert left_alone(ResidualNorm, residual("s = Add(x, c)  y = LayerNormalization(s, w, b)"))
