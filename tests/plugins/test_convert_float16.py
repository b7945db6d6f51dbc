"""--convert float16, judged by onnx's reference evaluator on inputs that the search never saw."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from converting import convert, kept, layers, normal, result_of, snr_of, true_outputs
from onnxruntime.transformers.float16 import convert_float_to_float16

import lar
from lar.engine.versions import RELEASE

from generated import Generated
from support import parse, run, save

pytestmark = pytest.mark.usefixtures("no_built_in_remedies")

W = normal(16, 16, scale=0.25)
RMS_NORM = """g (float[n,16] x) => (float[n,16] y) {
    [first] a = MatMul(x, w)  [square] s = Pow(a, two)  [mean] m = ReduceMean(s, last)  [guard] e = Add(m, eps)
    [root] r = Sqrt(e)  [divide] d = Div(a, r)  [second] y = MatMul(d, w)
}"""


def rms_norm():
    return parse(RMS_NORM, w=W, two=np.float32(2), last=[-1], eps=np.float32(1e-12))


def true_snr(model, **inputs):
    return snr_of("out.onnx", model, inputs, true_outputs)


def test_the_region_that_overflows_stays_in_float32_with_no_cast_inside():
    model, unseen = rms_norm(), normal(8, 16, seed=1, scale=400)
    save(convert_float_to_float16(rms_norm()), "naive.onnx")
    assert not true_outputs("naive.onnx", {"x": np.float16(unseen)})[0].any()

    report = convert(model, "float16", normal(12, 16, scale=300))
    assert list(kept(report)) == ["square", "mean", "guard", "root", "divide"]
    assert (report["convert"]["trials"], report["convert"]["items"]) == (0, {"searched": 8, "held_back": 4})
    assert true_snr(model, x=unseen) > 55
    assert not true_outputs("out.onnx", {"x": 0 * unseen})[0].any(), "the epsilon keeps 0 / 0 away"
    saved = onnx.load("out.onnx").graph
    assert [node.input[0] for node in saved.node if node.op_type == "Cast"] == ["x", "a", "d", "y_float16"]
    assert (list(saved.input), list(saved.output)) == (list(model.graph.input), list(model.graph.output))
    assert {w.name: w.data_type for w in saved.initializer}["w"] == onnx.TensorProto.FLOAT16


SCALED = (
    "g (float[n,16] x) => (float[n,16] y) { [a] a = MatMul(x, w) [up] b = Mul(a, k) [down] y = Div(b, k) }"
)


def test_headroom_lets_larger_inputs_fit():
    model, data = parse(SCALED, w=np.eye(16, dtype=np.float32), k=np.float32(2000)), normal(6, 16) + 17
    assert list(kept(convert(model, "float16", data))) == ["up", "down"]
    assert true_snr(model, x=3 * data) > 55
    assert not kept(convert(model, "float16", data, headroom=1))
    assert np.isinf(true_outputs("out.onnx", {"x": 3 * data})[0]).all()


def test_items_held_back_that_overflow_are_measured_too():
    model = parse(SCALED, w=np.eye(16, dtype=np.float32), k=np.float32(2000))
    sets = [np.stack([np.full(16, size), np.full(16, 45 - size)]).astype(np.float32) for size in (5, 40)]
    independent = []
    for data in sets:  # In one of the two orders, the large item is the one that is held back.
        independent.append(convert(model, "float16", data)["convert"]["is_independent"])
        assert true_snr(model, x=data) > 55
    assert sorted(independent) == [False, True]


def test_trials_find_the_nodes_that_lose_digits():
    source = """g (float[n,16] x) => (float[n,16] y) { [first] a = MatMul(x, w) [t] t = Tanh(a)
        [shift] b = Add(t, k) [back] c = Sub(b, k) [second] d = MatMul(c, v) [last] y = Relu(d) }"""
    model = parse(source, w=W, v=W.T, k=np.float32(3000))
    report = convert(model, "float16", normal(12, 16))
    assert (set(kept(report)), report["convert"]["trials"] > 0) == ({"shift", "back"}, True)
    assert true_snr(model, x=normal(8, 16, seed=5)) > 55


@pytest.mark.parametrize("fill", ["Mul(gaps, least)", "Where(is_gap, least, zero)"])
@pytest.mark.parametrize("mask_type", ["int64", "float"])
def test_a_mask_is_clamped_though_the_data_has_no_padding(fill, mask_type):
    source = f"""g (float[n,16] x, {mask_type}[n,16] mask) => (float[n,16] y) {{
        [scores] s = MatMul(x, w)  m = Cast<to=1>(mask)  gaps = Sub(one, m)  is_gap = Less(m, one)
        bias = {fill}  [add] t = Add(s, bias)  [softmax] y = Softmax(t) }}"""
    constants = {"one": 1, "zero": 0, "least": np.finfo(np.float32).min}
    model = parse(source, w=W, **{name: np.float32(value) for name, value in constants.items()})
    mask = np.ones((4, 16), "int64" if mask_type == "int64" else "float32")
    report = convert(model, "float16", input={"x": normal(4, 16), "mask": mask})
    assert not {"scores", "add", "softmax"} & kept(report).keys()
    mask[1:, 9:] = 0
    assert true_snr(model, x=normal(4, 16, seed=2), mask=mask) > 50
    assert np.isfinite(true_outputs("out.onnx", {"x": normal(4, 16), "mask": 0 * mask})[0]).all()


def test_positions_stay_exact_far_beyond_those_of_the_data():
    source = """g (float[n,16] x, int64[n,1] at) => (float[n,16] y) {
        [place] p = Cast<to=1>(at) [rates] r = Neg(rate) [angle] a = Mul(p, r) [cos] c = Cos(a)
        [product] h = MatMul(x, w) [turn] y = Mul(h, c) }"""
    model = parse(source, w=W, rate=np.linspace(0.1, 1, 16, dtype=np.float32))
    report = convert(model, "float16", input={"x": normal(4, 16), "at": np.arange(4)[:, None]})
    assert set(kept(report)) == {"place", "rates", "angle", "cos"}
    assert true_snr(model, x=normal(4, 16), at=np.arange(9001, 9005)[:, None]) > 55


BODY = "a = MatMul(x, w) s = Mul(a, a) r = Div(s, big)"
PLACES = {
    "branches": f"""y = If<then_branch = t () => (float[n,16] r) {{ {BODY} }},
        else_branch = e () => (float[n,16] r) {{ [idle] r = MatMul(x, v) }}>(yes)""",
    "a loop": f"""y = Loop<body = b (int64 i, bool c, float[n,16] old) => (bool d, float[n,16] new) {{
        d = Identity(c) {BODY} new = Add(old, r) }}>(two, yes, x)""",
    "a function": "y = local.Square(x, w, big)",
    "casts": "d = Cast<to=11>(x) f = Cast<to=1>(d) a = MatMul(f, w) b = Cast<to=1>(a) s = Mul(b, b) y = Div(s, big)",
    "an output that is read": "y = MatMul(x, w) z = Relu(y)",
    "constants": "k = Constant<value_float = 0.5>() a = MatMul(x, w) y = Mul(a, k)",
}


@pytest.mark.parametrize("place", PLACES)
def test_wherever_the_nodes_are(place):
    function = f'<domain: "local", opset_import: ["": 21]> Square (x, w, big) => (r) {{ {BODY} }}'
    outputs = "float[n,16] y" + ", float[n,16] z" * ("z =" in PLACES[place])
    source = f"g (float[n,16] x) => ({outputs}) {{ {PLACES[place]} }} {function}"
    model = parse(source, domains=["local"], w=W, v=W.T, yes=True, two=2, big=np.float32(1000))
    report = convert(model, "float16", normal(6, 16, scale=300))
    assert true_snr(model, x=normal(6, 16, seed=3, scale=300)) > 50
    assert {w.name: w.data_type for w in onnx.load("out.onnx").graph.initializer}["w"] == 10
    if place == "branches":
        assert "did not run" in kept(report)["idle"]
        bodies = [attribute.g for attribute in onnx.load("out.onnx").graph.node[-1].attribute]
        assert [body.output[0].name for body in bodies] == ["r", "r"]


@pytest.mark.parametrize("seed", range(8))
def test_generated_graphs(seed):
    graph = Generated(seed, channels=6)
    report = convert(graph.model(), "float16", normal(6, *graph.shape[1:]), min_snr=45)
    assert report["convert"]["passed"] and report["convert"]["converted_nodes"] > 5
    assert snr_of("out.onnx", graph.model(), graph.inputs) > 42


LAYER_NORM = """mean = ReduceMean(a, last)  centred = Sub(a, mean)  squared = Pow(centred, two)
    variance = ReduceMean(squared, last)  eased = Add(variance, epsilon)  spread = Sqrt(eased)
    unit = Div(centred, spread)  [gain] scaled = Mul(unit, gain)  y = Add(scaled, bias)"""


@pytest.mark.parametrize("first", ["a = MatMul(x, w)", ""])
def test_nodes_that_the_engine_fuses_get_one_precision(first):
    source = f"g (float[n,64] {'x' if first else 'a'}) => (float[n,64] y) {{ {first} {LAYER_NORM} }}"
    constants = {"last": [-1], "two": np.float32(2), "epsilon": np.float32(1e-5)}
    model = parse(source, w=normal(64, 64, scale=0.1), gain=normal(64) + 5, bias=normal(64), **constants)
    reasons = kept(convert(model, "float16", normal(9, 64, scale=200)))
    if not first and RELEASE >= (1, 32):  # The oldest engine that lar supports loads the mixed nodes.
        assert "the engine fuses it" in reasons["gain"]
    inputs = {model.graph.input[0].name: normal(5, 64, seed=4, scale=200)}
    assert snr_of("out.onnx", model, inputs) > 55 and true_snr(model, **inputs) > 55


def test_a_node_that_overflows_still_stores_its_weight_in_float16():
    model = parse("g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    section = convert(model, "float16", normal(6, 64, scale=1e5))["convert"]
    assert [entry["precision"] for entry in section["kept"]] == ["float16 weights"]
    assert section["bytes"] < 0.55 * section["original_bytes"]
    assert true_snr(model, x=normal(5, 64, seed=4, scale=1e5)) > 55


def test_the_verdict_says_why_a_file_is_large():
    source = """g (float[n,64] x) => (float[n,64] y) { y = If<
        then_branch = t () => (float[n,64] a) { a = MatMul(x, w) },
        else_branch = e () => (float[n,64] b) { b = MatMul(x, v) }>(yes) }"""
    report = convert(parse(source, w=normal(64, 64), v=normal(64, 64), yes=True), "float16", normal(6, 64))
    why = report["convert"]["why_large"]
    assert (
        why.startswith("16.4 kB of it") and "did not run" in why and why in str(result_of(report, "convert"))
    )


def test_on_a_device(webgpu):
    model, unseen = rms_norm(), normal(8, 16, seed=1, scale=400)
    assert convert(model, "float16", normal(3, 16, scale=300), device=webgpu)["convert"]["passed"]
    flags = {
        "input": {"x": unseen},
        "expect": {"y": true_outputs(save(model), {"x": unseen})[0]},
        "min_snr": 45,
    }
    assert run("out.onnx", device=webgpu, **flags)["exit_code"] == 0


def test_a_model_with_nothing_to_convert(cli):
    half = save(convert_float_to_float16(layers()))
    cli(half, "--convert", "float16", "--convert_output", "out.onnx").refused("no node that can be converted")


@pytest.mark.slow
def test_a_model_of_over_two_gigabytes():
    rows, tables = 2**21 + 2**16, 4
    with open("tables.bin", "wb") as file:  # Sparse, so it takes no room.
        file.seek(4 * 64 * (rows * tables - 1))
        file.write(np.full(64, 1.5, np.float32).tobytes())
    lookups = " ".join(f"r{n} = Gather(t{n}, i)" for n in range(tables))
    model = parse(f"g (int64[1] i) => (float[1,64] y) {{ {lookups} y = Sum(r0, r1, r2, r3) }}")
    for number in range(tables):
        table = model.graph.initializer.add(name=f"t{number}", data_type=1, dims=[rows, 64], data_location=1)
        for key, value in (("location", "tables.bin"), ("offset", 4 * 64 * rows * number)):
            table.external_data.add(key=key, value=str(value))
    Path("model.onnx").write_bytes(model.SerializeToString())
    section = convert("model.onnx", "float16", input={"i": [rows - 1]})["convert"]
    assert section["original_bytes"] > 2**31 and section["files"] == ["out.onnx.data", "out.onnx"]
    assert lar.run("out.onnx", input={"i": [rows - 1]}, expect={"y": np.full((1, 64), 1.5)})["exit_code"] == 0
    Path("out.onnx.data").unlink()
