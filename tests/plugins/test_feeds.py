import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from PIL import Image

import lar

from support import errors, extents, f32, parse, run, save, save_ort, warnings

DOUBLE = "g (float[batch,2] x) => (float[batch,2] y) { y = Add(x, x) }"
SUM = "g (float[batch,n] x, float[batch,n] mask) => (y) { y = Mul(x, mask) }"
DATA = np.arange(14, dtype=np.float32).reshape(7, 2)


@pytest.fixture
def outputs(iterations):
    return lambda model, **flags: [
        i.outputs["y"].tolist() for i in iterations(model, **{"iter": None, **flags})
    ]


@pytest.fixture(autouse=True)
def with_data(in_empty_folder):
    np.save("x.npy", DATA)


@pytest.mark.parametrize("make", [save, save_ort])
@pytest.mark.parametrize("data", [DATA, DATA[:, None], np.asfortranarray(DATA), DATA.astype(">f8")])
def test_each_iteration_gets_the_next_item(outputs, make, data):
    np.save("x.npy", data)
    assert outputs(make(DOUBLE), feed="x:x.npy", warmup_iter=3) == (2 * DATA[:, None]).tolist()
    assert outputs(make(DOUBLE), feed="x.npy", batch_size=3) == [
        (2 * DATA[n : n + 3]).tolist() for n in (0, 3, 6)
    ]


def test_other_sources_and_ranks(outputs):
    np.savez("all.npz", x=DATA)
    whole = "g (float[2] x) => (y) { y = Identity(x) }"
    assert outputs(save(whole), feed="all.npz") == outputs(save(whole), feed={"x": DATA}) == DATA.tolist()
    assert outputs(save("g (string x) => (y) { y = Identity(x) }"), feed={"x": np.array(["a", "bc"])}) == [
        "a",
        "bc",
    ]


def test_a_feed_longer_than_what_is_read_ahead_or_mapped_at_once(iterations):
    data = np.random.default_rng(0).random((300, 1, 8192), np.float32)
    np.save("x.npy", data)
    seen = iterations(save("g (float[1,n] x) => (y) { y = Neg(x) }"), feed="x.npy", iter=None)
    np.testing.assert_array_equal([iteration.outputs["y"] for iteration in seen], -data)


def test_repeating(outputs):
    np.save("mask.npy", f32([[1, 1], [0, 0]]))
    found = outputs(save(SUM), feed="x:x.npy;mask:mask.npy", feed_repeat=True, iter=9)
    assert found == [[(DATA[n % 7] * (1 - n % 7 % 2)).tolist()] for n in range(9)]


def test_a_folder_in_natural_order_with_shapes_that_vary(outputs):
    (folder := Path("data")).mkdir()
    np.save(folder / "s1.npy", f32([1]))
    np.savez(folder / "S2.npz", x=f32([[2, 2]]))
    (folder / "s9.json").write_text(json.dumps({"x": [9, 9, 9]}))
    onnx.save_tensor(from_array(f32([[10]])), folder / "s10.pb")
    for junk in (".DS_Store", "._s1.npy", "README.txt"):
        (folder / junk).write_text("junk")
    # The mask is generated, and follows each sample's shape.
    assert outputs(save(SUM), feed="x:data") == [[[1]], [[2, 2]], [[9, 9, 9]], [[10]]]


def test_generated_inputs_follow_a_short_batch(outputs):
    assert [len(batch) for batch in outputs(save(SUM), feed="x:x.npy", batch_size=4)] == [4, 3]
    assert [len(batch) for batch in outputs(save(SUM), feed="x:x.npy", batch_size=9)] == [7]


def test_images_in_batches(outputs):
    Path("photos").mkdir()
    for number, shade in enumerate((0, 255, 255)):
        Image.new("RGB", (5 + number, 4), (shade,) * 3).save(f"photos/{number}.png")
    model = save("g (float[batch,3,2,2] x) => (y) { p = GlobalMaxPool(x) y = Flatten(p) }")
    assert outputs(model, feed="photos", batch_size=2, input_range="-1,1") == [[[-1] * 3, [1] * 3], [[1] * 3]]


def test_a_finding_names_its_item_and_the_range_spans_the_feed(cli):
    report = run(DOUBLE, feed="x.npy", iter=None, range=100)
    assert (extents(report), report["range"]["passes"]) == ({"x": (0, 13), "y": (0, 26)}, 7)
    (finding,) = errors(run(DOUBLE, feed="x.npy", iter=None, batch_size=2, range=17, repro="case"))
    assert (finding["iteration"], finding["item"], finding["items"]) == (2, 4, 2)
    assert (
        run(DOUBLE, feed="x.npy", iter=None, range=17, disable_assert_throw=True)["range"]["out_of_range"]
        == 1
    )
    assert cli("case", "--range", 17).code == 1
    assert "item 4: x.npy" in cli("model.onnx", "--feed", "x.npy", "--range", 17).out


