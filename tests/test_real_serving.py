"""The guide to serving, on a real model."""

from pathlib import Path

import pytest
from conversion import SENTENCES

import lar

import models
from real import FOLDER, MARKS, export, follow_guide

pytestmark = MARKS


def test_the_guide_finds_settings_that_hold_their_rate(cli):
    Path("minilm").mkdir()
    Path("minilm/model.onnx").symlink_to(models.provide(FOLDER, "minilm"))
    Path("minilm/tokenizer.json").symlink_to(export("sst2") / "tokenizer.json")  # Both have BERT's.
    Path("sentences.txt").symlink_to(SENTENCES)
    rehearsed, fitted = follow_guide("hold-a-load", cli, "--max_time", 15)
    served, found = rehearsed["serving"], fitted["fitting"]
    assert (
        served["achieved_rate"] == pytest.approx(50, rel=0.1)
        and served["p99_ms"] > served["running"]["p50_ms"]
    )

    job = {"text": "sentences.txt", "flagfile": "best.flags", "quiet": True, "max_time": 3}
    rate = found["rate"] or found["runs"][-1]["rate"]  # A busy machine may leave it unconfirmed.
    again = lar.run("minilm/model.onnx", rate=rate / 2, **job)
    assert (again["serving"]["callers"], again["environment"]["threads"]) == (
        found["callers"],
        found["threads"],
    )
    assert not again["serving"]["overloaded"]
    assert lar.run("minilm/model.onnx", rate=10 * rate, **job)["serving"]["overloaded"]
