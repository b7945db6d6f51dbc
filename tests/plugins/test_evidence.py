"""A pass rests on values that could have shown a fault, and generated inputs are chosen to give such."""

import numpy as np
import onnxruntime
import pytest

import lar

from support import errors, f32, run, save, warnings

RNG = np.random.default_rng(0)
X = f32([-1, -2, -3, -4])
GATED = "g (float[1,16] x) => (float[1,16] y) { over = Sub(x, level) lit = Relu(over) y = Mul(lit, gain) }"


def of_x(body, outputs="float[4] y", **weights):
    return save(f"g (float[4] x) => ({outputs}) {{ {body} }}", **weights)


def verdict(report, check="compare"):
    return next(result["verdict"] for result in report["results"] if result["name"] == check)


def first_set(model, **flags):
    class Spy:
        def lar_after_outspec(self, run):
            self.inputs = run.inputs.sets[0]

    run(model, plugins=[spy := Spy()], **flags)
    return spy.inputs


@pytest.mark.parametrize(
    ("body", "weights", "words"),
    [
        ("y = Sqrt(x)", {}, "all NaN"),
        ("y = Relu(x)", {}, "all zero"),
        ("far = Mul(x, c) y = Sigmoid(far)", {"c": f32(-50)}, "saturated"),
        ("dead = Relu(x) y = Add(dead, c)", {"c": f32([1, 2, 3, 4])}, "the same for other inputs"),
        ("kept = Greater(x, c) y = Compress(x, kept)", {"c": f32(0)}, "empty"),
    ],
)
def test_blank_outputs_of_given_inputs_fail_a_named_check(body, weights, words):
    model = of_x(body, "float[n] y", **weights)
    expected = onnxruntime.InferenceSession(model).run(None, {"x": X})[0]
    for check, value in ("compare", "unoptimized"), ("expect", {"y": expected}):
        report = run(model, input=X, **{check: value})
        assert words in errors(report)[0]["message"]
        assert (report[check]["passed"], report["exit_code"]) == (False, 1)


def test_under_check_all_they_are_a_gap():
    report = run(of_x("y = Relu(x)"), input=X, check_all=True)
    assert (verdict(report, "compare_unoptimized"), report["exit_code"]) == ("partial", 0)


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("y = ArgMax(x)", "int64[1] y"),
        ("lit = Relu(x) y = ReduceSum(lit)", "float[1] y"),
        ("y = Shape(x)", "int64[1] y"),
        ("size = Shape(x) z = ConstantOfShape(size) y = Neg(x)", "float[4] y, float[4] z"),
        ("tiny = Constant<value_float=1e-6>() y = Mul(x, tiny)", "float[4] y"),
    ],
)
def test_a_label_a_scalar_and_constants_by_design_pass(body, outputs):
    assert verdict(run(of_x(body, outputs), input=X, compare="unoptimized")) == "passed"


def test_equal_values_that_follow_the_input_pass():
    assert verdict(run(of_x("y = Add(x, x)"), input=np.ones(4, "f"), compare="unoptimized")) == "passed"


def test_a_model_without_inputs_passes():
    model = save("g () => (float[4] y) { y = Relu(c) }", c=X)
    assert verdict(run(model, compare="unoptimized")) == "passed"


def test_a_blank_output_beside_a_live_one_is_a_gap():
    report = run(of_x("y = Neg(x) z = Relu(x)", "float[4] y, float[4] z"), input=X, compare="unoptimized")
    assert verdict(report) == "partial"
    assert "z is all zero" in warnings(report)[0]["message"]


@pytest.mark.parametrize("other", ["z = Shape(x)", "z = ArgMax(y)"])
def test_a_shape_or_a_label_does_not_stand_in_for_blank_scores(other):
    model = of_x(f"y = Relu(x) {other}", "float[4] y, int64[1] z")
    assert verdict(run(model, input=X, compare="unoptimized")) == "failed"


def test_one_live_item_is_enough_even_before_a_resume():
    np.save("items.npy", np.stack([-X, X, X, X]))
    flags = {"feed": "items.npy", "compare": "unoptimized"}
    run(model := of_x("y = Relu(x)"), iter=2, output_folder="out", **flags)
    assert verdict(run(model, ckpt="out", **flags)) == "passed"


def test_other_ranges_are_tried_until_the_outputs_respond():
    model, other = (save(GATED, f"{gain}.onnx", level=f32(50), gain=f32(gain)) for gain in (1, -7))
    assert "differs" in errors(run(model, compare=other))[0]["message"]
    report = run(model, compare="unoptimized")
    assert verdict(report) == "passed"
    assert "so that the outputs respond, lar chose x from 0 to 255" in report["notes"]


def test_without_any_that_do_real_data_is_asked_for():
    (error,) = errors(run(save(GATED, level=f32(1e6), gain=f32(1)), compare="unoptimized"))
    assert "--input" in error["details"][0]


