"""--compare and --perplexity on language models, against the same figures in numpy."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import lar
from lar.generation import windows
from lar.judging.tasks.text import edit_distance, words_of
from lar.preprocessing.tokenizer import Tokenizer

import decoders
from decoders import WORDS, export, ids_of
from support import errors, run

TOKENS = np.random.default_rng(0).integers(3, len(WORDS), 150).tolist()
NOISY = (decoders.W["head"] + np.random.default_rng(1).normal(0, 0.1, decoders.W["head"].shape)).astype(
    np.float32
)


@pytest.fixture(autouse=True)
def text():
    Path("text.txt").write_text("".join(WORDS[t] + " \n"[n % 9 == 0] for n, t in enumerate(TOKENS)))


@pytest.fixture
def pair(monkeypatch):
    """Write two models, and return a function that gives the logits of both."""

    def make(convention="optimum"):
        _, decoder = export(convention, "model")
        export(convention, "noisy")
        for file in Path("noisy").glob("*model.onnx") if "paired" not in convention else ():
            if "encoder" not in file.name:
                decoder.save(file, head=NOISY)

        def both(tokens, source=None):
            ours = decoder.logits(tokens, source)
            with monkeypatch.context() as patch:
                patch.setitem(decoders.W, "head", NOISY)
                return ours, decoder.logits(tokens, source)

        return decoder, both

    return make


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def plain_figures(both, size):
    kl, agreeing, surprisals = [], [], []
    for start in range(0, len(TOKENS), size):
        window = TOKENS[start : start + size]
        p, q = map(log_softmax, both(window))
        kl += (np.exp(p) * (p - q)).sum(1).tolist()
        agreeing += (p.argmax(1) == q.argmax(1)).tolist()
        surprisals += [(-p[at, token], -q[at, token]) for at, token in enumerate(window[1:])]
    ours, theirs = np.exp(np.mean(surprisals, 0))
    tails = {"kl_p50": np.median(kl), "kl_p99": np.percentile(kl, 99), "kl_max": max(kl)}
    return {"kl": np.mean(kl), **tails, "top1_agreement": np.mean(agreeing), "perplexity": ours, "reference_perplexity": theirs}  # fmt: skip


def figures(report, like):
    entry = report["compare"]["outputs"][0]
    assert entry["name"] == "logits"
    return {key: entry[key] for key in like}


@pytest.mark.parametrize(
    "convention", ["optimum", "genai", "genai, last logits", "hybrid", "no cache", "one at a time"]
)
def test_the_figures_are_those_of_a_plain_script(convention, pair):
    expected = plain_figures(pair(convention)[1], 40)
    report = run("model", compare="noisy", text="text.txt", window=40, max_kl=9)
    assert figures(report, expected) == pytest.approx(expected, rel=2e-3)
    assert (report["exit_code"], report["perplexity"]["perplexity"]) == (
        0,
        pytest.approx(expected["perplexity"], rel=1e-4),
    )


def test_the_gates_judge_and_the_whole_text_is_scored_either_way(pair):
    expected = plain_figures(pair()[1], 40)
    job, kl, agreement = {"compare": "noisy/model.onnx", "text": "text.txt", "window": 40}, expected["kl"], 100 * expected["top1_agreement"]  # fmt: skip
    gates = [({"max_kl": kl * 1.01}, 0), ({"max_kl": kl * 0.99}, 1), ({}, 1), ({"min_snr": 90}, 1)]
    for gate, code in [
        *gates,
        ({"min_agreement": agreement - 0.1}, 0),
        ({"min_agreement": agreement + 0.1}, 1),
    ]:
        report = run("model/model.onnx", **job, **gate)
        assert (report["exit_code"], len(errors(report)), report["compare"]["passed"]) == (
            code,
            code,
            not code,
        )
        assert figures(report, ["kl"]) == pytest.approx({"kl": kl}, rel=1e-4)
    assert not run("model", **job, max_kl=9, iter=2)["compare"]["coverage"]["complete"]


def test_a_nan_passes_no_gate(pair):
    decoder, _ = pair()
    places = decoders.W["places"].copy()
    places[39] = np.nan
    decoder.save("noisy/model.onnx", places=places)
    for gate in ({"min_agreement": "0%"}, {"max_kl": 1e9}):
        assert run("model", compare="noisy", text="text.txt", window=40, **gate)["exit_code"] == 1


def test_it_resumes_runs_on_workers_and_stores_no_logits(pair, cluster):
    expected = plain_figures(pair()[1], 16)
    job = {"compare": "noisy", "text": "text.txt", "window": 16, "max_kl": 9}
    run("model", **job, output_folder="out", iter=4)
    for report in (run("model", **job, ckpt="out"), run("model", **job, scheduler=cluster)):
        assert figures(report, expected) == pytest.approx(expected, rel=2e-3)
        assert report["compare"]["coverage"]["complete"]
    assert {name for outputs in lar.read_outputs("out") for name in outputs} == {"surprisals"}


@pytest.mark.parametrize("convention", ["genai", "encoder, no cache"])
def test_where_the_texts_part(convention, pair, cli):
    decoder, both = pair(convention)
    prompts, parted = ["the cat sat on the mat", "a dog", "not big"], 0
    report = run("model", compare="noisy", generate=12, prompt=prompts, max_kl=9)
    for prompt, entry in zip(map(ids_of, prompts), report["compare"]["generation"], strict=True):
        made = decoder.greedy(prompt, 12)
        sides = (
            both([decoders.START, *made[:-1]], prompt) if decoder.has_encoder else both([*prompt, *made[:-1]])
        )
        ours, theirs = (side[-len(made) :] for side in sides)
        step = next((step for step, token in enumerate(made) if theirs[step].argmax() != token), None)
        assert entry["same"] == (step is None)
        if step is not None:
            token, rival, parted = made[step], theirs[step].argmax(), parted + 1
            margins = {"margin": ours[step, token] - ours[step, rival], "reference_margin": theirs[step, rival] - theirs[step, token]}  # fmt: skip
            assert {key: entry["parting"][key] for key in ("step", *margins)} == pytest.approx({"step": step, **margins}, abs=1e-3)  # fmt: skip
            assert entry["reference_tokens"][: step + 1] == [*made[:step], rival]
    assert parted
    assert "the same" in cli("model", "--compare", "unoptimized", "--prompt", "a dog", "--min_snr", 60).out


@pytest.mark.parametrize("prompt", [{"prompt": "a dog"}, {}])
def test_generating_beside_a_text_leaves_the_figures_of_the_text(prompt, pair):
    expected = plain_figures(pair()[1], 40)
    report = run("model", compare="noisy", text="text.txt", window=40, generate=3, max_kl=9, **prompt)
    assert figures(report, expected) == pytest.approx(expected, rel=2e-3)
    assert [entry["name"] for entry in report["compare"]["outputs"]] == ["logits", "generated logits"]
    assert len(report["compare"]["generation"]) == (1 if prompt else 18)


@pytest.mark.parametrize(
    ("convention", "fault"),
    [
        ("optimum", "swapped"),
        ("genai", "swapped"),
        ("paired", "mask"),
        ("optimum", "turn"),
        ("optimum", "clamped steps"),
    ],
)
@pytest.mark.parametrize("gate", [{}, {"max_kl": 0.1}])
def test_broken_steps_are_found_although_one_pass_agrees(convention, fault, gate):
    model, broken = export(convention, "model")[0], export(convention, "broken", fault=fault)[0]
    report = run(model, compare=broken, text="text.txt", window=60, **gate)
    assert {entry["name"]: entry["passed"] for entry in report["compare"]["outputs"]} == {"logits": True, "decoded logits": False}  # fmt: skip
    assert [finding["tensor"] for finding in errors(report)] == ["decoded logits"]


def test_the_task_has_the_agreement_of_a_plain_script(pair):
    expected = plain_figures(pair()[1], 40)
    task = run("model", compare="noisy", text="text.txt", window=40, max_kl=9, html="page.html")["compare"][
        "task"
    ]
    assert (task["name"], task["agreement"]) == ("text", expected["top1_agreement"])
    assert task["kl"] == pytest.approx(expected["kl"], rel=1e-3)
    assert task["interval"][0] < task["agreement"] < task["interval"][1]
    assert " becomes " in task["worst_items"][0]["words"]


@pytest.mark.parametrize(
    ("one", "other", "errors"),
    [
        ("The cat sat.", "the cat, sat", 0),
        ("a b c d", "b c d e", 2),
        ("a b c", "a x x x c", 3),
        ("", "it's two", 2),
        ("a b", "", 2),
        ("你好世界", "你们世界", 1),
    ],
)
def test_word_errors(one, other, errors):
    assert edit_distance(words_of(one), words_of(other)) == errors


def test_quantised_activations_raise_no_alarm_against_the_unoptimised_model():
    path = f"{export()[0]}/model.onnx"
    quantize_dynamic(onnx.load(path), path, op_types_to_quantize=["MatMul"])
    assert run("export", compare="unoptimized", text="text.txt", window=60)["exit_code"] == 0


def test_refusals(pair, cli):
    pair()
    Path("empty.txt").write_text("the\n")
    cli("model", "--perplexity", "--text", "empty.txt").refused("fewer than two tokens")
    cli("model", "--perplexity").refused("takes one file with --text")
    cli("model", "--perplexity", "--text", "none.txt").refused("none.txt")
    cli(export("encoder, merged", "t5")[0], "--perplexity", "--text", "text.txt").refused("encoder-decoder")
    tokenizer = Path("noisy/tokenizer.json")
    tokenizer.write_text(tokenizer.read_text().replace("dog", "fox"))
    cli("model", "--compare", "noisy", "--text", "text.txt").refused("has other tokens")


@pytest.mark.parametrize(
    "saved", [lambda s: s.encode(), lambda s: s.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_text_in_blocks_has_the_tokens_of_the_whole(saved, monkeypatch):
    decoders.save_settings(".")
    monkeypatch.setattr(windows, "BLOCK_CHARACTERS", 20)
    Path("text.txt").write_bytes(saved(Path("text.txt").read_text()))
    feed = windows.TextWindows(Path("text.txt"), Tokenizer(Path("tokenizer.json")), 64)
    assert [
        token for number in range(feed.iterations) for token in feed.inputs(number)["input_ids"][0]
    ] == TOKENS
    feed.close()
