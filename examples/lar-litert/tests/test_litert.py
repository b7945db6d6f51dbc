"""The installed plugin, with numpy as the oracle."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite import save, tensor, write

import lar

pytestmark = pytest.mark.usefixtures("lar_tester")

# Whole numbers, so that the order of a sum does not matter.
WEIGHTS = np.random.default_rng(0).integers(-5, 6, (48, 64)).astype("float32")


def dense(batch=-1):
    return save("FULLY_CONNECTED", [tensor("x", [batch, 64]), WEIGHTS], tensor("y", [batch, 48]))


def difference(names="aby", **options):
    a, b, y = (tensor(name, [-1, 3]) for name in names)
    return save("SUB", [a, b], y, **options)


def iterations(model, **flags):
    seen = []

    class Recorder:
        def lar_record_iteration(self, iteration):
            seen.append(iteration)

    lar.run(model, plugins=[Recorder()], **flags)
    return seen


@pytest.mark.parametrize(
    ("declared", "flags", "batch"), [(2, {}, 2), (-1, {}, 1), (-1, {"batch_size": 5}, 5)]
)
def test_generated_inputs(declared, flags, batch):
    (seen,) = iterations(dense(declared), iter=1, **flags)
    assert seen.inputs["x"].shape == (batch, 64)
    np.testing.assert_allclose(seen.outputs["y"], seen.inputs["x"] @ WEIGHTS.T, atol=1e-4)


def test_timing_and_model_info(lar_tester):
    report = lar_tester.run(dense(), iter=7, model_info=True, batch_size=3)
    timing, info = report["timing"], report["model_info"]
    assert (report["model"]["flavour"], timing["iterations"]) == ("litert", 7)
    assert timing["load_ms"] > 0 and timing["min_ms"] > 0
    assert [port["shape"] for port in info["declared"]] == [[None, 64], [None, 48]]
    assert [port["shape"] for port in info["actual"]] == [[3, 64], [3, 48]]
    assert (info["nodes"], info["parameters"], info["parameter_bytes"]) == (1, WEIGHTS.size, WEIGHTS.nbytes)


@pytest.mark.parametrize(("expected", "code"), [("[[4,3,2]]", 0), ("[[4,3,3]]", 1)])
def test_expect_with_two_inputs(lar_tester, expected, code):
    report = lar_tester.run(difference(), input="b:[[1,2,3]];a:[[5,5,5]]", expect=f"y:{expected}")
    assert report["exit_code"] == code


@pytest.mark.parametrize("flags", [{}, {"thread": 4}, {"multithread": 2}, {"thread": 2, "multithread": 2}])
def test_a_feed_with_a_short_last_batch(flags):
    items = np.random.default_rng(1).integers(-5, 6, (3001, 64)).astype("float32")
    np.save("items.npy", items)
    seen = iterations(dense(), feed="items.npy", batch_size=16, **flags)
    np.testing.assert_array_equal(np.concatenate([one.outputs["y"] for one in seen]), items @ WEIGHTS.T)


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -3), ("uint8", 128)])
def test_quantised_values_are_passed_as_they_are(lar_tester, dtype, zero_point):
    model = save(
        "DEQUANTIZE", [tensor("q", [99], dtype, scale=0.5, zero_point=zero_point)], tensor("y", [99])
    )
    (seen,) = iterations(model, iter=1)
    np.testing.assert_array_equal(seen.outputs["y"], 0.5 * (seen.inputs["q"].astype(int) - zero_point))
    assert lar_tester.run(model)["notes"][0] == f"q is quantised: q stands for 0.5 * (q - {zero_point})"


def test_a_recurrent_model_starts_afresh_in_each_run():
    state = tensor("state", [1, 48])
    state.isVariable = True
    operands = [tensor("x", [1, 64]), WEIGHTS, np.eye(48, dtype="float32"), np.zeros(48, "float32"), state]
    *_, last = iterations(save("RNN", operands, tensor("y", [1, 48])), iter=3)
    np.testing.assert_allclose(last.outputs["y"], last.inputs["x"] @ WEIGHTS.T, atol=1e-4)


def test_signatures_that_do_not_run_are_named(lar_tester):
    model = schema.ModelT.InitFromPackedBuf(Path(difference(signature="pqr")).read_bytes())
    (main,) = model.signatureDefs
    model.subgraphs *= 2
    model.signatureDefs.append(schema.SignatureDefT(main.inputs, main.outputs, "decode", subgraphIndex=1))
    assert "not the signatures decode" in " ".join(lar_tester.run(write(model, "two.tflite"))["notes"])


def test_strings():
    model = save("GATHER", [tensor("words", [3], "string"), np.int32([2, 0])], tensor("y", [2], "string"))
    (seen,) = iterations(model, iter=1, input={"words": np.array(["één", "two", "three"], object)})
    assert seen.outputs["y"].tolist() == ["three", "één"]


@pytest.mark.parametrize(
    ("options", "a", "b", "y"),
    [
        ({"signature": ["left", "right", "gap"]}, "left", "right", "gap"),
        ({"names": ["x:0", "x:0", ""]}, "x:0", "x:0_1", "tensor_2"),
    ],
)
def test_names(options, a, b, y):
    (seen,) = iterations(difference(**options), iter=1)
    np.testing.assert_array_equal(seen.outputs[y], seen.inputs[a] - seen.inputs[b])


def test_shapes_that_do_not_fit_together(lar_tester):
    lar_tester.command(difference(), "--input_shape", "a:2,3;b:5,3").refused("LiteRT cannot run")


def test_an_unknown_operator_is_named_after_the_model_info(lar_tester):
    result = lar_tester.command(save("Swish", [tensor("x", [3])], tensor("y", [3])), "--model_info")
    result.refused("LiteRT cannot load", "Swish")
    assert "{3}" in result.out


def test_a_missing_file_and_one_of_another_format(lar_tester):
    lar_tester.command("absent.tflite").refused("absent.tflite", "No such file")
    model = lar_tester.save("g (float x) => (float y) { y = Neg(x) }", "onnx.tflite")
    lar_tester.command(model).refused("not a LiteRT model")


def test_a_file_cut_short(lar_tester):
    whole = Path(dense()).read_bytes()
    for size in range(0, len(whole) - 8, 397):
        Path("cut.tflite").write_bytes(whole[:size])
        lar_tester.command("cut.tflite").refused("cut.tflite")


@pytest.mark.parametrize(
    "arguments", ["--range 1", "--opt_level none", "--fitting", "--mdl", "--profile p", "--device cuda"]
)
def test_what_litert_cannot_do_is_refused(lar_tester, arguments):
    lar_tester.command(dense(), *arguments.split()).refused(arguments.split()[0], "convert the model to ONNX")


def test_a_benchmark_has_no_tables_and_the_report_names_the_engine(lar_tester):
    flags = {"max_time": 0.1, "iter": 20}
    lar_tester.run(model := dense(), benchmark=True, report="before.json", html="page.html", **flags)
    report = lar_tester.run(model, baseline="before.json", max_regression="1e6%", **flags)
    assert (report["benchmark"]["operators"], report["baseline"]["passed"]) == ([], True)
    assert {"litert", "onnxruntime", "providers"} & report["environment"].keys() == {"litert"}


def test_an_onnx_run_does_not_import_litert(lar_tester):
    model = lar_tester.save("g (float x) => (float y) { y = Neg(x) }")
    script = f"import sys, lar; lar.run({model!r}, opt_level='none'); print('ai_edge_litert' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split()[-1] == "False"


def test_an_onnx_model_is_timed_and_compared_with_the_named_flavour(lar_tester):
    model = lar_tester.save("g (float[n,64] x) => (float[n,48] y) { y = MatMul(x, w) }", w=WEIGHTS.T.copy())
    spec = f"litert:{dense()}"
    report = lar_tester.run(model, versus=spec, compare=spec, iter=3)
    assert report["compare"]["passed"]
    assert [report["versus"][side]["engine"]["flavour"] for side in ("model", "other")] == ["mdl", "litert"]
