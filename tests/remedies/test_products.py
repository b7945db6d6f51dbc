"""Remedies for matrix products, against the unchanged graph."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sketching import ints, settled, sketch

from lar.remedies.speed.products.einsum import EinsumAsMatMul
from lar.remedies.speed.products.fourier import FourierAsProduct
from lar.remedies.speed.products.linear_layers import LinearLayers
from lar.remedies.speed.products.matmul_order import MatMulOrder
from lar.remedies.speed.products.matmul_ranks import MatMulRanks
from lar.remedies.speed.products.narrow_matmuls import NarrowMatMuls
from lar.remedies.speed.products.one_hot import OneHotProduct
from lar.remedies.speed.products.repeated_layer import RepeatedLayer
from lar.remedies.speed.products.sum_of_products import SumOfProducts

from remedying import left_alone, noise, op_types
from support import unoptimized_session

SIZES = {"a": 2, "b": 3, "c": 4, "d": 1, "e": 5}
subscripts = st.lists(st.sampled_from(list(SIZES)), unique=True, min_size=1, max_size=4)


@settings(max_examples=60)
@given(st.lists(subscripts, min_size=1, max_size=3), st.sets(st.sampled_from("abce")), st.data())
def test_any_einsum_becomes_plain_operators(terms, free, data):
    letters = data.draw(st.permutations(sorted({letter for term in terms for letter in term})))
    result = data.draw(st.sampled_from(["", *("->" + "".join(letters[:n]) for n in range(len(letters) + 1))]))
    equation = ",".join(map("".join, terms)) + result
    arrays = {f"x{n}": noise(*(SIZES[letter] for letter in term), seed=n) for n, term in enumerate(terms)}
    shapes = {
        f"x{n}": [each if each in free else SIZES[each] for each in term] for n, term in enumerate(terms)
    }
    stored = data.draw(st.sampled_from([None, *arrays]))
    model, inputs = sketch(
        f'y = Einsum<equation="{equation}">({",".join(arrays)})',
        {name: array for name, array in arrays.items() if name != stored},
        data.draw(st.sampled_from([12, 17])),
        shapes,
        **{name: array for name, array in arrays.items() if name == stored},
    )
    after = settled(EinsumAsMatMul, model, inputs)
    assert "Einsum" not in op_types(after)
    (actual,) = unoptimized_session(after).run(None, inputs)
    np.testing.assert_allclose(actual, np.einsum(equation, *arrays.values()), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("equation", "x", "w"),
    [
        ("...d,fd->...f", (2, 3, 4), (5, 4)),
        ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("b...h,hn->bn...", (2, 3, 6, 4), (4, 5)),
        ("bsnh,nhd->bsd", (2, 3, 4, 5), (4, 5, 6)),
        ("bsd,dnh->bnsh", (2, 3, 4), (4, 5, 6)),
    ],
)
def test_an_einsum_with_a_weight_is_one_matmul_at_any_batch(equation, x, w):
    body = f'y = Einsum<equation="{equation}">(x, w)'
    model, inputs = sketch(body, {"x": x}, shapes={"x": ["n", *x[1:]]}, w=noise(*w))
    assert op_types(settled(EinsumAsMatMul, model, inputs, {"x": noise(1, *x[1:])})).count("MatMul") == 1


def test_a_diagonal_and_a_broadcast_sum_stay_einsums():
    assert left_alone(EinsumAsMatMul, *sketch('y = Einsum<equation="ii->i">(x)', {"x": (3, 3)}))
    assert left_alone(
        EinsumAsMatMul, *sketch('y = Einsum<equation="ij,jk">(x, w)', {"x": (3, 1), "w": (4, 2)})
    )


@settings(max_examples=30)
@given(
    st.permutations([(8, 1), (1, 9), (16, 16), (4, 4), (1, 1)]), st.booleans(), st.booleans(), st.booleans()
)
def test_a_sum_of_broadcast_products_is_a_matmul(pairs, keeps, is_mean, sums_two):
    axes = [pairs.index(pair) for pair in [(16, 16), (4, 4), (1, 1)][: 1 + 2 * sums_two]]
    body = f"p = Mul(x, w)  y = Reduce{'Mean' if is_mean else 'Sum'}<keepdims={int(keeps)}>(p, axes)"
    x, w = zip(*pairs, strict=True)
    after = settled(SumOfProducts, *sketch(body, {"x": x, "w": w}, 18, axes=ints(*axes)))
    assert "MatMul" in op_types(after) and "Mul" not in op_types(after)


@pytest.mark.parametrize(
    ("w", "options"),
    [
        ((64, 1, 64), {}),
        ((1, 8, 1), {}),
        ((1, 8, 64), {"outputs": "y p"}),
        ((1, 8, 64), {"shapes": {"w": [1, 8, "k"]}}),
    ],
)
def test_other_sums_of_products_stay(w, options):
    body = "p = Mul(x, w)  y = ReduceSum(p, axes)"
    assert left_alone(SumOfProducts, *sketch(body, {"x": (64, 1, 64), "w": w}, axes=ints(-1), **options))


def test_the_second_operand_becomes_a_matrix_unless_it_sets_the_rank():
    for w in [(64,), (1, 64, 3)]:
        assert "Squeeze" in op_types(
            settled(MatMulRanks, *sketch("y = MatMul(x, w)", {"x": (8, 9, 64)}, w=noise(*w)))
        )
    for w in [(1, 1, 64, 3), (8, 64, 3)]:
        assert left_alone(MatMulRanks, *sketch("y = MatMul(x, w)", {"x": (8, 9, 64)}, w=noise(*w)))


ONE_HOT = "h = OneHot(x, depth, levels)  y = MatMul(h, w)"
COMPARED = "c = Unsqueeze(x, last)  e = Equal(c, classes)  h = Cast<to=1>(e)  y = MatMul(h, w)"


def embedding(body, **changed):
    weights = {"depth": np.int64(5), "levels": np.float32([0, 1]), "last": ints(-1), "classes": np.arange(5)}
    return sketch(body, {"x": np.arange(-8, 8).reshape(2, 8)}, **weights | {"w": noise(5, 3)} | changed)


@pytest.mark.parametrize("body", [ONE_HOT, COMPARED])
def test_one_hot_rows_are_gathered_with_indices_out_of_range_too(body):
    assert "MatMul" not in op_types(settled(OneHotProduct, *embedding(body)))


@pytest.mark.parametrize("body", [ONE_HOT, COMPARED])
@pytest.mark.parametrize("bag", ["ReduceSum<keepdims=0>(h, first)", "ReduceMean<axes=[-2]>(h)"])
def test_a_bag_of_one_hot_rows_is_gathered_and_then_added_up(body, bag):
    body = body.replace("y = MatMul(h", f"b = {bag}  y = MatMul(b")
    assert "MatMul" not in op_types(settled(OneHotProduct, *embedding(body, first=ints(0))))


@pytest.mark.parametrize("bag", ["ReduceMax<axes=[1]>(h)", "ReduceMean<axes=[2], keepdims=0>(h)"])
def test_the_set_of_a_bags_words_and_a_sum_over_the_classes_stay(bag):
    body = f"h = OneHot(x, depth, levels)  b = {bag}  y = MatMul(b, w)"
    assert left_alone(OneHotProduct, *embedding(body, depth=np.int64(8), w=noise(8, 3)))


def test_smoothed_labels_other_classes_and_infinite_weights_stay():
    assert left_alone(OneHotProduct, *embedding(ONE_HOT, levels=np.float32([0.1, 1])))
    assert left_alone(OneHotProduct, *embedding(COMPARED, classes=np.arange(1, 6)))
    assert left_alone(OneHotProduct, *embedding(ONE_HOT, w=np.full((5, 3), np.inf, "f")))


def layers(body, **options):
    shapes = {"w": (8, 8), "v": (8, 8), "down": (8, 2), "up": (2, 8), "b": (8,), "s": (), "rows": (3, 8)}
    weights = {name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    return sketch(body, {"x": (3, 8)}, **weights, **options)


@pytest.mark.parametrize(
    "body",
    [
        "h = MatMul(x, w)  k = Add(b, h)  y = MatMul(k, v)",
        "h = Gemm<transB=1, alpha=0.5, beta=3.0>(x, w, b)  k = Mul(h, b)  y = Gemm(k, down, s)",
        "h = Gemm(x, w, b)  d = MatMul(x, down)  u = MatMul(d, up)  k = Mul(u, s)  y = Add(h, k)",
    ],
)
def test_linear_layers_merge(body):
    assert op_types(settled(LinearLayers, *layers(body))) == ["MatMul", "Add"]


def test_a_bottleneck_an_activation_a_second_reader_and_a_bias_by_row_keep_layers_apart():
    assert left_alone(LinearLayers, *layers("h = MatMul(x, down)  y = MatMul(h, up)"))
    assert left_alone(LinearLayers, *layers("h = MatMul(x, w)  k = Relu(h)  y = MatMul(k, v)"))
    assert left_alone(LinearLayers, *layers("h = MatMul(x, w)  y = MatMul(h, v)", outputs="y h"))
    assert left_alone(LinearLayers, *layers("h = Gemm(x, w, rows)  y = MatMul(h, v)"))


@pytest.mark.parametrize("opset", [11, 18])
def test_narrow_layers_on_one_input_are_joined(opset):
    body = "y = MatMul(x, down)  p = MatMul(x, w)  z = MatMul(p, v)"
    assert op_types(settled(NarrowMatMuls, *layers(body, outputs="y z", opset=opset))).count("MatMul") == 2


@pytest.mark.parametrize("length", [16, 21])
@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = STFT(x, step, window)", (2, 64, 1)),
        ('y = STFT<onesided=0>(x, step, "", length)', (1, 64, 1)),
        ("y = DFT<onesided=1>(x)", (2, None, 1)),
        ("y = DFT<axis=2>(x)", (2, 3, None, 2)),
        ("y = DFT<inverse=1>(x, length)", (2, None, 2)),
    ],
)
def test_a_short_fourier_transform_is_a_product(body, shape, length):
    x = tuple(size or length for size in shape)
    model, inputs = sketch(body, {"x": x}, step=np.int64(5), window=noise(length), length=np.int64(length))
    assert not {"DFT", "STFT"} & set(op_types(settled(FourierAsProduct, model, inputs)))


def test_a_padded_transform_one_along_another_axis_and_one_that_gives_phases_stay():
    body = "f = DFT(x)  real, imaginary = Split<axis=2>(f)  slope = Div(imaginary, real)  y = Atan(slope)"
    assert left_alone(FourierAsProduct, *sketch(body, {"x": (2, 8, 1)}))
    assert left_alone(FourierAsProduct, *sketch("y = DFT(x, n)", {"x": (2, 8, 1)}, n=np.int64(16)))
    assert left_alone(FourierAsProduct, *sketch("y = DFT<axis=1>(x)", {"x": (2, 8, 4, 1)}))


def test_three_matrices_are_multiplied_in_the_cheap_order():
    inputs, dear = {"a": (2, 32, 4), "b": (4, 32), "c": (2, 32, 4)}, "p = MatMul(a, b)  y = MatMul(p, c)"
    assert list(settled(MatMulOrder, *sketch(dear, inputs)).graph.node[0].input) == ["b", "c"]
    assert left_alone(MatMulOrder, *sketch(dear, inputs, outputs="y p"))
    square = {"a": (8, 8), "b": (8, 8), "c": (8, 1)}
    assert left_alone(MatMulOrder, *sketch("p = MatMul(b, c)  y = MatMul(a, p)", square))


def unrolled(axis, bias):
    steps = (f"r{n} = Gather<axis={axis}>(x, i{n})  s{n} = Gemm<transB=1>(r{n}, w, b)" for n in range(3))
    indices = {f"i{n}": np.int64(n) for n in range(3)}
    body = " ".join(steps) + "  y = Concat<axis=0>(s2, s0, s1)"
    return sketch(body, {"x": (4, 4, 4)}, w=noise(5, 4), b=noise(*bias), **indices)


def test_the_steps_of_an_unrolled_loop_share_one_product():
    for axis in (0, 1):
        assert op_types(settled(RepeatedLayer, *unrolled(axis, [5]))).count("MatMul") == 1
    assert left_alone(RepeatedLayer, *unrolled(2, [5]))
    assert left_alone(RepeatedLayer, *unrolled(1, [4, 5]))
