"""The default tolerance: what rounding explains passes, however it is magnified, and nothing else does."""

import numpy as np
import pytest

from lar.tensors import Discrepancy, Tolerance

from support import errors, f32, failure, parse, run, save

WAYS = pytest.mark.parametrize("way", [{}, {"outputs_only": True}], ids=["walked", "outputs"])


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def agree(expected, actual):
    return Discrepancy(Tolerance()).add(expected, actual).passed


def compare(text, ours, theirs, inputs, other=None, **flags):
    """Compare two files of one text, which differ in their weights."""
    return run(save(text, **ours), compare=save(other or text, "other.onnx", **theirs), input=inputs, **flags)


@pytest.mark.parametrize("shape", [(), (3,), (1, 500), (40, 6), (2, 8, 5, 5)])
@pytest.mark.parametrize("scale", [1e-12, 1e-5, 1, 1e6])
def test_an_error_counts_against_the_scale_of_the_values(shape, scale):
    values = np.asarray(noise(*shape) * np.float32(scale))
    assert agree(values, np.asarray(values + noise(*shape, seed=1) * np.float32(3e-6 * scale)))
    assert not agree(values, np.asarray(-values))
    assert not agree(values, np.asarray(values * np.float32(1.01)))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("huge", [1e6, -1e9])
def test_huge_slices_hide_no_error_in_a_small_one(axis, huge):
    values = np.moveaxis(abs(noise(6, 9, 30)) + 0.1, 0, axis).copy()
    np.moveaxis(values, axis, 0)[:4] *= huge
    wrong = values.copy()
    np.moveaxis(wrong, axis, 0)[5, 3, 7] *= 1.02
    assert not agree(values, wrong)


def test_one_box_hides_no_error_in_its_score():
    assert not agree(f32([[320, 200, 640, 480, 0.9]]), f32([[320, 200, 640, 480, 0.905]]))


def test_a_single_row_holds_each_column_to_its_own_unit():
    assert not agree(f32([[5e5, 3e5, 4e5, 0.03]]), f32([[5e5, 3e5, 4e5, 0.0303]]))
    assert agree(f32([[0.5, 1, -1, 0]]), f32([[0.5, 1, -1, 3.3e-8]]))
    text, gains = "g (float[1,4] x) => (y) { y = Mul(x, gain) }", f32([1e3, 1e3, 1e3, 1e-4])
    assert errors(compare(text, {"gain": gains}, {"gain": gains * f32([1, 1, 1, 1.05])}, {"x": noise(1, 4)}))


@pytest.mark.parametrize(("gain", "passes"), [(1 + 1e-6, True), (1.01, False)])
def test_a_few_flipped_steps_of_an_integer_kernel(gain, passes):
    text = """g (uint8[256,64] x) => (y) <float s = {0.02}, uint8 z = {128}, float t = {0.1}> { a = DequantizeLinear(x, s, z)
        b = DequantizeLinear(w, scale) m = MatMul(a, b) q = QuantizeLinear(m, t, z) y = DequantizeLinear(q, t, z) }"""
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (256, 64), np.uint8), rng.integers(-127, 127, (64, 64), np.int8)
    report = compare(text, {"w": w, "scale": f32(0.004)}, {"w": w, "scale": f32(0.004 * gain)}, {"x": x})
    assert report["compare"]["outputs"][0]["max_abs_error"] > 0 and bool(errors(report)) != passes


def test_a_saturated_sigmoid_has_the_rounding_of_its_logits():
    logits = noise(200) * 8 - 15
    exact = f32(1 / (1 + np.exp(-logits.astype(float))))
    assert agree(exact, f32(1 / (1 + np.exp(-logits - 2e-4))))
    assert agree(exact, np.tanh(logits / 2) / 2 + 0.5)
    assert not agree(exact, f32(1 / (1 + np.exp(-logits * 1.01))))


@WAYS
def test_a_long_sum_in_another_order(way):
    text = "g (float[4,2048] x) => (y) { z = Gather<axis=1>(x, order) y = MatMul(z, w) }"
    w, order = noise(2048, 512) * 20, np.arange(2048)
    theirs = {"w": w[::-1].copy(), "order": order[::-1].copy()}
    given = text, {"w": w, "order": order}, theirs, {"x": noise(4, 2048) * 20}, text.replace("z", "turned")
    assert compare(*given, **way)["findings"] == []
    assert errors(compare(*given, maxerr=1e-4, **way))


