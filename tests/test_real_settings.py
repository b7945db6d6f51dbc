"""The settings beside a model, against what transformers makes of the same files."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from PIL import Image

import lar

import exports
from real import MARKS, export, run_oracle, speak
from support import errors, save

pytestmark = MARKS

ONCE = {"iter": 1, "warmup_iter": 0, "quiet": True}
TASK = "Repeat this: the red house stands by the old river, and the red house is big."
# Each case, and the one that it must differ from.
T5_CASES = {
    "plain": ({}, None),
    "unlike the prompt": ({"encoder_no_repeat_ngram_size": 2}, "plain"),
    "away from the prompt": ({"encoder_repetition_penalty": 0.3}, "plain"),
    "biased": ({"sequence_bias": [[[1131], -20.0], [[629, 7], 30.0]]}, "plain"),
    "ending early": ({"exponential_decay_length_penalty": [2, 1.6]}, "plain"),
    "forced": ({"forced_bos_token_id": 8}, "plain"),
    "suppressed after it": ({"forced_bos_token_id": 8, "begin_suppress_tokens": [1131, 3]}, "forced"),
    "two ends": ({"eos_token_id": [1, 629], "bad_words_ids": [[1], [629], [1131]]}, "plain"),
    "stopped": ({"stop_strings": ["d hou"]}, "plain"),
}
WHISPER_CASES = {
    "spelt out": {"language": "german", "task": "transcribe"},
    "translating": {"language": "<|fr|>", "task": "translate"},
    "forced in config.json": {"forced_decoder_ids": None},
    "timed": {"language": "English", "return_timestamps": True},
}
STORY = [
    "ðə ɹˈɪvɚ ɹˈʌnz fɹʌmðə hˈɪlz tə ðə sˈiː, ænd ðə tˈaʊnz hæv ɡɹˈoʊn ɐɹˈaʊnd ɪt.",
    "ɪn spɹˈɪŋ ðə wˈɔːɾɚ ɪz hˈaɪ ænd bɹˈaʊn, ænd ðə bˈoʊt stˈɑːps fɚɹə wˈiːk.",
    "ɪn sˈʌmɚ ɪt ɪz sˌoʊ lˈoʊ ðæt tʃˈɪldɹən kæn wˈɔːk əkɹˈɑːs.",
    "ðɪ ˈoʊldɪst bɹˈɪdʒ wʌz bˈɪlt ʌv stˈoʊn, ænd ɪt hɐz fˈaɪv ˈɑːɹtʃᵻz.",
    "tədˈeɪ ɪt kˈæɹiz ˈoʊnli pˈiːpəl ˌɔn fˈʊt, ænd ðə kˈɑːɹz jˈuːz ɐ nˈuː ɹˈoʊd.",
    "mˈoʊst vˈɪzɪɾɚz kˈʌm fɚðə mˈɑːɹkɪt, wˌɪtʃ ɪz hˈɛld ˈɛvɹi sˈæɾɚdˌeɪ mˈɔːɹnɪŋ.",
    "ðə kˈæt sˈæt ɔnðə mˈæt, ænd ðˈɛn ɪt wɛnt hˈoʊm.",
]
TOOLS = "{% if tools is not none or documents is not none %}Use tools. {% endif %}"
TOKENIZER_CASES = {
    "with bos": {"tokenizer_class": "GPTNeoXTokenizerFast", "add_bos_token": True},
    "with both": {"tokenizer_class": "GemmaTokenizerFast", "add_bos_token": True, "add_eos_token": True},
    "a class that ignores it": {"add_bos_token": True},
}
ORACLE = f"""
import json, pathlib, sys, wave, numpy, transformers as t
folder, truth = pathlib.Path(sys.argv[1]), {{}}

model, tokenizer = t.AutoModelForSeq2SeqLM.from_pretrained({exports.FLAN_T5!r}), t.AutoTokenizer.from_pretrained({exports.FLAN_T5!r})
for case in {list(T5_CASES)!r}:
    model.generation_config = t.GenerationConfig.from_pretrained(folder / case)
    strings, model.generation_config.stop_strings = model.generation_config.stop_strings, None
    stops = [t.StopStringCriteria(tokenizer, strings)] if strings else []
    truth[case] = model.generate(**tokenizer({TASK!r}, return_tensors="pt"), max_new_tokens=14, stopping_criteria=stops)[0, 1:].tolist()

