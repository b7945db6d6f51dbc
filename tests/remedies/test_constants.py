"""Remedies for work on weights, against the unchanged graph."""

import numpy as np
import onnx
import pytest
from sketching import body_types, ints, settled, sketch

from lar.remedies.speed.constants.denormal_weights import DenormalWeights
from lar.remedies.speed.constants.dequantised_weights import DequantisedWeights
from lar.remedies.speed.constants.duplicate_weights import DuplicateWeights
from lar.remedies.speed.constants.fold_constants import FoldConstants
from lar.remedies.speed.constants.lookup_tables import LookupTables
from lar.remedies.speed.constants.pruned_channels import PrunedChannels

from remedying import left_alone, noise, op_types

W = noise(128, 128)
Q = (W * 30).astype(np.int8)
X = {"x": (2, 128)}


def test_weights_and_fixed_sizes_are_folded_and_free_sizes_are_not():
    body = """t = Transpose(w)  s = Shape(x)  n = Gather(s, zero)  d = Gather(s, one)  f = Cast<to=1>(d)
        v = Div(t, f)  p = MatMul(x, v)  m = Cast<to=1>(n)  y = Mul(p, m)"""
    model, inputs = sketch(body, X, shapes={"x": ["n", 128]}, w=W, zero=np.int64(0), one=np.int64(-1))
    after = settled(FoldConstants, model, inputs, {"x": noise(5, 128)})
    assert op_types(after) == ["Shape", "Gather", "MatMul", "Cast", "Mul"]


@pytest.mark.parametrize(
    "body",
    [
        "v = Cast<to=1>(q)  y = MatMul(x, v)",
        "v = ConstantOfShape(shape)  y = MatMul(x, v)",
        "v = Transpose(w)  h = MatMul(x, v)  y = MatMul(h, w)",
        "v = DequantizeLinear(few, scale)  y = Mul(x, v)",
        "v = RandomNormalLike(scale)  y = Mul(x, v)",
    ],
)
def test_what_would_grow_the_file_is_quantised_or_is_random_is_not_folded(body):
    assert left_alone(
        FoldConstants, *sketch(body, X, w=W, q=Q, few=Q[0], scale=np.float32(2), shape=ints(128, 128))
    )


def test_a_node_that_fails_in_a_branch_that_never_runs_stops_no_other_folding():
    body = """y = If<then_branch = a () => (float[2,128] t) { v = Neg(b)  t = Add(x, v) },
        else_branch = b () => (float[2,128] e) { u = Gather(b, far)  e = Add(x, u) }>(c)"""
    after = settled(FoldConstants, *sketch(body, X | {"c": np.array(True)}, b=noise(128), far=ints(500)))
    assert body_types(after) == ["Add"]


@pytest.mark.parametrize(("axis", "size"), [(0, 128), (-1, 128), (1, None)])
@pytest.mark.parametrize("zero", ["", ", zero"])
def test_a_float_layers_weight_is_dequantised_by_operators_that_the_engine_folds(axis, size, zero):
    body = f"d = DequantizeLinear<axis={axis}>(q, scale{zero})  t = Transpose(d)  y = MatMul(x, t)"
    scale, offset = (W[0], Q[1]) if size else (W[0, 0], Q[1, 1])
    after = settled(DequantisedWeights, *sketch(body, X, q=Q, scale=scale, zero=offset))
    assert "DequantizeLinear" not in op_types(after) and after.ByteSize() < 2 * Q.nbytes


def test_the_weight_of_a_quantised_layer_keeps_its_dequantiser():
    body = """i = QuantizeLinear(x, s)  a = DequantizeLinear(i, s)
        d = DequantizeLinear(q, s)  t = Transpose(d)  y = MatMul(a, t)"""
    assert left_alone(DequantisedWeights, *sketch(body, X, q=Q, s=np.float32(0.1)))


def test_denormals_are_flushed_only_beside_numbers_that_outweigh_them():
    tiny = np.full_like(W, 1e-40)
    after = settled(DenormalWeights, *sketch("y = MatMul(x, w)", X, w=np.where(W > 0, W, tiny)))
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(after.graph.initializer[0]), np.maximum(W, 0))
    assert left_alone(DenormalWeights, *sketch("y = MatMul(x, w)", X, w=tiny))


def test_only_weights_that_are_equal_to_the_last_element_are_shared():
    body, other = "a = MatMul(x, w)  b = MatMul(x, v)  y = Mul(a, b)", W.copy()
    assert len(settled(DuplicateWeights, *sketch(body, X, w=W, v=other)).graph.initializer) == 1
    other[-1, -1] += 1
    assert left_alone(DuplicateWeights, *sketch(body, X, w=W, v=other))


def lookup(rest):
    ids = {"i": np.arange(-3, 3).reshape(2, 3), "j": np.arange(6).reshape(2, 3)}
    weights = {
        "table": noise(6, 4),
        "b": noise(1, 1, 4),
        "g": noise(4),
        "w": noise(4, 5),
        "places": noise(3, 4),
    }
    return sketch(f"e = Gather(table, i)  {rest}", ids, **weights)


def test_arithmetic_on_looked_up_rows_moves_to_the_table():
    rest = "a = Add(e, b)  t = Tanh(a)  m = Mul(a, t)  n = LayerNormalization(m, g)  y = MatMul(n, w)"
    types = op_types(settled(LookupTables, *lookup(rest)))
    assert types.index("Gather") == len(types) - 1


@pytest.mark.parametrize(
    "rest",
    [
        "y = Add(e, places)",
        "f = Gather(table, j)  y = Add(e, f)",
        "y = LayerNormalization<axis=1>(e, places)",
    ],
)
def test_arithmetic_that_depends_on_more_than_the_row_stays(rest):
    assert left_alone(LookupTables, *lookup(rest))


def pruned(body, kernel=(), **options):
    """Return two layers with 32 channels between them: 10 get nothing, and 10 others give nothing."""
    first, second, bias = noise(32, 4, *kernel), noise(3, 32, *kernel), noise(32)
    first[:12], bias[:10], second[:, 22:] = 0, 0, 0
    return sketch(body, {"x": (2, 4, *(5 for _ in kernel))}, w=first, t=first.T, v=second, b=bias, **options)


@pytest.mark.parametrize(
    ("body", "kernel"),
    [
        ("p = MatMul(x, t)  q = Add(b, p)  r = Tanh(q)  y = Gemm<transB=1>(r, v)", ()),
        ("p = Conv(x, w, b)  r = Relu(p)  y = Conv<pads=[1,1,1,1]>(r, v)", (3, 3)),
    ],
)
def test_pruned_channels_go_unless_they_are_read_or_become_nonzero(body, kernel):
    after = settled(PrunedChannels, *pruned(body, kernel))
    assert [3, 16, *kernel] in [list(each.dims) for each in after.graph.initializer]
    assert left_alone(PrunedChannels, *pruned(body, kernel, outputs="y r"))
    assert left_alone(PrunedChannels, *pruned(body.replace("Tanh", "Exp").replace("Relu", "Exp"), kernel))
