"""The second promise: what a release stored opens whole. store.py had each release write the files."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import lar

from promises.store import ITERATIONS, JOBS, JOBS_ON_OLD_RULES, REPORTS, RESUMED_AT
from support import errors, load_json, run, save

NUMBER = re.compile(r"(-?\d+\.\d+(?:e-?\d+)?)")


def outputs(folder):
    return np.concatenate([value.ravel() for each in lar.read_outputs(folder) for value in each.values()])


def are_same(one, other):
    """The files may be from another processor, which rounds otherwise."""
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-4, atol=1e-6)


def assert_holds(now, then, path=""):
    """All that a release wrote is there, with its value. Later releases may add keys."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key], f"{path}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for index, item in enumerate(then):
            assert_holds(now[index], item, f"{path}/{index}")
    else:
        assert now == (pytest.approx(then, rel=1e-3, abs=1e-6) if isinstance(then, float) else then), path


def resume(cli, job, iterations):
    flags = ["--multithread=1", "--iter", iterations, "--ckpt=resumed", "--report=resumed.json"]
    result = cli(*job.split(), *flags)
    assert result.code == 0, result
    return result


@pytest.mark.parametrize("name", JOBS)
def test_a_checkpoint_resumes_to_the_same_outputs(unpack, cli, name):
    unpack(name)
    resume(cli, JOBS[name], ITERATIONS)
    resumed, unbroken = load_json("resumed.json"), load_json("unbroken.json")
    assert resumed["checkpoints"]["first_iteration"] == RESUMED_AT
    assert are_same(outputs("resumed"), outputs("unbroken"))
    for key in unbroken.keys() & {"total", "range", "check_var_value", "feed", "output_shape", "train"}:
        assert_holds(resumed[key], unbroken[key], key)


@pytest.mark.parametrize("name", JOBS_ON_OLD_RULES)
def test_a_job_resumes_on_the_inputs_that_it_began_with(unpack, cli, name):
    unpack(name)
    for end in range(RESUMED_AT + 1, ITERATIONS + 1):  # Today's checkpoint of an old job is an old job's.
        result = resume(cli, JOBS_ON_OLD_RULES[name], end)
    assert are_same(outputs("resumed"), outputs("unbroken"))
    assert ("position_ids are all 0" in result.err) == ("indices" in name)
    assert cli(*JOBS_ON_OLD_RULES[name].split(), "--iter", ITERATIONS, "--output_folder=anew").code == 0
    assert not are_same(outputs("anew"), outputs("unbroken")), "a new job goes by today's rules"


@pytest.mark.parametrize(
    ("is_released", "first", "then", "is_lost"),
    [
        (True, "--expect=y:y.npy", "--expect=y:y.npy", False),
        (True, "--output_shape=y:1,2", "", True),
        (False, "--expect=y:y.npy --output_shape=y:1,2", "--expect=y:y.npy", True),
    ],
)
def test_shapes_are_said_to_be_dropped_only_if_they_were_checked(
    released_source, cli, is_released, first, then, is_lost
):
    """The release counted the iterations of --expect under the name of --output_shape."""
    save("g (float[1,2] x) => (float[1,2] y) { y = Neg(x) }")
    np.save("x.npy", x := np.arange(12, dtype=np.float32).reshape(6, 2))
    np.save("y.npy", -x)
    job = ["model.onnx", "--feed=x:x.npy", "--output_folder=out"]
    start = [*job, "--iter=3", *first.split()]
    if is_released:
        environment = os.environ | {"PYTHONPATH": str(released_source)}
        subprocess.run([sys.executable, "-P", "-m", "lar", *start], env=environment, check=True)
    else:
        assert cli(*start).code == 0
    result = cli(*job, "--ckpt=out", *then.split())
    assert (result.code, "what --output_shape had" in result.err) == (0, is_lost)


def test_each_report_is_read_whole_and_rendered_with_its_verdicts(unpack, cli):
    unpack("reports")
    stored = [path for name in REPORTS if (path := Path(f"{name}.json")).exists()]
    assert len(stored) >= 12
    for path in stored:
        old = load_json(path)
        assert_holds(lar.read_report(path), old)
        result = cli(path, "--html=now.html", "--export_markdown=now.md", "--export_junit=now.xml")
        assert result.code == 0, (path, result)
        cases = {case.get("name"): case for case in ElementTree.parse("now.xml").iter("testcase")}
        failed = {name for name, case in cases.items() if case.find("failure") is not None}
        passed = {key for key, data in old.items() if isinstance(data, dict) and data.get("passed")}
        assert failed == {finding["check"] for finding in errors(old)}, path
        assert passed <= cases.keys() and all(cases[key].find("skipped") is None for key in passed), path
        assert (cases["run"].find("error") is not None) == ("error" in old), path
        page = Path("now.html").read_text("utf-8")
        assert all(f'data-key="{key}"' in page for key in old.keys() & DESCRIBED), path
        assert not [
            key for key in DESCRIBED if f"<h2>{key.replace('_', ' ').capitalize()}</h2>\n<dl>" in page
        ], path


DESCRIBED = {
    *("timing", "range", "compare", "check_var_value", "check_dispatch", "benchmark", "baseline", "static_memory"),
    *("expect", "versus", "sweep", "fitting", "train", "pipeline", "blame", "check_dims", "check_batch", "cycle"),
    *("convert", "generation", "check_cache", "repro"),
}  # fmt: skip


def test_a_report_is_a_baseline(unpack):
    unpack("reports")
    old = load_json("benchmark.json")
    new = run(
        "block.onnx", baseline="benchmark.json", max_regression="1e9%", multithread=1, iter=20, max_time=0.1
    )["baseline"]
    assert new["median_ms"] == old["timing"]["median_ms"]
    assert any(each["before_us"] for each in new["operators"])


def test_a_reproduction_still_shows_its_finding(unpack, cli):
    unpack("reports")
    old = load_json("range.json")
    assert cli(*shlex.split(old["repro"]["command"])[1:], "--report", "new.json").code == 1
    assert_holds(errors(load_json("new.json"))[0]["value"], errors(old)[0]["value"])


def test_a_flag_file_sets_the_same_flags(unpack, cli):
    unpack("reports")
    then = load_json("fitted.json")
    assert (
        cli(
            "model.onnx", "--flagfile=fitted.flags", "--report=fitted.json", "--quiet", "--multithread=1"
        ).code
        == 0
    )
    assert load_json("fitted.json")["command"] == then["command"]


@pytest.mark.parametrize("dump", ["bin_io_dump", "bin_out_dump"])
def test_a_dump_gives_inputs_and_expected_values(unpack, dump):
    unpack("dumps")
    report = run("block.onnx", input=dump, expect=dump)
    stored = [entry for entry in load_json(f"{dump}/lar.json")["files"] if "input_" not in entry["file"]]
    assert (report["exit_code"], len(report["expect"]["tensors"])) == (0, len(stored))
    assert run("block.onnx", expect=dump, seed=3)["exit_code"] == 0, "the seed gives the same values"
    assert run("block.onnx", expect=dump, seed=4)["exit_code"] == 1
    assert run("block.onnx", **{dump: dump})["exit_code"] == 0, "lar knows the folder for its own"


def test_an_io_dump_is_written_as_it_was(unpack):
    unpack("dumps")
    run("block.onnx", seed=3, io_dump="now.txt")
    now, then = (NUMBER.split(Path(name).read_text("utf-8")) for name in ("now.txt", "io_dump.txt"))
    assert now[::2] == then[::2] and np.allclose(np.float64(now[1::2]), np.float64(then[1::2]), atol=1e-4)
