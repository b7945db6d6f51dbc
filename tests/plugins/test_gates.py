"""Outputs are judged by SNR, agreement and KL divergence, with numpy on plain onnxruntime as the oracle."""

import math

import numpy as np
import onnx
import pytest

import lar

from support import errors, f32, run, save, unoptimized_session, warnings

CLASSIFIER = "g (float[batch,6] x) => (float[batch,10] logits) { a = MatMul(x, w)  logits = Neg(a) }"
PASS_ON = "g (float[n,m] x) => (float[n,m] logits) { logits = Add(x, shift) }"
ITEMS = 23


def noise(*shape, seed):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def log_softmax(rows):
    return rows - np.logaddexp.reduce(rows, -1, keepdims=True)


@pytest.fixture
def truth():
    """Write two classifiers and a feed, and return their figures: over all items, and for each."""
    weights, feed = noise(6, 10, seed=0), noise(ITEMS, 6, seed=1)
    save(CLASSIFIER, w=weights)
    save(CLASSIFIER, "other.onnx", w=weights + noise(6, 10, seed=2) / 2)
    np.save("x.npy", feed)
    ours, theirs = (
        unoptimized_session(onnx.load(path)).run(None, {"x": feed})[0]
        for path in ("model.onnx", "other.onnx")
    )
    np.save("theirs.npy", theirs)
    np.save("ours.npy", ours)
    ours, theirs = ours.astype(float), theirs.astype(float)
    kls = (np.exp(log_softmax(ours)) * (log_softmax(ours) - log_softmax(theirs))).sum(1)
    agrees = ours.argmax(1) == theirs.argmax(1)
    assert 5 < agrees.sum() < ITEMS - 5
    snr = 10 * math.log10((theirs**2).sum() / ((ours - theirs) ** 2).sum())
    return {"snr_db": snr, "top1_agreement": agrees.mean(), "kl": kls.mean(), "kls": kls, "agrees": agrees}


def assert_figures(output, truth):
    for figure in ("snr_db", "top1_agreement", "kl"):
        assert output[figure] == pytest.approx(truth[figure], rel=1e-4)


