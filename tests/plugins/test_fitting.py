import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lar
from lar.flags import format_flagfile
from lar.flags.flagfile import read_flagfile

from support import SCALE, run, save, warnings

# Only with optimisation does the engine fold the costly part, which draws on no input.
FOLDABLE = "g (float[1] x) => (y) { p = MatMul(w, w) s = ReduceSum(p) y = Add(x, s) }"
# The engine turns a product with a reciprocal into a division, and 1 / x overflows.
REWRITTEN = "g (float[1] x, float[1] z) => (y) <float one = {1}> { r = Div(one, x) y = Mul(r, z) }"
FIXED = [
    "execution_mode=sequential",
    "enable_mem_pattern=1",
    "enable_cpu_mem_arena=1",
    "session.intra_op.allow_spinning=1",
]
# With time to spare, the search ends by its number of runs however busy the machine is.
ONLY_LEVELS = {"fitting": True, "max_time": 1000, "multithread": 1, "device": "cpu", "session_option": FIXED}


def results(report):
    return {trial["flags"][0]: trial["result"] for trial in report["fitting"]["trials"]}


class Sleeper(lar.Model):
    """A flavour whose speed is known: it is eight times faster without the memory pattern."""

    flavour, serves_as = "sleeper", "lite"

    def read(self):
        return lar.Signature()

    def inference(self):
        seconds = 0.04 if self.engine.attributes.get("enable_mem_pattern", True) else 0.005
        return lambda inputs: time.sleep(seconds) or []


class Sleepers:
    @lar.hookimpl
    def lar_open_model(self, path):
        return Sleeper(path)


def test_a_better_setting_is_confirmed_and_written():
    flags = {
        "opt_level": "basic",
        "multithread": 1,
        "device": "cpu",
        "session_option": "execution_mode=sequential",
    }
    found = run("any", fitting_output="best.flags", plugins=[Sleepers()], max_time=1000, **flags)["fitting"]
    assert "--session_option enable_mem_pattern=false" in found["flags"]
    assert found["ratio_interval"][1] < 1
    settings = run(SCALE, flagfile="best.flags")["environment"]
    assert (settings["session_options"]["enable_mem_pattern"], settings["opt_level"]) == (False, "basic")


def test_a_slower_setting_is_dropped_and_given_ones_stay():
    found = results(run(save(FOLDABLE, w=np.ones((512, 512), np.float32)), **ONLY_LEVELS))
    assert list(found) == [f"--opt_level {level}" for level in ("extended", "basic", "none")]
    assert found["--opt_level none"] == "dropped"


def test_other_outputs_are_rejected():
    report = run(REWRITTEN, input={"x": np.float32([1e-39]), "z": np.float32([1e-39])}, **ONLY_LEVELS)
    assert results(report)["--opt_level none"] == "rejected"
    assert "--opt_level none" not in report["fitting"]["flags"]


def test_without_time_nothing_beats_the_default(cli):
    result = cli(save(SCALE), "--fitting_output", "best.flags", "--max_time", 1e-6)
    assert "nothing beats the default" in result.out
    assert "untried" in warnings(run(SCALE, fitting=True, max_time=1e-6))[0]["message"]
    assert cli("model.onnx", "--flagfile", "best.flags").code == 0


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1))
def test_a_written_flag_file_is_read_back(value):
    Path("f.flags").write_text(format_flagfile("a\n--iter 3", [("name", value)]), "utf-8")
    words = [word.text for word in read_flagfile(Path("f.flags"), pytest.fail)]
    assert words in (["--name", value], [f"--name={value}"])
