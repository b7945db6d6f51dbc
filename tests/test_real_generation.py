"""Generation on today's exports, against transformers in PyTorch and a plain script."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile

import lar
from lar.generation import windows
from lar.preprocessing.tokenizer import Tokenizer

import exports
from real import MARKS, export, follow_guide, run_oracle, speak
from support import errors

pytestmark = MARKS

PROMPTS = ["The capital of France is", "def add(a, b):\n    return", "Water"]
TASKS = ["Translate to German: The house is wonderful.", "What is the capital of Italy?"]
SPEECH = "ðə kˈæt sˈæt ɔnðə mˈæt, ænd ðˈɛn ɪt wɛnt hˈoʊm."
PROSE = """A river runs from the hills to the sea, and the towns along its banks have grown up around it. In spring the
water is high and brown, and the ferry stops for a week or two. In summer it is so low that children can walk across.

The oldest bridge was built of stone in 1742. It has five arches, of which the middle one was destroyed in a flood and
rebuilt ten years later. Today it carries only people on foot and on bicycles, and the cars use a new bridge to the north.
Most visitors come for the market, which is held every Saturday morning in the square in front of the church.
"""
ONCE = {"iter": 1, "warmup_iter": 0, "quiet": True}
ORACLE = f"""
import json, sys, wave, numpy, torch, transformers as t

def greedy(model, count, start, **inputs):
    return model.generate(**inputs, max_new_tokens=count, do_sample=False)[0, start:].tolist()

model, tokenizer = t.AutoModelForCausalLM.from_pretrained({exports.SMOL!r}, dtype=torch.float32), t.AutoTokenizer.from_pretrained({exports.SMOL!r})
chat = tokenizer.apply_chat_template([dict(role="user", content={TASKS[1]!r})], add_generation_prompt=True)
ids = [*map(tokenizer.encode, {PROMPTS!r}), chat]
truth = dict(smol=[greedy(model, 12, len(row), input_ids=torch.tensor([row]), attention_mask=torch.ones(1, len(row))) for row in ids])

model, tokenizer = t.AutoModelForSeq2SeqLM.from_pretrained({exports.FLAN_T5!r}), t.AutoTokenizer.from_pretrained({exports.FLAN_T5!r})
truth["t5"] = [greedy(model, 12, 1, **tokenizer(task, return_tensors="pt")) for task in {TASKS!r}]

