"""A raw file that was saved in another type than the input's."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

RNG = np.random.default_rng(0)
ONNX_NAMES = {"float32": "float", "float64": "double"}
DATA = {
    "normal": RNG.normal(size=256),
    "unit": RNG.random(256),
    "pixels": RNG.integers(0, 256, 256),
    "large": RNG.normal(size=256) * 900,
    "sparse": RNG.random(256) * (RNG.random(256) < 0.2),
    "with gaps": np.where(np.arange(256) % 9, RNG.normal(size=256), np.nan),
    "once float32": RNG.normal(size=256).astype(np.float32),
    "bits": RNG.integers(0, 2, 256),
}
SOUND = DATA | {
    "zeros": np.zeros(256),
    "ones": np.ones(256),
    "mask": np.tri(16).ravel() * -6e4,
    "tiny": RNG.normal(size=256) * 1e-20,
    "real parts": np.stack([RNG.random(128), np.zeros(128)], 1).ravel(),
    "imaginary parts": np.stack([np.zeros(128), RNG.random(128)], 1).ravel(),
    "sure scores": np.stack([np.exp(-RNG.uniform(10, 40, 128)), np.ones(128)], 1).ravel(),
    "places and scores": np.stack([RNG.uniform(0, 1920, 128), RNG.random(128)], 1).ravel(),
    "limits": np.where(RNG.random(256) < 0.5, -np.inf, 0),
}


def declared(dtype):
    return f"{ONNX_NAMES.get(dtype, dtype)}[n,4]"


@pytest.mark.parametrize(
    ("wanted", "saved", "data"),
    [
        *(("float32", "float64", data) for data in DATA),
        *(("float16", "float32", data) for data in ("normal", "unit", "pixels")),
        *(("float64", "float32", data) for data in ("normal", "unit", "large")),
        ("float32", "int64", "pixels"),
        ("float32", "int32", "pixels"),
        ("int32", "int64", "pixels"),
        ("int64", "int32", "pixels"),
    ],
)
@pytest.mark.parametrize("source", ["--input=x:data/x.bin", "--feed=data"])
def test_it_is_refused(cli, echo, wanted, saved, data, source):
    os.mkdir("data")
    DATA[data].astype(saved).tofile("data/x.bin")
    cli(echo(declared(wanted)), source).refused(f"seems to hold {saved}", "astype")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("data", SOUND)
def test_a_file_of_the_right_type_is_read(given, dtype, data):
    (values := SOUND[data].astype(dtype)).tofile("x.bin")
    assert_array_equal(given(declared(dtype), "x.bin").ravel(), values)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("values", [DATA["pixels"], DATA["bits"], np.ones(256), np.arange(256) < 9])
def test_integers_of_the_right_type_are_read(given, dtype, values):
    values.astype(dtype).tofile("x.bin")
    assert_array_equal(given(declared(dtype), "x.bin").ravel(), values)


@pytest.mark.parametrize("values", [1_700_000_000_000 + 1000 * np.arange(16), RNG.integers(0, 2**63, 16)])
def test_timestamps_and_hashes_are_read(given, values):
    values.tofile("x.bin")
    assert_array_equal(given("int64[n]", "x.bin"), values)


def test_a_shape_that_fits_the_size_settles_the_type(given):
    (pairs := np.int32([[n, 0] for n in range(1, 17)])).tofile("x.bin")
    assert_array_equal(given("int32[16,2]", "x.bin"), pairs)
    assert_array_equal(given("int32[n,2]", "x.bin", input_shape="x:16,2"), pairs)
