"""--expect has values for each item of a feed."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import lar

from support import errors, save

DOUBLE = "g (float[batch,3] x) => (float[batch,3] y) { half = Identity(x)  y = Add(half, half) }"
X = np.arange(36, dtype=np.float32).reshape(12, 3)


def as_array(values):
    np.save("y.npy", values)
    return "y.npy"


def as_whole_outputs(values):
    return as_array(values[:, np.newaxis])


def as_archive(values):
    np.savez("y.npz", y=values)
    return "y.npz"


def as_files(values, suffix=".npy"):
    Path("ys").mkdir(exist_ok=True)
    for number, item in enumerate(values):
        file = f"ys/item{number}{suffix}"
        np.save(file, item) if suffix == ".npy" else item.tofile(file)
    return "y:ys"


def as_raw_files(values):
    return as_files(values, ".bin")


def as_data_sets(values):
    for number, item in enumerate(values):
        (folder := Path(f"sets/test_data_set_{number}")).mkdir(parents=True, exist_ok=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(item[np.newaxis], "y"), folder / "output_0.pb")
    return "sets"


def check(expected, **flags):
    np.save("x.npy", X)
    return lar.run(save(DOUBLE), feed="x.npy", expect=expected, quiet=True, **flags)


@pytest.mark.parametrize(
    "store", [as_array, as_whole_outputs, as_archive, as_files, as_raw_files, as_data_sets]
)
@pytest.mark.parametrize("batch", [{}, {"batch_size": 5}], ids=str)
def test_one_wrong_element_is_found(store, batch):
    report = check(store(2 * X), **batch)
    assert (report["exit_code"], report["expect"]["tensors"][0]["elements"]) == (0, X.size)
    wrong = 2 * X
    wrong[11, 2] += 1
    (finding,) = errors(check(store(wrong), **batch))
    assert (finding["item"] + finding["index"][0], finding["index"][1], finding["expected"]) == (11, 2, 71)


def test_an_inner_tensor():
    assert check({"half": X})["exit_code"] == 0
    assert errors(check({"half": X + (X == 20)}))[0]["item"] == 6


def test_an_earlier_run_with_state():
    text = "g (float[1,3] x, float[1,3] h) => (float[1,3] y) { kept = Mul(h, rate)  y = Add(x, kept) }"
    np.save("x.npy", X)
    flags = {"feed": "x:x.npy", "state": "y:h", "input": {"h": np.zeros((1, 3), np.float32)}, "quiet": True}
    lar.run(save(text, rate=np.float32(0.5)), output_folder="golden", ckpt_frequency=5, **flags)
    assert lar.run("model.onnx", expect="golden", **flags)["expect"]["coverage"]["items_checked"] == 12
    report = lar.run(save(text, rate=np.float32(0.6)), expect="golden", **flags)
    assert errors(report)[0]["iteration"] == 1


def test_other_values_after_a_resume_do_not_pass_for_the_whole_feed():
    check(as_array(2 * X), iter=7, output_folder="out")
    wrong = 2 * X
    wrong[0] += 1
    report = check(as_array(wrong), ckpt="out", output_folder="out", fail_on_skipped=True)
    assert "the expect check saw only 5 of 12 items" in errors(report)[0]["details"]


def test_a_shape_that_is_first_given_on_a_resume_does_not_pass_for_the_whole_feed():
    check(as_array(2 * X), iter=7, output_folder="out")
    report = check("y.npy", ckpt="out", output_folder="out", output_shape="y:1,3")
    assert [report[name]["coverage"]["items_checked"] for name in ("expect", "output_shape")] == [12, 5]


@pytest.mark.parametrize(
    ("expected", "words"),
    [
        (lambda: as_array(X[:11]), "has values for 11 items, and the feed has 12"),
        (lambda: as_files(X[:11]), "has values for 11 items, and the feed has 12"),
        (lambda: as_array(X[0, 0]), "holds a scalar"),
        (lambda: "y:[[1,2,3]]", "a feed needs values for each item"),
        (lambda: "missing.npy", "missing.npy"),
        (lambda: [as_array(X), as_archive(X)], "y is given twice"),
    ],
)
def test_refusals(expected, words):
    with pytest.raises(lar.UsageError, match=words):
        check(expected())
