"""Comparisons over a feed, against running both models."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import exports
from measure import SCRIPTS, median_costs, row, run_process
from models import provide

ITEMS, IMAGES = 48, 24
BOTH = """
import sys, numpy, onnxruntime
sessions = [onnxruntime.InferenceSession(path) for path in sys.argv[2:]]
feed = dict(numpy.load(sys.argv[1]))
for item in zip(*feed.values()):
    for session in sessions:
        session.run(None, dict(zip(feed, item)))
"""


def outputs_only(folder: Path) -> None:
    models, feed = [provide(folder, name) for name in ("minilm", "minilm_int8")], folder / "gates_feed.npz"
    inputs = np.load(models[0].with_suffix(".npz"))
    np.savez(feed, **{name: np.repeat(value[np.newaxis], ITEMS, 0) for name, value in inputs.items()})
    flags = ["--compare", models[1], "--feed", feed, "--outputs_only", "--min_snr", 0]
    ours, bare = median_costs(
        3,
        partial(run_process, [SCRIPTS / "lar", models[0], *flags]),
        partial(run_process, [sys.executable, "-c", BOTH, feed, *models]),
    )
    ratio = ours.seconds / bare.seconds
    shown = f"{ours.seconds:.1f} s", f"both models {bare.seconds:.1f} s"
    row(f"minilm: --compare --outputs_only over {ITEMS} items", *shown, ratio, "≤ 1.3", ratio <= 1.3)


def compare_feed(folder: Path) -> None:
    """Each side is a whole process over the same feed. A feed of one image shows what its start costs."""
    model = exports.provide(folder, "resnet18") / "model.onnx"
    name = onnx.load(model, load_external_data=False).graph.input[0].name
    images = np.random.default_rng(0).normal(size=(IMAGES, 3, 224, 224)).astype(np.float32)
    feeds = {1: folder / "one_image.npz", IMAGES: folder / "images.npz"}
    for count, feed in feeds.items():
        np.savez(feed, **{name: images[:count]})
    ways = [[], ["--opt_level", "none"], ["--compare", "unoptimized", "--maxerr", "0.01"]]
    commands = [[SCRIPTS / "lar", model, "--feed", feed, *way] for feed in feeds.values() for way in ways]
    costs = median_costs(3, *(partial(run_process, command) for command in commands))
    one, whole = np.reshape([cost.seconds for cost in costs], (2, 3))
    for work, (fused, plain, compared) in {"whole commands": whole, "after the first": whole - one}.items():
        ratio = compared / (fused + plain)
        title = f"resnet18: --compare over {IMAGES} images, {work}"
        row(title, f"{compared:.2f} s", f"both models {fused + plain:.2f} s", ratio, "≤ 5", ratio <= 5)
