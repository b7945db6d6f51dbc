"""--check_all, --check_batch and --check_dims on language models."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from decoders import CONVENTIONS, HEAD, HEADS, LAYERS, Decoder, export
from support import errors, failure, run, save

OF_A_DECODER = ("check_cache", "check_batch", "check_dims", "compare_unoptimized")


def verdicts(report):
    return {row["name"]: row["verdict"] for row in report["checks"]}


def reason(report, name="check_cache"):
    return next(row["reason"] for row in report["checks"] if row["name"] == name)


@pytest.mark.parametrize("convention", ["optimum", "hybrid", "encoder, merged"])
def test_each_check_applies_to_a_sound_export(convention):
    report = run(export(convention, guidance_scale=3)[0], check_all=True)
    assert (report["exit_code"], {verdicts(report)[name] for name in OF_A_DECODER}) == (0, {"passed"})


def test_a_lone_file_needs_no_settings_and_no_tokenizer():
    Decoder(fault="turn").save("decoder.onnx")
    report = run("decoder.onnx", check_all=True)
    assert [name for name, verdict in verdicts(report).items() if verdict == "failed"] == ["check_cache"]


def test_other_models_are_opened_as_usual():
    folder, _ = export("encoder, paired")
    stateful = save("g (float[1,4] x, float[2,1,4] state) => (float[2,1,4] next_state) { next_state = Add(x, state) }")  # fmt: skip
    for model in (f"{folder}/encoder_model.onnx", stateful):
        report = run(model, check_all=True)
        assert (report["model"]["flavour"], verdicts(report)["check_cache"]) == ("mdl", "not_applicable")


def test_a_decoder_that_cannot_be_driven_says_why():
    model = onnx.load(Decoder().save("decoder.onnx"))
    model.graph.input.append(onnx.helper.make_tensor_value_info("mystery", onnx.TensorProto.FLOAT, [2]))
    onnx.save(model, "decoder.onnx")
    report = run("decoder.onnx", check_all=True)
    assert (report["model"]["flavour"], "what to give mystery" in reason(report)) == ("mdl", True)


def test_the_inputs_of_a_single_call_stay_that():
    ids = np.array([[3, 4, 5]])
    names = (f"past_key_values.{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value"))
    cache = dict.fromkeys(names, np.zeros((1, HEADS, 0, HEAD), np.float32))
    np.savez("call.npz", input_ids=ids, attention_mask=np.ones_like(ids), position_ids=ids - 3, **cache)
    report = run(Decoder().save("decoder.onnx"), check_all=True, input="call.npz")
    assert (report["exit_code"], "add --generate" in reason(report)) == (0, True)


@pytest.mark.parametrize("convention", ["optimum", "genai", "encoder, paired"])
def test_the_batch_check_fails_a_mask_that_is_ignored(convention):
    finding = failure(export(convention, fault="padding")[0], check_batch=True, generate=2)
    assert (finding["check"], "pad" in finding["situation"]) == ("check_batch", True)


def test_the_batch_check_fails_texts_that_leak_into_each_other():
    model = onnx.load(path := f"{export()[0]}/model.onnx")
    next(node for node in model.graph.node if "logits" in node.output).output[0] = "own"
    mean = onnx.helper.make_node("ReduceSum", ["own", "a0"], ["all"])
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([0]), "a0"))
    model.graph.node.extend([mean, onnx.helper.make_node("Add", ["own", "all"], ["logits"])])
    onnx.save(model, path)
    assert "depend on the other texts" in failure("export", check_batch=True, generate=2)["message"]


def test_the_check_of_sizes_fails_a_frozen_batch_but_not_a_fixed_one():
    folder, decoder = export()
    decoder.save(f"{folder}/model.onnx", split=np.array([1, -1, HEADS, HEAD]))
    (finding,) = errors(run(folder, check_dims=True, generate=2))
    assert finding["message"] == "the model fails on batches of 2"
    replace(CONVENTIONS["optimum"], tokens="1,seq").save(Path(folder, "model.onnx"))
    assert run(folder, check_dims=True, generate=2)["check_dims"]["passed"]
