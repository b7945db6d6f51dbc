"""--check_dims on sizes that tracing freezes without an error, each beside sound twins."""

import re

import numpy as np
import onnx
import pytest

from support import errors, f32, run, save, unoptimized_session, warnings

RANDOM = np.random.default_rng(0)
WEIGHTS = {"k": (4, 3, 3, 3), "mix": (4, 4, 1, 1), "w": (4, 5), "wide": (16, 5), "mono": (1, 3, 1, 1)}
SIZES = {"row": [1, -1], "rows": [-1, 4], "sides": [24, 40], "one": [1], "last": [2, 3], "copies": [1, 9, 1]}
CONSTANTS = {name: f32(RANDOM.normal(size=shape)) for name, shape in WEIGHTS.items()}
CONSTANTS |= {name: np.array(values) for name, values in SIZES.items()} | {"twice": f32([1, 1, 2, 2])}

FILTER = "a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k)"
MEAN = "AveragePool<kernel_shape=[4,4], strides=[4,4]>"
MAXIMUM = MEAN.replace("Average", "Max")
POOL = f"{FILTER} [cut] p = {MEAN}(a)"
RESIZE = "n = Shape<end=2>(a) t = Concat<axis=0>(n, sides) [cut] r = Resize(a, , , t)"
VIEW = f"{FILTER} g = GlobalAveragePool(a) [cut] v = Reshape(g, row)"
CLASSIFIER = f"{POOL} f = Flatten(p) y = MatMul(f, w)"


def model(output, body, given="1,3,height,width"):
    stored = {name: value for name, value in CONSTANTS.items() if re.search(rf" {name}\)", body)}
    return save(f"g (float[{given}] x) => (float[{output}] y) {{ {body} }}", **stored)


def checked(*case):
    return run(model(*case), check_dims=True, iter=1)


FROZEN = {
    "a window before a classifier": ("1,5", CLASSIFIER),
    "a window before a Squeeze": ("1,4", f"{POOL} y = Squeeze(p, last)"),
    "an embedding": ("1,?", f"{FILTER} [cut] p = {MAXIMUM}(a) y = Flatten(p)"),
    "pixels that become items": ("?,5", f"{POOL} f = Reshape(p, rows) y = MatMul(f, w)"),
    "a map that is declared as one pixel": ("1,4,1,1", f"{POOL} y = Relu(p)"),
    "two gates of channels": ("1,4,?,?", f"{POOL} b = Mul(a, p) q = {MEAN}(b) y = Mul(b, q)"),
    "a side that is named": ("1,4,out_height,out_width", f"{FILTER} {RESIZE} y = Relu(r)"),
    "a side that is left open": ("1,4,Resize_dim_2,?", f"{FILTER} {RESIZE} y = Relu(r)"),
    "a side that has moved": ("1,?,?", f"{FILTER} {RESIZE} y = ReduceMax<keepdims=0>(r, one)"),
    "a side that is doubled": ("1,4,?,?", f"{FILTER} {RESIZE} y = Resize(r, , twice)"),
    "copies by Expand": ("1,n,8", "m = ReduceMax(x, one) [cut] y = Expand(m, copies)", "1,n,8"),
    "copies by Tile": ("1,n,8", "m = ReduceMax(x, one) [cut] y = Tile(m, copies)", "1,n,8"),
    "a row": ("?,?", f"{VIEW} y = Relu(v)", "N,3,8,8"),
    "a row that is declared": ("1,4", f"{VIEW} y = Relu(v)", "batch,3,8,8"),
    "a row before weights": ("?,5", f"{VIEW} y = MatMul(v, w)", "batch,3,8,8"),
    "a row without a filter": ("?,?", "[cut] y = Reshape(x, row)", "B,8"),
}
DOUBTFUL = {
    "a pooled context": ("1,4,?,?", f"{POOL} s = Shape(a) u = Resize(p, , , s) y = Add(a, u)"),
    "a size without a stride": ("1,4,?,?", f"a = Conv<pads=[1,1,1,1]>(x, k) {RESIZE} y = Relu(r)"),
    "a row of what may be frames": ("1,?", "[cut] y = Reshape(x, row)", "n,8"),
}
SOUND = {
    "a pooling as a layer": ("1,4,?,?", f"{POOL} y = Conv(p, mix)"),
    "the same before a global one": ("1,4", f"{POOL} g = GlobalAveragePool(p) y = Flatten(g)"),
    "weights for four pixels": ("1,5", f"{POOL} f = Flatten(p) y = MatMul(f, wide)"),
    "a window that slides": ("1,5", CLASSIFIER.replace(", strides=[4,4]", "")),
    "a pyramid down to one pixel": ("1,4", f"{FILTER} b = {MAXIMUM}(a) p = {MAXIMUM}(b) y = Squeeze(p, last)"),
    "the frames of one channel": ("1,?", f"a = Conv(x, mono) p = {MEAN}(a) y = Flatten(p)"),
    "a size that is declared": ("1,?,24,40", f"{FILTER} {RESIZE} y = Relu(r)"),
    "the same with channels last": ("1,24,40,?", f"{FILTER} {RESIZE} y = Transpose<perm=[0,2,3,1]>(r)"),
    "a size for the filters": ("1,4,?,?", f"a = Relu(x) {RESIZE} y = Conv(r, k)"),
    "a size that is pooled": ("?,?,?,?", f"{FILTER} {RESIZE} y = GlobalAveragePool(r)"),
    "copies that are declared": ("1,9,8", "m = ReduceMax(x, one) y = Expand(m, copies)", "1,n,8"),
    "a scale": ("1,4,?,?", f"{FILTER} y = Resize(a, , twice)"),
    "a row that is undone": ("batch,4", f"{VIEW} y = Reshape(v, rows)", "batch,3,8,8"),
    "a row of samples": ("1,?", "y = Reshape(x, row)", "n"),
    "a row of frames": ("1,?", "y = Reshape(x, row)", "frames,8"),
}  # fmt: skip


@pytest.mark.parametrize("case", FROZEN)
def test_a_traced_size_fails_at_its_node(case):
    report = checked(*FROZEN[case])
    assert {finding["node"] for finding in errors(report)} == {"cut"}
    assert report["check_dims"]["dims"][0]["status"] == "frozen"


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_size_that_may_be_meant_is_a_gap(case):
    report = checked(*DOUBTFUL[case])
    (gap,) = warnings(report)
    assert (report["exit_code"], report["check_dims"]["coverage"]["complete"]) == (0, False)
    assert "cut (" in gap["message"]


@pytest.mark.parametrize("case", SOUND)
def test_a_size_of_the_design_raises_no_alarm(case):
    assert checked(*SOUND[case])["findings"] == []


def test_a_traced_window_really_drops_the_rest_of_a_picture():
    session = unoptimized_session(onnx.load(model("1,5", CLASSIFIER)))
    picture = f32(RANDOM.normal(size=(1, 3, 14, 8)))
    whole, top = (session.run(None, {"x": picture[:, :, :rows].copy()})[0] for rows in (14, 8))
    np.testing.assert_allclose(whole, top, atol=1e-5)


def test_a_size_that_is_too_small_for_a_finite_output_is_no_size_that_works():
    body = "m = ReduceMean(x, one) d = Sub(x, m) s = ReduceL2(d, one) y = Div(d, s)"
    report = checked("1,n", body, "1,n")
    (dim,) = report["check_dims"]["dims"]
    assert (report["exit_code"], dim["least"], dim["reasons"]) == (0, 2, ["y holds NaN at 1"])
