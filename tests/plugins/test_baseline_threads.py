"""A baseline on a machine whose cores work together better on some days than on others."""

from pathlib import Path

import orjson
import pytest

import lar
from lar_plugins.performance.benchmark import one_thread

from support import load_json, save


@pytest.mark.parametrize(("on_one_thread", "verdict"), [(1e3, "undecided"), (1e-3, "failed")])
def test_a_slowdown_fails_only_if_one_thread_shows_it_too(monkeypatch, on_one_thread, verdict):
    monkeypatch.setattr(one_thread, "LEAST_MS", 0)
    flags = {"multithread": 2, "iter": 20, "max_time": 0.3, "quiet": True}
    lar.run(save(), benchmark=True, report="before.json", **flags)
    before = load_json("before.json")
    before["benchmark"]["calm"] = {"share_of_median": 1e-9, "uncertainty": 0.02}
    before["benchmark"]["one_thread_ms"] *= on_one_thread
    Path("before.json").write_bytes(orjson.dumps(before))
    report = lar.run("model.onnx", baseline="before.json", **flags)
    assert [each["verdict"] for each in report["results"] if each["name"] == "baseline"] == [verdict]
