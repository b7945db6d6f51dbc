"""The guide to serving, on a real model and real sentences."""

import shutil
from pathlib import Path

import pytest
from conversion import SENTENCES
from huggingface_hub import hf_hub_download

import lar

import models
from real import FOLDER, MARKS, follow_guide

pytestmark = MARKS

# A run takes 1 ms for each token on this clock, whatever the machine does. Each sentence is computed once.
PRICED = """
from lar.context.clock import Clock

class Priced(Clock):
    def __init__(self):
        super().__init__(lambda: self.time_ns, self.wait)
        self.time_ns, self.answers = 0, {}

    def wait(self, seconds):
        self.time_ns += round(seconds * 1e9)

    def time_call(self, infer, inputs):
        tokens, start = inputs["input_ids"], self.time_ns
        if (key := tokens.tobytes()) not in self.answers:
            self.answers[key] = infer(inputs)
        self.wait(tokens.size / 1e3)
        return self.answers[key], start, self.time_ns - start

def lar_configure(run):
    run.pace.clock = Priced()
"""


def test_the_guide_finds_settings_that_hold_their_rate(cli):
    Path("minilm").mkdir()
    Path("minilm/model.onnx").symlink_to(models.provide(FOLDER, "minilm"))
    shutil.copy(hf_hub_download(models.ON_THE_HUB["minilm"][0], "tokenizer.json"), "minilm/tokenizer.json")
    Path("sentences.txt").symlink_to(SENTENCES)
    Path("priced.py").write_text(PRICED)
    flags = ["--plugin=priced.py", "--thread=1", "--multithread=1"]
    rehearsed, fitted = follow_guide("hold-a-load", cli, *flags)
    served, found = rehearsed["serving"], fitted["fitting"]
    mean_ms = served["running"]["mean_ms"]
    assert (served["achieved_rate"], served["load"]) == pytest.approx((50, 50 * mean_ms / 1e3), rel=0.02)
    assert served["p99_ms"] > served["running"]["p99_ms"] > served["running"]["p50_ms"]
    assert found["passed"] and 0.5 < found["rate"] * mean_ms / 1e3 < 1

    def with_flag_file(**more):
        job = {"text": "sentences.txt", "flagfile": "best.flags", "plugin": "priced.py", "quiet": True}
        return lar.run("minilm/model.onnx", iter=2000, seed=1, **job, **more)["serving"]

    held = with_flag_file()
    assert (held["rate"], held["p99_ms"] < 200) == (found["rate"], True)
    assert with_flag_file(rate=1.1e3 / mean_ms)["overloaded"]
