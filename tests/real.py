"""The real models. They take gigabytes, so their tests run only when LAR_MODELS names a folder for them."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import lar

import exports
import models
from support import ROOT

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


def speak(*sentences):
    """Return the samples, at Whisper's rate, in which Piper says sentences that are spelt in phonemes."""
    import soxr  # The vendors' environments, which run the device tests, have no audio packages.

    repository, file = models.ON_THE_HUB["piper"]
    table = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_bytes())["phoneme_id_map"]
    piper, sounds = onnxruntime.InferenceSession(models.provide(FOLDER, "piper")), []
    for sentence in sentences:
        ids = [number for symbol in f"^{'_'.join(f' {sentence} ')}$" for number in table[symbol]]
        inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 1, 0])}
        sounds.append(piper.run(None, inputs)[0].ravel())
    return soxr.resample(np.concatenate(sounds), 22050, 16000)


def follow_guide(name, cli, *flags):
    """Run a guide's blocks for real models in their order, and return the report of each command.

    Each command must show the guide's lines, but for their figures.
    """
    guide, reports = (ROOT / f"docs/guides/{name}.md").read_text("utf-8"), []
    for language, block in re.findall(r"```(python3|shellsession)\n(.*?)```", guide, re.DOTALL):
        if language == "python3":
            subprocess.run([sys.executable, "-c", block], check=True)
        for example in re.split(r"^\$ lar ", block, flags=re.MULTILINE)[1:]:
            command, *shown = example.splitlines()
            result = cli(*shlex.split(command), "--report", "report.json", *flags)
            assert result.code == ("FAILED" in example), result
            assert shows(result, shown), result
            reports.append(lar.read_report("report.json"))
    return reports


def shows(result, lines):
    """Whether the command has printed these lines, but for their figures."""
    return set(map(_without_figures, lines)) <= set(map(_without_figures, result.out.splitlines()))


def _without_figures(line):
    return re.sub(r"\d[\d.,]*( (s|ms|µs|kB|MB)\b)?", "N", " ".join(line.split()))
