"""--check_cache, on healthy exports and on planted faults."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import lar

import decoders
from decoders import CONVENTIONS, WORDS, export
from support import errors, failure, run, warnings

PROMPTS = ["the cat sat on the mat", "a dog"]
JOB = {"check_cache": True, "generate": 6, "prompt": PROMPTS[0]}


@pytest.mark.parametrize("convention", [name for name in CONVENTIONS if name != "one at a time"])
def test_a_healthy_export_passes(convention):
    report = run(export(convention)[0], **JOB | {"prompt": PROMPTS})
    section, has_cache = report["check_cache"], "no cache" not in convention
    assert (report["exit_code"], section["steps"], section["coverage"]["complete"]) == (0, 12, has_cache)
    assert section["max_error"] < section["limit"] / 10
    if convention in ("optimum", "no positions", "genai", "genai, last logits"):
        assert list(situations(report).values()) == [True] * 4


@pytest.mark.parametrize(
    ("convention", "fault", "step", "node", "words"),
    [
        ("no positions", "positions", 1, "/model/positions", ""),
        ("optimum", "mask", 1, "/model/queries", ""),
        ("optimum", "swapped", 1, "/model/layers.1/attn/k/Concat", "reads past_key_values.1.value"),
        ("genai", "swapped", 1, "/model/layers.1/attn/fused", "reads past_key_values.1.value"),
        ("optimum", "unread", 1, "/model/layers.0/attn/Softmax", "past_key_values.0.key, past_key_values.0.value and 2 more, so that cache is never read"),
        ("optimum", "acausal", 0, "/model/layers.0/attn/Softmax", "not causal"),
        ("hybrid with positions", "mask", 1, "/model/queries", ""),
    ],
)  # fmt: skip
def test_a_planted_fault(convention, fault, step, node, words):
    finding = failure(export(convention, fault=fault)[0], **JOB)
    assert (finding["check"], finding["step"], finding["node"]) == ("check_cache", step, node)
    assert words in " ".join(finding["details"])


@pytest.mark.parametrize("convention", ["encoder, merged", "encoder, paired", "merged", "paired"])
@pytest.mark.parametrize(
    ("fault", "node"), [("mask", "/model/queries"), ("swapped", "/model/layers.1/attn/k/Concat")]
)
def test_a_fault_in_the_second_of_two_decoders(convention, fault, node):
    finding = failure(export(convention, fault=fault)[0], **JOB)
    assert (finding["step"], finding["call"], finding["node"], finding["suspects"]) == (1, "decode", node, [])


def test_a_second_decoder_that_takes_one_token_leaves_suspects():
    folder, decoder = export("paired", fault="mask")
    replace(decoder, tokens="batch,1").save(f"{folder}/decoder_with_past_model.onnx")
    finding = failure(folder, **JOB)
    assert (finding["node"], "/model/queries" in finding["suspects"]) == (
        "/model/layers.0/attn/o/MatMul",
        True,
    )
    assert "may also be a node before it" in " ".join(finding["details"])


def situations(report, check="check_cache"):
    return {entry["name"]: entry["passed"] for entry in report[check]["situations"]}


@pytest.mark.parametrize(
    ("convention", "fault", "situation", "words"),
    [
        ("optimum", "padding", "padding", "on the left"),
        ("no positions", "padding", "padding", "on the left"),
        ("no cache", "padding", "padding", "on the left"),
        ("merged", "cached padding", "padding", "in the cache"),
        ("genai", "padding", "padding", "no effect"),
        ("hybrid with positions", "padding", "padding", "no effect"),
        ("encoder, merged", "padding", "padded source", "encoder's text"),
    ],
)
def test_a_mask_that_is_ignored(convention, fault, situation, words):
    finding = failure(export(convention, fault=fault)[0], **JOB)
    assert (finding["situation"], finding["node"], words in finding["message"]) == (situation, None, True)


def test_padding_in_the_given_prompts():
    finding = failure(export(fault="padding")[0], **JOB | {"prompt": PROMPTS})
    assert (finding["sequence"], finding["node"]) == (1, None)
    assert "padding" in " ".join(finding["details"])


def test_a_mask_that_forgets_the_cache_in_a_second_turn():
    finding = failure(export(fault="turn")[0], **JOB)
    assert (finding["situation"], finding["node"]) == ("second turn", "/model/queries")


@pytest.mark.parametrize("convention", ["merged", "paired"])
def test_a_second_decoder_with_a_causal_mask_must_take_a_second_turn(convention):
    assert failure(export(convention, fault="turn")[0], **JOB)["situation"] == "second turn"


@pytest.mark.parametrize("convention", ["merged", "paired"])
def test_a_decoder_for_single_steps_need_not_take_a_second_turn(convention):
    report = run(export(convention, fault="single steps")[0], **JOB)
    assert (report["exit_code"], situations(report)["second turn"]) == (0, None)


def save_long(convention, fault, last, limit=None, rows=600):
    """Write a decoder with a longer table of positions, and say what its limit is."""
    folder, decoder = export(convention, fault=fault)
    places = np.random.default_rng(0).normal(size=(rows, decoders.WIDTH)).astype(np.float32)
    decoder.save(f"{folder}/model.onnx", places=places, last=np.array(last))
    if limit:
        Path(folder, "config.json").write_text(json.dumps({"max_position_embeddings": limit}))
    return folder


@pytest.mark.parametrize(
    ("convention", "fault", "last", "limit", "words", "node"),
    [
        ("optimum", "clamped steps", 63, None, "a step after 64 tokens", "/model/bounded"),
        ("no positions", "clamped steps", 511, 600, "a step after 512 tokens", "/model/bounded"),
        ("optimum", "short memory", 100, None, "a step after 128 tokens", "/model/windowed"),
        ("optimum", "clamped", 63, None, "the positions stop at 63", "/model/bound"),
        ("no positions", "clamped", 550, 600, "the positions stop at 550", "/model/bound"),
        ("hybrid with positions", "clamped", 255, 600, "the positions stop at 255", "/model/bound"),
        ("optimum", "wrapped", 128, 600, "the positions repeat after 128", "/model/bound"),
        ("optimum", "", 0, 1024, "although it is made for 1,024", "/model/places"),
    ],
)
def test_a_fault_deep_in_a_text(convention, fault, last, limit, words, node):
    finding = failure(save_long(convention, fault, last, limit), **JOB)
    assert words in finding["message"]
    assert finding["node"] == node


def test_positions_may_end_at_the_stated_limit():
    report = run(save_long("optimum", "clamped", 63, limit=64), **JOB)
    assert (report["exit_code"], set(situations(report).values())) == (0, {True})


def test_logits_that_no_token_changes_are_no_pass():
    folder, decoder = export("genai")
    decoder.save(f"{folder}/model.onnx", head=np.zeros_like(decoders.W["head"]))
    assert not run(folder, **JOB)["check_cache"]["passed"]


def test_an_early_end_hides_no_fault():
    folder, _ = export(fault="swapped", eos_token_id=list(range(len(WORDS))))
    report = run(folder, **JOB)
    assert (len(report["generation"]["tokens"][0]), errors(report)[0]["step"]) == (1, 1)


def test_a_nan_on_both_sides_is_no_pass():
    folder, decoder = export()
    decoder.save(f"{folder}/model.onnx", head=np.full_like(decoders.W["head"], np.nan))
    assert "NaN" in " ".join(failure(folder, **JOB)["details"])


def rule_out(folder, depth):
    """Add a mask for the first token to the logits."""
    model = onnx.load(path := f"{folder}/model.onnx")
    next(node for node in model.graph.node if "logits" in node.output).output[0] = "open"
    mask = np.array([depth] + [0] * (len(WORDS) - 1), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(mask, "ruled_out"))
    model.graph.node.append(onnx.helper.make_node("Add", ["open", "ruled_out"], ["logits"]))
    onnx.save(model, path)
    return folder


@pytest.mark.parametrize("depth", [-1e4, -1e9, -np.inf])
def test_a_token_that_is_ruled_out_neither_fails_a_healthy_model_nor_hides_a_fault(depth):
    assert run(rule_out(export()[0], depth), **JOB)["check_cache"]["passed"]
    folder, _ = export(fault="swapped")
    plain = failure(folder, **JOB)
    masked = failure(rule_out(folder, depth), **JOB)
    assert (masked["node"], masked["error"]) == (plain["node"], pytest.approx(plain["error"], rel=0.2))


def test_what_cannot_be_checked_is_said(cli):
    cli(export()[0], "--check_cache", "--generate", 1).refused("--generate 2 or more")
    cli(export("one at a time", "single")[0], "--check_cache").refused("one token at a time")
    report = run(export("no cache", "plain")[0], **JOB, fail_on_skipped=True)
    assert (report["exit_code"], "no cache" in warnings(report)[0]["message"]) == (1, True)


def test_a_given_tolerance_takes_the_place_of_the_limit():
    assert run(export(fault="swapped")[0], **JOB, maxerr=1e3)["exit_code"] == 0
    assert run(export()[0], **JOB, maxerr=1e-12)["exit_code"] == 1


@pytest.mark.parametrize(("fault", "code"), [("", 0), ("swapped", 1)])
def test_quantised_activations_neither_fail_a_healthy_model_nor_hide_a_fault(fault, code):
    folder, _ = export(fault=fault)
    path = f"{folder}/model.onnx"
    quantize_dynamic(onnx.load(path), path, op_types_to_quantize=["MatMul"], per_channel=True)
    report = run(folder, **JOB)
    assert (report["exit_code"], report["check_cache"]["exact_activations"]) == (code, True)
    assert [finding["node"] for finding in errors(report)] == ["/model/layers.1/attn/k/Concat"] * code


def test_static_quantisation_does_not_fail_a_healthy_model():
    folder, _ = export()
    assert (
        run(
            folder, convert="int8_static", convert_output="small", max_kl=9, generate=4, no_plugin="speed_up"
        )["exit_code"]
        == 0
    )
    section = run("small", **JOB)["check_cache"]
    assert (section["passed"], section["exact_activations"], section["limit"] < 0.01) == (True, True, True)


def test_the_failing_step_is_saved_with_its_cache(cli):
    folder, _ = export(fault="swapped")
    for _ in range(2):  # The second run replaces the first one's files.
        step = run(folder, **JOB, repro="case")["repro"]["step"]
    assert cli(*shlex.split(step["command"])[1:], "--strict", "--report", "r.json").code == 0
    shapes = {entry["name"]: entry["shape"] for entry in lar.read_report("r.json")["inputs"]["first_set"]}
    assert (step["step"], shapes["input_ids"], shapes["past_key_values.1.key"]) == (1, [1, 1], [1, 2, 6, 16])


def test_each_prompt_of_a_file(cluster):
    Path("prompts.txt").write_text("\n".join([*PROMPTS, "not big"]))
    flags = {"text": "prompts.txt", "generate": 4, "check_cache": True, "scheduler": cluster}
    section = run(export()[0], **flags)["check_cache"]
    assert (section["passed"], section["sequences"], section["steps"]) == (True, 3, 12)
    assert failure(export(fault="mask")[0], **flags)["item"] == 0
