"""--check_batch, on graphs that mix their items in known ways, and on those that only seem to."""

import numpy as np
import onnx
import pytest

from support import failure, run, save, unoptimized_session, warnings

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
def test_a_fixed_batch_has_to_be_named(cli, case):
    path = model(ROWS.replace("batch", "3"), MIXING[case][1])
    cli(path, "--check_batch").refused("--batch_size")
    assert failure(path, check_batch=True, batch_size=3)["node"] == "here"
    assert (
        run(model(ROWS.replace("batch", "3"), SOUND["rows"][1]), check_batch=True, batch_size=3)["findings"]
        == []
    )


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
    cli(frozen, "--check_batch").refused("more than one item")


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


def test_a_random_operator_is_said_to_be_one():
    finding = failure(model(ROWS, "[here] n = RandomNormalLike(x) y = Add(x, n)"), check_batch=True)
    assert finding["node"] == "here" and "random" in finding["details"][-1]


def test_sequences_and_two_sizes_under_one_name(cli):
    text = "g (seq(float[batch,2]) parts) => (float[?,2] y) { y = ConcatFromSequence<axis=0>(parts) }"
    cli(save(text), "--check_batch").refused("nothing that it can check")
    assert cli("model.onnx", "--check_dims").code == 0
    text = "g (float[batch,n] a, float[batch,n] b) => (float[batch,?] y) { y = Concat<axis=1>(a, b) }"
    assert run(save(text), check_batch=True, input="a:[[1,2]];b:[[3,4,5]]")["findings"] == []


def test_a_gate_on_the_scores_does_not_excuse_a_leak_into_the_cache():
    source = """g (float[batch,4] x) => (float[batch,4] logits, float[batch,4] present_key) <int64[1] first = {0}> {
        logits = Tanh(x)  [leak] mean = ReduceMean(x, first)  present_key = Add(x, mean) }"""
    assert failure(source, check_batch=True, min_agreement=99)["node"] == "leak"
