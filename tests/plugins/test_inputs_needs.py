"""Generated values and sizes that come from the graph."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lar
from lar.onnxfile.formulas import typed_formula

from support import run, save, save_ort, warnings

ML = {"domains": ["ai.onnx.ml"]}
PYRAMID = """g (float[batch,channels,height,width] image, int64[batch,2] orig_target_sizes, float[batch,spare] other)
           => (float[] y) <float[4] twice = {1,1,2,2}> {
    half = Conv<strides=[2,2]>(image, w)  quarter = Conv<strides=[2,2]>(half, w)  eighth = Conv<strides=[2,2]>(quarter, w)
    up = Resize(eighth, "", twice)  y = Concat<axis=1>(up, quarter) }"""


def pyramid(saver=save):
    return saver(PYRAMID, w=np.ones((3, 3, 1, 1), np.float32))


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("t = Transpose(w) y = Gather(t, i)", {"w": np.ones((4, 7), np.float32)}),
        ("t = Transpose(w) d = DequantizeLinear(t, s) y = Gather(d, i)", {"w": np.ones((4, 7), np.int8)}),
        ("q = QuantizeLinear(w, s) d = DequantizeLinear(q, s) y = Gather(d, i)", {"w": np.ones((7, 4), np.float32)}),
        ("t = Reshape(w, to) y = Gather(t, i)", {"w": np.ones(28, np.float32), "to": np.array([-1, 4])}),
        (
            "t = Reshape(w, to) y = com.microsoft.GatherBlockQuantized<bits=8, block_size=16>(t, i, scales)",
            {"w": np.ones((7, 1, 16), np.uint8), "to": np.array([7, 16]), "scales": np.ones((7, 1), np.float32)},
        ),
    ],
)  # fmt: skip
def test_indices_find_their_table(fed, body, weights):
    text = f"g (int64[200] i) => (float[] y) <float s = {{1}}> {{ {body} }}"
    assert np.unique(fed(save(text, domains=["com.microsoft"], **weights))["i"]).tolist() == list(range(7))


@pytest.mark.parametrize("kind", ["int64", "float"])
def test_an_input_gets_the_constant_that_it_is_compared_with(fed, kind):
    model = save(f"g ({kind} sr) => (bool y) <{kind} rate = {{16000}}> {{ y = Equal(rate, sr) }}")
    assert fed(model)["sr"] == 16000
    assert fed(model, input_range="sr:8000,8000")["sr"] == 8000


@pytest.mark.parametrize(
    "text",
    [
        "g (int64[1,seq] x) => (bool[] y) <int64 end = {50256}> { y = Equal(x, end) }",
        "g (int64 x) => (bool y) <int64 none = {-1}> { y = Equal(x, none) }",
        "g (int64[1] x) => (bool[1] y, float[1] z) <int64 k = {9}, float[2] t = {1,2}> { y = Equal(x, k) z = Gather(t, x) }",
    ],
)
def test_a_marker_is_not_taken_for_the_value(fed, text):
    assert fed(save(text))["x"].max() in (0, 1)


def test_each_column_gets_its_encoders_categories(iterations):
    model = save(
        """g (float[N,3] x, string[N,1] port) => (float[] a, float[] b, float[] c) <int64[1] first = {0}, int64[1] last = {2}> {
        f = ai.onnx.ml.ArrayFeatureExtractor(x, first)  whole = Cast<to=7>(f)  l = Gather<axis=1>(x, last)
        a = ai.onnx.ml.OneHotEncoder<cats_int64s=[10,20], zeros=0>(whole)
        b = ai.onnx.ml.OneHotEncoder<cats_int64s=[3,4,5], zeros=0>(l)
        c = ai.onnx.ml.OneHotEncoder<cats_strings=["Cork","Oslo"], zeros=0>(port) }""",
        **ML,
    )
    (step,) = iterations(model, dim="N=60")
    assert all(value.any(axis=0).all() and (value.sum(-1) == 1).all() for value in step.outputs.values())
    assert 0.1 <= step.inputs["x"][:, 1].min() < step.inputs["x"][:, 1].max() <= 1


def test_a_map_gets_a_key_of_its_vocabulary(iterations):
    text = """g (map(string,float) x) => (float[1,2] y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary=["age","fare"]>(x) }"""
    assert iterations(save(text, **ML))[0].outputs["y"].any()


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("g (float[7,2] x, int64[2] s) => (float[] y, float[] z) { y, z = Split(x, s) }", (4, 2)),
        ('g (float[1,2,3,3] x, float[4] s) => (float[] y) { y = Resize<mode="linear">(x, "", s) }', (1, 2, 6, 6)),
        ('g (float[1,2,3,3] x, float[4] s) => (float[] y) { y = Resize(x, "", s) }', (1, 2, 6, 6)),
        ("g (int64[3] i, float depth, float[2] v) => (float[] y) { y = OneHot(i, depth, v) }", (3, 2)),
        ("g (float[1,64,1] x, int64 hop, float[16] w, int64 n) => (float[] y) { y = STFT(x, hop, w, n) }", None),
        ("g (float[2,3] x, int64[1] s) => (float[] y) { y = Reshape(x, s) }", (6,)),
        ("g (float[2,1,3] x, int64[1] a) => (float[] y) { y = Squeeze(x, a) }", (2, 3)),
        ("g (float[2,2,3] t, int64[4] s) => (float[] y) { y = AffineGrid(t, s) }", (2, 2, 2, 2)),
        ("g (float[1,4,6] x, int64[2] image, int64[2] block) => (float[] y) { y = Col2Im(x, image, block) }", (1, 4, 6, 1)),
        ('g (float[2,9,5] x, float[1,4,5] w, float[1,4,1] r, int32[9] lens) => (float[] y) { y = LSTM<hidden_size=1>(x, w, r, "", lens) }', (2, 1, 9, 1)),
    ],
)  # fmt: skip
@pytest.mark.parametrize("seed", range(3))
def test_operators_get_values_that_they_accept(iterations, text, shape, seed):
    y = iterations(save(text), seed=seed)[0].outputs["y"]
    assert y.size and shape in (None, y.shape)


def test_a_free_dimension_gets_the_size_that_a_weight_needs(cli):
    model = save(
        "g (float[n,k] x) => (float[] y) { t = Tanh(x) y = MatMul(t, w) }", w=np.ones((5, 2), np.float32)
    )
    err = cli(model).err
    assert "float32 {1,5}" in err and "the model needs k=5" in err and "set to 1: n (" in err


def test_it_finds_a_size_that_runs_and_says_which(cli, fed):
    model = save(
        "g (float[1,1,n] sound, float[1,m] other) => (float[] y) { y = MaxPool<kernel_shape=[7]>(sound) }"
    )
    assert [value.shape for value in fed(model).values()] == [(1, 1, 8), (1, 1)]
    assert "so lar chose n=8" in cli(model).err


@pytest.mark.parametrize("saver", [save, save_ort])
def test_a_picture_gets_a_usual_size(cli, fed, saver):
    flags = {"dim": "channels=3"} if saver is save_ort else {}
    inputs = fed(model := pyramid(saver), **flags)
    assert (inputs["image"].shape, inputs["other"].shape) == ((1, 3, 224, 224), (1, 1))
    assert inputs["orig_target_sizes"].tolist() == [[224, 224]]
    assert "pictures get height=224, width=224, a usual size" in cli(model, "--dim=channels=3").err


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("float[n,3,h,w] x", (1, 3, 224, 224)),
        ("uint8[n,a,b,3] image", (1, 224, 224, 3)),
        ("float[3,height,width] x", (3, 224, 224)),
        ("float[n,3,48,w] pixel_values", (1, 3, 48, 224)),
        ("float[n,k,d] image_embeds", (1, 1, 1)),
        ("float[n,points,3] x", (1, 1, 3)),
        ("float[n,4,h,w] latents", (1, 4, 1, 1)),
        ("float[n,3,a,b] x", (1, 3, 1, 1)),
    ],
)
def test_what_counts_as_a_picture(fed, declared, shape):
    kind, name = declared.partition("[")[0], declared.split()[1]
    assert fed(save(f"g ({declared}) => ({kind}[] y) {{ y = Identity({name}) }}"))[name].shape == shape


@pytest.mark.parametrize(
    ("file", "settings", "sides"),
    [
        (None, {"imgsz": "[384, 640]"}, (384, 640)),
        ("preprocessor_config.json", {"size": {"shortest_edge": 80, "longest_edge": 1333}}, (80, 80)),
        ("preprocessor_config.json", {"size": 96, "crop_size": {"height": 64, "width": 32}}, (64, 32)),
        ("processor_config.json", {"image_processor": {"size": {"height": 32, "width": 48}}}, (32, 48)),
        ("config.json", {"vision_config": {"image_size": 72}}, (72, 72)),
        (None, {"imgsz": "[99999999, 0]"}, (224, 224)),
    ],
)
def test_a_picture_gets_the_size_that_its_makers_state(fed, file, settings, sides):
    model = onnx.load(pyramid())
    Path(file).write_text(json.dumps(settings)) if file else onnx.helper.set_model_props(model, settings)
    assert fed(save(model))["image"].shape == (1, 3, *sides)


@pytest.mark.parametrize("operator", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("name", ["lengths", "seq_lens", "k"])
@pytest.mark.parametrize(("steps", "batch"), [(7, 3), (2, 5)])
def test_lengths_are_the_steps_of_a_time_major_input(fed, operator, name, steps, batch):
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[operator]
    source = f"""g (float[{steps},{batch},2] x, int32[{batch}] {name}) => (float[] y) {{
        y = {operator}<hidden_size=2>(x, w, w, "", {name}) }}"""
    assert fed(save(source, w=np.ones((1, 2 * gates, 2), np.float32)))[name].tolist() == [steps] * batch


def test_the_search_keeps_what_the_user_has_set(cli, fed):
    inputs = fed(pyramid(), dim="height=16,batch=2")
    assert inputs["image"].shape == (2, 3, 16, 224)
    assert inputs["orig_target_sizes"].tolist() == [[16, 224]] * 2
    cli(pyramid(), "--dim=height=1").refused("Concat")


def test_the_search_tries_the_configured_size_first(fed):
    Path("preprocessor_config.json").write_text(json.dumps({"size": {"height": 40, "width": 40}}))
    assert fed(pyramid())["image"].shape == (1, 3, 40, 40)


def test_a_trial_leaves_the_random_numbers_as_they_were(iterations):
    text = "g (float[1,1,n] x) => (float[] y) { p = MaxPool<kernel_shape=[1]>(x) y = RandomNormalLike<seed=3.0>(p) }"
    assert iterations(save(text))[0].outputs["y"] == iterations(save(text), dim="n=1")[0].outputs["y"]


def test_an_input_without_elements_is_warned_of():
    model = save("g (float[0,3] x) => (float[0,3] y) { y = Log(x) }")
    assert "x {0,3} has no elements" in warnings(run(model))[0]["message"]
    assert run(model, range="inf", fail_on_skipped=True)["exit_code"] == 1
    assert (
        "x {0} has no elements" in warnings(run(save(), input={"x": np.zeros(0, np.float32)}))[0]["message"]
    )


SHAPES = 'g (float[a] x, float[b] y, float["seq-len"] z, float["2*a - 1"] w) => (float[a] o) { o = Neg(x) }'


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ({}, [1, 1, 1, 1]),
        ({"dim": "a=4,b=2*a+1"}, [4, 9, 1, 7]),
        ({"dim": ["b=(seq-len - a) / 2", "seq-len=9", "a=3"]}, [3, 3, 9, 5]),
        ({"dim": {"b": "a*a", "a": "2+3"}}, [5, 25, 1, 9]),
        ({"dim": "b=a+1", "input": {"x": [0.0] * 6}}, [6, 7, 1, 11]),
        ({"dim": "b=a+1", "input": {"y": [0.0] * 6}}, [5, 6, 1, 9]),
        ({"input_shape": "w:5"}, [3, 1, 1, 5]),
        ({"dim": ["b=a+1", "b=7"]}, [1, 7, 1, 1]),
    ],
)
def test_dimensions_that_are_formulas(fed, flags, sizes):
    inputs = fed(save(SHAPES), **flags)
    assert [inputs[name].size for name in "xyzw"] == sizes


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--dim=b=c+1"], ["no dimension 'c'"]),
        (["--dim=b=a+"], ["expected NAME=N"]),
        (["--dim=b=a**2"], ["expected NAME=N"]),
        (["--dim=b=-1"], ["expected NAME=N"]),
        (["--dim=b=1.5"], ["expected NAME=N"]),
        (["--dim=b=" + "(" * 500 + "a" + ")" * 500], ["expected NAME=N"]),
        (["--dim=b=b+1"], ["itself"]),
        (["--dim=b=a-5"], ["a-5 makes it no size"]),
        (["--dim=b=a/0"], ["makes it no size"]),
        (["--dim=b=a+1,a=b+1"], ["but"]),
        (["--dim=b=a+1", "--input=x:[1];y:[1]"], ["b is 1, but a+1 makes it 2, as a is 1"]),
        (["--dim=b=a+1", "--input=x:[1];y:[1];z:[1];w:[1]"], ["b is 1, but a+1 makes it 2"]),
        (["--dim=b=a*99999999999*99999999999"], ["limit of 8.0 GB"]),
    ],
)
def test_bad_formulas(cli, flags, words):
    cli(save(SHAPES), *flags).refused(*words)


def test_a_formula_follows_a_sweep():
    model = save("g (float[a] x, float[b] y) => (float[] o) { c = Concat<axis=0>(x, x) o = Add(c, y) }")
    assert len(lar.run(model, dim="b=2*a", sweep="a=2,5", iter=2)["sweep"]["points"]) == 2


TERMS = st.recursive(
    st.sampled_from(["a", "b", "2", "13"]),
    lambda terms: st.builds("({} {} {})".format, terms, st.sampled_from(["+", "-", "*", "//"]), terms),
    max_leaves=8,
)


@given(TERMS, st.integers(1, 50), st.integers(1, 50))
def test_formulas_agree_with_python(text, a, b):
    try:
        expected = eval(text)
    except ZeroDivisionError:
        expected = -1
    formula, sizes = typed_formula(text, ["a", "b"]), {"a": a, "b": b}
    assert formula.evaluate(sizes) == (expected if expected >= 0 else None)
    if expected >= 0 and (solved := formula.solve("a", expected, sizes)) is not None:
        assert eval(text, {"a": solved, "b": b}) == expected
