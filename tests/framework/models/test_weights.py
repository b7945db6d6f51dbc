"""Weights stay in their files while a graph is probed."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import lar

from support import errors, extents, f32, fetch_every_tensor, parse, save, warnings

PROJECT = "g (float[1,128] x) => (float[1,128] y) { wide = MatMul(x, w) y = Tanh(wide) }"
W = np.random.default_rng(0).normal(0, 1, (128, 128)).astype(np.float32)
X = {"x": np.ones((1, 128), np.float32)}
WIDE = pytest.approx((W.sum(0).min(), W.sum(0).max()), rel=1e-4)


def save_external(path="export/model.onnx", location="w.bin"):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(parse(PROJECT, w=W), path, save_as_external_data=True, location=location)
    return path


def point_at(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    Path(path).write_bytes(model.SerializeToString())


def check(model, **flags):
    report = lar.run(model, range=1e4, profile="p.json", input=X, iter=2, **flags)
    assert not warnings(report)
    return report


@pytest.mark.parametrize("padding", range(8))
@pytest.mark.parametrize("dtype", ["float", "double", "float16"])
def test_embedded_weights_at_any_alignment(padding, dtype):
    numpy_type = {"float": np.float32}.get(dtype, dtype)
    model = parse(
        f"""g ({dtype}[128,128] x) => ({dtype}[128,128] y) {{
            a = MatMul(x, w) b = Add(x, w) c = ReduceMax(w) d = Transpose(w) y = Sum(a, b, c, d) }}""",
        w=W.astype(numpy_type),
    )
    model.producer_name = "p" * (1 + padding)
    x = {"x": np.eye(128, dtype=numpy_type)}
    report = lar.run(save(model), range=1e4, input=x, iter=1)
    for name, value in fetch_every_tensor(model, x).items():
        assert extents(report)[name] == pytest.approx((value.min(), value.max()), rel=2e-3)


def test_large_weights_are_not_copied_wherever_they_are_stored():
    model = parse("""g (float[1,128] x, bool c) => (float[1,128] y) {
        k = Constant<value = float {0}>()
        y = If(c) <then_branch = t () => (float[1,128] o) { a = MatMul(x, k) o = MatMul(a, inner) },
                   else_branch = e () => (float[1,128] p) { p = Identity(x) }> }""")
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.helper.make_tensor("", 1, W.shape, W.ravel()))
    model.graph.node[1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(2 * W, "inner"))

    class Measure:
        @lar.hookimpl
        def lar_before_outspec(self, run):
            self.size = run.model.graph.proto.ByteSize()

    measure = Measure()
    report = check(save(model), plugins=[measure])
    assert measure.size < 2000
    assert extents(report)["a"] == WIDE
    assert {t["name"]: t["max"] for t in report["range"]["constants"]} == {"k": W.max(), "inner": 2 * W.max()}


@pytest.mark.parametrize("graph", ["original", "optimized"])
def test_external_data_in_another_folder(graph):
    assert extents(check(save_external(), range_graph=graph))["wide"] == WIDE


def test_model_and_data_as_links_into_a_store():
    save_external("snapshot/model.onnx")
    os.mkdir("blobs")
    for name, blob in (("model.onnx", "aa"), ("w.bin", "bb")):
        os.replace(f"snapshot/{name}", f"blobs/{blob}")
        os.symlink(f"../blobs/{blob}", f"snapshot/{name}")
    assert extents(check("snapshot/model.onnx"))["wide"] == WIDE


def test_a_linked_model_with_embedded_weights():
    save(PROJECT, "store/blob", w=W)
    os.symlink("store/blob", "model.onnx")
    assert extents(check("model.onnx"))["wide"] == WIDE


@pytest.mark.parametrize("flags", [[], ["--range=inf"], ["--lite"]])
@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_models_folder_is_refused(cli, flags, way):
    model = save_external()
    os.replace("export/w.bin", "w.bin")
    os.symlink("../w.bin", "export/link.bin")
    point_at(model, {"relative": "../w.bin", "absolute": os.path.abspath("w.bin"), "link": "link.bin"}[way])
    cli(model, *flags).refused("outside its folder")


@pytest.mark.parametrize("flags", [[], ["--range=inf"]])
def test_missing_or_short_external_data(cli, flags):
    model = save_external()
    os.truncate("export/w.bin", 100)
    cli(model, *flags).refused()
    os.remove("export/w.bin")
    cli(model, *flags).refused("w.bin", "missing")


def test_a_report_does_not_overwrite_external_data(cli):
    cli(save_external(), "--report", "export/w.bin").refused("would overwrite")
    assert Path("export/w.bin").read_bytes() == W.tobytes()


def test_external_data_above_two_gigabytes():
    rows = 2**29 + 1000
    with open("table.bin", "wb") as file:  # Sparse, so it takes no room.
        file.seek(4 * (rows - 1))
        file.write(f32([5000]).tobytes())
    model = parse("g (int64[1] i) => (float[1] y) { row = Gather(table, i) y = Mul(row, row) }")
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows], data_location=1)
    table.external_data.add(key="location", value="table.bin")
    Path("model.onnx").write_bytes(model.SerializeToString())
    report = lar.run("model.onnx", range=1e4, input={"i": [rows - 1]}, iter=1)
    assert (errors(report)[0]["tensor"], report["range"]["constants"][0]["max"]) == ("y", 5000)