model, processor = t.WhisperForConditionalGeneration.from_pretrained({exports.WHISPER!r}), t.AutoProcessor.from_pretrained({exports.WHISPER!r})
short, long = (numpy.frombuffer(wave.open(str(folder / "clips" / name)).readframes(-1), numpy.int16) / 32768 for name in ("0.wav", "1.wav"))
features = processor(long, sampling_rate=16000, return_tensors="pt", truncation=False, padding="longest", return_attention_mask=True)
truth["long"] = model.generate(**features, return_timestamps=True)[0].tolist()
truth["long text"] = processor.decode(truth["long"], skip_special_tokens=True)
features = processor(short, sampling_rate=16000, return_tensors="pt")
truth["short"] = model.generate(**features)[0].tolist()
for case in {list(WHISPER_CASES)!r}:
    model.generation_config = t.GenerationConfig.from_pretrained(folder / case)
    model.config.forced_decoder_ids = json.loads((folder / case / "config.json").read_text())["forced_decoder_ids"]
    truth[case] = model.generate(**features, max_new_tokens=40)[0].tolist()

for case in {list(TOKENIZER_CASES)!r}:
    truth[case] = t.AutoTokenizer.from_pretrained(folder / case).encode({TASK!r})
truth["chat"] = t.AutoTokenizer.from_pretrained(folder / "chat").apply_chat_template([dict(role="user", content={TASK!r})], add_generation_prompt=True)
print(json.dumps(truth))"""
VERSION_5 = f"""
import json, pathlib, subprocess, sys, numpy, torch, transformers as t
from PIL import Image
folder = pathlib.Path(sys.argv[1])

tokenizer = t.AutoTokenizer.from_pretrained(sys.argv[2])
pictures = t.CLIPImageProcessorPil(size=dict(shortest_edge=40), crop_size=32, image_mean=[0.1, 0.2, 0.3])
t.CLIPProcessor(pictures, tokenizer).save_pretrained(folder / "clip")
numpy.save(folder / "pixels.npy", pictures(Image.open(folder / "photo.png"), return_tensors="np")["pixel_values"])
sounds = t.WhisperFeatureExtractor(feature_size=128)
t.WhisperProcessor(sounds, t.AutoTokenizer.from_pretrained({exports.WHISPER!r})).save_pretrained(folder / "whisper")
numpy.save(folder / "features.npy", sounds(numpy.load(folder / "sound.npy"), sampling_rate=16000, return_tensors="np")["input_features"])

torch.manual_seed(0)
model = t.AutoModelForCausalLM.from_config(t.Gemma2Config(
    vocab_size=256, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, head_dim=16,
    query_pre_attn_scalar=16, max_position_embeddings=256, sliding_window=8, initializer_range=0.3, tie_word_embeddings=False,
    attn_implementation="eager")).eval()
for part in (model, tokenizer):
    part.save_pretrained(folder / "gemma")
subprocess.run([sys.executable, *{exports.GENAI!r}, "-i", "gemma", "-p", "fp32", "-o", "windowed"], cwd=folder, check=True, stdout=sys.stderr)
print(json.dumps({{n: model.generate(torch.arange(5, 5 + n)[None], max_new_tokens=24, do_sample=False)[0, n:].tolist() for n in (3, 20)}}))"""


def amended(folder, name, **changes):
    """Make a folder of links to an export, in which some files of settings have other values."""
    folder.mkdir()
    for file in export(name).iterdir():
        if file.stem in changes and file.suffix == ".json":
            (folder / file.name).write_text(json.dumps(json.loads(file.read_bytes()) | changes[file.stem]))
        else:
            (folder / file.name).symlink_to(file)
    return folder


@pytest.fixture(scope="module")
def upstream(made_once):
    def make(folder):
        for case, (settings, _) in T5_CASES.items():
            amended(folder / case, "flan_t5", generation_config=settings)
        for case, settings in WHISPER_CASES.items():
            french = {"forced_decoder_ids": [[1, 50265], [2, 50359], [3, 50363]]}
            amended(folder / case, "whisper", generation_config=settings, config=french)
        for case, settings in TOKENIZER_CASES.items():
            amended(folder / case, "smol_optimum", tokenizer_config=settings)
        template = amended(folder / "chat", "smol_optimum") / "chat_template.jinja"
        source = TOOLS + template.read_text()
        template.unlink()
        template.write_text(source)
        (folder / "clips").mkdir()
        for number, sentences in enumerate((STORY[:2], [*STORY, *STORY[::-1], *STORY[::2]])):
            soundfile.write(folder / f"clips/{number}.wav", speak(*sentences), 16000, "PCM_16")
        return run_oracle(ORACLE, folder)

    return made_once("settings", make)


@pytest.fixture(scope="module")
def version_5(made_once):
    def make(folder):
        rng = np.random.default_rng(0)
        Image.fromarray(rng.integers(0, 256, (50, 70, 3), np.uint8)).save(folder / "photo.png")
        np.save(folder / "sound.npy", sound := rng.uniform(-0.5, 0.5, 9000).astype(np.float32))
        soundfile.write(folder / "sound.wav", sound, 16000, "FLOAT")
        return run_oracle(VERSION_5, folder, export("smol_optimum"), tool="genai")

    return made_once("version_5", make)


def tokens(model, **flags):
    report = lar.run(model, **ONCE | flags)
    assert report["findings"] == []
    return report["generation"]["tokens"]


def spoken(row):
    """transformers leaves Whisper's end token out."""
    return [token for token in row if token != 50257]


