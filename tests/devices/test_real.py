"""Real models under the main job, against the tensors that plain onnxruntime computes on the CPU."""

import numpy as np
import onnx
import pytest

import lar
from lar.devices import find_device
from lar.engine.providers import facts_of

import models
from real import FOLDER, MARKS, export
from support import extents, fetch_every_tensor, load_json, run

pytestmark = MARKS


def resnet18():
    picture = np.random.default_rng(0).normal(size=(1, 3, 224, 224))
    return export("resnet18") / "model.onnx", {"x": np.float32(picture)}


def minilm():
    inputs = {name: value[:1, :16] for name, value in models.input_set("minilm").items()}
    return models.provide(FOLDER, "minilm"), inputs


@pytest.mark.parametrize("provide", [resnet18, minilm])
def test_the_main_job(precise, provide):
    device = precise["device"]
    if facts_of(device).emulates and find_device(device, lar.Engine()).kind in ("CPU", ""):
        pytest.skip(f"{device} is emulated here, which is too slow for a real model")
    path, inputs = provide()
    report = run(
        path,
        input=inputs,
        range="inf",
        profile="p.json",
        compare="cpu",
        min_snr=60,
        check_var_value=1,
        **precise,
    )
    assert report["exit_code"] == 0 and report["range"]["coverage"]["complete"]
    (where,) = report["range"]["computed_on"]
    assert len(where["cpu_nodes"]) < where["nodes"] / 2

    truth = {
        name: v
        for name, v in (fetch_every_tensor(onnx.load(path), inputs) | inputs).items()
        if v.dtype == np.float32
    }
    seen = extents(report)
    assert len(seen) > 40
    for name, (low, high) in seen.items():
        assert (low, high) == pytest.approx((truth[name].min(), truth[name].max()), rel=2e-3, abs=2e-3), name
    assert any(entry["provider"] != "CPUExecutionProvider" for entry in load_json("p.json")["operators"])
