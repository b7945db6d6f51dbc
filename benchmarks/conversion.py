"""--convert on real models, beside the converters and quantisers that people use today."""

import io
import subprocess
import time
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image

import lar

import exports
import models
from measure import row

UNSEEN_TEXT = "ef1959e:docs/gates.md"
SENTENCES = Path(__file__).with_name("sentences.txt")


def pictures(count: int) -> np.ndarray:
    """Return normalised pictures of seeded clouds, with structure at several scales."""
    random = np.random.default_rng(0)

    def plane() -> np.ndarray:
        noises = (Image.fromarray(np.float32(random.normal(size=(side, side)))) for side in (3, 7, 15, 40))
        return sum(np.asarray(noise.resize((224, 224))) / (1.4 + n / 2) for n, noise in enumerate(noises))

    return np.float32([[plane() for _ in range(3)] for _ in range(count)])


def convert(model: Path, kind: str, target: Path, **flags: Any) -> tuple[dict[str, Any], float]:
    """Return the report, and the seconds that the whole run took."""
    start = time.perf_counter()
    report = lar.run(model, convert=kind, convert_output=target, quiet=True, **flags)
    assert report["convert"]["passed"], report["findings"]
    return report, time.perf_counter() - start


def megabytes(section: dict[str, Any], key: str = "bytes") -> str:
    return f"{section[key] / 1e6:.1f} MB"


def float16(folder: Path) -> None:
    encoder, target = exports.provide(folder, "flan_t5") / "encoder_model.onnx", folder / "converted.onnx"
    report, seconds = convert(encoder, "float16", target, text=SENTENCES, min_snr=40)
    section, timing = report["convert"], report["timing"]
    share, snr = section["bytes"] / section["original_bytes"], section["held_back"]["snr_db"]
    row(
        "flan-t5's encoder: size",
        megabytes(section),
        megabytes(section, "original_bytes"),
        share,
        "≤ 0.65",
        share <= 0.65,
    )
    row("flan-t5's encoder: dB on the sentences held back", f"{snr:.1f}", "", snr, "≥ 35", snr >= 35)
    for unit, ms in (
        ("all sentences", timing["mean_ms"] * timing["iterations"]),
        ("one sentence", timing["mean_ms"]),
    ):
        runs = (seconds * 1e3 - timing["load_ms"]) / ms
        row(
            f"flan-t5's encoder: plain runs over {unit}",
            f"{seconds:.1f} s",
            f"{ms:.0f} ms",
            runs,
            "≤ 150",
            runs <= 150,
        )


def mixed_precision(folder: Path) -> None:
    """ResNet-18 meets the first bound wholly in float16. For the second, both have to search."""
    from onnxconverter_common.auto_mixed_precision import auto_convert_mixed_precision

    model = exports.provide(folder, "resnet18") / "model.onnx"
    inputs = {onnx.load(model, load_external_data=False).graph.input[0].name: pictures(1)}
    for bound in (50, 68):

        def is_close(expected: list[np.ndarray], actual: list[np.ndarray], bound: int = bound) -> bool:
            error = np.linalg.norm(expected[0] - actual[0]) / np.linalg.norm(expected[0])
            return bool(error <= 10 ** (-bound / 20))

        _, ours = convert(model, "float16", folder / "converted.onnx", input=inputs, min_snr=bound, iter=1)
        start, outcome = time.perf_counter(), ", and no model"
        with suppress(ValueError), redirect_stdout(io.StringIO()):
            auto_convert_mixed_precision(onnx.load(model), inputs, is_close, keep_io_types=True)
            outcome = ""
        ratio = (theirs := time.perf_counter() - start) / ours
        peer = f"auto_mixed_precision {theirs:.1f} s{outcome}"
        row(f"ResNet-18 to float16 at {bound} dB", f"{ours:.1f} s", peer, ratio, "≥ 10", ratio >= 10)


def int8(folder: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    sst2, target = exports.provide(folder, "sst2"), folder / "converted.onnx"
    minilm, text = models.provide(folder, "minilm"), {"text": SENTENCES, "tokenizer": sst2}
    quantize_dynamic(minilm, target)
    plain = lar.run(minilm, compare=target, outputs_only=True, min_snr=0, quiet=True, **text)["compare"]
    section = convert(minilm, "int8", target, min_snr=17, **text)[0]["convert"]
    ours, size = f"{megabytes(section)}, {section['held_back']['summary']}", section["bytes"] / 1e6
    row(
        "MiniLM in int8: MB",
        ours,
        f"quantize_dynamic {plain['outputs'][0]['snr_db']:.1f} dB",
        size,
        "≤ 35",
        size <= 35,
    )

    np.save(folder / "pictures.npy", pictures(96))
    jobs = [
        ("DistilBERT", sst2, "int8", {"text": SENTENCES, "min_agreement": 95}),
        (
            "ResNet-18",
            exports.provide(folder, "resnet18"),
            "int8_static",
            {"feed": folder / "pictures.npy", "min_agreement": 90},
        ),
    ]
    for name, export, kind, flags in jobs:
        section = convert(export / "model.onnx", kind, target, **flags)[0]["convert"]
        ours, speed = f"{megabytes(section)}, {section['held_back']['summary']}", section["speed"]
        row(
            f"{name} in {kind}: time over float32's",
            ours,
            "",
            speed["ratio"],
            "< 1",
            speed["verdict"] == "faster",
        )


def int4(folder: Path) -> None:
    """Both are judged on another text than the search had."""
    original, peer = (exports.provide(folder, f"smol_genai_{precision}") for precision in ("fp32", "int4"))
    unseen, target = folder / "unseen.txt", folder / "converted"
    # A page of a release, as the figures depend on the text.
    unseen.write_bytes(subprocess.check_output(["git", "-C", Path(__file__).parent, "show", UNSEEN_TEXT]))

    def divergence(other: Path, text: Path) -> float:
        return lar.run(original, compare=other, text=text, max_kl=9, quiet=True)["compare"]["outputs"][0][
            "kl"
        ]

    report, seconds = convert(original, "int4", target, text=SENTENCES, window=256, max_kl=0.035)
    ours, theirs = divergence(target, unseen), divergence(peer, unseen)
    words = f"{ours:.3f}, in {seconds:.0f} s"
    row("SmolLM2 in int4: KL", words, f"genai {theirs:.3f}", ours, "≤ 0.08", ours <= 0.08)
    section, size = report["convert"], sum(file.stat().st_size for file in peer.glob("model.onnx*"))
    share = section["bytes"] / 106e6
    row(
        "SmolLM2 in int4: size",
        megabytes(section),
        f"genai {size / 1e6:.1f} MB",
        share,
        "≤ 106 MB",
        share <= 1,
    )