def test_a_failure_names_its_item_after_those_before_it_have_run(cli):
    Path("data").mkdir()
    for number, index in enumerate((0, 1, 7)):
        np.save(f"data/{number}.npy", [index])
    model = save("g (int64[1] i) => (y) <float[2] w = {1, 2}> { y = Gather(w, i) }")
    cli(model, "--feed", "data", "--output_folder", "out").refused(
        "iteration 2", "data/2.npy", "up to 1 are saved"
    )
    Path("data/2.npy").write_text("cut")
    cli(model, "--feed", "data", "--output_folder", "more").refused("2.npy")
    assert len(list(lar.read_outputs("out"))) == len(list(lar.read_outputs("more"))) == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--feed x:x.npy --iter 8", ["7 items", "--feed_repeat"]),
        ("--feed x:x.npy;mask:short.npy", ["differ in length", "short.npy has 2 items"]),
        ("--feed x.npy", ["say which input"]),
        ("--feed z:x.npy", ["no input 'z'"]),
        ("--feed x:none.npy", ["no such file"]),
        ("--feed x:empty.npy", ["no items"]),
        ("--feed x:cut.npy", ["cut short"]),
        ("--feed x:objects.npy", ["unpickles nothing"]),
        ("--feed x:deep.npy", ["takes float32 {batch,n}"]),
        ("--feed x:model.onnx", ["--feed takes"]),
        ("--feed x:x.npy --input x:[[1]]", ["given twice"]),
        ("--feed x:x.npy --feed x:x.npy", ["given twice"]),
        ("--feed x:x.npy --strict", ["mask"]),
        ("--feed x:x.npy --expect y:[1]", ["needs values for each item"]),
        ("--feed_repeat", ["without --feed"]),
    ],
)
def test_refusals_come_before_the_run(cli, arguments, words):
    for name, value in {
        "short": DATA[:2],
        "empty": DATA[:0],
        "deep": np.ones((2,) * 4),
        "objects": [None],
    }.items():
        np.save(name, value)
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    result = cli(save(SUM), *arguments.split())
    result.refused(*words)
    assert result.out == ""


def test_a_short_batch_for_a_fixed_batch_size_is_refused(cli):
    model = save("g (float[3,2] x) => (y) { y = Neg(x) }")
    cli(model, "--feed", "x.npy", "--batch_size", 3).refused("item 6", "{3,2}")
    assert cli(model, "--feed", "x.npy", "--batch_size", 3, "--iter", 2).code == 0


AFFINE = (
    'g (float[1,2] x, float[2] "shift:0") => (y) { p = MatMul(x, w) q = Mul(p, scale) y = Add(q, "shift:0") }'
)


@pytest.fixture
def bundle():
    Path("bundle").mkdir()
    Path("store").mkdir()
    model = parse(AFFINE, w=np.eye(2, dtype=np.float32), scale=f32([1, 1]))
    onnx.save(model, "bundle/net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    Path("bundle/net.data").rename("store/net.data")
    np.save("bundle/shift_0.npy", f32([100, 200]))
    np.savez("tuned.npz", scale=f32([2, 3]))


@pytest.mark.parametrize("flags", [{"lite": True}, {"compare": "unoptimized", "range": 1e4}])
def test_binaries_are_matched_by_name(bundle, outputs, flags):
    found = outputs(None, binaries="bundle,store,tuned.npz,x.npy", strict=True, **flags)
    assert found == (DATA[:, None] * [2, 3] + [100, 200]).tolist()


def test_binaries_tell_their_origins_and_what_is_missing(bundle, cli):
    logged = cli("--binaries", "bundle,store,tuned.npz,x.npy", "--verbose").err
    for line in (
        "weight scale from tuned.npz",
        "input x: {1,2} from x.npy",
        "from bundle/shift_0.npy",
        "net.data",
    ):
        assert line in logged
    cli("bundle/net.onnx", "--binaries", "store", "--strict").refused("x: float32", "shift:0: float32")
    cli("--binaries", "bundle").refused("net.data", "missing")
    cli("--binaries", "store").refused("no model")
    cli("--binaries", f"bundle,{save()}").refused("2 models")
    np.save("xx.npy", DATA)
    cli("--binaries", "bundle,store,xx.npy").refused("xx.npy matches no input", "Did you mean x?")
    np.save("bundle/x.npy", DATA)
    cli("--binaries", "bundle,store,x.npy").refused("x is in both")


def test_a_feed_that_time_cuts_short_is_pointed_out():
    report = run(DOUBLE, feed="x.npy", iter=None, range=100, max_time=1e-9)
    assert "after 1 of 7 iterations" in warnings(report)[0]["message"]


def test_a_benchmark_profiles_the_feeds_own_shapes():
    model = save("g (float[batch,2] x) => (y) { y = MatMul(x, w) }", w=np.ones((2, 3), np.float32))
    report = run(model, feed="x.npy", batch_size=5, iter=None, benchmark=True)
    assert report["benchmark"]["macs"] == (5 + 2) * 6 / 2


def test_a_feed_that_changes_during_the_run_is_an_error():
    np.save("x.npy", np.ones((1000, 2), np.float32))

    class Editor:
        @lar.hookimpl
        def lar_after_iteration(self, iteration):
            if iteration.index == 0:
                os.utime("x.npy", (0, 0))

    with pytest.raises(lar.UsageError, match="has changed during the run"):
        run(DOUBLE, feed="x.npy", iter=None, plugins=[Editor()])


def test_folders_whose_names_partly_agree():
    for folder, stems in (("xs", "ab"), ("masks", "bc")):
        Path(folder).mkdir()
        for stem in stems:
            np.save(f"{folder}/{stem}", DATA)
    assert "paired by order" in warnings(run(SUM, feed="x:xs;mask:masks", iter=None))[0]["message"]
