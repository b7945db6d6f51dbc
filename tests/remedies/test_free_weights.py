"""Remedies that bring weights into the sight of the engine and of other remedies."""

import numpy as np
import onnx
import pytest

from lar.remedies.speed.inline_functions import InlineFunctions
from lar.remedies.speed.weights_as_inputs import WeightsAsInputs

from remedying import build, cured, left_alone, noise, op_types

X = {"x": noise(2, 16)}


def listing(inputs, **weights):
    text = f"g (float[n,16] x, {inputs}) => (float[n,16] y) {{ p = MatMul(x, w)  q = Add(p, b)  y = Mul(q, gain) }}"
    return build(text, **{"w": noise(16, 16), "b": noise(16), "gain": np.float32(2)} | weights)


@pytest.mark.parametrize(
    ("fed", "kept"), [({}, ["x", "gain"]), ({"b": noise(16, seed=1)}, ["x", "b", "gain"])]
)
def test_listed_weights_become_fixed_but_for_settings_and_those_that_are_fed(fed, kept):
    after = cured(WeightsAsInputs, listing("float[16,16] w, float[16] b, float gain"), X | fed)
    assert [info.name for info in after.graph.input] == kept
    assert left_alone(WeightsAsInputs, after, X | fed)


def test_inputs_with_a_default_that_someone_chose_stay():
    assert left_alone(WeightsAsInputs, listing("float[16] b, float gain"), X)
    assert left_alone(WeightsAsInputs, listing("float[4,16] b", b=noise(4, 16)), X)
    assert left_alone(WeightsAsInputs, listing("float[m,16] w"), X)


def test_functions_are_inlined_with_their_attributes():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17, "own": 1]>
        g (float[n,16] x) => (float[n,16] y) { h = own.Layer<slope=0.3>(x)  y = own.Layer<slope=0.1>(h) }
        <domain: "own", opset_import: ["": 17]>
        Layer<slope>(a) => (b) { k = Constant<value_float=2.0>()  s = Mul(a, k)  b = LeakyRelu<alpha: float=@slope>(s) }""")
    after = cured(InlineFunctions, model, X)
    assert (op_types(after), len(after.functions)) == (["Mul", "LeakyRelu"] * 2, 0)
    assert left_alone(InlineFunctions, after)
