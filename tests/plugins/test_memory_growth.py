import sys
from pathlib import Path

import numpy as np
import pytest

from lar_plugins.performance.memory_growth.judgement import trend_of

from support import SCALE, load_json, run, save, spawn

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="other allocators give memory back as they like"
)

# It fills a tensor of n squared floats.
SQUARE = """g (float[n] x) => (float[1,1] y) <int64[1] first = {0}, int64[1] last = {1}> {
    row = Unsqueeze(x, first)  column = Unsqueeze(x, last)  square = Add(row, column)  y = ReduceMax(square) }"""


def in_a_process(sides, *flags):
    """Return the report of a run in a process whose memory no other test has used."""
    Path("items").mkdir(exist_ok=True)
    for number, side in enumerate(sides):
        np.save(f"items/{number:03}.npy", np.ones(side, np.float32))
    assert spawn(save(SQUARE), "--feed=x:items", "--multithread=1", "--report=r.json", *flags).code == 0
    return load_json("r.json")


@pytest.mark.parametrize(
    ("megabytes", "trend"),
    [
        ([100] * 30, "steady"),
        ([100, 150, 180] + [181] * 27, "levels off"),
        (range(100, 130), "keeps growing"),
        ([100] * 28 + [150] * 2, "keeps growing"),
        ([100, 500] + [500 + step for step in range(28)], "keeps growing"),  # A leak behind a large start.
        ([48] * 28 + [53] * 2, "levels off"),  # A module that is imported late.
        ([100] * 22 + [150] * 8, "levels off"),
        ([100] * 28 + [150, 100], "levels off"),
        ([100] + [180 + step / 20 for step in range(29)], "levels off"),
    ],
)
def test_trends(megabytes, trend):
    assert trend_of([size * 10**6 for size in megabytes]) == trend


@pytest.mark.parametrize("flags", [[], pytest.param(["--rate=20", "--iter=44"], marks=pytest.mark.slow)])
def test_the_setting_that_is_named_stops_the_growth(flags):
    sides = [10, 3000, 3100, 3200] + [10] * 40
    found = in_a_process(sides, *flags)["memory_growth"]
    assert found["trend"] == "levels off" and found["peak_bytes"] - found["start_bytes"] > 36e6
    assert (
        found["stopped_by"] == found["trials"][-1]["flags"] == ["--session_option enable_cpu_mem_arena=false"]
    )
    assert "memory_growth" not in in_a_process(sides, *found["stopped_by"][0].split())


def test_a_leak_elsewhere_is_not_put_down_to_the_arena():
    Path("leak.py").write_text(
        "import lar\nkept = []\nclass Leak(lar.Option):\n"
        "    def lar_after_iteration(self): kept.append(b'x' * 10**6)\ndef lar_create_option(): return Leak()"
    )
    report = in_a_process([10] * 60, "--plugin", "leak.py")
    found = report["memory_growth"]
    assert (found["trend"], found["stopped_by"], len(found["trials"])) == ("keeps growing", None, 1)
    assert [one["check"] for one in report["findings"]] == ["memory_growth"]


def test_settings_are_not_tried_if_that_would_take_much_longer_than_the_run():
    Path("slow.py").write_text(
        "import lar\nclass Slow(lar.Option):\n"
        "    def lar_after_iteration(self, run): run.model.load_ms = 10**6\ndef lar_create_option(): return Slow()"
    )
    found = in_a_process([10, 3000] + [10] * 40, "--plugin", "slow.py")["memory_growth"]
    assert (found["trials"], found["stopped_by"], len(found["untried"])) == ([], None, 2)


def test_only_a_long_run_speaks_of_its_memory():
    assert "memory_growth" not in run(SCALE)
    assert len(run(SCALE, iter=2000)["memory_growth"]["samples"]["bytes"]) <= 128
