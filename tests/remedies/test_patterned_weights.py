"""Remedies for weights whose values have a pattern, against the unchanged graph."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sketching import settled, sketch

from lar.remedies.speed.convolutions.separable_filter import SeparableFilter
from lar.remedies.speed.convolutions.zeros_in_kernels import ZerosInKernels
from lar.remedies.speed.products.patterned_matrices import PatternedMatrices
from lar.remedies.speed.products.weight_on_the_left import WeightOnTheLeft

from remedying import applied, assert_same, left_alone, noise, op_types


def convolution(weight, attributes, channels=16):
    body = f"y = Conv<{attributes}>(x, w, b)"
    return sketch(body, {"x": (2, channels, 13, 14)}, w=weight, b=noise(len(weight)))


def weight_shape(model):
    return max((list(each.dims) for each in model.graph.initializer), key=len)


@pytest.mark.parametrize("group", [2, 16])
def test_zeros_between_groups_go_unless_one_weight_links_them(group):
    weight = (
        noise(16, 16, 3, 3) * np.kron(np.eye(group), np.ones((16 // group,) * 2)).astype("f")[..., None, None]
    )
    assert weight_shape(settled(ZerosInKernels, *convolution(weight, "pads=[1,1,1,1]"))) == [
        16,
        16 // group,
        3,
        3,
    ]
    weight[15, 0, 2, 2] = 1e-6
    assert left_alone(ZerosInKernels, *convolution(weight, "pads=[1,1,1,1]"))


taps = st.sets(st.integers(0, 4), min_size=1, max_size=3)


@settings(max_examples=30)
@given(taps, taps, st.lists(st.integers(0, 4), min_size=4, max_size=4), st.integers(1, 2), st.integers(1, 2))
def test_any_taps_give_the_same_numbers(rows, columns, pads, stride, dilation):
    weight = noise(4, 16, 5, 5) * np.outer(np.isin(range(5), [*rows]), np.isin(range(5), [*columns]))
    model, inputs = convolution(weight, f"pads={pads}, strides=[{stride},1], dilations=[1,{dilation}]")
    assert_same(model, applied(ZerosInKernels, model)[1], inputs)


def test_a_border_of_zeros_goes_only_with_the_padding():
    weight = np.pad(noise(4, 16, 3, 3), [(0, 0), (0, 0), (1, 1), (1, 1)])
    assert weight_shape(settled(ZerosInKernels, *convolution(weight, "pads=[2,2,2,2]"))) == [4, 16, 3, 3]
    assert left_alone(ZerosInKernels, *convolution(weight, "pads=[0,0,0,0]"))


@pytest.mark.parametrize(
    "window", ["pads=[3,0,1,2], strides=[2,3], dilations=[1,2]", 'auto_pad="SAME_LOWER"']
)
@pytest.mark.parametrize("channels", [1, 3, 6])
def test_a_filter_is_separated_only_if_each_weight_is_a_product(window, channels):
    weight, attributes = noise(6, 1, 7, 1) * noise(6, 1, 1, 5, seed=1), f"{window}, group={channels}"
    assert op_types(settled(SeparableFilter, *convolution(weight, attributes, channels))) == ["Conv", "Conv"]
    weight[5, 0, 6, 4] *= 1.0001
    assert left_alone(SeparableFilter, *convolution(weight, attributes, channels))


ONES = np.ones((32, 32), "f")
MATRICES = {
    "diagonal": np.diag(noise(32)),
    "shuffle": np.eye(32, dtype="f")[::-1] * noise(32),
    "upper": np.triu(ONES),
    "strictly lower": np.tril(ONES, -1),
    "blocks": noise(32, 32) * np.kron(np.eye(2, dtype="f"), ONES[:16, :16]),
}


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("layer", ["MatMul(x, w)", "Gemm<transB=1>(x, w, b)"])
def test_a_pattern_in_a_matrix_is_used_only_if_no_weight_breaks_it(kind, layer):
    weight = MATRICES[kind].copy()
    after = settled(PatternedMatrices, *sketch(f"y = {layer}", {"x": (3, 32)}, w=weight, b=noise(32)))
    assert all(list(each.dims) != [32, 32] for each in after.graph.initializer)
    weight[20, 3] += 1e-3
    assert left_alone(PatternedMatrices, *sketch(f"y = {layer}", {"x": (3, 32)}, w=weight, b=noise(32)))


@pytest.mark.parametrize("shape", [(64,), (64, 1), (3, 2, 64, 5)])
def test_a_weight_moves_to_the_right_of_a_few_columns(shape):
    after = settled(WeightOnTheLeft, *sketch("y = MatMul(w, x)", {"x": shape}, w=noise(80, 64)))
    assert "Transpose" in op_types(after)
    assert left_alone(WeightOnTheLeft, *sketch("y = MatMul(w, x)", {"x": (64, 40)}, w=noise(80, 64)))
    assert left_alone(WeightOnTheLeft, *sketch("y = MatMul(w, x)", {"x": shape, "w": (80, 64)}))
