"""The guide to serving, on a real model."""

from pathlib import Path

import pytest
from conversion import SENTENCES

import lar

import models
from real import FOLDER, MARKS, export, follow_guide

pytestmark = MARKS

# With one caller of one thread, the CPU time is what an idle machine would take. Waiting only moves the clock.
IDLE_MACHINE = """
import time
from lar.context.clock import Clock

slept = [0]

def sleep(seconds):
    slept[0] += round(seconds * 1e9)

def lar_configure(run):
    run.pace.clock = Clock(lambda: time.process_time_ns() + slept[0], sleep)
"""


def test_the_guide_finds_settings_that_hold_their_rate(cli):
    Path("minilm").mkdir()
    Path("minilm/model.onnx").symlink_to(models.provide(FOLDER, "minilm"))
    Path("minilm/tokenizer.json").symlink_to(export("sst2") / "tokenizer.json")  # Both have BERT's.
    Path("sentences.txt").symlink_to(SENTENCES)
    Path("idle.py").write_text(IDLE_MACHINE)
    flags = ["--plugin=idle.py", "--thread=1", "--multithread=1", "--max_time=12"]
    rehearsed, fitted = follow_guide("hold-a-load", cli, *flags)
    served, found = rehearsed["serving"], fitted["fitting"]
    assert served["achieved_rate"] == pytest.approx(50, rel=0.1)
    assert served["p99_ms"] > served["running"]["p99_ms"]

    def with_flag_file(**more):
        job = {"text": "sentences.txt", "flagfile": "best.flags", "plugin": "idle.py", "quiet": True}
        return lar.run("minilm/model.onnx", iter=400, seed=1, **job, **more)["serving"]

    # A slow processor has too few requests in that time to confirm a rate.
    rate = found["rate"] if found["passed"] else 50
    assert with_flag_file(rate=rate)["p90_ms"] < 200
    assert with_flag_file(rate=2 * found["trials"][0]["full_rate"])["overloaded"]
