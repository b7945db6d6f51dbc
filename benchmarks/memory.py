"""The peak memory of profiling a long Loop, and of checking a model of 2.4 GB."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from measure import SCRIPTS, row, run_process

HEAD = '<ir_version: 10, opset_import: ["": 21]>'
LOOP = """g (float[64] x, int64 trips) => (float[64] y) {
    y = Loop(trips, "", x) <body = b (int64 i, bool go, float[64] s) => (bool more, float[64] t) {
        u = Cos(s) t = Sin(u) more = Identity(go) }> }"""
LAYERS, WIDTH = 36, 4096


def large_model(folder: Path) -> Path:
    """Return a chain of matrix products with 2.4 GB of external weights."""
    path = folder / "large.onnx"
    if not path.exists():
        body = " ".join(f"p{n} = MatMul(t{n}, w{n}) t{n + 1} = Tanh(p{n})" for n in range(LAYERS))
        shape = f"float[1,{WIDTH}]"
        model = onnx.parser.parse_model(f"{HEAD} g ({shape} t0) => ({shape} t{LAYERS}) {{ {body} }}")
        random = np.random.default_rng(0)
        with (folder / "large.data").open("wb") as file:
            for n in range(LAYERS):
                values = (random.random((WIDTH, WIDTH), np.float32) - 0.5) / 16
                weight = model.graph.initializer.add(name=f"w{n}", data_type=1, dims=values.shape)
                weight.data_location = onnx.TensorProto.EXTERNAL
                for key, value in {
                    "location": "large.data",
                    "offset": file.tell(),
                    "length": values.nbytes,
                }.items():
                    weight.external_data.add(key=key, value=str(value))
                file.write(values.data)
        onnx.save(model, path)
    return path


def long_loop(folder: Path) -> None:
    onnx.save(onnx.parser.parse_model(f"{HEAD} {LOOP}"), path := folder / "loop.onnx")
    for trips in (10_000, 100_000):
        cost = run_process([SCRIPTS / "lar", path, f"--input=trips:{trips}", "--profile", folder / "p.json"])
        peak = cost.megabytes
        row(
            f"`--profile` of a Loop of {trips:,} trips",
            f"{peak:.0f} MB",
            "300 MB",
            peak / 300,
            "≤ 1",
            peak <= 300,
        )


def large_checks(folder: Path) -> None:
    plain = [SCRIPTS / "lar", large_model(folder), "--iter=2"]
    works = {
        "--range --profile": ["--range=inf", "--profile", folder / "p.json"],
        "--compare": ["--compare=unoptimized"],
    }
    base = run_process(plain)
    for work, flags in works.items():
        checked = run_process([*plain, *flags])
        ratio = checked.megabytes / base.megabytes
        shown = f"{checked.megabytes:,.0f} MB", f"a plain run: {base.megabytes:,.0f} MB"
        row(f"Peak memory of `{work}` on 2.4 GB", *shown, ratio, "≤ 1.3", ratio <= 1.3)
