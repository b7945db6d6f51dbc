"""The real models. They take gigabytes, so their tests run only when LAR_MODELS names a folder for them."""

import os
import subprocess
from pathlib import Path

import pytest

import exports

FOLDER = os.environ.get("LAR_MODELS") and Path(os.environ["LAR_MODELS"]).resolve()
MARKS = [
    pytest.mark.slow,
    pytest.mark.skipif(not FOLDER, reason="set LAR_MODELS to a folder to test on real models"),
]


def export(name):
    """Return the folder of one of benchmarks/exports.py's exports."""
    return exports.provide(FOLDER, name)


def run_oracle(script, *arguments, tool="optimum"):
    """Run Python source where PyTorch and transformers are installed, and return what it prints."""
    command = [exports.python_of(FOLDER, tool), "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
