"""--generate, against the same model in numpy."""

import json
import os
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import lar
from lar.generation.rows import STEPS_AHEAD

import decoders
from decoders import CONVENTIONS, END, HEAD, HEADS, LAYERS, START, WORDS, Decoder, export, ids_of
from support import run, save, warnings

PROMPTS = ["the cat sat on the mat", "a dog", "it was very red and", "not big"]


def tokens(folder, **flags):
    return run(folder, **{"generate": 10, **flags})["generation"]["tokens"]


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_each_convention_alone_and_in_a_padded_batch(convention):
    folder, decoder = export(convention)
    expected = [decoder.greedy(ids_of(prompt), 10) for prompt in PROMPTS]
    assert len({tuple(row) for row in expected}) > 2
    assert tokens(folder, prompt=PROMPTS[0]) == expected[:1]
    report = run(folder, generate=10, prompt=PROMPTS)
    assert (report["generation"]["tokens"], report["findings"]) == (expected, [])
    is_split = any("in smaller ones" in note for note in report["notes"])
    assert is_split == (
        convention in ("no positions", "genai, last logits", "one at a time") or "hybrid" in convention
    )


@pytest.mark.parametrize("convention", ["optimum", "genai"])
def test_more_steps_than_are_prepared_at_once(convention):
    folder, decoder = export(convention, eos_token_id=[])
    count = STEPS_AHEAD + 9
    expected = [decoder.greedy(ids_of(prompt), count, ()) for prompt in PROMPTS[:2]]
    assert tokens(folder, prompt=PROMPTS[:2], generate=count) == expected


def test_a_generation_that_fills_the_rotary_table(cli):
    folder, decoder = export("genai", eos_token_id=[])
    room = decoders.POSITIONS - 1
    assert tokens(folder, prompt="a dog", generate=room) == [decoder.greedy(ids_of("a dog"), room, ())]
    cli(folder, "--prompt", "a dog", "--generate", room + 1).refused(f"is full after {room} new ones")


@pytest.mark.slow
@pytest.mark.parametrize("convention", ["optimum", "genai", "hybrid", "encoder, merged", "encoder, paired"])
def test_on_a_device(convention, webgpu):
    folder, decoder = export(convention)
    if decoder.cache == "fused":  # The software adapter's attention is wrong for prompts of 32 tokens.
        config = {"head_dim": HEAD, "max_position_embeddings": 30}
        Path(folder, "config.json").write_text(json.dumps(config))
    report = run(folder, generate=6, prompt=PROMPTS[0], device=webgpu, check_cache=True, warmup_iter=0)
    assert report["generation"]["tokens"] == [decoder.greedy(ids_of(PROMPTS[0]), 6)]
    assert report["findings"] == []


@pytest.mark.slow
@pytest.mark.parametrize("layers", [(0, 1), (1,)])
def test_on_a_device_whose_attention_falls_back_to_the_cpu(webgpu, layers):
    folder, decoder = export("genai", eos_token_id=[])
    nodes = "\n".join(f"/model/layers.{layer}/attn/fused" for layer in layers)
    found = tokens(folder, prompt=PROMPTS[0], device=webgpu, provider_option={"forceCpuNodeNames": nodes})
    assert found == [decoder.greedy(ids_of(PROMPTS[0]), 10, ())]


@pytest.mark.parametrize(("convention", "kept"), [("optimum", "passed on"), ("genai", "shared")])
def test_the_figures(convention, kept, cli):
    folder, decoder = export(convention, eos_token_id=[])
    result = cli(folder, "--generate", 7, "--prompt", PROMPTS[0], "--report", "r.json")
    report = lar.read_report("r.json")
    section, words = (
        report["generation"],
        [WORDS[token] for token in decoder.greedy(ids_of(PROMPTS[0]), 7, ())],
    )
    assert section["text"] == [" " + " ".join(words)]
    assert section["cache_bytes"] == LAYERS * 2 * HEADS * (6 + 7 - 1) * HEAD * 4
    assert (section["cache"], section["per_token"]["iterations"], section["encode_ms"]) == (kept, 3 * 6, None)
    assert 0 < section["first_token_ms"] + 6 * section["per_token"]["min_ms"] < report["timing"]["max_ms"]
    assert section["tokens_per_second"] == pytest.approx(1e3 / section["per_token"]["mean_ms"])
    assert all(
        label in result.out
        for label in (words[0], "first token", "each token", "tokens/s", "cache", "memory")
    )