MAGNIFIERS = {
    "log": "d = Sub(h, near) a = Abs(d) y = Log(a)",
    "cancellation": "y = Sub(h, near)",
    "floor": "d = Sub(h, near) f = Floor(d) y = Add(f, x)",
    "comparison": "g = Greater(h, near) y = Where(g, x, w)",
    "branch": """d = Sub(h, near) s = ReduceSum(x) c = Greater(s, s) y = If(c) <then_branch = a () => (float[64] t) { t = Neg(d) },
        else_branch = b () => (float[64] e) { m = Mul(x, w) k = Sub(m, near) e = Reciprocal(k) }>""",
}


@WAYS
@pytest.mark.parametrize("kind", MAGNIFIERS)
def test_a_magnified_last_bit_passes_and_a_fault_before_it_does_not(kind, way):
    text = f"g (float[64] x) => (float[64] y) {{ [fault] h = Mul(x, w) {MAGNIFIERS[kind]} }}"
    x, w = abs(noise(64)) + 1, abs(noise(64, seed=1)) + 1
    near = x * w * np.where(np.arange(64) % 8, 0.5, 1 + 2e-7 if kind in ("floor", "comparison") else 1 + 1e-5)
    near[4::8] *= 2.01
    ours = {"w": w, "near": f32(near)}
    rounded = compare(text, ours, ours | {"w": w * np.float32(1 + 4e-7)}, {"x": x}, **way)
    assert rounded["findings"] == [] and rounded["compare"]["outputs"][0]["max_abs_error"] > 0
    (finding,) = errors(compare(text, ours, ours | {"w": w * np.float32(1.01)}, {"x": x}, **way))
    assert way or finding["node"] == "fault"


@WAYS
def test_a_small_fault_is_no_rounding_if_it_is_magnified(way):
    text = "g (float[64] x) => (y) <float far = {1000}> { h = Add(x, shift) y = Sub(h, far) }"
    assert errors(compare(text, {"shift": f32(1000.03)}, {"shift": f32(1000)}, {"x": noise(64)}, **way))


def test_a_fault_after_magnified_rounding_is_blamed_and_not_the_rounding():
    text = "g (float[64] x) => (y) { h = Mul(x, w) d = Sub(h, x) [fault] y = Mul(d, gain) }"
    ours, theirs = {"w": f32(1.00001), "gain": f32(2)}, {"w": f32(1.0000102), "gain": f32(2.2)}
    assert errors(compare(text, ours, theirs, {"x": noise(64)}))[0]["node"] == "fault"


@pytest.mark.parametrize("last", ["Neg(g)", "MatMul(g, w)"])
def test_the_tail_of_a_fused_gelu(last):
    text = f"""g (float[1,16,64] x) => (float[1,16,64] y) <float three = {{3}}, float c = {{0.044715}}, float root = {{0.7978845834732056}},
        float one = {{1}}, float half = {{0.5}}> {{ h = Mul(x, half) p = Pow(x, three) q = Mul(p, c) s = Add(x, q)
        r = Mul(s, root) t = Tanh(r) u = Add(t, one) g = Mul(h, u) y = {last} }}"""
    x = noise(1, 16, 64) * np.where(np.arange(64) < 16, 0.2, 1) - np.where(np.arange(64) < 16, 4.9, 0)
    report = run(save(text, w=noise(64, 64)), compare="unoptimized", input={"x": f32(x)})
    assert report["findings"] == [] and report["compare"]["rounding"]


def test_a_fault_in_a_small_channel_is_blamed_once_it_is_felt():
    text = "g (float[16,8] x) => (y) { [fault] h = Mul(x, down) y = Mul(h, up) }"
    down = f32([1e-7, 1, 1, 1, 1, 1, 1, 1])
    ours, theirs = ({"down": down * f32([gain, 1, 1, 1, 1, 1, 1, 1]), "up": 1 / down} for gain in (1, 1.01))
    assert errors(compare(text, ours, theirs, {"x": noise(16, 8)}))[0]["node"] == "fault"


def test_an_exact_tie_is_not_decided_by_rounding():
    text = "g (float[3] x) => (y) <float t = {{0.3}}> {{ [fault] c = {}(x, t) y = Where(c, t, x) }}"
    other = save(text.format("GreaterOrEqual"), "other.onnx")
    assert failure(text.format("Greater"), compare=other, input="x:[0.1,0.3,0.5]")["node"] == "fault"


