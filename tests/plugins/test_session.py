import numpy as np
import onnx
import onnxruntime
import pytest

from support import ROOT, f32, failure, load_json, parse, run, save, unoptimized_session

BLOCK = ROOT / "examples" / "block.onnx"
DRIFT = "g (float[2] x) => (float[2] y) { t = ai.onnx.contrib.Drift(x) y = Exp(t) }"


def kernels(**flags):
    run(BLOCK, profile="p.json", **flags)
    return [entry["op_type"] for entry in load_json("p.json")["operators"]]


@pytest.mark.parametrize("level", ["none", "0", "disable", "ORT_DISABLE_ALL"])
def test_no_optimisation_runs_the_nodes_as_written(level):
    assert sorted(kernels(opt_level=level)) == sorted(node.op_type for node in onnx.load(BLOCK).graph.node)


def test_levels_and_configuration_entries_reach_the_engine():
    assert "Gemm" in kernels(opt_level="basic")
    assert "FusedGemm" in kernels(opt_level="extended")
    assert "FusedGemm" not in kernels(
        session_option="optimization.disable_specified_optimizers=GemmActivationFusion"
    )


def test_options_are_in_the_report():
    report = run(BLOCK, session_option=["execution_mode=parallel", "enable_mem_pattern=false"], range=1e4)
    assert report["environment"]["session_options"] == {
        "execution_mode": "ORT_PARALLEL",
        "enable_mem_pattern": False,
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--opt_level high", ["extended"]),
        ("--session_option enable_mem_patern=0", ["Did you mean enable_mem_pattern?"]),
        ("--session_option enable_mem_pattern=maybe", ["true"]),
        ("--session_option intra_op_num_threads=2", ["--multithread"]),
        ("--tensor_budget 0", ["above 0"]),
        ("--c_opr_lib none.so", ["no such file"]),
        ("--c_opr_lib model.onnx", ["cannot load custom operators"]),
        ("--model_dump model.onnx", ["would overwrite"]),
        ("--model_dump model.txt", [".onnx or .ort"]),
    ],
)
def test_refusals(cli, arguments, words):
    cli(save(), *arguments.split()).refused(*words)


def test_custom_operators(cli, custom_ops):
    model = save(DRIFT, domains=["ai.onnx.contrib"])
    cli(model).refused("Drift", "--c_opr_lib")
    finding = failure(model, c_opr_lib=custom_ops, input={"x": f32([1, 50])}, range=100, profile="p.json")
    assert finding["tensor"] == "y"


@pytest.mark.parametrize("name", ["fast.onnx", "fast.ort", "FAST.ORT"])
def test_a_dumped_model_is_optimised_and_gives_the_same(name):
    run(BLOCK, model_dump=name, bin_out_dump="out")
    assert run(name, input="out", expect="out", model_info=True)["model_info"]["nodes"] == 10
    inputs = {"features": np.ones((1, 16), np.float32)}
    (expected,) = unoptimized_session(onnx.load(BLOCK)).run(None, inputs)
    np.testing.assert_allclose(onnxruntime.InferenceSession(name).run(None, inputs)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["away/fast.onnx", "away/fast.ort"])
def test_a_dumped_model_takes_its_external_weights_along(tmp_path, name):
    weights = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)
    model = parse("g (float[1,128] x) => (y) { t = Add(x, b) y = MatMul(t, w) }", w=weights, b=weights[0])
    onnx.save(model, "big.onnx", save_as_external_data=True, location="big.data", size_threshold=0)
    (tmp_path / "away").mkdir()
    run("big.onnx", model_dump=name, bin_out_dump="out")
    (tmp_path / "big.data").unlink()
    assert run(name, input="out", expect="out")["expect"]["passed"]
