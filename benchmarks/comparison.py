"""The time of a full --compare over a feed, and its memory on a large model.

Usage: python benchmarks/comparison.py RESNET18.onnx
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from measure import SCRIPTS, median_costs, row, run_process

IMAGES = 24
LAYERS, WIDTH = 36, 4096
"""2.4 GB of weights."""


def over_a_feed(model: Path, folder: Path) -> None:
    """Each side is a whole process over the same feed, with and without its start."""
    name = onnx.load(model, load_external_data=False).graph.input[0].name
    rng, feeds = np.random.default_rng(0), {1: folder / "one", IMAGES: folder / "all"}
    for count, feed in feeds.items():
        feed.mkdir()
        for number in range(count):
            np.savez(
                feed / f"{number:02}.npz", **{name: rng.normal(size=(1, 3, 224, 224)).astype(np.float32)}
            )
    ways = [[], ["--opt_level", "none"], ["--compare", "unoptimized", "--maxerr", "0.01"]]
    commands = [[SCRIPTS / "lar", model, "--feed", feed, *way] for feed in feeds.values() for way in ways]
    costs = median_costs(3, *(lambda command=command: run_process(command) for command in commands))
    one, whole = np.reshape([cost.seconds for cost in costs], (2, 3))
    for work, (fused, plain, compared) in {"whole commands": whole, "after the first": whole - one}.items():
        ratio = compared / (fused + plain)
        title = f"--compare over {IMAGES} images, {work}"
        row(title, f"{compared:.2f} s", f"both models: {fused + plain:.2f} s", ratio, "≤ 5", ratio <= 5)


def large_model(folder: Path) -> Path:
    body = " ".join(f"p{n} = MatMul(t{n}, w{n}) t{n + 1} = Tanh(p{n})" for n in range(LAYERS))
    port = f"float[8,{WIDTH}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g ({port} t0) => ({port} t{LAYERS}) {{ {body} }}'
    )
    weight = np.random.default_rng(0).normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
    with open(folder / "large.data", "wb") as data:
        for number in range(LAYERS):
            stored = model.graph.initializer.add(name=f"w{number}", dims=weight.shape)
            stored.data_type, stored.data_location = stored.FLOAT, stored.EXTERNAL
            for key, value in {
                "location": "large.data",
                "offset": data.tell(),
                "length": weight.nbytes,
            }.items():
                stored.external_data.add(key=key, value=str(value))
            data.write(np.roll(weight, number, axis=0).tobytes())
    onnx.save(model, path := folder / "large.onnx")
    return path


def memory(folder: Path) -> None:
    command = [SCRIPTS / "lar", large_model(folder), "--iter", 1]
    plain, compared = (run_process([*command, *way]).megabytes for way in ([], ["--compare", "unoptimized"]))
    ratio = compared / plain
    row(
        "--compare, 2.4 GB",
        f"{compared:,.0f} MB",
        f"a plain run: {plain:,.0f} MB",
        ratio,
        "≤ 1.3",
        ratio <= 1.3,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        over_a_feed(Path(sys.argv[1]), Path(scratch))
        memory(Path(scratch))
