"""The guides to --speed_up and --repair end in files that plain onnxruntime finds right."""

import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import zoo
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from test_docs import blocks

import real
from support import ROOT

# The spelled-out activation ends in a Div. At this price the race has one winner, however busy the machine is.
PRICED_CLOCK = """
from speeding import Clinic

def lar_configure(run):
    Clinic([], {"Div": 0.1}, tick_ms=200).lar_configure(run)
"""


def outputs(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def kernel_count(path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "kernels.onnx"
    onnxruntime.InferenceSession(path, options)
    return len(onnx.load("kernels.onnx").graph.node)


@pytest.mark.slow
@pytest.mark.skipif(not real.FOLDER, reason="set LAR_MODELS to a folder to test on real models")
def test_the_slow_model_gives_its_answers_with_fewer_kernels(cli):
    shutil.copy(zoo.provide(real.FOLDER, "ocr_turn"), "ocr_turn.onnx")
    Path("priced.py").write_text(PRICED_CLOCK)
    real.follow_guide("why-is-it-slow", cli, "--plugin=priced.py", "--multithread=1")
    inputs = zoo.input_set("ocr_turn")
    np.testing.assert_allclose(outputs("fast.onnx", inputs), outputs("ocr_turn.onnx", inputs), 1e-4, 1e-6)
    assert kernel_count("fast.onnx") < 0.75 * kernel_count("ocr_turn.onnx")


def test_the_broken_models_give_the_answers_of_the_sound_one(cli):
    shutil.copytree(ROOT / "examples", "examples")
    guide = blocks(ROOT / "docs/guides/does-not-load.md")
    for language, block in guide:
        if language == "python":
            Path("step.py").write_text(block)
            runpy.run_path("step.py")
        elif language == "console":
            assert cli(*shlex.split(block.splitlines()[0])[2:]).code == 0
    refusal = cli("broken.onnx")
    assert (refusal.code, refusal.err.splitlines()[-1]) == (2, dict(guide)["text"].splitlines()[-1])

    inputs = {"features": np.random.default_rng(0).normal(size=(5, 16)).astype(np.float32)}
    expected = outputs("examples/block.onnx", inputs)
    for broken, repaired in (("broken.onnx", "fixed.onnx"), ("one.onnx", "any_batch.onnx")):
        with pytest.raises((Fail, InvalidArgument)):
            outputs(broken, inputs)
        onnx.checker.check_model(repaired, full_check=True)
        np.testing.assert_allclose(outputs(repaired, inputs), expected, 1e-5)