@pytest.mark.parametrize("case", list(T5_CASES)[1:])
def test_a_setting_that_changes_greedy_tokens(upstream, case):
    folder, truth = upstream
    assert truth[case] != truth[T5_CASES[case][1]]
    assert tokens(folder / case, prompt=TASK, generate=14) == [truth[case]]


@pytest.mark.parametrize("case", WHISPER_CASES)
def test_whispers_language_and_task(upstream, case):
    folder, truth = upstream
    (row,) = tokens(folder / case, input=folder / "clips/0.wav", generate=40)
    assert spoken(row) == truth[case] != truth["short"]


def test_a_long_recording_is_transcribed_to_its_end(upstream):
    folder, truth = upstream
    assert soundfile.info(folder / "clips/1.wav").duration > 60
    report = lar.run(export("whisper"), input=folder / "clips/1.wav", **ONCE)
    assert (spoken(report["generation"]["tokens"][0]), report["findings"]) == (truth["long"], [])
    assert report["generation"]["text"][0].strip() == truth["long text"].strip()
    assert truth["long text"].lower().rstrip(". ").endswith("went home")


def test_a_short_and_a_long_recording_in_one_batch(upstream):
    folder, truth = upstream
    rows = tokens(export("whisper"), feed=folder / "clips", batch_size=2)
    assert list(map(spoken, rows)) == [truth["short"], truth["long"]]


def test_a_check_sees_every_window(upstream):
    job = {"input": upstream[0] / "clips/1.wav", "generate": 12, **ONCE}
    report = lar.run(export("whisper"), compare="unoptimized", check_cache=True, **job)
    assert report["exit_code"] == 0 and len(report["compare"]["generation"]) >= 3
    assert "cut off after 12 tokens" in report["findings"][0]["message"]


@pytest.mark.parametrize("case", [*TOKENIZER_CASES, "chat"])
def test_the_tokens_of_a_prompt(upstream, fed, case):
    folder, truth = upstream
    inputs = fed(
        export("smol_genai_int4"), tokenizer=folder / case, prompt=TASK, chat=case == "chat", generate=1
    )
    assert inputs["input_ids"].tolist() == [truth[case]]


@pytest.mark.parametrize(
    ("name", "source", "shape", "expected"),
    [("clip", "photo.png", "b,3,h,w", "pixels"), ("whisper", "sound.wav", "b,bands,frames", "features")],
)
def test_the_processor_config_of_transformers_5(version_5, fed, name, source, shape, expected):
    folder = version_5[0]
    assert not (folder / name / "preprocessor_config.json").exists()
    Path("processor_config.json").symlink_to(folder / name / "processor_config.json")
    model = save(f"g (float[{shape}] x) => (float y) {{ y = ReduceMax<keepdims=0>(x) }}")
    assert_allclose(fed(model, input=folder / source)["x"], np.load(folder / f"{expected}.npy"), atol=1e-4)


@pytest.mark.parametrize("length", [3, 20])
def test_a_sliding_window(version_5, length):
    folder, truth = version_5
    assert b"sliding_window_cache" in (folder / "windowed/model.onnx").read_bytes()
    ids, expected = {"input_ids": np.arange(5, 5 + length)[None]}, truth[str(length)]
    assert len(set(expected)) > 10
    assert tokens(folder / "windowed", input=ids, generate=24, check_cache=True) == [expected]


def test_a_sliding_window_takes_prompts_of_several_lengths(version_5):
    report = lar.run(version_5[0] / "windowed", check_batch=True, **ONCE)
    assert (report["exit_code"], report["check_batch"]["coverage"]["complete"]) == (0, True)


def test_the_unused_rows_of_a_sliding_window_raise_no_alarm(version_5):
    model = version_5[0] / "windowed/model.onnx"
    names = [f"past_key_values.0.{kind}" for kind in ("key", "value")]
    cache = np.where(np.arange(8)[:, None] < 1, 0.5, np.full((1, 2, 8, 16), np.nan, np.float32))
    checks = {"range": 1e3, "compare": "unoptimized", "check_var_value": 3, "fail_on_skipped": True}
    for inputs in ({"check_batch": True, "fail_on_skipped": False}, {"input": dict.fromkeys(names, cache)}):
        assert errors(lar.run(model, **checks | inputs, **ONCE)) == []