def test_the_users_range_stays_and_so_do_the_inputs_of_timing_and_of_expect():
    model = save(GATED, level=f32(50), gain=f32(1))
    assert first_set(model, compare="unoptimized", input_range="x:1,2")["x"].max() <= 2
    plain = first_set(model)["x"]
    assert plain.max() <= 1
    np.testing.assert_array_equal(first_set(model, expect={"y": plain})["x"], plain)


@pytest.mark.parametrize(("first", "then"), [({}, {"check_batch": True}), ({"check_batch": True}, {})])
def test_a_job_resumes_on_the_inputs_that_it_began_with(first, then):
    model = save(GATED.replace("[1,", "[n,"), level=f32(50), gain=f32(1))
    began = first_set(model, iter=2, output_folder="out", **first)["x"]

    class Spy:
        def lar_before_compile(self, run):
            np.testing.assert_array_equal(run.inputs.sets[0]["x"], began)
            raise lar.UsageError("they are the same")

    with pytest.raises(lar.UsageError, match="they are the same"):
        lar.run(model, iter=4, ckpt="out", plugins=[Spy()], quiet=True, **then)


@pytest.mark.parametrize(("scale", "greatest"), [(1, 1), (1 / 255, 255)])
def test_a_picture_has_the_scale_that_the_model_responds_to(scale, greatest):
    text = "g (float[1,3,64,64] x) => (float[1,4,62,62] y) { c = Conv(x, w, b) y = Tanh(c) }"
    model = save(text, w=f32(RNG.normal(size=(4, 3, 3, 3)) * scale / 3), b=f32([-1, -0.5, 0.5, 1]))
    picture = first_set(model, compare="unoptimized")["x"]
    assert 0.9 * greatest < picture.max() <= greatest
    assert np.abs(np.diff(picture)).mean() < 0.15 * greatest  # Noise has 0.3.
    np.testing.assert_array_equal(first_set(model, compare="unoptimized")["x"], picture)
    assert (first_set(model, compare="unoptimized", seed=1)["x"] != picture).any()


def test_tokens_get_a_length_unless_the_user_gave_one():
    model = save(
        "g (int64[batch,length] ids) => (float[] y) { y = Gather(t, ids) }", t=f32(RNG.random((9, 4)))
    )
    assert first_set(model, compare="unoptimized")["ids"].shape == (1, 16)
    assert first_set(model, compare="unoptimized", dim="length=3")["ids"].shape == (1, 3)


def test_a_one_hot_code_gets_bytes():
    text = "g (int32[1,512,1] x) => (float[1,512,256] y) { same = Equal(x, all) y = Cast<to=1>(same) }"
    codes = first_set(save(text, all=np.arange(256, dtype=np.int32)), compare="unoptimized")["x"]
    assert len(np.unique(codes)) > 30


def test_sound_gets_a_second_with_a_pitch():
    text = "g (float[batch,1,samples] x) => (float[] y) { y = Conv<strides=[160]>(x, w) }"
    sound = first_set(save(text, w=f32(RNG.normal(size=(2, 1, 400)))), compare="unoptimized")["x"]
    spectrum = np.abs(np.fft.rfft(sound.ravel()))
    assert sound.shape == (1, 1, 16_000)
    assert spectrum.max() > 100 * np.median(spectrum)


def test_a_state_keeps_its_batch_and_its_sound_is_one_frame():
    model = save(
        """g (float[batch,1,samples] x, float[1,rows,2] state) => (float[] y) {
            heard = Conv<strides=[160]>(x, w) level = ReduceMax(heard) y = Mul(state, level) }""",
        w=f32(RNG.normal(size=(2, 1, 400))),
    )
    assert [value.shape for value in first_set(model, compare="unoptimized").values()] == [
        (1, 1, 512),
        (1, 1, 2),
    ]


def test_expected_outputs_alone_blame_no_node():
    model = of_x("t = Neg(x) [last] y = Exp(t)")
    (error,) = errors(run(model, input=X, expect={"y": np.exp(X)}))
    assert error["node"] is None
    assert "--bin_io_dump" in " ".join(error["details"])
    assert errors(run(model, input=X, expect={"t": -X, "y": np.exp(X)}))[0]["node"] == "last"


def test_values_that_the_plain_cpu_gave_for_float16_are_as_expected():
    model = save("g (float16[64] x) => (float16[64] y) { a = Exp(x) b = Sqrt(a) c = Mul(b, x) y = Tanh(c) }")
    x = RNG.normal(size=64).astype(np.float16)
    expected = onnxruntime.InferenceSession(model).run(None, {"x": x})[0]
    assert run(model, input=x, expect={"y": expected}, maxerr=1e-6)["exit_code"] == 0
