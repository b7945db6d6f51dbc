"""--input in each of its formats."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper
from PIL import Image

import lar
from lar.tensors import DTYPES, Port, conform

from support import f32, save

PAIR = 'g (float[n,2] "in:0", int32[n] "in") => (float[n,2] y, int32[n] z) { y = Neg("in:0") z = Neg("in") }'
A, B = f32([[1.5, 2], [3, 4]]), np.int32([5, 6])


def takes(declared):
    return save(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def write_pb(path, array, name=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(array, name), path)


@pytest.fixture
def files():
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.save("odd.npy", np.asfortranarray(A).astype(">f4"))
    np.savez("both.npz", **{"in:0": A, "in": B})
    np.savez("unnamed.npz", A, B)
    A.tofile("a.bin")
    write_pb("b.pb", B, "in")
    write_pb("zoo/test_data_set_0/input_0.pb", A)
    write_pb("zoo/test_data_set_0/input_1.pb", B)
    Path("lists.json").write_text(json.dumps({"in:0": A.tolist(), "in": B.tolist()}), "utf-8-sig")
    raw = {"in:0": {"shape": [2, 2.0], "type": "float", "raw": [1.5, 2, 3, 4]}, "in": {"raw": [5, 6]}}
    Path("raw.json").write_text(json.dumps(raw), "utf-16")


@pytest.mark.parametrize(
    "source",
    [
        "in:0:a.npy;in:b.npy",
        ["in:0:odd.npy", "b.pb"],
        " in:0: a.bin ; in:both.npz;",
        "both.npz",
        "unnamed.npz",
        "zoo",
        "zoo/test_data_set_0",
        "lists.json",
        "raw.json",
        "in:0:[[1.5,2.],[3,+4]];in:(5,6)",
        {"in:0": A, "in": Path("b.npy")},
    ],
)
def test_every_format_gives_the_same_inputs(files, fed, source):
    inputs = fed(save(PAIR), input=source, strict=True)
    np.testing.assert_array_equal(inputs["in:0"], A, strict=True)
    np.testing.assert_array_equal(inputs["in"], B, strict=True)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("inn:b.npy", ["no input 'inn'", "Did you mean in?"]),
        ("a.npy", ["say which input", "in:0, in"]),
        ("in=b.npy", ["Write NAME:SOURCE"]),
        ("in:b.npy,in:0:a.npy", ["put ; between inputs"]),
        ("in:absent.npy", ["no such file", "absent.npy"]),
        ("in:a.npy", ["int32 {n}", "float32 {2,2}"]),
        ("in:[1.5]", ["1.5 at [0] does not fit int32"]),
        ("in:[1, 3000000000]", ["3000000000 at [1]"]),
        ("in:0:[[1e60, 1]]", ["does not fit float32"]),
        ("in:0:[[1,2],[3]]", ["unequal length"]),
        ("in:[1 2]", ["cannot read the literal"]),
        ("in:[null]", ["holds null"]),
        ('in:["one"]', ["the text 'one'"]),
        ("in:b.npy;both.npz", ["in is given twice"]),
        ("in:model.onnx", ["no format that lar knows"]),
        ("in:zoo", ["without a name"]),
    ],
)
def test_bad_inputs_show_both_sides(files, cli, source, words):
    cli(save(PAIR), "--input", source).refused(*words)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("x.npy", b"", "cannot read x.npy"),
        ("x.npy", b"just text", "not a numpy file"),
        ("x.npy", b"\x93NUMPY\x01\x00\x08\x00{'a':(\n ", "cannot read x.npy"),
        ("x.npz", b"PK\x03\x04 cut", "cannot read x.npz"),
        ("x.pb", b"\xff\xff\xff", "not an ONNX tensor"),
        ("x.pb", b"", "not an ONNX tensor"),
        ("x.bin", b"12345", "8 bytes, but x.bin has 5"),
        ("x.png", b"no picture", "x.png"),
        ("x.json", b'{"x": [1, 2,]}', "line 1 column 1"),
        ("x.json", b'{"x": [1, 2], "x": [3, 4]}', "twice"),
        ("x.json", b'{"z": [1, 2]}', "no input 'z' (in x.json)"),
        ("x.json", b"{}", "no values"),
        ("x.json", b'{"x": {"shape": [3], "raw": [1, 2]}}', "needs 3 values, but raw has 2"),
        ("x.json", b'{"x": {"type": "real", "raw": [1, 2]}}', "unknown type 'real'"),
        ("x.json", b'{"x": {"data": [1, 2]}}', "found data"),
        ("x.json", b"[" * 100_000, "nested too deeply"),
        ("x.json", b"[" * 80 + b"1" + b"]" * 80, "x takes"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_damaged_files(cli, name, content, words):
    Path(name).write_bytes(content)
    cli(takes("float[2]"), "--input_file", name).refused(words)


def test_nothing_is_unpickled(cli):
    np.save("x.npy", np.array(["a"], object))
    cli(takes("string[1]"), "--input", "x.npy").refused("unpickles nothing")


def test_a_scalar_input_takes_only_a_scalar(cli, fed):
    assert fed(takes("float"), input="-2.5")["x"].shape == ()
    cli("model.onnx", "--input", "[1,2]").refused("float32 {}", "{2}")


@pytest.mark.parametrize(
    ("declared", "literal", "expected"),
    [
        ("float[3]", "[nan, -inf, 1e-3]", f32([np.nan, -np.inf, 1e-3])),
        ("float[2]", '["NaN", "-Infinity"]', f32([np.nan, -np.inf])),
        ("float16[1]", "[0.1]", np.float16([0.1])),
        ("bool[3]", "[true, False, 1]", np.array([True, False, True])),
        ("uint64[1]", "[18446744073709551615]", np.uint64([2**64 - 1])),
        ("int64[1]", "[9007199254740993]", np.int64([2**53 + 1])),
        ("string[2]", 'x:["a;b", "я"]', np.array(["a;b", "я"], object)),
        ("string[1,1]", "x:hello world", np.array([["hello world"]], object)),
        ("float[0]", "[]", f32([])),
    ],
)
def test_literals(fed, declared, literal, expected):
    np.testing.assert_array_equal(fed(takes(declared), input=literal)["x"], expected, strict=True)


def test_sequences_optionals_and_maps(fed):
    assert [item.tolist() for item in fed(takes("seq(float[?])"), input="[[1], [2, 3]]")["x"]] == [
        [1],
        [2, 3],
    ]
    model = save("g (optional(float[1]) x) => (bool y) { y = OptionalHasElement(x) }")
    assert fed(model, input="null", range="inf")["x"] is None
    model = save(
        'g (map(string, float) x) => (float[1,1] y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a"]>(x) }',
        domains=["ai.onnx.ml"],
    )
    assert fed(model, input='x:{"a": 2}', range="inf")["x"] == {"a": 2}
    assert len(fed(model)["x"]) == 1


def test_conversions_come_with_a_note():
    notes = lar.run(save(PAIR), input={"in:0": np.full((1, 2), 0.1), "in": np.int64([7])})["notes"]
    assert notes == ["in:0: converted from float64 to float32", "in: converted from int64 to int32"]


NUMERIC = ["bool", "uint8", "int8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
EDGES = [
    0,
    1,
    -1,
    2,
    0.5,
    0.1,
    255,
    256,
    2049,
    2**24 + 1,
    2**31,
    2**53 + 1,
    2**63 - 1,
    2**63,
    2**64 - 1,
    1e300,
]


@given(st.sampled_from(NUMERIC))
def test_a_conversion_is_allowed_exactly_when_it_keeps_the_value(held):
    for wanted in NUMERIC:
        for edge in EDGES:
            with np.errstate(all="ignore"):
                array = np.array([edge]).astype(held)
                before, after = array.item(), array.astype(wanted).item()
            is_rounding = (held, wanted) == ("float64", "float32") and np.isfinite(after)
            try:
                assert conform(array, Port("x", DTYPES[wanted], None), "it").item() == after
                allowed = True
            except lar.UsageError:
                allowed = False
            assert allowed == (before == after or is_rounding), (held, wanted, edge)


def test_test_data_sets_come_in_natural_order(iterations):
    for number in range(12):
        write_pb(f"zoo/test_data_set_{number}/input_0.pb", f32([number]))
    seen = iterations(save(), input="zoo", iter=None)
    assert [iteration.inputs["x"].item() for iteration in seen] == list(range(12))


def test_a_raw_file_needs_its_shape_when_two_dimensions_are_free(cli, fed):
    A.tofile("a.bin")
    cli(takes("float[h,w]"), "--input", "a.bin").refused("--input_shape")
    assert fed("model.onnx", input="a.bin", input_shape="1,4")["x"].tolist() == [A.ravel().tolist()]


PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("float[n,3,h,w]", PIXELS.transpose(2, 0, 1)[None] / 255),
        ("float[1,5,7,3]", PIXELS[None] / 255),
        ("uint8[h,w,3]", PIXELS),
        ("uint8[2,3,5,7]", np.stack([PIXELS.transpose(2, 0, 1)] * 2)),
        ("uint8[n,channels,h,w]", PIXELS.transpose(2, 0, 1)[None]),
        ("uint8[1,1,5,7]", np.asarray(Image.fromarray(PIXELS).convert("L"))[None, None]),
    ],
)
def test_an_image_takes_its_layout_from_the_model(fed, declared, expected):
    Image.fromarray(PIXELS).save("x.PNG")
    found = fed(takes(declared), input="x.PNG")["x"]
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.astype(float), expected.astype(float), 1e-6)


def test_an_image_is_resized_and_rescaled_with_a_note(fed, cli):
    Image.new("RGB", (9, 4), (255, 0, 255)).save("x.png")
    x = fed(takes("float[1,3,2,6]"), input="x.png", input_range="-1,1")["x"]
    assert (x.shape, x[0, :, 0, 0].tolist()) == ((1, 3, 2, 6), [1, -1, 1])
    assert "resized from 9x4 to 6x2" in cli("model.onnx", "--input=x.png").err
    cli(takes("float[1,8,8,8]"), "--input=x.png").refused("does not say how to lay out")


@pytest.mark.parametrize(
    ("name", "pixels", "white"),
    [("x.png", np.uint16([[0, 65535, 3]]), 65535), ("x.tiff", f32([[0.25, -1, 7]]), 1)],
)
def test_deep_grey_images_keep_their_precision(fed, name, pixels, white):
    Image.fromarray(pixels).save(name)
    np.testing.assert_allclose(fed(takes("float[3,h,w]"), input=name)["x"], [pixels / white] * 3, 1e-6)


def test_bfloat16_as_numpy_saves_it(fed):
    np.save("x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    assert fed(takes("bfloat16[2]"), input="x.npy")["x"].tolist() == [1.5, -2]


def test_guesses_come_with_a_note(cli):
    A.tofile("a.bin")
    write_pb("a.pb", A, "other")
    assert "read as raw float32 {2,2}" in cli(takes("float[n,2]"), "--input=a.bin").err
    assert "where it is named other" in cli("model.onnx", "--input=a.pb").err
    assert "no file 'words.txt'" in cli(takes("string[1]"), "--input=x:words.txt").err
