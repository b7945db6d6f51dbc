"""Constant scales and shifts are folded into layers, and merged."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lar.remedies.speed.scales.scale_after_layer import ScaleAfterLayer
from lar.remedies.speed.scales.scale_before_layer import ScaleBeforeLayer
from lar.remedies.speed.scales.scale_between_convolutions import ScaleBetweenConvolutions
from lar.remedies.speed.scales.scales_in_a_row import ScalesInARow

from remedying import build, cured, left_alone, noise, op_types

# Each layer takes 4 channels and makes 4, with the shapes of its input, its weight and a value for each channel.
LAYERS = {
    "Conv(%s, w, b)": ((2, 4, 5, 5), (4, 4, 3, 2), (4, 1, 1)),
    "Conv<group=2, strides=[2]>(%s, w)": ((2, 4, 7), (4, 2, 3), (1, 4, 1)),
    "ConvTranspose<group=2, strides=[2,2]>(%s, w, b)": ((2, 4, 3, 3), (4, 2, 3, 3), (4, 1, 1)),
    "Gemm<alpha=0.5, beta=2.0, transB=1>(%s, w, b)": ((3, 4), (4, 4), (4,)),
    "Gemm(%s, w)": ((3, 4), (4, 4), (1, 4)),
    "MatMul(%s, w)": ((2, 3, 4), (4, 4), (4,)),
}
FACTORS = ["Mul(%s, k)", "Mul(v, %s)", "Div(%s, v)", "Neg(%s)"]
STEPS = [*FACTORS, "Add(v, %s)", "Sub(%s, k)", "Sub(v, %s)", "BatchNormalization(%s, b, b, b, variance)"]


def chain(steps, shape, **weights):
    names = ["x", *(f"t{n}" for n in range(1, len(steps))), "y"]
    body = "  ".join(f"{names[n + 1]} = {step % names[n]}" for n, step in enumerate(steps))
    text = f"main (float{list(shape)} x) => (float[{','.join('?' * len(shape))}] y) {{ {body} }}"
    return build(text, **{"k": np.float32(1.5), "b": noise(4), "variance": noise(4) ** 2} | weights)


def around(layer, steps):
    shape, weight, vector = LAYERS[layer]
    return chain(steps, shape, w=noise(*weight), v=noise(*vector, seed=1) + 3), {"x": noise(*shape, seed=2)}


def drawn_steps(data, layer, choices=STEPS):
    usable = [step for step in choices if not ("MatMul" in layer and "Batch" in step)]
    return data.draw(st.lists(st.sampled_from(usable), min_size=2, max_size=4))


@pytest.mark.parametrize("layer", LAYERS)
@settings(max_examples=5)
@given(data=st.data())
def test_steps_after_a_layer_are_folded(layer, data):
    after = cured(ScaleAfterLayer, *around(layer, [layer, *drawn_steps(data, layer)]))
    assert op_types(after)[1:] in ([], ["Add"] * ("MatMul" in layer)) and left_alone(ScaleAfterLayer, after)


@pytest.mark.parametrize("layer", LAYERS)
@settings(max_examples=5)
@given(data=st.data())
def test_steps_before_a_layer_are_folded(layer, data):
    steps = drawn_steps(data, layer, FACTORS if "Transpose" in layer else STEPS)
    after = cured(ScaleBeforeLayer, *around(layer, [*steps, layer]))
    assert layer.startswith(op_types(after)[0]) and left_alone(ScaleBeforeLayer, after)


@pytest.mark.parametrize(
    "layer", ["Conv<pads=[0,1,0,0]>(%s, w)", 'Conv<auto_pad="SAME_LOWER">(%s, w)', "ConvTranspose(%s, w)"]
)
def test_a_shift_is_not_folded_into_padding_but_a_factor_is(layer):
    shape, w = (1, 4, 5, 5), noise(4, 4, 2, 2)
    assert left_alone(ScaleBeforeLayer, chain(["Add(%s, k)", layer], shape, w=w))
    cured(ScaleBeforeLayer, chain(["Mul(%s, k)", layer], shape, w=w), {"x": noise(*shape)})


@pytest.mark.parametrize(
    ("step", "v"),
    [
        ("Mul(%s, v)", noise(4)),
        ("Mul(%s, v)", noise(1, 1, 1, 1, 1)),
        ("Div(v, %s)", noise(4, 1, 1)),
        ("Div(%s, v)", np.float32(0)),
        ("Mul(%s, v)", np.float32(3e38)),
    ],
)
def test_other_axes_and_values_that_overflow_are_left_alone(step, v):
    weights = {"w": noise(4, 4, 1, 1) * 9, "v": v}
    assert left_alone(ScaleAfterLayer, chain(["Conv(%s, w)", step], (1, 4, 4, 4), **weights))
    assert left_alone(ScaleBeforeLayer, chain([step, "Conv(%s, w)"], (1, 4, 4, 4), **weights))


def test_a_constant_that_broadcasts_the_input_is_left_alone():
    model = chain(["Mul(%s, v)", "Conv(%s, w)"], (1, 1, 4, 4), w=noise(4, 4, 1, 1), v=noise(4, 1, 1))
    assert left_alone(ScaleBeforeLayer, model)


@pytest.mark.parametrize("remedy", [ScaleAfterLayer, ScaleBeforeLayer])
def test_second_readers_and_weights_that_may_be_fed_are_left_alone(remedy):
    body = "{ a = Mul(x, k)  c = MatMul(a, w)  y = Mul(c, k) }"
    weights = {"k": np.float32(2), "w": noise(4, 4)}
    assert left_alone(
        remedy, build("main (float[2,4] x) => (float[2,4] y, float[2,4] a, float[2,4] c)" + body, **weights)
    )
    assert left_alone(remedy, build("main (float[2,4] x, float[4,4] w) => (float[2,4] y)" + body, **weights))


def test_every_layer_that_reads_a_scaled_tensor_takes_the_scale():
    text = "main (float[2,4] x) => (float[2,4] y) { a = Mul(x, k)  p = MatMul(a, w)  q = Gemm(a, w)  y = Mul(p, q) }"
    after = cured(ScaleBeforeLayer, build(text, k=np.float32(2), w=noise(4, 4)), {"x": noise(2, 4)})
    assert sorted(op_types(after)) == ["Gemm", "MatMul", "Mul"]


@settings(max_examples=12)
@given(st.lists(st.sampled_from(STEPS), min_size=3, max_size=5))
def test_steps_in_a_row_are_merged(steps):
    after = cured(ScalesInARow, *around("Conv(%s, w, b)", steps))
    assert len(op_types(after)) <= 2 and left_alone(ScalesInARow, after)


def test_steps_that_round_on_purpose_are_left_alone():
    steps = ["Gemm(%s, w)", "Add(%s, k)", "Sub(%s, k)", "Gemm(%s, w)"]
    model = chain(steps, (2, 4), k=np.float32(12582912), w=noise(4, 4))
    assert all(left_alone(remedy, model) for remedy in (ScalesInARow, ScaleAfterLayer, ScaleBeforeLayer))


def test_a_mask_keeps_its_exact_zeros():
    steps = ["Sub(one, %s)", "Mul(%s, far)", "Add(%s, k)"]
    assert left_alone(ScalesInARow, chain(steps, (4,), one=np.float32(1), far=np.float32(-1e9)))


@settings(max_examples=8)
@given(st.lists(st.sampled_from(STEPS[:-1]), min_size=1, max_size=3))
def test_steps_between_convolutions_become_one(steps):
    padded = "Conv<pads=[1,1,1,1]>(%s, w)"
    after = cured(ScaleBetweenConvolutions, *around("Conv(%s, w, b)", [padded, "Relu(%s)", *steps, padded]))
    assert op_types(after) == ["Conv", "Relu", "Conv", "Conv"]


def test_steps_outside_the_blocked_layout_become_no_convolution():
    model, _ = around("Conv(%s, w, b)", ["Add(%s, k)", "Conv(%s, w)"])
    assert left_alone(ScaleBetweenConvolutions, model)
