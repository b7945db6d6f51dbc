"""The further generated inputs of a comparison, and what the range check says it has not exercised."""

from itertools import cycle, product

import numpy as np
import onnx
import pytest

import lar

from support import errors, f32, failure, run, save

MASKED = "g (float[batch,seq] x, int64[batch,seq] attention_mask) => (float[batch,seq] y) { m = Cast<to=1>(attention_mask) y = %s }"
BRANCHES = """g (float[2] x, %s) => (float[2] y) <int64 rate = {16000}, float half = {0.05}> { c = %s
    y = If(c) <then_branch = a () => (float[2] t) { t = Tanh(x) }, else_branch = b () => (float[2] e) { e = %s(x) }> }"""
DECODER = """g (int64[batch,seq] position_ids, float[batch,1,past,1] past_key) => (float[] y) <int64[2] axes = {1,3}, float one = {1}> {
    numbers = Cast<to=1>(position_ids)  new = Unsqueeze(%s, axes)  y = Concat<axis=2>(past_key, new) }"""


def pair(template, right, wrong):
    return save(template % right), save(template % wrong, "other.onnx")


def covered(report):
    return [(entry["purpose"], entry["compared"]) for entry in report["compare"]["input_variants"]]


FAULTS = {
    "signed values": ("g (float[8] x) => (float[8] y) { y = %s(x) }", "Relu", "Abs"),
    "free dimensions above 1": ("g (float[n,m,4] x) => (float[] y) { y = Transpose<perm=[%s,2]>(x) }", "0,1", "1,0"),
    "a mask with padding": (MASKED, "Mul(x, m)", "Identity(x)"),
    "the branch for go=false": (BRANCHES % ("bool go", "Identity(go)", "%s"), "Sin", "Cos"),
    "the branch for sr=16001": (BRANCHES % ("int64 sr", "Equal(sr, rate)", "%s"), "Sin", "Cos"),
    "the branch for p=0.05": (BRANCHES % ("float p", "Less(half, p)", "%s"), "Sin", "Cos"),
    "a first step": (DECODER.replace("  new", " n = %s  new").replace("(%s,", "(n,"), "Identity(numbers)", "Max(numbers, one)"),
}  # fmt: skip


@pytest.mark.parametrize(
    ("purpose", "flags"),
    [*product(FAULTS, [{}]), *zip(FAULTS, cycle([{"outputs_only": True}, {"lite_reference": True}]))],
)
def test_a_difference_that_the_first_set_hides_is_found(fed, purpose, flags):
    model, other = pair(*FAULTS[purpose])
    if "lite_reference" in flags:
        lar.run(other, model_dump=(other := "other.ort"), iter=1)
        flags = {}
    assert run(model, compare=other, input=dict(fed(model)), **flags)["exit_code"] == 0
    report = run(model, compare=other, **flags)
    assert errors(report)[0]["input_variant"].startswith(purpose)
    assert (report["exit_code"], report["compare"]["passed"]) == (1, False)
    assert run(model, compare=model, **flags)["exit_code"] == 0


def test_gates_hold_over_them_too():
    model, other = pair(*FAULTS["signed values"])
    assert failure(model, compare=other, min_snr=40)["worst_items"][0]["source"].endswith("signed values")


def test_the_reproduction_holds_the_inputs_that_failed(cli):
    model, other = pair(*FAULTS["signed values"])
    assert cli(model, "--compare", other, "--repro", "case").code == 1
    assert onnx.numpy_helper.to_array(onnx.load_tensor("case/test_data_set_0/input_0.pb")).min() < 0


def test_it_says_what_it_covered(cli):
    result = cli(save(MASKED % "Mul(x, m)"), "--compare", "unoptimized")
    assert (
        "also compared with signed values, free dimensions above 1, the least sizes, a mask with padding"
        in result.out
    )


def test_what_the_user_has_set_does_not_vary():
    model, other = pair(MASKED, "Mul(x, m)", "Abs(x)")
    report = run(model, compare=other, input_range="x:0,1;attention_mask:1,1", dim="batch=1,seq=3")
    assert (report["exit_code"], covered(report)) == (0, [])
    assert covered(run(model, compare=other, input={"x": f32([[1, 2]])})) == []


def test_inputs_that_a_plugin_changes_do_not_vary():
    class Positive:
        @lar.hookimpl
        def lar_before_iteration(self, iteration):
            iteration.inputs["x"] = np.abs(iteration.inputs["x"])

    model, other = pair(*FAULTS["signed values"])
    assert run(model, compare=other, plugins=[Positive()])["exit_code"] == 0


def test_a_set_that_is_invalid_for_both_is_dropped_with_a_note(cli):
    model = save("g (float[n,8] x) => (float[8] y) <int64[1] s = {8}> { l = Log(x) y = Reshape(l, s) }")
    result = cli(model, "--compare", "unoptimized")
    assert result.code == 0
    assert "leaves out the set with signed values, as both models give NaN on it" in result.err
    assert "leaves out the set with free dimensions above 1, as both models fail on it" in result.err
    assert "not compared with signed values, free dimensions above 1" in result.out


@pytest.mark.parametrize("swap", [False, True])
def test_a_set_that_breaks_one_side_is_a_failure(cli, swap):
    template = "g (float[n,8] x) => (float[] y) <int64[1] s = {%s}> { y = Reshape(x, s) }"
    model, other = pair(template, *[-1, 8][:: -1 if swap else 1])
    report = run(model, compare=other)
    assert errors(report)[0]["message"].startswith("the model fails" if swap else "other.onnx fails")
    assert not report["compare"]["passed"]
    assert "FAILED, only one of the models runs with free dim" in cli(model, "--compare", other).out


def test_nan_on_one_side_is_a_failure():
    model, other = pair("g (float[8] x) => (float[8] y) { a = %s(x) y = Sqrt(a) }", "Abs", "Identity")
    assert failure(model, compare=other)["input_variant"] == "signed values"


def test_a_reference_of_a_fixed_shape_is_no_failure():
    model, other = pair("g (float[%s,8] x) => (float[] y) { y = Neg(x) }", "n", 1)
    report = run(model, compare=other)
    assert (report["exit_code"], covered(report)) == (
        0,
        [("signed values", True), ("free dimensions above 1", False)],
    )


def test_the_timed_run_and_other_checks_keep_the_first_set(fed):
    model = save("g (float[n] x) => (float[n] y) { y = Sqrt(x) }")
    np.testing.assert_equal(fed(model, compare="unoptimized", range="inf"), fed(model))
    assert run(model, compare="unoptimized", range="inf")["exit_code"] == 0


def test_range_names_the_branch_that_did_not_run(cli):
    model = save(BRANCHES % ("bool go", "Identity(go)", "Sin"))
    assert "not exercised: else_branch of If_1 (If)" in cli(model, "--range=inf").out
    assert "not exercised" not in cli(model, "--range=inf", "--feed=go:[true,false]").out


def test_range_names_the_mask_that_had_no_padding(cli):
    model = save(MASKED % "Mul(x, m)")
    assert "not exercised: padding, as attention_mask held only ones" in cli(model, "--range=inf").out
    masks = np.array([[1, 1], [1, 0], [1, 1]])
    assert run(model, range="inf", feed={"attention_mask": masks})["range"]["masks_without_padding"] == []
