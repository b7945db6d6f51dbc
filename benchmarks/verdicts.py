"""How often --versus and --baseline raise a false alarm, and miss a planted slowdown."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import lar

from measure import SCRIPTS, row, run_process

TRIALS = 60
BASELINE_TRIALS = 25
"""Each takes twenty seconds."""
# Layers of equal cost, so that 12 take 20% longer than 10. By the rows and the width of their matrices.
SIZES = {"0.1 ms": (16, 128), "2 ms": (256, 256)}


def layers(folder: Path, count: int, rows: int, width: int) -> Path:
    body = " ".join(f"p{n} = MatMul(t{n}, w{n}) t{n + 1} = Tanh(p{n})" for n in range(count))
    shape = f"float[{rows},{width}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g ({shape} t0) => ({shape} t{count}) {{ {body} }}'
    )
    weights = np.random.default_rng(0).normal(0, width**-0.5, (count, width, width)).astype(np.float32)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, f"w{n}") for n, w in enumerate(weights))
    onnx.save(model, path := folder / f"layers{count}x{rows}x{width}.onnx")
    return path


def report(work: str, trials: int, false_alarms: int, found: int) -> None:
    share = false_alarms / trials
    row(
        f"{work}: called different from itself",
        f"{false_alarms} of {trials}",
        "",
        share,
        "< 0.05",
        share < 0.05,
    )
    share = found / trials
    row(f"{work}: 20% slowdown found", f"{found} of {trials}", "", share, "≥ 0.95", share >= 0.95)


def versus(folder: Path) -> None:
    for name, size in SIZES.items():
        model, slower = (layers(folder, count, *size) for count in (10, 12))
        same, planted = (
            [lar.run(first, versus=model, quiet=True)["versus"]["verdict"] for _ in range(TRIALS)]
            for first in (model, slower)
        )
        report(f"--versus, {name}", TRIALS, TRIALS - same.count("same"), planted.count("slower"))


def baseline(folder: Path) -> None:
    """Each run is a process of its own, as in CI."""
    stored = folder / "baseline.json"
    for name, size in SIZES.items():
        models, failures = [layers(folder, count, *size) for count in (10, 12)], [0, 0]
        for _ in range(BASELINE_TRIALS):
            run_process([SCRIPTS / "lar", models[0], "--benchmark", "--report", stored])
            for number, model in enumerate(models):
                failures[number] += run_process(
                    [SCRIPTS / "lar", model, "--baseline", stored], (0, 1)
                ).exit_code
        report(f"--baseline, {name}", BASELINE_TRIALS, *failures)