CHECKS = {
    "compare": {"compare": "other.onnx"},
    "compare outputs": {"compare": "other.onnx", "outputs_only": True},
    "expect": {"expect": "theirs.npy"},
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("batch", [{}, {"batch_size": 5}, {"thread": 2}], ids=str)
def test_figures_hold_over_a_feed(truth, check, batch):
    report = lar.run("model.onnx", feed="x.npy", max_kl=1e-3, quiet=True, **CHECKS[check], **batch)
    assert_figures(report[check.split()[0]]["outputs"][0], truth)
    (finding,) = errors(report)
    assert [item["item"] for item in finding["worst_items"]] == list(np.argsort(-truth["kls"])[:5])


@pytest.mark.parametrize(
    ("check", "gate", "figure", "scale", "tighter"),
    [
        ("compare", "min_snr", "snr_db", 1, 1),
        ("compare outputs", "min_agreement", "top1_agreement", 100, 1),
        ("expect", "max_kl", "kl", 1, -1),
    ],
)
def test_each_gate_tips_at_its_figure(truth, check, gate, figure, scale, tighter):
    for step, code in (-0.01, 0), (0.01, 1):
        bound = truth[figure] * scale + step * tighter
        report = lar.run("model.onnx", feed="x.npy", quiet=True, **CHECKS[check], **{gate: bound})
        assert (report["exit_code"], report[check.split()[0]]["passed"]) == (code, not code)


def test_a_failed_gate_names_the_worst_items(cli, truth):
    result = cli("model.onnx", "--feed", "x.npy", "--compare", "other.onnx", "--min_agreement", "99%")
    assert f"logits agrees with other.onnx in {truth['agrees'].sum()} of {ITEMS} rows" in result.out
    worst = np.argmax(truth["kls"] * ~truth["agrees"])
    assert f"0%  item {worst}: x.npy" in result.out.split("The worst items:\n")[1].splitlines()[0]
    assert "FAILED, 1 of 1 output beyond --min_agreement 99%" in result.out


@pytest.mark.parametrize("check", CHECKS)
def test_a_resumed_run_has_the_figures_of_a_whole_one(truth, check):
    flags = {"feed": "x.npy", "quiet": True, "output_folder": "out", **CHECKS[check]}
    first = lar.run("model.onnx", iter=9, max_kl=100, **flags)[check.split()[0]]
    assert (first["passed"], first["coverage"]["items_checked"]) == (True, 9)
    report = lar.run("model.onnx", ckpt="out", max_kl=1e-3, **flags)
    section = report[check.split()[0]]
    assert_figures(section["outputs"][0], truth)
    assert section["coverage"]["complete"]
    assert [item["item"] for item in errors(report)[0]["worst_items"]] == list(np.argsort(-truth["kls"])[:5])


@pytest.mark.parametrize("check", ["compare", "expect"])
def test_a_cluster_has_the_figures_of_one_process(truth, cluster, check):
    report = lar.run("model.onnx", feed="x.npy", scheduler=cluster, max_kl=1e-3, quiet=True, **CHECKS[check])
    assert_figures(report[check.split()[0]]["outputs"][0], truth)
    assert [item["item"] for item in errors(report)[0]["worst_items"]] == list(np.argsort(-truth["kls"])[:5])


def test_a_finished_job_is_judged_anew_by_other_bounds(truth):
    flags = {"feed": "x.npy", "compare": "other.onnx", "quiet": True, "output_folder": "out"}
    assert lar.run("model.onnx", max_kl=1e-3, **flags)["exit_code"] == 1
    codes = [lar.run("model.onnx", ckpt="out", max_kl=bound, **flags)["exit_code"] for bound in (100, 1e-3)]
    assert codes == [0, 1]


def test_agreement_is_shown_unasked(cli, truth):
    result = cli("model.onnx", "--feed", "x.npy", "--compare", "other.onnx", "--maxerr", "100")
    assert result.code == 0
    assert "top-1" in result.out
    assert f"{math.floor(truth['top1_agreement'] * 1e4) / 100}%" in result.out


def test_a_given_tolerance_still_judges_the_inner_tensors(truth):
    flags = {"compare": "other.onnx", "min_snr": -50}
    assert run("model.onnx", **flags)["exit_code"] == 0
    assert [error["tensor"] for error in errors(run("model.onnx", maxerr=1e-3, **flags))] == ["a"]
    assert run("model.onnx", maxerr=1e-3, outputs_only=True, **flags)["exit_code"] == 0
    assert run("model.onnx", maxerr=1e-3, compare_ignore="^a$", **flags)["exit_code"] == 0


def test_outputs_only_blames_no_inner_node(truth):
    (finding,) = errors(run("model.onnx", compare="other.onnx", outputs_only=True))
    assert (finding["tensor"], finding["suspects"]) == ("logits", [])
    assert "any node before this one may be the cause" in " ".join(finding["details"])


def shifted(x, shift, **flags):
    """Compare a model that passes `x` on with one that adds `shift` to it."""
    save(PASS_ON, "other.onnx", shift=f32(shift))
    return run(save(PASS_ON, shift=f32(0)), compare="other.onnx", input={"x": f32(x)}, **flags)


def test_no_gate_admits_an_infinite_error():
    assert shifted([[1, 2]], [0, np.inf], min_snr=-1000)["exit_code"] == 1


@pytest.mark.parametrize("mask", [-1e9, -np.inf])
def test_a_mask_on_both_sides_does_not_drown_the_noise(mask):
    output = shifted([[3, 4, mask]], [-3, 0, 0], min_snr=10)["compare"]["outputs"][0]
    assert (output["passed"], output["snr_db"]) == (False, pytest.approx(20 * math.log10(4 / 3)))
    assert math.isfinite(output["kl"])


def test_probabilities_get_no_second_softmax():
    report = shifted([[0.9, 0.1]], [-0.8, 0.8], max_kl=1)
    assert report["compare"]["outputs"][0]["kl"] == pytest.approx(0.8 * math.log(9), rel=1e-5)
    assert report["exit_code"] == 1


def test_an_output_without_classes_falls_to_the_tolerance():
    report = shifted([[1], [2]], 1, min_agreement="1%", max_kl=10)
    assert (report["exit_code"], report["compare"]["outputs"][0]["judged_by"]) == (1, ["tolerance"])


def test_labels_are_judged_by_agreement_or_else_exactly():
    text = "g (int64[4] x) => (int64[4] label) { label = Add(x, shift) }"
    save(text, "other.onnx", shift=np.array([0, 0, 0, 1]))
    flags = {"compare": "other.onnx", "input": {"x": np.array([900, 901, 902, 903])}}
    model = save(text, shift=np.int64(0))
    gates = {"min_snr": 20}, {"min_agreement": 75}, {"min_agreement": 76}
    assert [run(model, **flags, **gate)["exit_code"] for gate in gates] == [1, 0, 1]


def test_a_model_with_random_operators_is_gated_on_the_same_draws():
    text = "g (float[2,9] x) => (float[2,9] y) { r = RandomNormalLike(x)  y = Mul(r, gain) }"
    save(text, "other.onnx", gain=f32(1))
    report = run(save(text, gain=f32(1.1)), compare="other.onnx", outputs_only=True, min_snr=21)
    assert (report["exit_code"], report["compare"]["outputs"][0]["snr_db"]) == (
        1,
        pytest.approx(20, abs=1e-3),
    )


def decoder(path, shift):
    names = [f"present.{layer}.{part}" for layer in range(4) for part in ("key", "value")]
    ports = ", ".join(f'float[1,4] "{name}"' for name in names)
    body = " ".join(f'"{name}" = Sub(x, shift)' for name in names)
    return save(
        f"g (float[1,4] x) => ({ports}, float[1,4] logits) {{ {body} logits = Add(x, shift) }}",
        path,
        shift=f32(shift),
    )


@pytest.mark.parametrize("check", ["compare", "expect"])
@pytest.mark.parametrize(("name", "code"), [("kv_cache_out", 0), ("kvcache_out", 0), ("cached_logits", 1)])
def test_every_check_takes_the_same_outputs_for_a_cache(check, name, code):
    text = f"g (float[batch,2] x) => (float[batch,2] logits, float[batch,2] {name})"
    save(f"{text} {{ logits = Relu(x)  {name} = Identity(x) }}", "other.onnx")
    model = save(f"{text} {{ logits = Relu(x)  {name} = CumSum(x, axis) }}", axis=np.int64(0))
    x = f32([[9, 0], [0, 5]])
    value = {"compare": "other.onnx", "expect": {"logits": x, name: x}}[check]
    report = run(model, input={"x": x}, max_kl=0.1, **{check: value})
    assert (report["exit_code"], report[check]["coverage"]["complete"]) == (code, bool(code))


def test_a_cache_is_judged_if_no_other_output_has_values():
    flags = {
        "input": {"x": f32([[1, 2, 3, 4]])},
        "expect": {"present.0.key": f32([[1, 2, 3, 4]])},
        "max_kl": 1,
    }
    assert [run(decoder("model.onnx", shift), **flags)["exit_code"] for shift in (0, 5)] == [0, 1]


def test_a_cache_takes_one_row(cli):
    result = cli(decoder("model.onnx", 0), "--compare", decoder("other.onnx", 0.1))
    table = result.out.split("max abs")[1].split("SNR in")[0]
    assert (table.count("present."), table.count("logits")) == (1, 1)
    assert "the worst of 8 in the cache" in table


def test_a_cache_that_no_gate_applies_to_is_a_gap():
    flags = {"compare": decoder("other.onnx", 0.1), "max_kl": 0.1, "fail_on_skipped": True}
    report = run(decoder("model.onnx", 0), **flags)
    assert [error["check"] for error in errors(report)] == ["coverage"]
    assert "no gate applies to the cache" in warnings(report)[0]["message"]
    assert run("model.onnx", compare_ignore="present", **flags)["exit_code"] == 0
    assert errors(run("model.onnx", compare_ignore="logits", **flags))[0]["check"] == "compare"
    assert run("model.onnx", min_snr=0, **flags)["exit_code"] == 0
    assert run("model.onnx", min_snr=60, **flags)["exit_code"] == 1


@pytest.mark.parametrize("files", [("one.onnx", "two.onnx"), ("two.onnx", "one.onnx")])
@pytest.mark.parametrize("mode", [{}, {"outputs_only": True}, {"min_snr": 10}], ids=str)
def test_an_output_on_one_side_fails_unless_it_is_ignored(files, mode):
    save("g (float[4] x) => (float[4] y) { extra = Exp(x)  y = Relu(x) }", "one.onnx")
    save("g (float[4] x) => (float[4] y, float[4] extra) { extra = Exp(x)  y = Relu(x) }", "two.onnx")
    report = run(files[0], compare=files[1], **mode)
    assert ([error["tensor"] for error in errors(report)], report["compare"]["passed"]) == (["extra"], False)
    report = run(files[0], compare=files[1], compare_ignore="^extra$", **mode)
    assert (report["exit_code"], report["compare"]["passed"]) == (0, True)
    assert not any("matches no tensor" in note for note in report["notes"])


def test_an_output_on_one_side_still_fails_after_a_resume():
    save("g (float[4] x) => (float[4] y, float[4] extra) { extra = Exp(x)  y = Relu(x) }", "other.onnx")
    model = save("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    flags = {"compare": "other.onnx", "output_folder": "out", "iter": 3, "quiet": True}
    assert [lar.run(model, **flags, **more)["exit_code"] for more in ({}, {"ckpt": "out"})] == [1, 1]


def test_empty_outputs_are_named(cli):
    model = save("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    result = cli(model, "--dim", "n=0", "--compare", "unoptimized")
    assert "the output y is empty" in result.out
    assert result.code == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--min_snr 30", "does nothing without --compare, --expect, --check_batch or --convert"),
        (
            "--outputs_only --output_shape logits:1,10",
            "does nothing without --compare, --expect, --check_batch or --convert",
        ),
        ("--max_regression 5%", "does nothing without --baseline or --versus"),
        ("--compare other.onnx --min_agreement 0.99", "write 0.99% or 99%"),
        ("--compare other.onnx --min_agreement 1", "write 1% or 100%"),
        ("--compare other.onnx --min_agreement 101", "from 0 to 100"),
        ("--compare other.onnx --min_snr nan", "a number of decibels"),
        ("--compare other.onnx --compare_ignore .", "leaves none to compare"),
        ("--compare other.onnx --compare_ignore logits --min_snr 3", "leaves none to compare"),
        ("--feed x.npy --expect ours.npy --compare_ignore .", "leaves none of its values"),
    ],
)
def test_refusals(cli, truth, flags, words):
    cli("model.onnx", *flags.split()).refused(words)
