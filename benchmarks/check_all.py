"""--check_all against the same checks in a command each."""

import json
import sys
from functools import partial
from pathlib import Path

import zoo

import models
from measure import SCRIPTS, median_costs, row, run_process

ROUNDS = 3
CHECKER = "import sys, onnx; onnx.checker.check_model(sys.argv[1], full_check=True)"
FLAGS = {
    "range": ["--range", "inf", "--range_harmful"],
    "check_var_value": ["--check_var_value", "2"],
    "compare_unoptimized": ["--compare", "unoptimized"],
    "check_batch": ["--check_batch"],
    "check_dims": ["--check_dims"],
}


def check_all(folder: Path) -> None:
    """Only the checks that apply to a model are run one by one."""
    paths = [zoo.provide(folder, name) for name in ("silero", "magika", "ocr_detect", "ocr_read", "layout")]
    for path in (*paths, models.provide(folder, "minilm"), models.provide(folder, "resnet50")):
        lar, report = [SCRIPTS / "lar", path, "--quiet"], folder / "checks.json"
        run_process([*lar, "--check_all", "--report", report])
        ran = [
            c["name"] for c in json.loads(report.read_text())["checks"] if c["verdict"] != "not_applicable"
        ]
        singles = [
            [sys.executable, "-c", CHECKER, path] if n == "checker" else [*lar, *FLAGS[n]] for n in ran
        ]
        commands = (partial(run_process, command) for command in ([*lar, "--check_all"], *singles))
        together, *apart = (cost.seconds for cost in median_costs(ROUNDS, *commands))
        ratio, peer = together / sum(apart), f"{len(apart)} commands, {sum(apart):.1f} s"
        row(f"{path.stem}: --check_all", f"{together:.1f} s", peer, ratio, "≤ 0.6", ratio <= 0.6)
