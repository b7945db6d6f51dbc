"""Sound models of the kinds that products ship pass --check_all, and their broken twins do not."""

import numpy as np
import onnxruntime as ort
import pytest

from support import f32, run, save

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return f32(RANDOM.normal(size=shape))


def checked(text, **weights):
    """Return the report of a model, and the reason of each check that has failed or has a gap."""
    report = run(save(text, **weights), check_all=True)
    return report, {c["name"]: c["reason"] for c in report["checks"] if c["verdict"] in ("failed", "partial")}


def reason(report, name):
    return next(check["reason"] for check in report["checks"] if check["name"] == name)


def generated(report, name):
    return next(entry["values"] for entry in report["inputs"]["first_set"] if entry["name"] == name)


def test_floats_that_are_cast_to_indices_get_the_rows_of_the_table():
    text = "g (float[N,M] x) => (float[N,M,8] y) { i = Cast<to=6>(x) y = Gather(table, i) }"
    report, faults = checked(text, table=noise(43, 8))
    assert not faults and "{1,16}, from 0 to 42" in generated(report, "x")


def test_floats_that_are_cast_to_a_one_hot_code_get_bytes():
    text = """g (float[N,64] x) => (float[N,64,3] y) <int64 depth = {257}, float[2] ends = {0, 1}> {
        i = Cast<to=7>(x) h = OneHot(i, depth, ends) y = MatMul(h, w) }"""
    report, faults = checked(text, w=noise(257, 3))
    assert not faults and "bytes of a text" in generated(report, "x")


ATTENTION = """g (float[batch,seq,4] x, bool[batch,seq] {mask}) => (float[batch,seq,4] y)
    <int64[1] one = {{1}}> {{ t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) m = Unsqueeze({mask}, one)
    h = Where(m, {sides}) p = Softmax(h) y = MatMul(p, x) }}"""


@pytest.mark.parametrize(
    ("mask", "sides", "is_sound"),
    [
        ("src_key_padding_mask", "hidden, s", True),
        ("src_mask", "hidden, s", True),
        ("padding_mask", "hidden, s", True),
        ("padding_mask", "s, hidden", True),
        ("padding_mask", "s, s", False),
        ("attention_mask", "hidden, s", False),
    ],
)
def test_a_mask_has_the_sense_that_the_model_gives_it(mask, sides, is_sound):
    _, faults = checked(ATTENTION.format(mask=mask, sides=sides), hidden=f32(-np.inf))
    assert not faults if is_sound else "check_batch" in faults


def test_a_mask_of_actions_marks_no_padding_and_a_random_output_is_a_fact():
    text = """g (float[batch,4] obs, float[batch,4] action_masks) => (float[batch,4] y, int32[batch,1] action) {
        h = MatMul(obs, w) y = Mul(h, action_masks) action = Multinomial(y) }"""
    report, faults = checked(text, w=noise(4, 4))
    assert not faults and "a random operator draws action" in reason(report, "check_batch")


@pytest.mark.parametrize(("lengths", "has_gap"), [("lengths", False), ('""', True)])
def test_the_padding_that_lengths_mark_is_tried(lengths, has_gap):
    text = f"""g (float[batch,time,4] x, int32[batch] lengths) => (float[batch,1,3] y) {{
        t = Transpose<perm=[1,0,2]>(x) steps, last = GRU<hidden_size=3>(t, w, r, "", {lengths})
        y = Transpose<perm=[1,0,2]>(last) }}"""
    report, faults = checked(text, w=noise(1, 9, 4), r=noise(1, 9, 3))
    assert list(faults) == ["check_batch"] * has_gap
    assert ("it changes y" if has_gap else "padded or not") in reason(report, "check_batch")


def test_a_loss_has_no_items_to_check(cli):
    model = save("g (float[batch,4] x) => (float loss) { loss = ReduceMean<keepdims=0>(x) }")
    assert cli(model, "--check_batch").code == 0


def test_a_window_at_the_end_needs_room():
    text = """g (float[batch,n] x) => (float[batch,5] y) <int64[5] back = {1, 2, 3, 4, 11}> {
        size = Shape<start=1>(x) places = Sub(size, back) y = Gather<axis=1>(x, places) }"""
    report, faults = checked(text)
    assert not faults and "n: 6 or more" in reason(report, "check_dims")