def test_the_encoder_is_timed_apart():
    section = run(export("encoder, paired")[0], generate=3, prompt="a dog")["generation"]
    assert section["first_token_ms"] == pytest.approx(section["encode_ms"] + section["prefill_ms"])
    assert min(section["encode_ms"], section["prefill_ms"]) > 0


def test_rows_stop_at_their_own_end_but_not_after_generated_prompts():
    plain = Decoder()
    end = plain.greedy(ids_of(PROMPTS[0]), 10, ())[2]
    folder, _ = export(eos_token_id=[end, END])
    expected = [plain.greedy(ids_of(prompt), 10, (end, END)) for prompt in PROMPTS]
    assert tokens(folder, prompt=PROMPTS) == expected
    assert len({len(row) for row in expected}) > 1

    export(eos_token_id=list(range(len(WORDS))))
    section = run(folder, generate=5, prompt_tokens=9, batch_size=3)["generation"]
    assert ([len(row) for row in section["tokens"]], section["prompt_tokens"]) == ([5] * 3, [9] * 3)


def test_token_ids_need_no_tokenizer_and_may_be_padded_on_either_side():
    folder, decoder = export("genai")
    os.remove(f"{folder}/tokenizer.json")
    given = {
        "input_ids": np.array([[0, 0, 5, 6], [7, 8, 9, 0]]),
        "attention_mask": np.array([[0, 0, 1, 1], [1, 1, 1, 0]]),
    }
    section = run(folder, generate=4, input=given)["generation"]
    assert section["tokens"] == [decoder.greedy([5, 6], 4), decoder.greedy([7, 8, 9], 4)]
    assert section["text"] == [None, None]
    assert tokens(folder, generate=4, input="input_ids:[[5,6]]") == section["tokens"][:1]


