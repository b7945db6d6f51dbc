"""Nodes that no run takes as they are, and sound models that only look broken."""

from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from repairing import FIXED, assert_gives, inputs_for, model, refusal, repair

from remedying import noise
from support import f32, save, unoptimized_session

PICTURE = "g (float[1,2,5,6] x) => (float[?,?,?,?] y)"
WEIGHTS = {
    "c": f32([1, 2]),
    "column": f32([[[1]], [[2]]]),
    "w": noise(2, 2, 3, 3),
    "grid": noise(1, 3, 3, 2),
    "one": 1,
    "ones": [1],
    "twos": [2],
    "two": 2,
    "kept": [2, -1, -1, -1],
    "wide": [0, 0, 2, 2] * 2,
    "half": f32(0.5),
    "least": f32(-99),
}
NORMALISE = "BatchNormalization%s(x, c, c, c, c)"


def picturing(body, opset=17):
    return model(body, opset, PICTURE, domains=("aten", "mmcv"), **WEIGHTS)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("y = Slice(x, one, two, one)", "y = Slice(x, ones, twos, ones)"),
        ("y = Conv(x, w, column)", "y = Conv(x, w, c)"),
        ("y = Clip(x, half, column)", "a = Max(x, half)  y = Min(a, column)"),
        ("y = Clip(x, column)", "y = Max(x, column)"),
        ("y = PRelu(x, c)", "y = PRelu(x, column)"),
        ("y = Expand(x, kept)", "y = Concat<axis=0>(x, x)"),
        (
            "a = Slice(x, ones, twos, twos)  y = Concat(x, a)",
            "a = Slice(x, ones, twos, twos)  y = Concat<axis=2>(x, a)",
        ),
        (f"y, mean, variance = {NORMALISE % ''}", f"y = {NORMALISE % ''}"),
        ("a = Abs(x)  y = Mod(a, half)", "a = Abs(x)  y = Mod<fmod=1>(a, half)"),
        (
            'y = Conv<auto_pad="SAME_LOWER", dilations=[2,2], strides=[2,2]>(x, w)',
            "y = Conv<pads=[2,2,2,1], dilations=[2,2], strides=[2,2]>(x, w)",
        ),
        (
            "y = MaxPool<kernel_shape=[2,2], dilations=[2,2], pads=[2,2,2,2]>(x)",
            "a = Pad(x, wide, least)  y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(a)",
        ),
        ('y = ATen<operator="tril">(x, one)', "y = Trilu<upper=0>(x, one)"),
        ('y = ATen<operator="hardswish_">(x)', "y = HardSwish(x)"),
        ("y = aten.cumsum(x, two)", "y = CumSum(x, two)"),
        (
            "y = mmcv.grid_sampler<interpolation_mode=1, padding_mode=2, align_corners=1>(x, grid)",
            'y = GridSample<mode="nearest", padding_mode="reflection", align_corners=1>(x, grid)',
        ),
    ],
)
def test_a_node_with_one_reading_is_cured(wrong, right):
    repair(picturing(wrong))
    assert_gives(picturing(right))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Mod(x, half)", "as in Python"),
        (f"y = {NORMALISE % '<training_mode=1>'}", "stored statistics"),
        (f"y, m, v, saved_m, saved_v = {NORMALISE % ''}", "stored statistics"),
        ("y = Concat(x, x)", "axis"),
        ('y = ATen<operator="add">(x, x, two)', "no operator ATen"),
        ('y = ATen<operator="gelu", approximate="tanh">(x)', "no operator ATen"),
    ],
)
def test_a_node_with_more_than_lar_knows_is_refused(body, words):
    assert words in refusal(picturing(body))


def test_a_slope_that_broadcasts_as_it_is_stays():
    sound = model("y = PRelu(x, c)", head="g (float[1,2,2] x) => (float[1,2,2] y)", c=f32([1, 2]))
    assert not repair(sound)["repair"]["changed"]


def test_a_recurrent_node_with_its_batch_first():
    head = "g (float[2,3,4] x, float[2,1,5] h) => (float[2,3,1,5] y, float[2,1,5] last)"
    weights = {"w": noise(1, 15, 4), "r": noise(1, 15, 5)}
    repair(model("y, last = GRU<layout=1>(x, w, r, , , h)", head=head, **weights))
    steps_first = """a = Transpose<perm=[1,0,2]>(x)  b = Transpose<perm=[1,0,2]>(h)
        c, d = GRU<hidden_size=5>(a, w, r, , , b)
        y = Transpose<perm=[2,0,1,3]>(c)  last = Transpose<perm=[1,0,2]>(d)"""
    assert_gives(model(steps_first, head=head, **weights))


@pytest.mark.parametrize(
    ("step", "oracle"),
    [
        ("CumSum(positive, one)", lambda mask: mask.cumsum(1)),
        ("ReduceSum(positive, ones)", lambda mask: mask.sum(1, keepdims=True)),
        ("ReduceMean<axes=[1]>(positive)", lambda mask: mask.mean(1, keepdims=True)),
    ],
)
def test_booleans_are_counted(step, oracle):
    body = f"positive = Greater(x, half)  count = {step}  y = Cast<to=1>(count)"
    repair(model(body, head="g (float[n,4] x) => (float[n,?] y)", **WEIGHTS))
    x = f32([[1, 1, 0, 1]])
    np.testing.assert_array_equal(ReferenceEvaluator(FIXED).run(None, {"x": x})[0], oracle(x > 0.5))


def test_a_sum_of_booleans_may_be_a_logical_one():
    body = "positive = Greater(x, half)  both = Add(positive, positive)  y = Cast<to=1>(both)"
    assert "it is logical" in refusal(model(body, **WEIGHTS))


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("g (float[n,t] x) => (float[n,?,160] y)", "y = Reshape(x, frames)"),
        ("g (float[n,4] x) => (float[?,4] y)", "a, b, y = Split(x)"),
        ("g (float[t,4] x) => (float[4] y)", "y = Gather(x, two)"),
    ],
)
def test_a_sound_model_that_needs_sizes_above_one(head, body):
    sound = model(body, head=head, frames=[0, -1, 160], two=2)
    unoptimized_session(sound).run(None, inputs_for(sound, 480))
    assert repair(sound)["exit_code"] == 0
    assert Path(FIXED).read_bytes() == Path("broken.onnx").read_bytes()


def test_a_model_that_works_at_one_length_alone_is_not_called_sound():
    frozen = model("y = Reshape(x, shape)", head="g (float[1,t] x) => (float[4,2] y)", shape=[4, 2])
    assert "fails while running" in refusal(frozen)


def test_nor_is_one_that_is_frozen_at_the_very_length_of_its_inputs(cli):
    frozen = model("y = Reshape(x, shape)", head="g (float[1,t] x) => (float[4,2] y)", shape=[4, 2])
    shown = cli(save(frozen), "--repair", FIXED, "--dim", "t=8")
    assert "repair: passed in part, lar finds no fault that it can cure" in shown.out
    assert "the model runs at t=8, and fails at other sizes" in shown.err
