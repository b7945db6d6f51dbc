"""--check_batch, on graphs that mix their items in known ways, and on those that only seem to."""

import re

import numpy as np
import onnx
import pytest

from support import f32, failure, run, save, unoptimized_session, warnings

ROWS = "g (float[batch,4] x) => (float[batch,4] y)"
TOKENS = "g (float[batch,seq,4] x, int64[batch,seq] mask) => (float[batch,?,?] y)"
KEEP = "m = Cast<to=1>(mask) keep = Unsqueeze(m, last)"
RNG = np.random.default_rng(0)
CONSTANTS = {
    "zero": np.array([0]), "one": np.array([1]), "last": np.array([2]), "start": np.int64(0), "step": np.int64(1),
    "low": np.float32(-1e9), "unit": np.float32(1), "w": RNG.normal(size=(4, 4)).astype("f"),
    "heads": np.array([0, 0, 2, 2]), "flat": np.array([-1, 4]),
}  # fmt: skip
ATTENTION = "t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) {} p = Softmax(z) y = MatMul(p, x)"
MASKED = "m = Cast<to=1>(mask) u = Unsqueeze(m, one) i = Sub(unit, u) b = Mul(i, low) z = Add(s, b)"


def model(head, body):
    return save(f"{head} {{ {body} }}", **{name: value for name, value in CONSTANTS.items() if name in body})


