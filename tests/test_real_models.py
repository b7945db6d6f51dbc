"""The five real models. They take 600 MB, so these tests run only when LAR_MODELS names a folder for them."""

import shlex

import numpy as np
import onnx
import pytest

import lar

import models
from real import FOLDER, MARKS
from support import errors, extents, fetch_every_tensor, load_json, run, warnings

pytestmark = MARKS


def provide(name):
    try:
        return models.provide(FOLDER, name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def run_main_job(name):
    """Run the model on generated inputs, then check and profile it on its own."""
    path = provide(name)
    assert lar.run(path, iter=1)["exit_code"] == 0
    report = lar.run(path, input=path.with_suffix(".npz"), range=1e4, profile="out.json", iter=2)
    assert report["range"]["skipped"] == []
    written = load_json("out.json")
    # A failed check stops the run after one iteration.
    assert ["rests on one run" in warning for warning in written["warnings"]] == [True] * report["exit_code"]
    return path, report, [node for entry in written["operators"] for node in entry["source_nodes"]]


def test_resnet50():
    path, report, sources = run_main_job("resnet50")
    assert report["findings"] == []
    assert sorted(sources) == sorted(node.name for node in onnx.load(path).graph.node)
    assert sum(entry["macs"] or 0 for entry in report["profile"]["operators"]) == 8 * 4_089_184_256


def test_minilm(cli):
    path, report, _ = run_main_job("minilm")
    (finding,) = errors(report)
    squares = [f"/encoder/layer.{layer}/output/LayerNorm/Pow_output_0" for layer in range(3)]
    assert [finding["tensor"], *finding["later"]] == squares
    assert finding["max"] == pytest.approx(33549, abs=1)
    mask, short_profile = warnings(report)
    assert mask["tensor"] == "/Constant_1_output_0"
    assert "rests on one run" in short_profile["message"]

    truth, measured = fetch_every_tensor(onnx.load(path), models.input_set("minilm")), extents(report)
    assert len(measured) == 317
    for name, extent in measured.items():
        assert extent == pytest.approx((truth[name].min(), truth[name].max()), rel=1e-4, abs=1e-5), name

    # With padding, the mask reaches computed tensors. The advice must get past all of them at once.
    np.save("mask.npy", np.array([[1, 1, 0, 0]]))
    arguments = [path, "--input", "attention_mask:mask.npy", "--range", "1e6", "--iter", "1"]
    advice = next(line for line in cli(*arguments).out.splitlines() if "--range_ignore" in line)
    assert cli(*arguments, *shlex.split(advice[advice.index("--range_ignore") :])).code == 0


def test_piper():
    path, report, _ = run_main_job("piper")
    assert (report["exit_code"], report["range"]["passes"]) == (0, 2)
    (finding,) = errors(lar.run(path, check_var_value=1, iter=1))
    assert finding["op_type"] == "RandomNormalLike"


@pytest.mark.parametrize("name", ["minilm_int8", "kokoro"])
def test_the_others_are_finite(name):
    _, report, sources = run_main_job(name)
    assert np.isfinite([extent for extent in extents(report).values() if extent]).all()
    assert sources


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_healthy_models_repeat_and_survive_optimisation(name):
    report = run(provide(name), check_var_value=2, compare="unoptimized", check_dispatch=True)
    assert report["findings"] == []
    assert len(report["compare"]["tensors"]) > 50


def test_minilm_against_its_int8_copy():
    inputs = {name: value[:1, :16] for name, value in models.input_set("minilm").items()}
    report = run(provide("minilm"), input=inputs, compare=provide("minilm_int8"), repro="case")
    assert errors(report)[0]["node"] == "/embeddings/word_embeddings/Gather"
    assert [node["op_type"] for node in report["repro"]["nodes"]] == ["Gather"]
    (output,) = (tensor for tensor in report["compare"]["tensors"] if tensor["is_output"])
    assert 0.95 < output["cosine"] < 0.999


def test_the_int8_copy_on_a_device(webgpu):
    report = run(provide("minilm_int8"), device=webgpu, check_dispatch=True, compare="cpu", maxerr=1)
    fallbacks = [
        node["op_type"] for node in report["check_dispatch"]["nodes"] if node["status"] == "fallback"
    ]
    assert (fallbacks.count("MatMulInteger"), fallbacks.count("DynamicQuantizeLinear")) == (36, 24)
    assert report["compare"]["passed"]
