import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from speeding import Clinic

import lar
from lar import Alternative, Tunable
from lar.context.clock import Clock
from lar.flags import format_flagfile
from lar.flags.flagfile import read_flagfile

from support import SCALE, run, save, warnings

# The engine turns a product with a reciprocal into a division, and 1 / x overflows.
REWRITTEN = "g (float[1] x, float[1] z) => (y) <float one = {1}> { r = Div(one, x) y = Mul(r, z) }"
FIXED = [
    "execution_mode=sequential",
    "enable_mem_pattern=1",
    "enable_cpu_mem_arena=1",
    "session.intra_op.allow_spinning=1",
]
ONLY_LEVELS = {"fitting": True, "max_time": 1000, "multithread": 1, "device": "cpu", "session_option": FIXED}


def results(report):
    return {trial["flags"][0]: trial["result"] for trial in report["fitting"]["trials"]}


class Paced:
    """A plugin with a flavour whose speed is known, on a clock that only its runs and lar's waits move."""

    now_ns = 0

    def __init__(self, milliseconds):
        self.milliseconds = milliseconds

    def wait(self, seconds):
        self.now_ns += round(seconds * 1e9)

    def lar_configure(self, run):
        run.pace.clock = Clock(lambda: self.now_ns, self.wait)

    def lar_open_model(self, path):
        class Model(lar.Model):
            flavour, serves_as = "paced", "lite"

            def read(_):
                return lar.Signature()

            def inference(model):
                return lambda inputs: self.wait(self.milliseconds(model.engine) / 1e3) or []

        return Model(path)


def test_a_better_setting_is_confirmed_and_written():
    paced = Paced(lambda engine: 40 if engine.attributes.get("enable_mem_pattern", True) else 5)
    flags = {
        "opt_level": "basic",
        "multithread": 1,
        "device": "cpu",
        "session_option": "execution_mode=sequential",
    }
    found = run("any", fitting_output="best.flags", plugins=[paced], **flags)["fitting"]
    assert found["flags"] == ["--session_option enable_mem_pattern=false"]
    assert [found[key] for key in ("ratio", "median_ms", "default_ms")] == pytest.approx([1 / 8, 5, 40])
    used = run(SCALE, flagfile="best.flags")["environment"]
    assert (used["session_options"]["enable_mem_pattern"], used["opt_level"]) == (False, "basic")


def test_a_plugin_offers_its_own_setting_to_fitting_and_to_a_sweep():
    class Tiled(Paced):
        def lar_add_flags(self, flags):
            flags.add_value("tile", "The side of a tile.", parse=int, default=1)

        def lar_before_load(self, run):
            run.engine.config["tile"] = str(run.flags["tile"])

        def lar_tunables(self):
            others = [Alternative([("tile", tile)], {"config": {"tile": tile}}) for tile in "243"]
            return [Tunable(["tile"], lambda size: {"tile": size}, lambda run: others)]

    tiled = Tiled(lambda engine: 12 / int(engine.config["tile"]))
    found = run("any", plugins=[tiled], **ONLY_LEVELS)["fitting"]
    assert (found["flags"], found["ratio"]) == (["--tile 4"], pytest.approx(1 / 4))
    points = run("any", plugins=[tiled], sweep="tile=2,3", iter=2)["sweep"]["points"]
    assert [point["median_ms"] for point in points] == [6, 4]


def test_each_session_spins_as_it_would_alone():
    seen = set()
    paced = Paced(lambda engine: seen.add(engine.config.get("session.force_spinning_stop", "0")) or 5)
    run("any", plugins=[paced], **ONLY_LEVELS)
    assert seen == {"0"}


def test_a_slower_setting_is_dropped_and_given_ones_stay():
    paced = Paced(lambda engine: 40 if engine.optimization == "none" else 5)
    found = results(run("any", plugins=[paced], **ONLY_LEVELS))
    assert list(found) == [f"--opt_level {level}" for level in ("extended", "basic", "none")]
    assert found["--opt_level none"] == "dropped"


def test_other_outputs_are_rejected():
    tiny = np.float32([1e-39])
    report = run(REWRITTEN, input={"x": tiny, "z": tiny}, plugins=[Clinic([], {})], **ONLY_LEVELS)
    assert results(report)["--opt_level none"] == "rejected"
    assert "--opt_level none" not in report["fitting"]["flags"]


def test_without_time_the_verdict_says_what_was_left_out(cli):
    result = cli(save(SCALE), "--fitting_output", "best.flags", "--max_time", 1e-6)
    assert re.search(r"fitting: undecided, .*; (\d) of \1 settings untried: --", result.out)
    assert "nothing beats the default" not in result.out
    assert "untried" in warnings(run(SCALE, fitting=True, max_time=1e-6))[0]["message"]
    assert cli("model.onnx", "--flagfile", "best.flags").code == 0


@pytest.mark.parametrize(("milliseconds", "is_early"), [(0.1, True), (500, False)])
def test_fewer_threads_are_tried_early_only_for_a_brief_run(milliseconds, is_early, monkeypatch):
    monkeypatch.setattr("lar_plugins.execution.engine_threads.usable_cores", lambda: 2)
    report = run("any", fitting=True, device="cpu", plugins=[Paced(lambda engine: milliseconds)])
    order = list(results(report))
    spinning = "--session_option session.intra_op.allow_spinning=0"
    assert (order.index("--multithread 1") < order.index(spinning)) == is_early
    assert order[-1] == "--opt_level none"


@settings(max_examples=40)
@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1))
def test_a_written_flag_file_is_read_back(value):
    Path("f.flags").write_text(format_flagfile("a\n--iter 3", [("name", value)]), "utf-8")
    words = [word.text for word in read_flagfile(Path("f.flags"), pytest.fail)]
    assert words in (["--name", value], [f"--name={value}"])
