"""Files that the safetensors library writes."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from lar.tensors.safetensors_files import open_safetensors

from support import f32, run, save

VALUES = f32([[1, 2], [3, 4], [5, 6]])
SUM = "g (float[n,2] a, int64[n,2] b) => (float[n,2] y) { c = Cast<to=1>(b) y = Sub(a, c) }"


def test_tensors_of_every_size_are_found_in_one_file():
    rng = np.random.default_rng(0)
    types = [bool, np.uint8, np.int16, np.int64, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
    arrays = {
        f"{rng.integers(1000)} {number} {shape}": np.asarray(rng.integers(0, 100, shape)).astype(dtype)
        for number, dtype in enumerate(types)
        for shape in ((), (0, 2), (3,), (2, 5))
    }
    save_file(arrays, "a.safetensors", metadata={"format": "np"})
    found = open_safetensors(Path("a.safetensors"))
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_array_equal(found[name].load(), array, strict=True)


@pytest.mark.parametrize("way", ["input", "feed"])
def test_tensors_are_matched_by_name(way):
    save_file({"b": np.ones((3, 2), np.int64), "a": VALUES}, "in.safetensors")
    for offset, passes in ((1, True), (2, False)):
        save_file({"y": VALUES - offset}, "out.safetensors")
        assert run(SUM, **{way: "in.safetensors"}, expect="out.safetensors")["expect"]["passed"] == passes


def test_a_sole_tensor_goes_to_the_named_input(given, items):
    save_file({"weight": VALUES.astype(ml_dtypes.bfloat16)}, "a.safetensors")
    assert_array_equal(given("float[n,2]", "x:a.safetensors"), VALUES, strict=True)
    assert_array_equal(items("float[2]", "x:a.safetensors"), VALUES)


@pytest.mark.parametrize("way", ["--input", "--feed", "--expect"])
def test_refusals(cli, way):
    save_file({"z": VALUES}, "a.safetensors")
    cli(save(SUM), way, "a.safetensors").refused("'z'", "a.safetensors")
    whole = Path("a.safetensors").read_bytes()
    for content in (whole[:-4], whole + b"more", b"", b"\xff" * 64):
        Path("a.safetensors").write_bytes(content)
        cli("model.onnx", way, "a.safetensors").refused("not a safetensors file, or it is cut short")
