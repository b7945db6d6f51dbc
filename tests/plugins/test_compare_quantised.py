"""Which node --compare blames in a quantised model, where the fault is planted at a known one."""

import numpy as np
import pytest

from generated import quantise
from support import f32, failure, parse, save

RANDOM = np.random.default_rng(0)
INPUTS = {"x": f32(RANDOM.normal(size=(8, 16)))}
LEVELS = pytest.mark.parametrize("level", ["all", "none"])

PAIRS = """g (float[8,16] x) => (float[8,16] y) {
    a = Tanh(x) [q1] q = QuantizeLinear(a, q1_scale, q1_zero) [d1] d = DequantizeLinear(q, d1_scale, d1_zero)
    k = DequantizeLinear(layer_codes, layer_scale) [layer] m = MatMul(d, k)
    [q2] r = QuantizeLinear(m, q2_scale, q2_zero) [d2] e = DequantizeLinear(r, d2_scale, d2_zero) y = Sin(e) }"""
STORED = {"layer_codes": RANDOM.integers(-60, 60, (16, 16), np.int8), "layer_scale": f32(0.004)}
for name, scale in {"q1": 0.01, "d1": 0.01, "q2": 0.03, "d2": 0.03}.items():
    STORED |= {f"{name}_scale": f32(scale), f"{name}_zero": np.int8(10)}


@LEVELS
@pytest.mark.parametrize("changed", STORED)
def test_a_changed_scale_or_zero_point_is_found_at_its_node(changed, level):
    faulty = save(PAIRS, **STORED | {changed: STORED[changed] + STORED[changed]})
    finding = failure(faulty, compare=save(PAIRS, "sound.onnx", **STORED), input=INPUTS, opt_level=level)
    assert finding["node"] == changed.partition("_")[0]


@LEVELS
@pytest.mark.parametrize(("form", "node"), [("QDQ", "last"), ("QOperator", "last_quant")])
def test_a_fault_in_the_last_layer_is_not_put_on_the_outputs_dequantiser(form, node, level):
    text = "g (float[8,16] x) => (float[8,16] y) { a = MatMul(x, v) [last] y = MatMul(a, w) }"
    v, w = f32(RANDOM.normal(size=(2, 16, 16)) / 4)
    small = quantise(parse(text, v=v, w=2 * w), INPUTS, form, "small.onnx")
    finding = failure(small, compare=save(text, v=v, w=w), input=INPUTS, maxerr=0.3, opt_level=level)
    assert (finding["tensor"], finding["node"]) == ("y", node)
