"""Photos, sentences, a recording and a table reach real models as their usual Python code would bring them."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lar

from real import MARKS, export, run_oracle
from support import f32, parse, run, save

pytestmark = MARKS

SENTENCES = [
    "A gripping, funny and humane film.",
    "Dull.",
    'The café scene – "naïve", they said – drags on 🙄',
    "I wanted to like it, " * 150,
    "  not bad\tat all ",
]
PROCESSORS = {
    "ViT": {},
    "Siglip": {},
    "DeiT": {},
    "Beit": {},
    "CLIP": {},
    "Bit": {},
    "MobileNetV1": {},
    "MobileNetV2": {},
    "MobileViT": {},
    "Segformer": {},
    "Detr": {"size": {"shortest_edge": 200, "longest_edge": 333}},
    # As microsoft/resnet-18 has it.
    "ConvNext": {"size": {"shortest_edge": 224}, "crop_pct": 0.875, "resample": 3, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
}  # fmt: skip
ORACLE = """
import json, pathlib, sys
import numpy as np, timm, transformers
from transformers.image_utils import load_image

folder, sst2, whisper = map(pathlib.Path, sys.argv[1:4])
photos = [load_image(str(path)) for path in sorted((folder / "photos").iterdir())]
for name, settings in json.loads(sys.argv[4]).items():
    processor = getattr(transformers, name + "ImageProcessor")(**settings)
    processor.save_pretrained(folder / name)
    np.savez(folder / f"{name}.npz", *(processor(photo, return_tensors="np")["pixel_values"] for photo in photos))

model = timm.create_model("resnet18.a1_in1k")
(folder / "timm").mkdir()
timm.models._hub.save_config_for_hf(model, folder / "timm/config.json")
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
np.savez(folder / "timm.npz", *(transform(photo).numpy()[None] for photo in photos))

lines = (folder / "lines.txt").read_text("utf-8").splitlines()
tokenizer = transformers.AutoTokenizer.from_pretrained(sst2)
for start in (0, 3):
    np.savez(folder / f"tokens{start}.npz", **tokenizer(lines[start : start + 3], padding=True, truncation=True, return_tensors="np"))

extractors = {
    "whisper": transformers.AutoFeatureExtractor.from_pretrained(whisper),
    "whisper128": transformers.WhisperFeatureExtractor(feature_size=128),
    "wav2vec2": transformers.Wav2Vec2FeatureExtractor(),
}
for name, extractor in extractors.items():
    extractor.save_pretrained(folder / name)
    results = [extractor(wave, sampling_rate=16000, return_tensors="np") for wave in np.load(folder / "waves.npz").values()]
    np.savez(folder / f"{name}.npz", *(result[extractor.model_input_names[0]] for result in results))
"""


def write_photos(folder):
    """Smooth shapes with some grain, of odd sizes, in the kinds that cameras and scanners give."""
    rng = np.random.default_rng(0)
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = [
        ("jpg", "RGB", {}),
        ("jpg", "RGB", {"exif": turned}),
        ("png", "RGBA", {}),
        ("jpg", "L", {}),
        ("png", "P", {}),
    ]
    sizes = [(640, 427), (501, 333), (123, 400), (256, 256), (199, 150)]
    folder.mkdir()
    for number, ((ending, mode, options), size) in enumerate(zip(kinds, sizes, strict=True)):
        shapes = Image.fromarray(rng.integers(0, 230, (9, 9, 3), np.uint8)).resize(size)
        grainy = np.asarray(shapes).clip(0, 235) + rng.integers(0, 20, (*size[::-1], 3), np.uint8)
        Image.fromarray(grainy).convert(mode).save(folder / f"{number}.{ending}", **options)


def write_recordings(folder):
    """Return the waveforms of a short chirp in stereo, and of one longer than Whisper takes."""
    folder.mkdir()
    rng, waves = np.random.default_rng(0), []
    for name, seconds, channels in (("0.wav", 3.3, 2), ("1.flac", 31, 1)):
        time = np.arange(int(16000 * seconds))[:, None] / 16000
        sound = 0.4 * np.sin(700 * time**2) * np.sin(9 * time) + rng.normal(0, 0.01, (len(time), channels))
        soundfile.write(folder / name, pcm := (sound * 2**15).astype(np.int16), 16000)
        waves.append(f32(pcm / 2**15).mean(axis=1))
    return waves


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The folder with the user's files and what the oracle makes of them. It starts slowly, so it runs once."""
    folder = tmp_path_factory.mktemp("files")
    write_photos(folder / "photos")
    np.savez(folder / "waves.npz", *write_recordings(folder / "clips"))
    (folder / "lines.txt").write_text("\n".join(SENTENCES), "utf-8")
    run_oracle(ORACLE, folder, export("sst2"), export("whisper"), json.dumps(PROCESSORS))
    return folder


def arrays(path):
    return list(np.load(path).values())


def assert_same_outputs(model, seen, inputs, atol):
    session = onnxruntime.InferenceSession(model)
    for iteration, values in zip(seen, inputs, strict=True):
        assert_allclose(
            next(iter(iteration.outputs.values())), session.run(None, values)[0], rtol=0, atol=atol
        )


