"""Files that Polygraphy itself saves."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from polygraphy.comparator import IterationResult, RunResults
from polygraphy.json import save_json

from support import f32, run, save

SETS = [f32([[1, 2]]), f32([[3, 4]]), f32([[5, 6]])]


def save_outputs(**runners):
    results = RunResults()
    for name, arrays in runners.items():
        results[name] = [IterationResult({"y": array}, runner_name=name) for array in arrays]
    results.save("out.json")
    return "out.json"


def test_what_its_command_saves():
    model = save("g (float[2,3] a, float[2,3] b) => (float[2,3] y) { y = Sub(a, b) }")
    command = [
        sys.executable,
        Path(sys.executable).with_name("polygraphy"),
        "run",
        model,
        "--onnxrt",
        "--iterations",
        "3",
    ]
    subprocess.run(
        [*command, "--save-inputs", "in.json", "--save-outputs", "out.json"], check=True, capture_output=True
    )
    wrong = save("g (float[2,3] a, float[2,3] b) => (float[2,3] y) { y = Sub(b, a) }", "wrong.onnx")
    for way in ("input", "feed"):
        verdict = run(model, **{way: "in.json"}, expect="out.json")["expect"]
        assert verdict["passed"] and verdict["sets_checked"] == 3
        assert not run(wrong, **{way: "in.json"}, expect="out.json")["expect"]["passed"]


def test_each_iteration_is_a_set_or_an_item(echo, iterations, items):
    save_json([{"x": array} for array in SETS], "in.json")
    assert_array_equal(
        [each.inputs["x"] for each in iterations(echo("float[n,2]"), input="in.json", iter=3)], SETS
    )
    assert_array_equal(np.concatenate(items("float[n,2]", "in.json", batch_size=2)), np.concatenate(SETS))


@pytest.mark.parametrize("way", ["--input", "--feed"])
def test_every_iteration_is_checked(cli, echo, way):
    save_json([{"x": array} for array in SETS], "in.json")
    command = [echo("float[n,2]"), way, "in.json", "--expect"]
    result = cli(*command, save_outputs(first=SETS, second=SETS[::-1]))
    assert result.code == 0 and "its first runner, first, and passing over second" in result.err
    assert cli(*command, save_outputs(only=[*SETS[:2], SETS[0]])).code == 1
    cli(*command, save_outputs(only=SETS[:2])).refused("2", "3")


def test_a_folder_with_a_file_for_each_iteration(echo):
    Path("in").mkdir()
    for number, array in enumerate(SETS):
        save_json({"x": array}, f"in/{number:010}.json")
    for way in ("input", "feed"):
        assert run(echo("float[n,2]"), **{way: "in"}, expect=save_outputs(only=SETS))["expect"]["passed"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda sets: sets[0]["x"].update(array="%%%"), "is damaged"),
        (lambda sets: sets[0]["x"].update(array=sets[0]["x"]["array"][:-8]), "is cut short"),
        (lambda sets: sets[0]["x"].update(polygraphy_class="Tensor"), "unpickles nothing"),
        (lambda sets: sets[1].clear(), "iteration 1 holds nothing"),
    ],
)
def test_refusals(cli, echo, change, words):
    save_json([{"x": array} for array in SETS], "in.json")
    change(sets := json.loads(Path("in.json").read_text()))
    Path("in.json").write_text(json.dumps(sets))
    cli(echo("float[n,2]"), "--input", "in.json").refused("in.json", words)