model, processor = t.WhisperForConditionalGeneration.from_pretrained({exports.WHISPER!r}), t.AutoProcessor.from_pretrained({exports.WHISPER!r})
samples = numpy.frombuffer(wave.open(sys.argv[1]).readframes(-1), numpy.int16) / 32768
truth["whisper"] = greedy(model, 24, 0, **processor(samples, sampling_rate=16000, return_tensors="pt"))
print(json.dumps(truth))"""


@pytest.fixture(scope="module")
def truth(made_once):
    def make(folder):
        soundfile.write(folder / "speech.wav", speak(SPEECH), 16000, "PCM_16")
        return run_oracle(ORACLE, folder / "speech.wav")

    folder, answers = made_once("generated", make)
    return answers | {"wav": folder / "speech.wav"}


@pytest.mark.parametrize("name", ["smol_optimum", "smol_genai_fp32"])
def test_a_decoder_in_a_padded_batch(name, truth):
    report = lar.run(export(name), generate=12, prompt=PROMPTS, check_cache=True, **ONCE)
    assert (report["generation"]["tokens"], report["findings"], report["notes"]) == (
        truth["smol"][:3],
        [],
        [],
    )
    assert report["generation"]["text"][0] == " Paris. Paris is the largest city in France and the capital"


def test_the_guide(truth, cli):
    """Its exports are made by the same builder, with the same arguments."""
    for precision in ("fp32", "int4"):
        Path(precision).symlink_to(export(f"smol_genai_{precision}"))
    Path("text.txt").write_text(PROSE)
    reports = follow_guide("language-model", cli, "--iter", 1)
    assert reports[0]["generation"]["tokens"] == truth["smol"][3:]
    # 30 layers keep a key and a value of 3 heads of 64 floats, for each token but the last.
    sizes = [point["cache_bytes"] for point in reports[3]["sweep"]["points"]]
    assert sizes == [30 * 2 * 3 * 64 * 4 * (depth + 31) for depth in (128, 512)]


@pytest.mark.parametrize("file", ["", "decoder_with_past_model.onnx"])
def test_an_encoder_decoder(file, truth):
    report = lar.run(export("flan_t5") / file, generate=12, prompt=TASKS, check_cache=True, **ONCE)
    assert (report["generation"]["tokens"], report["findings"]) == (truth["t5"], [])
    assert len(report["generation"]["files"]) == 2 + bool(file)


@pytest.mark.parametrize("file", ["", "decoder_with_past_model.onnx"])
def test_whisper_from_a_recording(file, truth):
    report = lar.run(export("whisper") / file, generate=24, input=truth["wav"], check_cache=True, **ONCE)
    # transformers leaves Whisper's end token out.
    assert (report["generation"]["tokens"], report["findings"]) == ([[*truth["whisper"], 50257]], [])
    assert "and then it went home" in report["generation"]["text"][0].lower()


def test_whisper_in_float16(truth):
    job = {"input": truth["wav"], **ONCE}
    lar.run(export("whisper"), generate=3, convert="float16", convert_output="half", **job)
    tokens = lar.run("half", generate=24, strict_float16=True, **job)["generation"]["tokens"]
    assert tokens == [[*truth["whisper"], 50257]]


def test_whisper_with_the_settings_that_onnxruntime_genai_keeps(truth):
    for name in ("encoder_model.onnx", "decoder_model_merged.onnx", "tokenizer.json"):
        Path(name).symlink_to(export("whisper") / name)
    Path("genai_config.json").write_text(
        json.dumps({"model": {"bos_token_id": 50257, "eos_token_id": 50257}})
    )
    features = {
        "type": "LogMelSpectrum",
        "attrs": {"chunk_size": 30, "hop_length": 160, "n_fft": 400, "n_mel": 80},
    }
    steps = [{"operation": step} for step in ({"type": "AudioDecoder"}, {"type": "STFTNorm"}, features)]
    Path("audio_processor_config.json").write_text(json.dumps({"feature_extraction": {"sequence": steps}}))
    assert lar.run(".", generate=24, input=truth["wav"], **ONCE)["generation"]["tokens"] == [
        [*truth["whisper"], 50257]
    ]


def test_the_word_error_rate_of_two_transcripts():
    soundfile.write("speech.wav", speak(SPEECH), 16000, "PCM_16")
    folder, banned = export("whisper"), Tokenizer(export("whisper") / "tokenizer.json").encode(" home Home", special_tokens=False)  # fmt: skip
    Path("other").mkdir()
    for file in folder.iterdir():
        if file.name != "generation_config.json":
            Path("other", file.name).symlink_to(file)
    settings = json.loads((folder / "generation_config.json").read_bytes())
    settings["suppress_tokens"] += banned
    Path("other/generation_config.json").write_text(json.dumps(settings))
    report = lar.run(folder, compare="other", input="speech.wav", generate=24, max_kl=0.1, **ONCE)
    task, said = report["compare"]["task"], report["generation"]["text"][0].split()
    assert (task["name"], task["agreement"], task["words"]) == ("text", 1, len(said))
    assert "home" not in report["compare"]["generation"][0]["reference_text"].lower()
    assert task["word_error_rate"] in (1 / len(said), 2 / len(said))  # It may spell that word as two.


def test_the_quality_of_int4_is_what_a_plain_script_finds():
    Path("text.txt").write_text(PROSE)
    folders = export("smol_genai_fp32"), export("smol_genai_int4")
    report = lar.run(folders[0], compare=folders[1], text="text.txt", max_kl=1, warmup_iter=0, quiet=True)

    ids, sides = np.array([Tokenizer(folders[0] / "tokenizer.json").encode(PROSE)]), []
    for folder in folders:
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        cache = {port.name: np.zeros((1, 3, 0, 64), np.float32) for port in session.get_inputs()[2:]}
        logits = session.run(["logits"], {"input_ids": ids, "attention_mask": np.ones_like(ids), **cache})[0][
            0
        ]
        sides.append(logits - np.log(np.exp(logits, dtype=np.float64).sum(1, keepdims=True)))
    p, q = sides
    expected = {
        "kl": (np.exp(p) * (p - q)).sum(1).mean(),
        "top1_agreement": np.mean(p.argmax(1) == q.argmax(1)),
        "reference_perplexity": np.exp(-q[np.arange(ids.size - 1), ids[0, 1:]].mean()),
    }
    (entry,) = report["compare"]["outputs"]
    assert {key: entry[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert 0.2 < entry["kl"] < 0.45 and 0.5 < entry["top1_agreement"] < 0.85


def test_the_cache_check_on_int4_with_and_without_a_planted_fault():
    folder, job = (
        export("smol_genai_int4"),
        {"generate": 4, "prompt": PROMPTS[0], "check_cache": True, **ONCE},
    )
    report = lar.run(folder, model_info=True, **job)
    assert (report["exit_code"], round(report["model_info"]["parameters"] / 1e6)) == (0, 135)

    model = onnx.load(folder / "model.onnx")
    (node,) = (node for node in model.graph.node if "past_key_values.17.key" in node.input)
    node.input[3], node.input[4] = node.input[4], node.input[3]
    onnx.save(model, "model.onnx")
    (finding,) = errors(lar.run("model.onnx", tokenizer=folder, **job))
    assert (finding["step"], finding["node"]) == (1, node.name)


@pytest.mark.parametrize("name", ["smol_genai_int4", "flan_t5"])
def test_a_text_in_blocks_has_the_tokens_of_the_whole(name, monkeypatch):
    monkeypatch.setattr(windows, "BLOCK_CHARACTERS", 50)
    Path("text.txt").write_text(PROSE)
    tokenizer = Tokenizer(export(name) / "tokenizer.json")
    feed = windows.TextWindows(Path("text.txt"), tokenizer, 9999)
    assert feed.inputs(0)["input_ids"].tolist() == [tokenizer.encode(PROSE, special_tokens=False)]
    feed.close()
