"""A check that saw only a part says so, and --fail_on_skipped fails it."""

import itertools

import numpy as np
import pytest

import lar
from lar.context.clock import Clock

from support import errors, load_json, run, save, save_ort

ROOT_OF = "g (float[batch,2] x) => (float[batch,2] y) { a = Sqrt(x)  y = Neg(a) }"
CHECKS = {
    "check_var_value": "1",
    "compare": "unoptimized",
    "expect": "y.npy",
    "output_shape": "y:?,2",
    "range": "inf",
}


@pytest.fixture(autouse=True)
def feed(in_empty_folder):
    np.save("x.npy", np.ones((50, 2), np.float32))
    np.save("y.npy", -np.ones((50, 2), np.float32))
    save(ROOT_OF)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(("cut", "seen"), [("--iter 41", 41), ("--iter 3 --batch_size 8", 24)])
def test_a_part_of_a_feed(cli, check, cut, seen):
    command = ["model.onnx", "--feed", "x.npy", f"--{check}", CHECKS[check], "--report", "r.json"]
    result = cli(*command, *cut.split())
    assert (result.code, f": passed on {seen} of 50 items, " in result.out) == (0, True)
    coverage = load_json("r.json")[check]["coverage"]
    assert coverage == {"complete": False, "items": 50, "items_checked": seen, "gaps": []}

    result = cli(*command, *cut.split(), "--fail_on_skipped")
    assert (result.code, f"the {check} check saw only {seen} of 50 items" in result.out) == (1, True)
    result = cli(*command, "--fail_on_skipped")
    assert (result.code, ": passed, " in result.out) == (0, True)
    assert load_json("r.json")[check]["coverage"]["complete"]


class SlowClock:
    """Each look at the time takes a tenth of a second."""

    def lar_configure(self, run):
        run.pace.clock = Clock(itertools.count(0, 10**8).__next__)


class OwnCheck:
    def lar_after_iteration(self, run, iteration):
        run.report["seen"] = iteration.index + 1


@pytest.mark.parametrize("check", [*CHECKS, "own"])
def test_only_a_given_time_limit_cuts_a_checked_feed(check):
    flags = {"feed": "x.npy", "benchmark": True, "quiet": True, "plugins": [SlowClock()]}
    assert lar.run("model.onnx", **flags)["timing"]["iterations"] < 50
    flags |= {"plugins": [SlowClock(), OwnCheck()]} if check == "own" else {check: CHECKS[check]}
    assert lar.run("model.onnx", **flags)["timing"]["iterations"] == 50
    report = lar.run("model.onnx", max_time=5, fail_on_skipped=True, **flags)
    assert "--max_time ended the run" in errors(report)[0]["details"][0]


def test_a_plugin_that_skips_a_tensor():
    class Skipping:
        def lar_after_run(self, run):
            run.warn_of_skipped("mine", [("a", "it is odd")])

    assert run("model.onnx", plugins=[Skipping()])["exit_code"] == 0
    (error,) = errors(run("model.onnx", plugins=[Skipping()], fail_on_skipped=True))
    assert error["details"] == ["the mine check skipped 1 tensor (it is odd): a"]


def test_a_range_check_of_nothing_is_a_gap():
    report = run("g (int64[2] x) => (int64[2] y) { y = Neg(x) }", range="inf", fail_on_skipped=True)
    assert errors(report)[0]["details"] == ["the range check found no float tensor to look at"]


def test_a_closed_box_is_a_gap_unless_only_outputs_are_asked_for():
    flags = {"compare": save_ort(ROOT_OF), "fail_on_skipped": True}
    assert "does not show its inner tensors" in errors(run("model.onnx", **flags))[0]["details"][0]
    assert run("model.onnx", outputs_only=True, **flags)["exit_code"] == 0


def test_items_that_a_failure_left_out_are_no_second_failure():
    np.save("y.npy", np.ones((50, 2), np.float32))
    report = lar.run("model.onnx", feed="x.npy", expect="y.npy", fail_on_skipped=True, quiet=True)
    assert [error["check"] for error in errors(report)] == ["expect"]