MIXING = {
    "a mean over all": (ROWS, "a = Mul(x, x) [here] c = ReduceMean(a) y = Sub(a, c)", "neighbours"),
    "a softmax over the batch": (ROWS, "a = MatMul(x, w) [here] b = Softmax<axis=0>(a) y = Relu(b)", "size"),
    "a sum over the batch": (ROWS, "[here] c = ReduceSum(x, zero) y = Div(x, c)", "size"),
    "the first item for all": (ROWS, "[here] c = Slice(x, zero, one, zero) y = Add(x, c)", "neighbours"),
    "one scale": (ROWS, "[here] q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "neighbours"),
    "positions along the batch": (
        ROWS, "n = Shape<end=1>(x) k = Squeeze(n) r = Range(start, k, step) f = Cast<to=1>(r) p = Unsqueeze(f, one) a = Relu(x) [here] y = Add(a, p)", "place",
    ),
    "a running sum": (ROWS, "a = Tanh(x) [here] y = CumSum(a, start)", "place"),
    "a mean over the padding": (TOKENS, f"{KEEP} a = Mul(x, keep) [here] y = ReduceMean(a, one)", "padding"),
    "a mask that is never applied": (TOKENS, ATTENTION.format("z = Identity(s)").replace("p = Soft", "[here] p = Soft"), "padding"),
    "the last token": (TOKENS, "n = Neg(one) a = Relu(x) [here] y = Gather<axis=1>(a, n)", "padding"),
}  # fmt: skip


@pytest.mark.parametrize("case", MIXING)
def test_the_first_node_that_mixes_is_named(case):
    head, body, cause = MIXING[case]
    finding = failure(model(head, body), check_batch=True)
    assert (finding["node"], finding["cause"], finding["output"]) == ("here", cause, "y")


SOUND = {
    "rows": (ROWS, "a = MatMul(x, w) y = Softmax(a)"),
    "masked attention": (TOKENS, ATTENTION.format(MASKED)),
    "a masked mean": (TOKENS, f"{KEEP} a = Mul(x, keep) s = ReduceSum(a, one) n = ReduceSum(keep, one) y = Div(s, n)"),
    "a statistic that no output uses": (ROWS, "c = ReduceMax(x) z = Sub(c, c) y = Add(x, z)"),
    "the batch in the middle": ("g (float[seq,batch,4] x) => (float[seq,batch,4] y)", "y = CumSum(x, start)"),
    "an output with the batch merged in": ("g (float[batch,seq,4] x) => (float[?,4] y)", "t = Transpose<perm=[1,0,2]>(x) y = Reshape(t, flat)"),
}  # fmt: skip


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_model_passes(case):
    report = run(model(*SOUND[case]), check_batch=True)
    assert (report["findings"], report["check_batch"]["passed"]) == ([], True)
    assert ("padding" in report["check_batch"]["effects"]) == (SOUND[case][0] == TOKENS)


def test_other_layouts_before_the_fault_are_not_blamed():
    body = """h = Reshape(x, heads) t = Transpose<perm=[1,2,0,3]>(h) f = Reshape(t, flat) g = Tanh(f)
        [here] c = ReduceMean(g) y = Sub(x, c)"""
    body = body.replace("f = Reshape(t, flat)", "f = Flatten<axis=3>(t)")
    assert (
        failure(model("g (float[batch,seq,4] x) => (float[batch,seq,4] y)", body), check_batch=True)["node"]
        == "here"
    )


def test_a_harmless_statistic_before_the_fault_is_not_blamed():
    body = "k = ReduceMax(x) z = Sub(k, k) a = Add(x, z) [here] c = ReduceMean(a) y = Sub(a, c)"
    assert failure(model(ROWS, body), check_batch=True)["node"] == "here"


def test_the_effect_is_what_plain_runs_give():
    path, x = model(ROWS, MIXING["a mean over all"][1]), RNG.normal(size=(3, 4)).astype("f")
    session = unoptimized_session(onnx.load(path))
    alone, among = (session.run(None, {"x": rows})[0][0] for rows in (x[:1], x))
    finding = failure(path, check_batch=True, input={"x": x})
    assert finding["max_abs_error"] == pytest.approx(np.abs(alone - among).max())


def test_a_mean_over_large_pictures_shows():
    """Random pictures have the same mean to four digits."""
    text = "g (float[batch,3,512,512] x) => (float[batch,3,512,512] y) { [here] c = ReduceMean(x) y = Sub(x, c) }"
    assert failure(save(text), check_batch=True, maxerr=0.01)["node"] == "here"


def test_the_item_with_the_extremes_does_not_hide_the_others():
    x = np.array([[-9, 9, 0, 1], [0.11, 0.23, 0.37, 0.41]], "f")
    assert failure(model(*MIXING["one scale"][:2]), check_batch=True, input={"x": x})["batch_item"] == 1


def test_given_copies_of_one_item_get_other_neighbours():
    x = np.tile(noise(1, 4), (2, 1))
    assert failure(model(*MIXING["a mean over all"][:2]), check_batch=True, input={"x": x})["node"] == "here"


def test_single_items_of_a_feed_get_neighbours():
    np.save("x.npy", RNG.normal(size=(4, 4)).astype("f"))
    assert failure(model(*MIXING["a mean over all"][:2]), check_batch=True, feed="x:x.npy")["node"] == "here"
    coverage = run(model(*SOUND["rows"]), check_batch=True, feed="x:x.npy")["check_batch"]["coverage"]
    assert (coverage["complete"], coverage["items_checked"]) == (True, 4)


@pytest.mark.parametrize("mask", [[[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], [[0, 0, 1, 1, 1], [0, 1, 1, 1, 1]]])
def test_given_padding_on_either_side(mask):
    given = {"x": RNG.normal(size=(2, 5, 4)).astype("f"), "mask": np.array(mask)}
    assert run(model(*SOUND["masked attention"]), check_batch=True, input=given)["findings"] == []
    assert (
        failure(model(*MIXING["a mask that is never applied"][:2]), check_batch=True, input=given)["node"]
        == "here"
    )


def test_a_fixed_length_has_other_values_put_under_the_mask():
    head = TOKENS.replace("seq", "6")
    assert run(model(head, SOUND["masked attention"][1]), check_batch=True)["findings"] == []
    assert (
        failure(model(head, MIXING["a mask that is never applied"][1]), check_batch=True)["cause"]
        == "padding"
    )


def test_a_mask_that_marks_the_padding():
    head, body = (
        TOKENS.replace("mask", "padding_mask"),
        ATTENTION.format("m = Cast<to=1>(padding_mask) u = Unsqueeze(m, one) b = Mul(u, low) z = Add(s, b)"),
    )
    report = run(model(head, body), check_batch=True)
    assert (report["findings"], list(report["check_batch"]["effects"])) == ([], ["neighbours", "padding"])


@pytest.mark.parametrize("case", ["a mean over all", "a running sum"])
def test_a_fixed_batch_has_its_neighbours_and_places_changed(case):
    assert failure(model(ROWS.replace("batch", "3"), MIXING[case][1]), check_batch=True)["node"] == "here"
    assert verdict(model(ROWS.replace("batch", "3"), SOUND["rows"][1])) == "passed"


def verdict(path, **flags):
    report = run(path, check_batch=True, **flags)
    (result,) = (result for result in report["results"] if result["name"] == "check_batch")
    assert report["exit_code"] == (result["verdict"] == "failed")
    return result["verdict"]


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


LSTM = "[here] y = LSTM<hidden_size=4>(x, gates, gates)"
SCAN = """s, y = Scan<num_scan_inputs=1, body = b (float[4] h, float[4] v) => (float[4] n, float[4] o) {
    t = Add(h, v) n = Tanh(t) o = Identity(n) }>(first, x)"""
OVER_ROWS = "t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)"
FILTER = "t = Transpose(x) u = Unsqueeze(t, zero) c = Conv<pads=[1,1]>(u, k) y = Transpose<perm=[2,1,0]>(c)"
AXES = {
    "time before a batch": ("T,B,4", LSTM, "passed"),
    "the same without names": ("?,?,4", LSTM, "passed"),
    "time before a batch of 1": ("?,1,4", LSTM, "not_applicable"),
    "a fixed time": ("5,1,4", LSTM, "not_applicable"),
    "a batch that is taken for the time": ("batch,?,4", LSTM, "failed"),
    "a time that is taken for the batch": ("N,seq,4", LSTM, "failed"),
    "a leak along the second axis": ("?,?,4", "m = ReduceMean(x, one) d = Sub(x, m) y = LSTM<hidden_size=4>(d, gates, gates)", "failed"),
    "a Scan": ("?,4", SCAN, "not_applicable"),
    "attention": ("?,4", OVER_ROWS, "not_applicable"),
    "attention over a named batch": ("batch,4", OVER_ROWS, "failed"),
    "a filter": ("?,4", FILTER, "not_applicable"),
    "a filter over items that a Reshape has joined": (
        "?,4,5", "u = Reshape(x, joined) c = Conv<pads=[1,1]>(u, k) s = Shape(x) y = Reshape(c, s)", "failed",
    ),
    "a mean over frames": ("num_frames,4", MIXING["a mean over all"][1], "not_applicable"),
    "a mean over an axis without a name": ("?,4", MIXING["a mean over all"][1], "failed"),
    "a batch of 1": ("1,4", "y = Relu(x)", "not_applicable"),
    "a table along a fixed axis": ("4,4", "y = Add(x, w)", "not_applicable"),
    "a softmax over a fixed batch": ("4,4", "a = MatMul(x, w) y = Softmax<axis=0>(a)", "failed"),
    "a random operator": ("batch,4", "n = RandomNormalLike(x) y = Add(x, n)", "not_applicable"),
    "nothing but NaN": ("batch,4", "n = Sub(x, x) y = Div(n, n)", "failed"),
}  # fmt: skip


@pytest.mark.parametrize("case", AXES)
def test_the_graph_and_the_names_say_which_axis_is_the_batch(case):
    shape, body, expected = AXES[case]
    weights = CONSTANTS | {
        "gates": noise(1, 16, 4),
        "first": noise(4),
        "k": noise(4, 4, 3),
        "joined": np.array([1, 4, -1]),
    }
    used = {name: value for name, value in weights.items() if re.search(rf"[( ]{name}[,)]", body)}
    assert verdict(save(f"g (float[{shape}] x) => (float[] y) {{ {body} }}", **used)) == expected


@pytest.mark.parametrize(("state", "expected"), [("Relu(h)", "passed"), ("Softmax<axis=1>(h)", "failed")])
def test_a_state_has_the_batch_along_its_second_axis(state, expected):
    text = f"""g (float[?,4] x, float[2,?,4] h) => (float[2,?,4] y) {{ s = {state} y = Add(x, s) }}"""
    assert verdict(save(text)) == expected


def test_queries_and_documents_are_no_one_batch():
    text = """g (float[q,4] x, float[d,4] docs) => (float[q,4] y) {
        t = Transpose(docs) s = MatMul(x, t) p = Sigmoid(s) y = MatMul(p, docs) }"""
    assert verdict(save(text)) == "passed"


@pytest.mark.parametrize(
    ("last", "node"), [("y = Identity(d)", None), ("[here] y = Softmax<axis=0>(d)", "here")]
)
def test_amplified_rounding_is_no_fault_and_hides_none(last, node):
    """The first factor stands for a kernel that rounds otherwise in a batch, and a difference then cancels."""
    text = f"""{ROWS} {{ n = Shape<end=1>(x) f = Cast<to=1>(n) e = Mul(f, tiny) k = Add(e, unit) a = Mul(x, k)
        b = Mul(x, nearly) c = Sub(a, b) d = Mul(c, gain) {last} }}"""
    path = save(text, tiny=f32(2e-7), unit=f32(1), nearly=f32(0.9999), gain=f32(1e4))
    assert [finding["node"] for finding in run(path, check_batch=True)["findings"]] == (
        [node] if node else []
    )
    assert verdict(path, maxerr=1e-4) == "failed"


def test_a_faint_leak_that_is_amplified_is_no_rounding():
    text = ROWS + "{ m = ReduceMean(x) e = Mul(m, tiny) a = Add(x, e) d = Sub(a, x) y = Mul(d, gain) }"
    assert verdict(save(text, tiny=f32(1e-5), gain=f32(1e5))) == "failed"


@pytest.mark.parametrize(("last", "expected"), [("Relu(d)", "passed"), ("Softmax<axis=0>(d)", "failed")])
def test_a_shared_scale_is_a_fact_under_check_all_and_hides_no_leak(last, expected):
    body = f"q, s, z = DynamicQuantizeLinear(x) d = DequantizeLinear(q, s, z) [here] y = {last}"
    report = run(model(ROWS, body), check_all=True)
    (finding,) = (finding for finding in report["findings"] if finding["check"] == "check_batch")
    assert {check["name"]: check["verdict"] for check in report["checks"]}["check_batch"] == expected
    assert finding["op_type"] == ("Softmax" if expected == "failed" else "DynamicQuantizeLinear")


@pytest.mark.parametrize(("level", "expected"), [("Identity(unit)", "passed"), ("ReduceMean(x)", "failed")])
def test_a_list_of_objects_has_no_axis_for_the_items(level, expected):
    """Each row has its item's number, its place in the item and its score."""
    text = f"""g (float[batch,9] x) => (float[?,3] y) {{ l = {level} d = Sub(x, l) over = Greater(d, bound)
        found = NonZero(over) at = Transpose(found) s = GatherND(d, at) c = Unsqueeze(s, one)
        f = Cast<to=1>(at) y = Concat<axis=1>(f, c) }}"""
    path = save(text, unit=f32(0.5), bound=f32(0), one=np.array([1]))
    assert verdict(path, input={"x": noise(3, 9) + 1}) == expected


@pytest.mark.parametrize(("last", "expected"), [("Relu(s)", "passed"), ("Softmax(s)", "failed")])
def test_items_that_are_padded_to_the_longest(last, expected):
    text = f"""g (float[batch,9] x) => (float[batch,?] y) {{ m = ReduceMax(x) n = Cast<to=7>(m) e = Reshape(n, one)
        s = Slice(x, zero, e, one) y = {last} }}"""
    x = np.linspace(1, 2, 9, dtype="f") * f32([[2], [4], [3]])
    assert verdict(save(text, one=np.array([1]), zero=np.array([0])), input={"x": x}) == expected


DECODER = """g (float[batch,seq,4] x, int64[batch,total] attention_mask, float[batch,1,past,4] past_key)
    => (float[batch,seq,4] logits, float[batch,1,total,4] present_key) {
    h = Unsqueeze(x, one) present_key = Concat<axis=2>(past_key, h) k = Squeeze(present_key, one)
    t = Transpose<perm=[0,2,1]>(k) s = MatMul(x, t) shape = Shape(s) p = Shape<start=2, end=3>(past_key) n = Squeeze(p)
    all = Expand(unit, shape) causal = Trilu<upper=0>(all, n) m = Cast<to=1>(attention_mask) u = Unsqueeze(m, one)
    later = Trilu(all, n) earlier = Sub(all, later) %s
    i = Sub(unit, kept) b = Mul(i, low) z = Add(s, b) [here] a = Softmax(z) logits = MatMul(a, k) }"""
ONLY_NEW = "f = Cast<to=1>(n) some = Min(f, unit) v = Max(u, some) kept = Mul(causal, v)"


@pytest.mark.parametrize(
    ("kept", "expected"),
    [("kept = Mul(causal, u)", "passed"), ("kept = Identity(causal)", "failed"), (ONLY_NEW, "failed")],
    ids=["sound", "never masked", "masked only without a past"],
)
def test_a_decoder_has_to_mask_the_padding_before_its_tokens(kept, expected):
    constants = {name: CONSTANTS[name] for name in ("one", "unit", "low")}
    assert verdict(save(DECODER % kept, **constants)) == expected


def test_a_causal_model_without_a_cache_has_to_mask_it_too():
    causal = "d = Shape(s) all = Expand(unit, d) c = Trilu<upper=0>(all) j = Sub(unit, c) e = Mul(j, low)"
    assert verdict(model(TOKENS, ATTENTION.format(f"{causal} z = Add(s, e)"))) == "failed"
    masked = MASKED.replace("z = Add(s, b)", f"{causal} both = Add(b, e) z = Add(s, both)")
    assert verdict(model(TOKENS, ATTENTION.format(masked))) == "passed"


def test_the_agreement_is_that_of_the_task():
    path = model(ROWS, "c = ReduceMean(x, zero) [here] d = Sub(x, c) y = Softmax(d)")
    report = run(path, check_batch=True, min_agreement=99, input={"x": noise(8, 4) + f32([0, 0, 0, 9])})
    assert (report["exit_code"], report["check_batch"]["task"]["name"]) == (1, "classification")
    assert verdict(model(*SOUND["rows"]), min_agreement=99) == "passed"


@pytest.mark.parametrize("name", ["lengths", "seqlens_k"])
def test_what_it_cannot_check_is_a_gap(cli, name):
    text = """g (float[batch,seq] x, int64[batch] lengths) => (float[batch,seq] y, float loss) {
        y = Relu(x) loss = ReduceMean<keepdims=0>(x) }"""
    report = run(save(text.replace("lengths", name)), check_batch=True)
    assert [
        word in warning["message"] for word, warning in zip(("loss", name), warnings(report), strict=True)
    ] == [True] * 2
    assert "passed in part" in cli("model.onnx", "--check_batch").out
    frozen = save(ROWS + "{ y = Reshape(x, c) }", c=np.array([1, 4]))
    assert "more than one item" in failure(frozen, check_batch=True)["message"]


def test_gates_bound_the_effect():
    path = model(*MIXING["one scale"][:2])
    assert [run(path, check_batch=True, min_snr=snr)["exit_code"] for snr in (20, 80)] == [0, 1]


def test_the_snr_that_is_shown_leaves_masks_out_as_the_gate_does():
    body = "q, s, z = DynamicQuantizeLinear(x) d = DequantizeLinear(q, s, z) m = Cast<to=1>(x) n = Sub(m, m)"
    body += " b = Add(n, low) y = Concat<axis=1>(d, b)"
    path = model("g (float[batch,4] x) => (float[batch,8] y)", body)
    report = run(path, check_batch=True, min_snr=20)
    assert report["exit_code"] == 0 and 20 < report["check_batch"]["effects"]["neighbours"]["snr_db"] < 80
    finding = failure(path, check_batch=True, min_snr=80)
    assert finding["snr_db"] < 80 and f"an SNR of {finding['snr_db']:.1f} dB" in "".join(finding["details"])


def test_a_random_output_does_not_excuse_the_others():
    body = f"n = RandomNormalLike(x) {MIXING['a mean over all'][1]}"
    assert (
        failure(model(ROWS.replace(" y)", " y, float[batch,4] n)"), body), check_batch=True)["node"] == "here"
    )


def test_sequences_and_two_sizes_under_one_name(cli):
    text = "g (seq(float[batch,2]) parts) => (float[?,2] y) { y = ConcatFromSequence<axis=0>(parts) }"
    assert verdict(save(text)) == "not_applicable"
    assert cli("model.onnx", "--check_dims").code == 0
    text = "g (float[batch,n] a, float[batch,n] b) => (float[batch,?] y) { y = Concat<axis=1>(a, b) }"
    assert run(save(text), check_batch=True, input="a:[[1,2]];b:[[3,4,5]]")["findings"] == []


def test_a_gate_on_the_scores_does_not_excuse_a_leak_into_the_cache():
    source = """g (float[batch,4] x) => (float[batch,4] logits, float[batch,4] present_key) <int64[1] first = {0}> {
        logits = Tanh(x)  [leak] mean = ReduceMean(x, first)  present_key = Add(x, mean) }"""
    assert failure(source, check_batch=True, min_agreement=99)["node"] == "leak"


@pytest.mark.parametrize("items", ["batch", 2])
@pytest.mark.parametrize(("axis", "expected"), [(1, "passed"), (0, "failed")])
def test_an_output_that_is_a_shape_belongs_to_no_item(items, axis, expected):
    text = f"g (float[{items},4] x) => (float[{items},4] y, int64[2] s) {{ y = Softmax<axis={axis}>(x) s = Shape(y) }}"
    assert verdict(save(text)) == expected


LAYERS = """g (float[{0},4] x, float[2,{0},4] state) => (float[{0},4] y, float[2,{0},4] next) <int64[2] parts = {{1, 1}}> {{
    first, second = Split(state, parts) a = Add(first, x) b = Mul(second, a) next = Concat<axis=0>(a, b)
    last = Reshape(b, rows) y = Softmax<axis={1}>(last) }}"""


@pytest.mark.parametrize(
    ("items", "axis", "expected"),
    [(1, 1, "not_applicable"), (2, 1, "passed"), (3, 1, "passed"), (2, 0, "failed"), (3, 0, "failed")],
)
def test_the_layers_of_a_fixed_state_are_no_items(items, axis, expected):
    assert verdict(save(LAYERS.format(items, axis), rows=np.array([-1, 4]))) == expected


def test_a_fixed_state_may_have_its_items_first():
    text = "g (float[2,1,4] x, float[2,2,4] state) => (float[2,2,4] y) { s = Softmax<axis=1>(state) y = Add(x, s) }"
    assert verdict(save(text)) == "passed"


@pytest.mark.parametrize("items", [1, 5])
def test_a_fixed_state_freezes_a_free_batch_and_the_weights_do_not(items):
    text = f"""g (float[3,batch,4] x, float[1,{items},4] h0) => (float[3,1,batch,4] y) {{
        [here] y = GRU<hidden_size=4>(x, w, w, , , h0) }}"""
    finding = failure(save(text, w=noise(1, 12, 4)), check_dims=True)
    assert (finding["node"], finding["frozen_size"], finding["constant"]) == ("here", items, None)
