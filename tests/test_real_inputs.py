"""Generated inputs on today's exports: each runs with no flags, and a carried cache gives PyTorch's logits."""

import numpy as np
import pytest

import lar

import exports
from real import MARKS, export, run_oracle
from support import errors, load_json, warnings

pytestmark = MARKS

SEQUENCE_TO_SEQUENCE = ["encoder_model", "decoder_model", "decoder_with_past_model", "decoder_model_merged"]
FILES = [
    f"{name}/{stem}.onnx"
    for name in exports.RECIPES
    if not name.endswith("_at_one")
    for stem in (SEQUENCE_TO_SEQUENCE if name in ("flan_t5", "whisper") else ["model"])
]
STEPS = 5
CARRIED = {"state": "present.*:past_key_values.*", "iter": STEPS}


def path_of(file):
    name, stem = file.split("/")
    return export(name) / stem


@pytest.mark.parametrize("file", FILES)
def test_the_main_job_needs_no_other_flag(file):
    report = lar.run(path_of(file), range=1e4, profile="out.json")
    assert {finding["check"] for finding in errors(report)} <= {"range"}
    assert [warning for warning in warnings(report) if warning["check"] == "inputs"] == []
    assert report["range"]["skipped"] == [] and load_json("out.json")["operators"]


@pytest.mark.parametrize("name", ["smol_optimum", "smol_genai_fp32"])
def test_a_carried_cache_gives_the_logits_of_the_whole_sentence(iterations, name):
    tokens = np.array([504, 3575, 282, 4649, 314])
    steps = iterations(export(name) / "model.onnx", feed={"input_ids": tokens[:, None]}, **CARRIED)
    script = f"""
import numpy, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained({exports.SMOL!r}, dtype=torch.float32)
numpy.save("truth.npy", model(torch.tensor([{tokens.tolist()}])).logits[0].detach())"""
    run_oracle(script)
    logits = np.concatenate([step.outputs["logits"][0] for step in steps])
    np.testing.assert_allclose(logits, np.load("truth.npy"), atol=2e-3)


def test_a_merged_decoder_hears_the_given_audio_at_every_step(iterations):
    tokens = np.array([50258, 50259, 50359, 50363, 400])
    np.save("audio.npy", np.random.default_rng(0).normal(size=(1, 1500, 384)).astype(np.float32))
    given = {"feed": {"input_ids": tokens[:, None]}, "input": "encoder_hidden_states:audio.npy"}
    steps = iterations(export("whisper") / "decoder_model_merged.onnx", **given, **CARRIED)
    script = f"""
import numpy, torch, transformers
model = transformers.WhisperForConditionalGeneration.from_pretrained({exports.WHISPER!r})
audio, tokens = torch.tensor(numpy.load("audio.npy")), torch.tensor([{tokens.tolist()}])
numpy.save("truth.npy", model(encoder_outputs=(audio,), decoder_input_ids=tokens).logits[0].detach())"""
    run_oracle(script)
    logits = np.concatenate([step.outputs["logits"][0] for step in steps])
    np.testing.assert_allclose(logits, np.load("truth.npy"), atol=2e-3)


@pytest.mark.parametrize("file", ["sst2/model.onnx", "whisper/decoder_model_merged.onnx"])
def test_the_further_inputs_of_a_comparison_raise_no_false_alarm(file):
    report = lar.run(path_of(file), compare="unoptimized", iter=1)
    assert report["exit_code"] == 0
    variants = report["compare"]["input_variants"]
    assert len(variants) > 1 and all(variant["compared"] for variant in variants)
