"""A comparison of the outputs over a feed, against a script that runs both models."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from measure import SCRIPTS, median_costs, row, run_process
from models import provide

ITEMS = 48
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