@pytest.mark.parametrize("template", ["file", "settings"])
def test_a_chat_template(template, cli):
    folder, decoder = export()
    cli(folder, "--prompt", "a dog", "--chat").refused("no chat template")
    source = "{{ bos_token }} {% for m in messages %}{{ m.content }} {% endfor %}{% if add_generation_prompt %}and then{% endif %}"
    settings = {
        "bos_token": {"content": "<s>"},
        **({"chat_template": source} if template == "settings" else {}),
    }
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
    if template == "file":
        Path(folder, "chat_template.jinja").write_text(source)
    expected = [decoder.greedy(ids_of("<s> a dog and then"), 10)]
    Path("prompts.txt").write_text("a dog\n")
    assert (
        tokens(folder, prompt="a dog", chat=True) == tokens(folder, text="prompts.txt", chat=True) == expected
    )

    Path(folder, "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    cli(folder, "--prompt", "a dog", "--chat").refused("template", "unsafe")


def test_a_chat_that_is_too_long_keeps_its_generation_prompt(fed):
    folder, _ = export()
    source = "<s> {% if tools is not none %}big {% endif %}{{ messages[0].content }} and then"
    Path(folder, "tokenizer_config.json").write_text(
        json.dumps({"chat_template": source, "model_max_length": 6})
    )
    Path("prompts.txt").write_text(PROMPTS[0])
    inputs = fed(folder, text="prompts.txt", chat=True, generate=2)
    assert inputs["input_ids"].tolist() == [ids_of("<s> the cat sat and then")]


@pytest.mark.parametrize("setting", [{"guidance_scale": 3}, {"penalty_alpha": 0.6}, {"made_up_later": True}])
def test_a_setting_that_cannot_be_applied_is_refused_by_name(setting, cli):
    folder, _ = export(**setting)
    cli(folder, "--prompt", "a dog").refused(f"cannot apply {next(iter(setting))}", "generation_config.json")
    assert cli(f"{folder}/model.onnx", "--range", "inf").code == 0


def test_settings_that_cannot_matter_are_accepted():
    folder, decoder = export(
        _from_model_config=True,
        transformers_version="5.0",
        pad_token_id=0,
        max_length=20,
        temperature=0.6,
        top_p=0.9,
        top_k=20,
        length_penalty=2.0,
        early_stopping=True,
        cache_implementation="hybrid",
        use_cache=False,
        guidance_scale=1,
        penalty_alpha=None,
    )
    assert tokens(folder, prompt="a dog") == [decoder.greedy(ids_of("a dog"), 10)]


def by_rules(decoder, prompt, start, count, allow):
    """Decode with the oracle, where `allow` returns the tokens that may follow a text."""
    text = list(start)
    for _ in range(count):
        logits = decoder.logits(text, prompt)[-1]
        text.append(max(allow(text), key=logits.__getitem__))
    return text[len(start) :]


def test_forced_and_suppressed_tokens_and_a_detected_language():
    decoder, prompt, everything = decoders.SEQ2SEQ, ids_of(PROMPTS[0]), set(range(len(WORDS)))
    (language,) = by_rules(decoder, prompt, [START], 1, lambda text: (20, 21, 22))
    start = [START, language, 4, 23]
    free = by_rules(decoder, prompt, start, 6, lambda text: everything)
    banned = {free[1]}
    first = by_rules(decoder, prompt, start, 1, lambda text: everything - banned)
    expected = by_rules(
        decoder, prompt, start, 6, lambda text: everything - banned - set(first * (text == start))
    )
    assert expected != free
    for convention in ("encoder, paired", "encoder, merged", "encoder, no cache"):
        folder, _ = export(
            convention,
            convention,
            eos_token_id=[],
            forced_decoder_ids=[[1, None], [2, 4]],
            lang_to_id={"<|a|>": 20, "<|b|>": 21, "<|c|>": 22},
            no_timestamps_token_id=23,
            suppress_tokens=list(banned),
            begin_suppress_tokens=first,
        )
        Path(folder, "config.json").write_text(json.dumps({"max_target_positions": decoders.POSITIONS}))
        report = run(folder, generate=6, prompt=PROMPTS[0], check_cache=True)
        assert (report["generation"]["tokens"], report["exit_code"]) == ([expected], 0)


def test_the_settings_that_change_a_greedy_choice():
    prompt, everything = ids_of(PROMPTS[1]), set(range(len(WORDS)))

    def unrepeated(text):
        return everything - {after for before, after in pairwise(text) if before == text[-1]}

    folder, decoder = export(eos_token_id=[], no_repeat_ngram_size=2, do_sample=True)
    report = run(folder, generate=30, prompt=PROMPTS[1])
    assert report["generation"]["tokens"] == [by_rules(decoder, None, prompt, 30, unrepeated)]
    assert report["generation"]["tokens"] != [decoder.greedy(prompt, 30, ())]
    assert any("ignores the model's do_sample" in note for note in report["notes"])

    export(eos_token_id=[], repetition_penalty=1e6)
    assert tokens(folder, generate=6, prompt=PROMPTS[1]) == [
        by_rules(decoder, None, prompt, 6, lambda text: everything - set(text))
    ]

    export(eos_token_id=list(range(10)), min_new_tokens=5, forced_eos_token_id=3)
    late = by_rules(decoder, None, prompt, 4, lambda text: everything - set(range(10)))
    assert tokens(folder, generate=5, prompt=PROMPTS[1]) == [[*late, 3]]


def test_a_repository_with_several_precisions():
    folder, decoder = export("encoder, merged", "repo/onnx")
    for name in ("tokenizer.json", "generation_config.json"):
        shutil.move(f"{folder}/{name}", "repo")
    for name in ("encoder_model", "decoder_model_merged"):
        shutil.copy(f"{folder}/{name}.onnx", f"{folder}/{name}_q4.onnx")
    Path(folder, "decoder_model_merged_fp16.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    expected = [decoder.greedy(ids_of("a dog"), 4)]
    for given, variant in (("repo", ""), (f"{folder}/decoder_model_merged_q4.onnx", "_q4"), (f"{folder}/encoder_model_q4.onnx", "_q4")):  # fmt: skip
        section = run(given, generate=4, prompt="a dog")["generation"]
        assert section["files"] == [f"encoder_model{variant}.onnx", f"decoder_model_merged{variant}.onnx"]
        assert section["tokens"] == expected


def test_either_decoder_of_a_pair_finds_the_other():
    folder, _ = export("paired")
    for name in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
        files = run(f"{folder}/{name}", generate=2)["generation"]["files"]
        assert files == ["decoder_model.onnx", "decoder_with_past_model.onnx"]


def test_state_names_what_cannot_be_paired(cli):
    decoder = Decoder(is_hybrid=True, past="a.{}", present="b.{}")
    path = decoder.save("odd.onnx")
    cli(path, "--generate", 4).refused("does not know what to give a.conv", "--state", "b.conv, b.recurrent")
    cli(path, "--generate", 4, "--state", "b.cnv:a.conv").refused("no output 'b.cnv'", "Did you mean b.conv?")
    report = run(
        path, generate=4, input="input_ids:[[5,6]]", state="b.*:a.*", compare=shutil.copy(path, "copy.onnx")
    )
    assert (report["generation"]["tokens"], report["exit_code"]) == ([decoder.greedy([5, 6], 4, ())], 0)


TABLE = {"table": np.ones((50, 8), np.float32)}
EMBED = "Gather(table, input_ids)"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("g (float[n] x) => (float[n] y) { y = Neg(x) }", "no input takes a batch of token ids"),
        ("g (float[b,s,8] inputs_embeds) => (float[b,s,8] logits) { logits = Neg(inputs_embeds) }", "embeddings"),
        (f"g (int64[b,s] input_ids) => (float[b,s,8] hidden) {{ hidden = {EMBED} }}", "no output has a score"),
        (f"g (int64[b,s] input_ids) => (float[b,s,8] logits) {{ logits = {EMBED} }}", "no output has a score"),
        (f"g (int64[b,s] input_ids, float[b,1,s,s] mask) => (float[b,s,8] logits) {{ logits = {EMBED} }}", "masks of the shape"),
    ],
)  # fmt: skip
def test_what_cannot_be_driven(source, reason, cli):
    cli(save(source, **TABLE), "--generate", 4).refused("cannot generate with model.onnx", reason)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--prompt", "a", "--prompt_tokens", 3], "given twice"),
        (["--prompt", "a", "--input", "input_ids:[[1]]"], "given twice"),
        (["--prompt", " "], "gives no tokens"),
        (["--input", "input_ids:[[3,24]]"], "the token 24"),
        (["--input", "input_ids:[[-1]]"], "the token -1"),
        (["--prompt_tokens", 65], "has 65 tokens, but the model has room for 64"),
        (["--prompt_tokens", 60, "--generate", 10], "is full after 5 new ones"),
        (["--prompt", "a", "--prompt", "a", "--batch_size", 1], "no room for 2 prompts"),
        (["--chat"], "--chat does nothing"),
        (["--lite"], "excludes --lite"),
        (["--train"], "works on single calls"),
        (["--perplexity", "--generate", 1], "exclude each other"),
    ],
)
def test_bad_flags(flags, words, cli):
    cli(export("genai")[0], *flags).refused(words)


