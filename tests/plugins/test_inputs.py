"""Generated inputs, and the flags that shape them."""

import numpy as np
import pytest

import lar

from support import f32, save, save_ort

TEXT = """g (int64[batch,seq] ids, int64[batch,seq] attention_mask, int64[batch] lengths,
             int64[batch,seq] position_ids, float[?,4] extra) => (float[batch,seq] y) {
    narrow = Cast<to = 6>(ids) a = Gather(words, narrow) b = Gather(places, position_ids) y = Add(a, b) }"""


@pytest.fixture
def text_model():
    return save(TEXT, words=np.ones(50, np.float32), places=np.ones(4, np.float32))


def shapes(inputs):
    return [value.shape for _, value in sorted(inputs.items()) if value.ndim == 2]


def test_integers_follow_their_role(fed, text_model):
    inputs = fed(text_model, dim="batch=200,seq=6")
    assert np.unique(inputs["ids"]).tolist() == list(range(50))
    assert (inputs["attention_mask"] == 1).all()
    assert (inputs["lengths"] == 6).all()
    assert inputs["position_ids"][7].tolist() == [0, 1, 2, 3, 3, 3]


def test_it_says_what_it_chose(cli, text_model):
    err = cli(text_model).err
    assert "generated ids: int64 {1,1}, from 0 to 49 (indices)" in err
    assert "set to 1: batch, seq, axis 0 of extra" in err


@pytest.mark.parametrize(
    "text",
    [
        "g (int64[64] i) => (float[64] y) <float[1] t = {1}> { y = Gather(t, i) }",
        "g (int64[64] i) => (float[] y) <float[3,1] t = {1,2,3}> { y = Gather<axis=1>(t, i) }",
        "g (int64[64] i) => (float[] y) <float[3] t = {1,2,3}, int64 k = {2}> { j = Add(i, k) y = Gather(t, j) }",
        "g (int64[64] i, float[n] t) => (float[] y) { y = Gather(t, i) }",
        "g (int64[64,2] i, float[1,2] t) => (float[] y) { y = GatherND(t, i) }",
        "g (int32[64] a, int32[64] b) => (int32[64] y) { y = Div(a, b) }",
        "g (float[2,3] x, int64[3] s) => (float[] y) { y = Reshape(x, s) }",
        "g (float[1] x, int64[1] k) => (float[] y, int64[] i) { y, i = TopK(x, k) }",
        "g (int64 a, int64 b, int64 c) => (int64[] y) { y = Range(a, b, c) }",
        "g (float[4,4] x, int64[2] a, int64[2] b, int64[2] c, int64[2] d) => (float[] y) { y = Slice(x,a,b,c,d) }",
        "g (float[3,9,2] x, int64[9] n) => (float[] y) { y = ReverseSequence(x, n) }",
        """g (float[3,9,2] x, float[1,4,2] w, float[1,4,1] r, int32[9] seq_lens) => (float[] y) {
            y = LSTM<hidden_size=1>(x, w, r, "", seq_lens) }""",
        """g (int64[64] i, bool c) => (float[64] y) { y = If(c) <
            then_branch = a () => (float[64] o) { t = Constant<value = float[1] {1}>() o = Gather(t, i) },
            else_branch = b () => (float[64] p) { p = Cast<to=1>(i) }> }""",
        "g (string[2] s, float16 h, bool[3] b, uint8[4] u) => (string[2] y) { y = Identity(s) }",
        "g (seq(float[2]) s, optional(int64[1]) o) => (float[] y) { y = ConcatFromSequence<axis=0>(s) }",
        "g (float[9999] x) => (float[9999] y) { a = Log(x) b = Sqrt(x) y = Div(a, b) }",
    ],
)
def test_the_model_accepts_what_is_generated(text):
    assert lar.run(save(text), range=1e4, iter=1)["exit_code"] == 0


def test_indices_into_a_function_and_into_a_closed_model(fed):
    text = """g (int64[64] i) => (float[64] y) { y = local.F(i) } <domain: "local", opset_import: ["": 21]>
        F (j) => (r) { t = Constant<value = float[3] {1,2,3}>() r = Gather(t, j) }"""
    assert fed(save(text, domains=["local"]))["i"].max() == 2
    assert fed(save_ort(text, domains=["local"]))["i"].max() == 0


