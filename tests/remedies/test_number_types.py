"""Remedies for element types, against the unchanged graph."""

import numpy as np
import onnx
import pytest
from sketching import ints, settled, sketch

from lar.remedies.speed.number_types.float16_on_cpu import Float16OnCpu
from lar.remedies.speed.number_types.integer_conv_as_float import IntegerConvAsFloat
from lar.remedies.speed.number_types.shared_activations import SharedActivations
from lar.remedies.speed.number_types.unsigned_integers import UnsignedIntegers

from remedying import applied, assert_same, left_alone, noise, op_types


def whole_range(dtype, *shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize("zero_points", ["", ", zero", ", zero, w_zero", ', "", w_zero'])
@pytest.mark.parametrize(
    ("layer", "types"),
    [
        ("ConvInteger<pads=[1,1,1,1]>", "Bb"),
        ("ConvInteger", "bb"),
        ("MatMulInteger", "bB"),
        ("MatMulInteger", "bb"),
    ],
)
def test_unsigned_operands_give_the_same_sums(layer, types, zero_points):
    x, w = whole_range(types[0], 2, 8, 3, 3), whole_range(types[1], 2, 8, 3, 3)
    model, inputs = sketch(f"y = {layer}(x, w{zero_points})", {"x": x}, w=w, zero=x.flat[5], w_zero=w.flat[7])
    assert_same(model, settled(UnsignedIntegers, model, inputs), inputs, tolerance=0)


def test_a_signed_network_is_unsigned_from_its_quantiser_to_its_dequantiser():
    body = """q = QuantizeLinear(x, s, z)  a = QLinearConv(q, s, z, w, s, none, wide, z)
        p = MaxPool<kernel_shape=[2,2]>(a)  b = QLinearConv(p, wide, z, w, s, none, wide, z)
        y = DequantizeLinear(b, wide, z)"""
    numbers = {"s": np.float32(2**-6), "wide": np.float32(2**-3), "z": np.int8(-3), "none": np.int8(0)}
    model, inputs = sketch(body, {"x": (1, 4, 8, 8)}, w=whole_range("b", 4, 4, 2, 2), **numbers)
    after = settled(UnsignedIntegers, model, inputs)
    assert op_types(after) == op_types(model)
    assert onnx.TensorProto.INT8 not in {each.data_type for each in after.graph.initializer}


@pytest.mark.parametrize(("largest", "stays_signed"), [(64, True), (65, False)])
def test_a_weight_stays_signed_if_no_pair_of_products_can_overflow(largest, stays_signed):
    x, w = np.full((4, 32), 127, np.int8), np.tile(np.int8([largest, -largest]), (32, 8))
    model, inputs = sketch("y = MatMulInteger(x, w)", {"x": x}, w=w)
    after = settled(UnsignedIntegers, model, inputs)
    assert_same(model, after, inputs, tolerance=0)
    assert ("w" in [each.name for each in after.graph.initializer]) == stays_signed


def test_a_matmul_of_unsigned_activations_has_its_fast_kernel_already():
    x, w = whole_range("B", 3, 3), whole_range("b", 3, 3)
    assert left_alone(UnsignedIntegers, *sketch("y = MatMulInteger(x, w)", {"x": x}, w=w))


def test_a_grouped_integer_convolution_gives_the_same_sums_in_floats():
    body = "s = ConvInteger<group={}, pads=[1,0,1,2]>(x, w, zero, w_zero)  y = Cast<to=1>(s)"
    x, zeros = {"x": whole_range("B", 1, 4, 6, 6)}, {"zero": np.uint8(99), "w_zero": np.uint8(120)}
    model, inputs = sketch(body.format(4), x, w=whole_range("B", 4, 1, 3, 3), **zeros)
    assert_same(model, settled(IntegerConvAsFloat, model, inputs), inputs, tolerance=0)
    assert left_alone(IntegerConvAsFloat, *sketch(body.format(1), x, w=whole_range("B", 4, 4, 3, 3), **zeros))


def test_float16_layers_are_widened_together_and_a_table_stays_narrow():
    body = """e = Gather(w, i)  p = MatMul(e, w)  t = Transpose(p)  r = Relu(t)  c = Greater(r, t)
        y = Where(c, r, t)  z = ArgMax(y)"""
    model, inputs = sketch(body, {"i": ints(1, 5, 2)}, outputs="y z", w=noise(8, 8).astype(np.float16))
    changes, after = applied(Float16OnCpu, model)
    assert_same(model, after, inputs, tolerance=2e-3)
    assert (len(changes), op_types(after).count("Cast")) == (6, 3)
    assert left_alone(Float16OnCpu, after)


def test_a_signed_activation_with_two_readers_becomes_unsigned_with_its_layers_weight():
    body = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  k = DequantizeLinear(w, s, z)  c = Conv(d, k)"
    numbers = {"s": np.float32(0.01), "z": np.int8(5), "w": whole_range("b", 4, 4, 1, 1)}
    after = settled(SharedActivations, *sketch(f"{body}  y = Add(c, d)", {"x": (1, 4, 8, 8)}, **numbers))
    assert onnx.TensorProto.INT8 not in {each.data_type for each in after.graph.initializer}
    assert left_alone(SharedActivations, *sketch(f"{body}  y = Relu(c)", {"x": (1, 4, 8, 8)}, **numbers))