def test_broken_exports(cli):
    folder, _ = export("encoder, paired", suppress_tokens="all")
    cli(folder, "--generate", 2).refused("generation_config.json", "all is no token id")
    os.remove(f"{folder}/generation_config.json")
    cli(folder, "--generate", 2).refused("first token", "decoder_start_token_id")
    os.remove(f"{folder}/decoder_model.onnx")
    cli(folder, "--generate", 2).refused("does not know what to give past_key_values.encoder.key")
    os.remove(f"{folder}/encoder_model.onnx")
    cli(folder, "--generate", 2).refused("no encoder beside it")
    os.remove(f"{folder}/decoder_with_past_model.onnx")
    cli(folder, "--generate", 2).refused("holds no decoder")


def test_an_error_of_the_engine_names_the_step_and_saves_it(cli):
    folder, _ = export()
    Path(folder, "config.json").write_text('{"n_positions": 64}')
    result = cli(folder, "--prompt_tokens", 62, "--generate", 9, "--repro", "case", "--report", "r.json")
    result.refused(
        "/model/places (Gather)", "step 3 of the generation, at 65 tokens, and the model was made for 64"
    )
    cli(*lar.read_report("r.json")["repro"]["step"]["command"].split()[1:]).refused("/model/places (Gather)")


def test_text_that_means_nothing_is_not_passed_off():
    folder, decoder = export()
    places = decoders.W["places"].copy()
    places[4] = np.nan
    decoder.save(f"{folder}/model.onnx", places=places)
    assert (
        "logits of step 3 are not finite" in warnings(run(folder, generate=6, prompt="a dog"))[0]["message"]
    )

    replace(decoder, cache="none", fault="acausal").save(f"{folder}/model.onnx")
    assert "not a causal language model" in warnings(run(folder, generate=3, prompt="a dog"))[0]["message"]