HALF = """g (float[8,64] x) => (float[8,64] y) {{ h = Cast<to={0}>(x) [fault] v = Cast<to={0}>(w) s = Cast<to={0}>(shift)
    m = MatMul(h, v) up = Add(m, s) down = Sub(up, s) t = Tanh(down) y = Cast<to=1>(t) }}"""


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize(
    ("gain", "shift", "passes"), [(1, 0, True), (1, 20, True), (1.01, 0, False), (1, 2000, False)]
)
def test_float16_inside_one_side(is_swapped, gain, shift, passes):
    w = noise(64, 64) / 8
    half = save(HALF.format(10), "half.onnx", w=w * np.float32(gain), shift=f32(shift))
    full = save(HALF.format(1), "full.onnx", w=w, shift=f32(shift))
    model, other = (full, half) if is_swapped else (half, full)
    found = errors(run(model, compare=other, input={"x": noise(8, 64, seed=1)}, opt_level="none"))
    assert bool(found) != passes
    assert gain == 1 or found[0]["node"] == "fault"


def test_a_channel_may_underflow_in_float16_but_not_a_whole_output():
    text = "g (float[8,4] x) => (float[8,4] y) {{ m = Mul(x, gain) h = Cast<to={}>(m) y = Cast<to=1>(h) }}"
    for gain, passes in ((f32([1, 1, 1, 1e-9]), True), (f32(1e-9), False)):
        found = compare(
            text.format(1),
            {"gain": gain},
            {"gain": gain},
            {"x": noise(8, 4)},
            text.format(10),
            opt_level="none",
        )
        assert bool(errors(found)) != passes


DETECTOR = """g (float[6,4] all, float[6] confidence) => (float[3,4] boxes, float[3] scores) <int64[1] k = {3}> {
    rounded = Add(confidence, error) scores, best = TopK(rounded, k) moved = Add(all, shift) boxes = Gather(moved, best) }"""
REVERSED = DETECTOR.replace("rounded = Add", "r = Add").replace(
    "scores, best = TopK(rounded, k)",
    """
    turned = Gather(r, back) scores, places = TopK(turned, k) best = Gather(back, places)""",
)


@WAYS
@pytest.mark.parametrize(
    ("second", "error", "shift", "passes"),
    [(0.8, 2e-7, 0, True), (0.8, 0, 0, True), (0.8, 2e-7, 1, False), (0.795, 0.01, 0, False)],
    ids=["near tie", "tie", "other boxes", "other order"],
)
@pytest.mark.parametrize("other", [DETECTOR, REVERSED], ids=["alike", "unlike"])
def test_tied_detections_come_in_either_order(way, other, second, error, shift, passes):
    inputs = {"all": abs(noise(6, 4)) * 100, "confidence": f32([0.8, second, 0.9, 0.1, 0.2, 0.3])}
    ours = {"error": f32([0, error, 0, 0, 0, 0]), "shift": f32([[shift], [0], [0], [0], [0], [0]])}
    theirs = {"error": -ours["error"], "shift": f32(0), "back": np.arange(6)[::-1].copy()}
    found = errors(compare(DETECTOR, ours, theirs, inputs, other, **way))
    assert bool(found) != passes, found


def test_the_checks_that_lar_adds_are_not_loosened_by_the_users_bounds():
    text = "g (float[n,4] x) => (float[n,4] y) {{ y = {}(x) }}"
    other = save(parse(text.format("Sin")), "other.onnx")
    report = run(text.format("Tanh"), check_all=True, compare=other, min_snr=10)
    reasons = {check["name"]: check["reason"] for check in report["checks"] if check["verdict"] == "passed"}
    assert "--min_snr 10" in reasons["compare"] and "within rounding" in reasons["compare_unoptimized"]
    named = run(text.format("Tanh"), check_all=True, compare="unoptimised")
    assert [check["name"] for check in named["checks"] if "compare" in check["name"]] == ["compare"]


def test_a_device_is_compared_with_the_cpu_unasked(webgpu):
    text = """g (float[2,256] x) => (float[2,256] y) { h = MatMul(x, w) c = Cast<to=10>(h) v = Cast<to=10>(w) m = MatMul(c, v)
        f = Cast<to=1>(m) r = RandomNormalLike(f) s = Add(f, r) y = Softmax(s) }"""
    report = run(save(text, w=noise(256, 256) / 16), check_all=True, device=webgpu)
    verdicts = {check["name"]: check["verdict"] for check in report["checks"]}
    assert verdicts["compare_cpu"] == verdicts["compare_unoptimized"] == "passed", report["findings"]