@pytest.mark.parametrize(
    ("name", "source", "shape", "atol"),
    [
        *((name, "photos", "b,3,h,w", 1e-6) for name in (*PROCESSORS, "timm")),
        ("whisper", "clips", "b,bands,frames", 1e-4),
        ("whisper128", "clips", "b,128,3000", 1e-4),
        ("wav2vec2", "clips", "b,t", 1e-6),
    ],
)
def test_a_configuration_gives_what_its_class_does(files, iterations, name, source, shape, atol):
    model = save(f"g (float[{shape}] x) => (float y) {{ y = ReduceMax<keepdims=0>(x) }}")
    seen = iterations(model, feed=files / source, preprocessor=files / name, iter=None)
    for iteration, expected in zip(seen, arrays(files / f"{name}.npz"), strict=True):
        assert_allclose(iteration.inputs["x"], expected, rtol=0, atol=atol)


@pytest.mark.parametrize("name", ["ConvNext", "timm", "flags"])
def test_photos_into_resnet18(files, iterations, name):
    model = export("resnet18") / "model.onnx"
    flags = {
        "resize": 235,
        "interpolation": "bicubic",
        "mean": "0.485,0.456,0.406",
        "std": "0.229,0.224,0.225",
    }
    flags = flags if name == "flags" else {"preprocessor": files / name}
    seen = iterations(model, feed=files / "photos", batch_size=5, iter=None, **flags)
    pixels = np.concatenate(arrays(files / f"{name.replace('flags', 'timm')}.npz"))
    assert_same_outputs(model, seen, [{"x": pixels}], atol=1e-4)


def test_sentences_into_distilbert(files, iterations):
    model = export("sst2") / "model.onnx"
    seen = iterations(model, text=files / "lines.txt", batch_size=3, iter=None)
    batches = [dict(np.load(files / f"tokens{start}.npz")) for start in (0, 3)]
    assert_same_outputs(model, seen, batches, atol=0)
    for iteration, batch in zip(seen, batches, strict=True):
        for name, tokens in batch.items():
            assert_array_equal(iteration.inputs[name], tokens, strict=True)
    assert seen[0].outputs["logits"].argmax(axis=1).tolist() == [1, 0, 0]


def test_a_recording_into_whispers_encoder(files, iterations):
    model = export("whisper") / "encoder_model.onnx"
    seen = iterations(model, input=files / "clips/0.wav", warmup_iter=0)
    assert_same_outputs(model, seen, [{"input_features": arrays(files / "whisper.npz")[0]}], atol=1e-2)


def test_a_spreadsheets_table_into_a_classifier():
    """The graph is one that skl2onnx makes of an imputer, a one-hot encoder and a logistic regression."""
    rng = np.random.default_rng(0)
    model = parse(
        f"""g (float[n,1] monthly_income, int64[n,1] age, string[n,1] home_town)
            => (string[n] output_label, seq(map(string, float)) output_probability) {{
            income = ai.onnx.ml.Imputer<imputed_value_floats=[2000.0], replaced_value_float=nan>(monthly_income)
            years = Cast<to=1>(age)
            numbers = Concat<axis=1>(income, years)
            scaled = ai.onnx.ml.Scaler<offset=[2000.0, 40.0], scale=[0.001, 0.1]>(numbers)
            hot = ai.onnx.ml.OneHotEncoder<cats_strings=["Köln", "Halle; Saale", "Ulm"], zeros=0>(home_town)
            flat = Flatten(hot)
            features = Concat<axis=1>(scaled, flat)
            output_label, chances = ai.onnx.ml.LinearClassifier<
                classlabels_strings=["stay", "leave", "pause"], coefficients={rng.normal(size=15).round(3).tolist()},
                intercepts=[0.1, 0.0, -0.1], post_transform="SOFTMAX">(features)
            output_probability = ai.onnx.ml.ZipMap<classlabels_strings=["stay", "leave", "pause"]>(chances)
        }}""",
        domains=("ai.onnx.ml",),
    )
    onnx.save(model, "model.onnx")
    rows = [
        f"{n};{town};{age};" + f"{income:,.2f}".translate(str.maketrans(",.", ".,")) * (n % 7 != 3)
        for n in range(200)
        for town, age, income in [
            (rng.choice(["Köln", '"Halle; Saale"', "Ulm"]), rng.integers(18, 80), rng.uniform(500, 4000))
        ]
    ]
    lines = [
        "Kunden 2024;;;",
        ";;;",
        "Nr;Home Town;AGE;Monthly income",
        *rows[:90],
        ";;;",
        *rows[90:],
        ";;;",
        "",
    ]
    Path("kunden.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))

    frame = pd.read_csv("kunden.csv", sep=";", decimal=",", thousands=".", skiprows=2).dropna(how="all")
    columns = {
        "monthly_income": ("Monthly income", np.float32),
        "age": ("AGE", np.int64),
        "home_town": ("Home Town", object),
    }
    inputs = {name: frame[[heading]].to_numpy(dtype) for name, (heading, dtype) in columns.items()}
    labels, chances = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    assert len(set(labels)) == 3

    lar.run("model.onnx", input="kunden.csv", iter=1, output_folder="out")
    (outputs,) = lar.read_outputs("out")
    assert_array_equal(outputs["output_label"], labels)
    assert outputs["output_probability"] == chances

    expected = pd.DataFrame(chances).assign(output_label=labels)
    for passes in (True, False):
        expected.to_csv("expected.csv", sep=";", decimal=",")
        report = run("model.onnx", feed="kunden.csv", batch_size=64, expect="expected.csv")
        assert report["expect"]["passed"] == passes
        expected.loc[199, "pause"] += 0.01
