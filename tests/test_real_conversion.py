"""Conversions and blame on real models, judged by onnx's evaluator, a device, and plain onnxruntime."""

from pathlib import Path

import numpy as np
import pytest
from conversion import SENTENCES, pictures
from converting import plain_outputs, snr, true_outputs
from onnxruntime.quantization import quantize_dynamic

import lar
from lar.preprocessing.tokenizer import Tokenizer

import models
from real import FOLDER, MARKS, export, follow_guide
from support import errors, require_webgpu

pytestmark = MARKS

UNSEEN = [
    "Nobody had told the captain that the harbour would close at noon.",
    "A splendid little restaurant, with honest food and friendly people.",
    "Quarterly losses widened again, and the shares fell sharply.",
]


def encode(folder, sentence, *more_names):
    ids = np.array([Tokenizer(Path(folder, "tokenizer.json")).encode(sentence)])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)} | dict.fromkeys(more_names, 0 * ids)


def convert(model, kind, target, **flags):
    return lar.run(model, convert=kind, convert_output=target, quiet=True, multithread=1, **flags)["convert"]


def test_the_float16_guide(cli):
    Path("t5").symlink_to(export("flan_t5"))
    Path("sentences.txt").symlink_to(SENTENCES)
    _, converted = follow_guide("float16", cli, "--multithread", 1)
    assert converted["convert"]["bytes"] <= 0.65 * converted["convert"]["original_bytes"]

    inputs = encode("t5", UNSEEN[0])
    (expected,), (actual,) = plain_outputs("t5/encoder_model.onnx", inputs), true_outputs("half.onnx", inputs)
    assert snr(expected, actual) > 35

    require_webgpu()
    job = {"input": inputs, "iter": 1, "warmup_iter": 0, "quiet": True}
    zeros, truth = ({"expect": {"last_hidden_state": value}} for value in (0 * expected, expected))
    assert lar.run("half.onnx", device="webgpu", min_snr=35, **truth, **job)["exit_code"] == 0
    for device in ("webgpu", "cpu"):
        (error,) = errors(lar.run("naive.onnx", atol=0, device=device, **zeros, **job))
        assert error["blank_outputs"] == {"last_hidden_state": "all zero"}


def test_the_guide_to_quantising(cli):
    Path("minilm").mkdir()
    Path("minilm/model.onnx").symlink_to(models.provide(FOLDER, "minilm"))
    Path("minilm/tokenizer.json").symlink_to(export("sst2") / "tokenizer.json")  # Both have BERT's.
    Path("sentences.txt").symlink_to(SENTENCES)
    converted, blamed = follow_guide("quantise", cli, "--multithread", 1)
    quantize_dynamic("minilm/model.onnx", "mended.onnx", nodes_to_exclude=blamed["blame"]["nodes_to_exclude"])

    def outputs(path):
        return np.hstack([plain_outputs(path, encode("minilm", s, "token_type_ids"))[0] for s in UNSEEN])

    expected = outputs("minilm/model.onnx")
    small, plain, mended = (snr(expected, outputs(f"{name}.onnx")) for name in ("small", "plain", "mended"))
    assert small > 18 and mended > plain + 6 and converted["convert"]["bytes"] < 36e6


@pytest.mark.parametrize(
    ("name", "kind", "agreement"), [("sst2", "int8", 90), ("resnet18", "int8_static", 75)]
)
def test_a_classifier(name, kind, agreement):
    model = str(export(name) / "model.onnx")
    if name == "sst2":
        data, unseen = {"text": SENTENCES}, [encode(export(name), sentence) for sentence in UNSEEN[1:]]
    else:
        *seen, last = pictures(49)
        np.save("pictures.npy", seen)
        data, unseen = {"feed": "pictures.npy"}, [{"x": last[np.newaxis]}]
    section = convert(model, kind, "small.onnx", min_agreement=agreement, **data)
    assert section["held_back"]["top1_agreement"] >= agreement / 100
    assert section["bytes"] < 0.45 * section["original_bytes"]
    assert all(
        snr(*(plain_outputs(path, inputs)[0] for path in (model, "small.onnx"))) > 12 for inputs in unseen
    )


@pytest.mark.parametrize("name", ["flan_t5", "smol_genai_fp32"])
def test_a_folder_in_float16_says_the_same_of_other_prompts(name):
    convert(export(name), "float16", "half", prompt=UNSEEN[:2], generate=3, iter=1, warmup_iter=0)
    prompts = ["The capital of France is", "Translate to German: The house is wonderful."]
    job = {"prompt": prompts, "generate": 12, "iter": 1, "warmup_iter": 0, "quiet": True}
    half, whole = lar.run("half", strict_float16=True, **job), lar.run(export(name), **job)
    assert half["generation"]["tokens"] == whole["generation"]["tokens"]


def test_int4_with_half_the_divergence_of_the_usual_export():
    original, usual = export("smol_genai_fp32"), export("smol_genai_int4")
    lines = SENTENCES.read_text().splitlines()
    Path("seen.txt").write_text(" ".join(lines[:10]))
    Path("unseen.txt").write_text(" ".join(lines[10:24]))
    section = convert(original, "int4", "better", text="seen.txt", window=56, max_kl=0.14)
    ours, theirs = (
        lar.run(original, compare=other, text="unseen.txt", max_kl=9, warmup_iter=0, quiet=True)
        for other in ("better", usual)
    )
    assert ours["compare"]["outputs"][0]["kl"] < 0.5 * theirs["compare"]["outputs"][0]["kl"]
    assert section["bytes"] < 1.5 * sum(file.stat().st_size for file in usual.glob("model.onnx*"))


def test_blame_on_int4():
    Path("text.txt").write_text(" ".join(SENTENCES.read_text().splitlines()[:3]))
    job = {"text": "text.txt", "max_kl": 9, "warmup_iter": 0, "blame": True, "multithread": 1, "quiet": True}
    report = lar.run(export("smol_genai_fp32"), compare=export("smol_genai_int4"), **job)
    parts = [part["nodes"] for part in report["blame"]["parts"]]
    assert (set(parts[0]), report["findings"]) == ({"/model/embed_tokens/Gather", "/lm_head/MatMul"}, [])
    assert {"layers.29", "layers.11"} <= {nodes[0].split("/")[2] for nodes in parts[1:6]}
