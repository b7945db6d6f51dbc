""".npy and .npz files: their headers, and the types that numpy saves without a name."""

import io
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lar
from lar.tensors import DTYPES, Port, Reader

from support import f32, run, save

VALUES = f32(np.arange(12).reshape(4, 3))


def header(shape):
    np.lib.format.write_array_header_1_0(
        file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


@pytest.mark.parametrize(
    "array", [VALUES, np.asfortranarray(VALUES), VALUES.astype(">f4"), VALUES.astype(np.int8)]
)
@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_each_way_of_saving(given, items, meets, array, write):
    write(name := "a.npy" if write is np.save else "a.npz", array)
    assert_array_equal(given("float[n,3]", name), VALUES, strict=True)
    assert_array_equal(np.concatenate(items("float[n,3]", name, batch_size=3)), VALUES, strict=True)
    for way in ("input", "feed"):
        assert meets("float[n,3]", VALUES, name, way)
        if array is VALUES:
            assert not meets("float[n,3]", VALUES[::-1], name, way)


@pytest.mark.parametrize(
    ("declared", "dtype", "values"),
    [
        ("int4", ml_dtypes.int4, [[-8, 7, -1], [0, 1, 2]]),
        ("uint4", ml_dtypes.uint4, [[15, 7, 1], [0, 1, 2]]),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, [[-448, 0.5, 1], [0, 1, 2]]),
        ("float8e5m2", ml_dtypes.float8_e5m2, [[-1024, 0.5, 1], [0, 1, 2]]),
    ],
)
@pytest.mark.parametrize("way", ["input", "feed"])
def test_small_types_as_numpy_saves_them(declared, dtype, values, way):
    model = save(f"g ({declared}[n,3] x) => (float[n,3] y) {{ y = DequantizeLinear(x, one) }}", one=1.0)
    np.save("x.npy", f32(values).astype(dtype))
    np.save("y.npy", f32(values))
    assert run(model, **{way: "x.npy"}, expect="y.npy", atol=0, rtol=0)["expect"]["passed"]


def test_four_bits_are_expected():
    model = save("g (float[n,3] x) => (int4[n,3] y) { y = QuantizeLinear<output_dtype=22>(x, one) }", one=1.0)
    np.save("y.npy", np.array([[-8, 7, -1]]).astype(ml_dtypes.int4))
    assert run(model, input="x:[[-8,7,-1]]", expect="y.npy")["expect"]["passed"]
    assert not run(model, input="x:[[-8,7,1]]", expect="y.npy")["expect"]["passed"]


def test_packed_bits_are_not_taken_for_elements():
    np.save("x.npy", np.uint8([0x21]).view("V1"))
    with pytest.raises(lar.UsageError, match="not packed ones"):
        Reader({"x": Port("x", DTYPES["int4"], (None,))}, ["x"], print).read("x.npy", None)


@pytest.mark.parametrize("way", ["--input", "--feed"])
def test_float32_is_rounded_for_a_float16_model(cli, echo, way):
    np.save("x.npy", values := f32([[0.1, 1e-9, np.nan]]))
    result = cli(echo("float16[n,3]"), way, "x.npy", "--iter", 1, "--output_folder", "out")
    assert "rounded from float32 to float16" in result.err
    assert_array_equal(next(iter(lar.read_outputs("out")))["y"], values.astype(np.float16), strict=True)
    np.save("x.npy", f32([[1, 1e5, 1]]))
    cli(echo("float16[n,3]"), way, "x.npy").refused("100000.0 at [0, 1] does not fit float16")


@pytest.mark.parametrize("way", ["--input", "--feed", "--expect"])
@pytest.mark.parametrize("name", ["dict.npy", "dict.pkl", "pickle.npy"])
def test_a_pickled_dict_gets_advice(cli, echo, way, name):
    np.save("dict.npy", {"x": VALUES})
    for path in ("dict.pkl", "pickle.npy"):
        Path(path).write_bytes(pickle.dumps({"x": VALUES}))
    cli(echo("float[n,3]"), way, name).refused("np.savez", "unpickles nothing")


@pytest.mark.parametrize("way", ["--input", "--feed", "--expect"])
@pytest.mark.parametrize(("shape", "words"), [((10**11, 4), "is cut short"), ((-1, 4), "header is damaged")])
def test_a_header_is_held_to_its_file(cli, echo, way, shape, words):
    Path("a.npy").write_bytes(header(shape) + bytes(64))
    cli(echo("float[n,4]"), way, "a.npy").refused("a.npy", words)


@pytest.mark.parametrize(("way", "code"), [("--input", 2), ("--feed", 2), ("--expect", 1)])
def test_an_array_of_the_wrong_shape_is_not_inflated(cli, echo, way, code):
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("arr_0.npy", header((1, 2**25)) + bytes(2**27))
    model = echo("float[n,3]")
    tracemalloc.start()
    try:
        result = cli(model, way, "a.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.code == code and "{1,33554432}" in result.out + result.err
    assert peak < 2**25


@pytest.mark.parametrize("way", ["--input", "--feed", "--expect"])
def test_a_flipped_bit_in_an_archive(cli, echo, way):
    np.savez("a.npz", np.zeros((5000, 3), np.float32))
    content = bytearray(Path("a.npz").read_bytes())
    content[50000] ^= 1
    Path("a.npz").write_bytes(content)
    cli(echo("float[n,3]"), way, "a.npz").refused("a.npz", "CRC")
