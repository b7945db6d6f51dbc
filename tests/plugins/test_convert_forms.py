"""--convert: the ways in which models hold their weights, and the forms that they are given."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from converting import convert, layers, normal, plain_outputs, snr, snr_of
from every_conversion import KINDS, REASON, VERIFIED, ending, with_weights

from lar.engine import Device, Engine
from lar.experiment.kernels import needs_symmetry
from lar_plugins.transform.convert import option
from lar_plugins.transform.convert.quantise import static
from lar_plugins.transform.convert.quantise.rounding import round_to_blocks

from operator_cases import all_cases, runnable
from support import parse

pytestmark = pytest.mark.usefixtures("no_built_in_remedies")

DATA, UNSEEN = normal(12, 128), normal(50, 128, seed=9)
W = normal(128, 128, seed=1, scale=0.1)
SHARES = {"float16": 0.55, "int8": 0.3, "int8_static": 0.3, "int4": 0.2}


@pytest.fixture(autouse=True)
def no_race(monkeypatch):
    monkeypatch.setattr(option.Convert, "_time", lambda self, run: None)


def kernels(path="out.onnx"):
    """Count the operators that the engine really runs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "optimised.onnx"
    onnxruntime.InferenceSession(path, options)
    return Counter(node.op_type for node in onnx.load("optimised.onnx").graph.node)


def product(place):
    ports, body = "(float[n,128] x) => (float[n,128] y)", "y = MatMul(x, w)"
    if place == "an input too":
        ports = "(float[n,128] x, float[128,128] w) => (float[n,128] y)"
    elif place == "beside an input that is an output":
        ports = "(float[n,128] x) => (float[n,128] y, float[n,128] x)"
    elif place == "reshaped":
        return parse(f"g {ports} {{ w = Reshape(flat, shape) {body} }}", flat=W.ravel(), shape=[128, 128])
    elif place == "carried by a loop":
        state, weight = "float[n,128]", "float[128,128]"
        body = f"""y, last = Loop<body = b (int64 i, bool c, {state} old, {weight} v)
            => (bool d, {state} new, {weight} u) {{ d = Identity(c) u = Identity(v) new = MatMul(old, v) }}
            >(one, yes, x, w)"""
    elif place == "in a branch":
        then, otherwise = "(float[n,128] a) { a = MatMul(x, w) }", "(float[n,128] b) { b = Neg(x) }"
        choice = f"If<then_branch = t () => {then}, else_branch = e () => {otherwise}>(has_items)"
        body = f"size = Size(x) has_items = Cast<to=9>(size) y = {choice}"
    model = parse(f"g {ports} {{ {body} }}", w=W, yes=True, one=1)
    if place == "in an old opset":
        model.opset_import[0].version, model.ir_version = 9, 4
    elif place in ("in a Constant", "in a branch"):
        scope = model.graph.node[-1].attribute[0].g if place == "in a branch" else model.graph
        scope.node.insert(
            0, onnx.helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop(0))
        )
    return model


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "place",
    [
        "an input too",
        "beside an input that is an output",
        "reshaped",
        "in a branch",
        "in an old opset",
        "in a Constant",
        "carried by a loop",
    ],
)
def test_wherever_the_weight_is(place, kind):
    section = convert(product(place), kind, DATA, min_snr=12)["convert"]
    assert section["bytes"] < SHARES[kind] * section["original_bytes"] and not section["why_large"]
    assert snr_of("out.onnx", product(place), {"x": UNSEEN}) > 15


def test_a_default_that_is_a_setting_stays_an_input():
    source = (
        "g (float[n,128] x, float[128,128] w, float k) => (float[n,128] y) { a = MatMul(x, w) y = Mul(a, k) }"
    )
    model = parse(source, w=W, k=np.float32(2))
    convert(model, "int8", input={"x": DATA})
    assert snr_of("out.onnx", model, {"x": UNSEEN, "k": np.array(7, np.float32)}) > 30


def network(activation="r = Relu(m)", gain=1):
    source = f"""g (float[n,8,6,6] x) => (float[n,16,6,6] y) {{
        [first] a = Conv<pads = [1,1,1,1]>(x, u)  b = BatchNormalization(a, gain, shift, mean, variance)
        m = Mul(b, half)  {activation}  [second] c = Conv(r, v, shift)  [third] d = Conv(c, w)  s = Add(c, d)
        [last] y = Conv(s, z) }}"""
    squares = {name: normal(16, 16, 1, 1, seed=n, scale=0.25) for n, name in enumerate("vwz")}
    norm = {"gain": gain * (normal(16) / 9 + 1), "shift": normal(16, seed=1), "mean": normal(16, seed=2)}
    rest = {"variance": normal(16, seed=3) ** 2 + 1, "half": np.float32(0.5)}
    return parse(source, u=normal(16, 8, 3, 3, scale=0.1), **squares, **norm, **rest)


PICTURES, OTHER_PICTURES = normal(9, 8, 6, 6), {"x": normal(9, 8, 6, 6, seed=5)}


def test_a_network_runs_in_integers_from_end_to_end():
    assert convert(network(), "int8_static", PICTURES)["convert"]["kept"] == []
    assert kernels() == {"QuantizeLinear": 1, "QLinearConv": 4, "QLinearAdd": 1, "DequantizeLinear": 1}
    assert snr_of("out.onnx", network(), OTHER_PICTURES) > 27


def test_a_convolution_of_the_dynamic_kind_runs_as_it_did():
    convert(network(), "int8", PICTURES)
    assert (
        set(kernels()) <= {"Conv", "FusedConv", "Add"} and snr_of("out.onnx", network(), OTHER_PICTURES) > 35
    )


