"""Real releases of onnxruntime in other environments, which uv installs."""

import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from lar.engine.versions import RELEASE

import models
import real
from support import ROOT, errors, parse, run, save

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs/guides/upgrade-the-engine.md").read_text("utf-8")


def install(folder, *packages):
    if not (uv := shutil.which("uv")):
        pytest.skip("needs uv")
    subprocess.run([uv, "venv", "--python", sys.executable, folder], check=True)
    if subprocess.run([uv, "pip", "install", "--python", folder, "--no-deps", *packages]).returncode:
        pytest.skip(f"uv cannot install {packages[0]} for this Python")


def test_an_engine_much_older_than_lar_supports():
    """It knows no folder for the data of a model in bytes, no product of a scalar's shape, and no numpy 2."""
    install("old", "onnxruntime==1.16.3", "numpy<2")
    weights = np.random.default_rng(0).normal(size=(64, 200)).astype(np.float32)
    text = "g (float[n,64] x) => (float[n,200] y) { p = MatMul(x, w) most = ReduceMax<keepdims = 0>(p) y = Div(p, most) }"
    model = parse(text, opset=17, w=weights)
    model.ir_version = 8
    onnx.save(model, "model.onnx", save_as_external_data=True)
    report = run("model.onnx", compare="engine:old", versus="engine:old", iter=2, max_time=0.2)
    assert (report["compare"]["passed"], len(report["compare"]["tensors"])) == (True, 3)
    assert report["versus"]["other"]["engine"]["onnxruntime"] == "1.16.3"

    (found,) = errors(run(save(text, opset=22, w=weights), compare="engine:old"))
    assert (found["kind"], found["node"]) == ("refusal", None)


def test_the_guide(cli):
    """Its finding is held to the two engines themselves, which run the saved case without lar."""
    if not real.FOLDER:
        pytest.skip("set LAR_MODELS to a folder to test on real models")
    if RELEASE < (1, 32):
        pytest.skip("the guide is about the change from 1.24.1 to 1.32")
    install("old", re.search(r"onnxruntime==[\d.]+", GUIDE)[0], "numpy")
    model = models.provide(real.FOLDER, "minilm_int8")
    shutil.copy(model, "minilm_int8.onnx")
    np.savez("minilm_int8.npz", **{name: ids[:2] for name, ids in np.load(model.with_suffix(".npz")).items()})
    changed, gated, timed = real.follow_guide("upgrade-the-engine", cli, "--iter=1", "--max_time=1")
    assert errors(changed)[0]["course"]["starts"]["kernels"] == ["LayerNormalization"]
    assert errors(changed)[0]["course"]["grows"]["kernels"][0].startswith(
        ("DynamicQuantize", "MatMulInteger")
    )
    assert [node["name"].split("/")[2] for node in changed["repro"]["nodes"]] == ["LayerNorm"] * 9
    for python, code in ((sys.executable, 1), ("old/bin/python", 0)):
        assert subprocess.run([python, "case/reproduce.py"]).returncode == code
    assert gated["compare"]["passed"]
    assert (timed["versus"]["other"]["engine"]["onnxruntime"], timed["versus"]["fusions"]) == ("1.24.1", [])