def test_a_scan_is_not_given_sizes_that_leave_it_no_steps(cli):
    text = """g (float[batch,time,2] x) => (float[batch,?,2] y) <int64[1] start = {3}, int64[1] end = {99999},
        int64[1] one = {1}> { rest = Slice(x, start, end, one)
        y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
            body = step (float[?,2] a) => (float[?,2] b) { b = Tanh(a) }>(rest) }"""
    report, faults = checked(text)
    assert not faults and "time: 4 or more" in reason(report, "check_dims")


def test_a_quantiser_that_the_engine_moves_up_and_a_softmax_by_table():
    text = """g (float[8,17,17] x) => (float[17,8,17] y) <float s = {0.004}, float t = {0.0005}, uint8 z = {0}> {
        a = Tanh(x) b = Transpose<perm=[1,0,2]>(a) q = QuantizeLinear(b, s, z) d = DequantizeLinear(q, s, z)
        p = Softmax(d) r = QuantizeLinear(p, t, z) y = DequantizeLinear(r, t, z) }"""
    assert not checked(text)[1]


def test_signed_codes_that_the_engine_makes_unsigned():
    text = """g (float[1,4,8,8] x) => (float[1,4,1,1] y) <float s = {0.01}, int8 z = {-128}, int8 o = {0}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) k = DequantizeLinear(w, s, o) c = Conv(d, k)
        r = QuantizeLinear(c, s, z) e = DequantizeLinear(r, s, z) m = ReduceMax<axes=[2,3]>(e)
        n = QuantizeLinear(m, s, z) y = DequantizeLinear(n, s, z) }"""
    assert not checked(text, opset=17, w=RANDOM.integers(0, 50, (4, 4, 1, 1), np.int8))[1]


@pytest.mark.parametrize("first", ["ai.onnx.ml.Imputer", "Identity"])
def test_missing_values_in_given_data(first):
    filled = "<imputed_value_floats=[0.5], replaced_value_float=nan>" if "Imputer" in first else ""
    text = f"g (float[N,4] x) => (float[N,3] y) {{ full = {first}{filled}(x) y = MatMul(full, w) }}"
    model = save(text, domains=("ai.onnx.ml",), w=noise(4, 3))
    report = run(model, check_all=True, input={"x": f32([[1, np.nan, 2, 3]])})
    verdicts = {check["name"]: check["verdict"] for check in report["checks"]}
    assert verdicts["range"] == ("passed" if filled else "failed")
    assert verdicts["check_batch"] == "passed" or not filled


def test_a_float16_transpose_that_a_product_shares():
    text = """g (float16[2,3,4] x) => (float16[3,2,4] y, int64[3] size) {
        a = Tanh(x) t = Transpose<perm=[1,0,2]>(a) size = Shape(t) m = MatMul(t, w) y = Tanh(m) }"""
    model = save(text, w=noise(4, 4).astype(np.float16))
    ort.InferenceSession(str(model))
    assert all(check["verdict"] != "failed" for check in run(model, check_all=True)["checks"])


def test_the_lack_of_evidence_is_explained_once(cli):
    model = save("g (float[batch,4] x) => (float[batch,4] y) { y = Sub(x, x) }")
    assert cli(model, "--check_all").err.count("Give real data") == 1


def test_a_mask_of_what_to_paint_leaves_some_of_the_picture():
    text = """g (float[batch,3,8,8] image, float[batch,1,8,8] mask) => (float[batch,3,6,6] y) <float one = {1}> {
        kept = Sub(one, mask) seen = Mul(image, kept) y = Conv(seen, w) }"""
    assert not checked(text, w=noise(3, 3, 3, 3))[1]


def test_a_speed_is_the_usual_one_and_an_stft_of_rank_2_is_a_fact():
    text = """g (float[1,64] x, float[1] speed) => (float[1,7,9,2] y) <int64 step = {8}, int64 frame = {16}> {
        scaled = Div(x, speed) y = STFT(scaled, step, "", frame) }"""
    report, _ = checked(text)
    assert not report["findings"] and "STFT of rank 2" in reason(report, "checker")
    assert "all 1" in generated(report, "speed")


def test_a_model_without_floats_has_no_range():
    report, faults = checked("g (int64[N,8] x) => (int64[N,8] y) { y = Neg(x) }")
    assert not faults and reason(report, "range") == "the model has no floats"