def test_the_seed_decides_and_inputs_do_not_affect_each_other(fed, text_model):
    first = fed(text_model, dim="seq=20")
    np.testing.assert_equal(fed(text_model, dim="seq=20"), first)
    assert (fed(text_model, dim="seq=20", seed=1)["ids"] != first["ids"]).any()
    np.testing.assert_equal(fed(text_model, input={"ids": [[0] * 20]})["extra"], first["extra"])


@pytest.mark.parametrize("ir", [3, 10])
def test_initializers_listed_as_inputs_keep_their_values(iterations, ir):
    model = save("g (float[1] x, float[1] w) => (float[1] y) { y = Mul(x, w) }", w=f32([7]), ir=ir, opset=8)
    assert iterations(model, input="[2]", range=99, strict=True)[0].outputs["y"] == 14


@pytest.mark.parametrize("shape", ["ids:2,5", "ids:2x5", "ids:{2,5}", "ids:[2, 5]", {"ids": (2, 5)}])
def test_one_shape_settles_named_dimensions_everywhere(fed, text_model, shape):
    assert shapes(fed(text_model, input_shape=shape)) == [(2, 5), (1, 4), (2, 5), (2, 5)]


def test_given_data_settles_named_dimensions(fed, text_model):
    assert fed(text_model, input="ids:[[1,2,3]]")["attention_mask"].shape == (1, 3)


def test_batch_size(fed, text_model):
    assert shapes(fed(text_model, batch_size=3, dim={"seq": 2})) == [(3, 2), (3, 4), (3, 2), (3, 2)]
    time_first = save("g (float[steps,batch_size] x) => (float[] y) { y = Neg(x) }")
    assert fed(time_first, batch_size=3)["x"].shape == (1, 3)


def test_a_dimension_that_is_a_sum(fed):
    model = save('g (float[past] a, float["past + 1"] b) => (float[] y) { y = Concat<axis=0>(a, b) }')
    assert (fed(model)["b"].shape, fed(model, dim="past=4")["b"].shape) == ((2,), (5,))


def test_input_range(fed, text_model):
    inputs = fed(text_model, input_range="ids:3,5;extra:-3e38,3e38", batch_size=200)
    assert np.unique(inputs["ids"]).tolist() == [3, 4, 5]
    assert -3e38 <= inputs["extra"].min() < -2e38 < 2e38 < inputs["extra"].max() <= 3e38


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--input_shape idz:1,2", ["no input 'idz'", "Did you mean ids?"]),
        ("--input_shape 1,2", ["say which input"]),
        ("--input_shape ids:1,-2", ["not a shape"]),
        ("--input_shape ids:1,,2", ["not a shape"]),
        ("--input_shape extra:1,5", ["float32 {?,4}", "{1,5}"]),
        ("--input_shape ids:2,2 --batch_size 3", ["{2,2}", "{3,seq}"]),
        ("--input_shape ids:1000000,1000000", ["limit of 8.0 GB"]),
        ("--input_shape ids:0,99999999999999999999", ["not a shape"]),
        ("--dim bacth=2", ["Did you mean batch?"]),
        ("--dim batch", ["NAME=N"]),
        ("--dim batch=2 --batch_size 3", ["contradicts"]),
        ("--dim seq=2 --input ids:[[1]]", ["{batch,2}", "{1,1}", "The flags set that shape"]),
        ("--input_range ids:5,3", ["lower one first"]),
        ("--input_range ids:0.2,0.8", ["int64"]),
        ("--input_range extra:0,1e60", ["float32"]),
        ("--input_range ids:0,1 --input ids:[[1]]", ["nothing to do"]),
        ("--input_range ids:90,99", ["out of data bounds", "were generated"]),
        ("--strict --input ids:[[1]]", ["attention_mask: int64", "extra: float32"]),
    ],
)
def test_bad_settings(cli, text_model, flags, words):
    cli(text_model, *flags.split()).refused(*words)


def test_a_fixed_batch_cannot_be_changed(cli):
    model = save("g (float[1,2] x) => (float[1,2] y) { y = Neg(x) }")
    cli(model, "--batch_size=4").refused("no input has a free first dimension")
    assert cli(model, "--batch_size=1").code == 0


def test_a_failure_with_made_up_dimensions_says_what_to_try(cli):
    model = save("g (float[n] x) => (float[4] y) <int64[1] s = {4}> { y = Reshape(x, s) }")
    cli(model).refused("Reshape", "--dim")


def test_the_callers_array_is_left_as_it_was():
    x = f32([1])
    lar.run(save(), input={"x": x})
    assert x.flags.writeable