def test_a_layer_that_is_kept_between_quantised_ones_stays_in_float32():
    source = """g (float[n,16,6,6] x) => (float[n,16,6,6] y) {
        a = Conv(x, u)  [kept] b = Conv<group = 16>(a, v)  y = Conv(b, w) }"""
    v = normal(16, 1, 1, 1, seed=1) / 9 + 1  # Too small to be converted, but the engine would by itself.
    convert(
        parse(source, u=normal(16, 16, 1, 1), v=v, w=normal(16, 16, 1, 1)), "int8_static", normal(6, 16, 6, 6)
    )
    assert (kernels()["Conv"], kernels()["QLinearConv"]) == (1, 2)


def test_a_subgraph_may_read_a_layer_s_result():
    source = """g (float[n,16,6,6] x, bool c) => (float[6,6,16,n] y) { a = Conv(x, u)  b = Conv(a, u)
        t = Transpose(b)  y = If<then_branch = t () => (float[6,6,16,n] p) { p = Neg(t) },
        else_branch = e () => (float[6,6,16,n] q) { q = Abs(t) }>(c) }"""
    model, inputs = parse(source, u=normal(16, 16, 1, 1)), {"x": normal(6, 16, 6, 6), "c": np.array(True)}
    convert(model, "int8_static", input=inputs)
    assert kernels()["QLinearConv"] == 1 and snr_of("out.onnx", model, inputs) > 25


def test_no_levels_are_spent_where_the_activation_is_flat():
    source = "g (float[n,8,6,6] x) => (float[n,16,6,6] y) { a = Conv(x, w, b) s = Sigmoid(a) y = Mul(a, s) }"
    bias = np.float32([-300] + [0] * 15)
    model = parse(source, w=normal(16, 8, 1, 1), b=bias)
    section = convert(model, "int8_static", PICTURES, min_snr=10)["convert"]
    assert (section["settings"]["calibration"], section["kept"]) == ("percentile of least error", [])
    assert snr_of("out.onnx", model, OTHER_PICTURES) > 28, "the whole range would give 17 dB"


def test_tensorrt_gets_symmetric_int8(monkeypatch):
    assert needs_symmetry(Engine(device=Device("TensorrtExecutionProvider")))
    assert not needs_symmetry(Engine())
    monkeypatch.setattr(static, "needs_symmetry", lambda engine: True)
    assert convert(network(), "int8_static", PICTURES)["convert"]["settings"]["symmetric"]
    graph = onnx.load("out.onnx").graph
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    zeros = [stored[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert len(zeros) == 12 and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert snr_of("out.onnx", network(), OTHER_PICTURES) > 25


def test_int4_is_fitted_to_its_inputs():
    mixing = normal(12, 128, seed=3) * np.float32(np.geomspace(0.1, 10, 128))
    data, unseen = (normal(n, 12, seed=n) @ mixing + normal(n, 128, scale=0.1) for n in (300, 50))
    model = product("plain")
    np.save("data.npy", data)
    section = convert(model, "int4", feed="data.npy", batch_size=50, min_snr=10)["convert"]
    assert section["items"]["fitted"] == 100 and section["kept"] == []

    low, high = (extreme(W.reshape(4, 32, 128), 1, keepdims=True) for extreme in (np.min, np.max))
    step = (high - low) / 15
    nearest = (np.rint((W.reshape(4, 32, 128) - low) / step) * step + low).reshape(W.shape)
    assert snr_of("out.onnx", model, {"x": unseen}) > snr(unseen @ W, unseen @ nearest) + 6


@pytest.mark.parametrize("size", [1e-9, 1, 1e7])
@pytest.mark.parametrize(("bits", "least"), [(4, 20), (8, 43)])
def test_blocks_of_any_size_are_as_the_engine_reads_them(size, bits, least):
    matrix = W[:70, :5] * np.float32(size)
    matrix[:, 0] = 0
    packed, scales, zeros = round_to_blocks(matrix, bits, 32)
    attributes = f"K = 70, N = 5, bits = {bits}, block_size = 32"
    source = (
        f"g (float[70,70] x) => (float[70,5] y) {{ y = com.microsoft.MatMulNBits<{attributes}>(x, p, s, z) }}"
    )
    model = parse(source, domains=["com.microsoft"], p=packed, s=np.float32(scales), z=zeros)
    assert snr(matrix, plain_outputs(model, {"x": np.eye(70, dtype=np.float32)})[0]) > least


def test_int4_takes_more_bits_before_it_takes_float32():
    section = convert(layers(), "int4", normal(60, 64), min_snr=22, batch_size=20)["convert"]
    assert {entry["precision"] for entry in section["kept"]} <= {"int8", "int4, short blocks"}
    assert snr_of("out.onnx", layers(), {"t0": normal(99, 64, seed=9)}) > 22


@pytest.mark.slow
def test_a_sample_of_onnx_s_operator_tests_ends_well():
    named = [c for c in all_cases() if c.name.endswith(("test_attention_4d", "tree_ensemble_set_membership"))]
    endings = Counter()
    for case in [*named, *random.Random(0).sample(all_cases(), 60)]:
        if found := with_weights(case, runnable(case), Path()):
            for kind in KINDS:
                outcome, _ = ending(found[0], kind, Path(), found[1])
                assert outcome in (VERIFIED, REASON), (case.name, kind)
                endings[outcome] += 1
    assert endings[VERIFIED] > 20
