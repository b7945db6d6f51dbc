"""--repair on real models: `python benchmarks/repair.py FOLDER [batch] [float16]`."""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator
from onnxruntime.transformers.float16 import convert_float_to_float16

import lar
from lar.preprocessing.tokenizer import Tokenizer

import exports
from measure import row, seconds_of

SENTENCES = Path(__file__).with_name("sentences.txt")
MODELS = {"ResNet-18": "resnet18_at_one", "DistilBERT": "distilbert_at_one", "ViT": "vit_at_one"}
ROUNDS, TIMED_BATCH = 9, 2


def items(session: ort.InferenceSession, count: int) -> dict[str, np.ndarray]:
    """Return different pictures, or different sentences with different padding."""
    random, first = np.random.default_rng(1), session.get_inputs()[0]
    if first.name != "input_ids":
        return {first.name: np.float32(random.normal(size=(count, *first.shape[1:])))}
    length = first.shape[1]
    mask = np.arange(length) < random.integers(5, length, (count, 1))
    return {"input_ids": random.integers(1000, 9000, (count, length)), "attention_mask": np.int64(mask)}


def first_of(inputs: dict[str, np.ndarray], chosen: slice) -> dict[str, np.ndarray]:
    return {name: values[chosen] for name, values in inputs.items()}


def open_session(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options)


def free_batch(title: str, fixed: Path, free: Path, target: Path) -> None:
    lar.run(fixed, repair=target, free_batch=True, iter=1, quiet=True)
    original, repaired, peer = map(open_session, (fixed, target, free))
    inputs = items(original, 7)
    alone = np.concatenate([original.run(None, first_of(inputs, slice(n, n + 1)))[0] for n in range(7)])
    errors = [repaired.run(None, first_of(inputs, slice(n)))[0] - alone[:n] for n in (1, 2, 7)]
    error = max(np.abs(each).max() for each in errors) / np.abs(alone).max()
    row(f"{title}: error at batches of 1, 2 and 7", f"{error:.1e}", "", error, "≤ 0.0001", error <= 1e-4)

    timed = first_of(inputs, slice(TIMED_BATCH))
    pairs = [
        [seconds_of(lambda s=s: s.run(None, timed)) for s in (repaired, peer)] for _ in range(ROUNDS + 1)
    ]
    ours, theirs = (statistics.median(each) * 1e3 for each in zip(*pairs[1:], strict=True))
    ratio = statistics.median(own / other for own, other in pairs[1:])
    row(
        f"{title}: time of {TIMED_BATCH} items",
        f"{ours:.0f} ms",
        f"{theirs:.0f} ms",
        ratio,
        "≤ 1.05",
        ratio <= 1.05,
    )


def batch(folder: Path, scratch: Path) -> None:
    for title, name in MODELS.items():
        export = exports.provide(folder, name)
        for exporter in ("dynamo", "script"):
            fixed, free = (export / f"{exporter}_{kind}.onnx" for kind in ("fixed", "free"))
            free_batch(f"{title}, {exporter}", fixed, free, scratch / f"{name}_{exporter}.onnx")


def float16(folder: Path, scratch: Path) -> None:
    """The repair sees only generated inputs. onnx's evaluator, which computes true float16, judges it."""
    export = exports.provide(folder, "flan_t5")
    encoder, broken, target = (
        export / "encoder_model.onnx",
        scratch / "float16.onnx",
        scratch / "repaired.onnx",
    )
    onnx.save(convert_float_to_float16(onnx.load(encoder), keep_io_types=True), broken)
    report = lar.run(broken, repair=target, iter=1, quiet=True)
    moved = sum(len(change["nodes"]) for change in report["repair"]["remedies"][-1]["changes"])
    tokenizer = Tokenizer(export / "tokenizer.json")
    original, evaluator, worst = open_session(encoder), ReferenceEvaluator(str(target)), np.inf
    for sentence in SENTENCES.read_text().splitlines()[::16]:
        ids = np.array([tokenizer.encode(sentence)])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        (expected,), (actual,) = original.run(None, inputs), evaluator.run(None, inputs)
        worst = min(worst, 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(actual - expected)))
    row(f"flan-t5's encoder, {moved} nodes moved: least dB", f"{worst:.1f}", "", worst, "≥ 35", worst >= 35)


if __name__ == "__main__":
    parts = {"batch": batch, "float16": float16}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        sys.exit(__doc__)
    print("| Work | lar | Peer | Figure | Target | Met |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch_folder:
        for part in sys.argv[2:] or parts:
            parts[part](Path(sys.argv[1]), Path(scratch_folder))
