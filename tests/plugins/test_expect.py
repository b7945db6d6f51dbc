import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from support import SCALE, errors, f32, failure, run, save, save_ort

X, Y = f32([1, 2, 3]), f32([2, 4, 6])
CHAIN = "g (float[3] x) => (y) { [first] t = Neg(x) [second] y = Abs(t) }"


def zoo(*pairs, name="model.onnx"):
    """Without names in the files, as in ONNX's model zoo."""
    save(SCALE, f"zoo/{name}")
    for number, (x, y) in enumerate(pairs):
        (folder := Path(f"zoo/test_data_set_{number}")).mkdir()
        onnx.save_tensor(from_array(f32(x)), folder / "input_0.pb")
        onnx.save_tensor(from_array(f32(y)), folder / "output_0.pb")
    return "zoo"


WRITERS = {
    "y.npy": lambda values: np.save("y.npy", values.astype(np.float64)),
    "y.npz": lambda values: np.savez("y.npz", y=values),
    "y.pb": lambda values: onnx.save_tensor(from_array(values, "y"), "y.pb"),
    "y.bin": lambda values: values.tofile("y.bin"),
    "y.json": lambda values: Path("y.json").write_text(json.dumps({"y": values.tolist()})),
}


@pytest.mark.parametrize("file", WRITERS)
@pytest.mark.parametrize("make", [save, save_ort])
def test_every_format(file, make):
    WRITERS[file](Y)
    assert run(make(), input={"x": X}, expect=file)["expect"]["passed"]
    WRITERS[file](f32([2, 4.5, 6]))
    finding = failure(make(), input={"x": X}, expect=file)
    assert (finding["index"], finding["expected"], finding["actual"]) == ([1], 4.5, 4)


@pytest.mark.parametrize(
    ("expected", "flags", "code"),
    [
        ("[0.2,2000.1]", "", 0),
        ("[0.2,2000.3]", "", 1),
        ("[0.20009,2000]", "", 0),
        ("[0.2002,2000]", "", 1),
        ("[0.2002,2000]", "--maxerr 1e-3", 0),
        ("[0.2,2001]", "--rtol 1e-3", 0),
        ("[0.2009,2000]", "--rtol 1e-3", 1),
        ("[0.2009,2001]", "--rtol 1e-3 --atol 1e-3", 0),
        ("[NaN,2000]", "--maxerr inf", 1),
        ("[0.2,2000]", "--maxerr 1 --atol 1", 2),
        ("[0.2,2000]", "--maxerr -1", 2),
    ],
)
def test_tolerances(cli, expected, flags, code):
    assert cli(save(), "--input", "x:[0.1,1000]", "--expect", f"y:{expected}", *flags.split()).code == code


def test_inner_tensors_fail_in_order():
    report = run(CHAIN, input={"x": X}, expect={"y": -X, "t": X})
    assert [(finding["tensor"], finding["node"]) for finding in errors(report)] == [
        ("t", "first"),
        ("y", None),
    ]
    assert run(CHAIN, input={"x": X}, expect={"t": -X})["expect"]["outputs_not_checked"] == ["y"]


def test_a_tensor_that_did_not_run_fails():
    model = """g (bool flag, float[3] x) => (y) { y = If(flag) <
        then_branch = yes () => (float[3] a) { a = Neg(x) }, else_branch = no () => (float[3] b) { b = Abs(x) }> }"""
    assert run(model, input={"flag": True, "x": X}, expect={"a": -X})["expect"]["passed"]
    assert "not computed" in failure(model, input={"flag": False, "x": X}, expect={"a": -X})["mismatch"]


def test_refusals(cli):
    cli(save(CHAIN), "--expect", "tt:[1]").refused("no output or tensor 'tt'", "Did you mean t?")
    cli("model.onnx", "--lite", "--expect", "t:[1]").refused("only outputs can be checked")
    cli("model.onnx", "--output_shape", "y:a").refused("not a shape")
    cli(save(), "--expect", zoo((X, Y), (X, Y))).refused("2 sets of values for 1 input set")


@pytest.mark.parametrize("name", ["model.onnx", "resnet-v2.onnx"])
def test_a_zoo_folder_asserts_each_set(cli, name):
    folder = zoo(*(([number], [2 * number]) for number in range(11)), ([1], [3]), name=name)
    result = cli(folder, "--iter", 1)
    assert result.code == 1
    assert "input set 11" in result.out
    onnx.save_tensor(from_array(f32([2])), "zoo/test_data_set_11/output_0.pb")
    assert "expect: passed, 1 tensor in 12 sets" in cli(folder).out


@pytest.mark.parametrize(
    ("shape", "code"), [("y:3", 0), ("{3}", 0), ("y:?", 0), ("y:1,3", 1), ("4", 1), ("{}", 1)]
)
def test_output_shape(cli, shape, code):
    assert cli(save(), "--dim", "n=3", "--output_shape", shape).code == code


def test_every_failure_is_reported_when_asserts_do_not_throw(cli):
    folder = zoo(([1], [0]), ([60], [120]), ([1], [5]))
    report = run(folder, iter=None, range=100, output_shape="y:2", disable_assert_throw=True)
    assert (report["exit_code"], report["timing"]["iterations"]) == (0, 10)
    found = [(finding["check"], finding["iteration"]) for finding in errors(report)]
    assert found == [
        ("output_shape", 0),
        ("expect", 0),
        ("range", 1),
        ("output_shape", 1),
        ("output_shape", 2),
        ("expect", 2),
    ]
    assert run(folder, iter=None)["timing"]["iterations"] == 1
    assert "2 checks failed, but --disable_assert_throw is set" in cli(folder, "--disable_assert_throw").err
