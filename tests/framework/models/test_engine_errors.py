"""Errors of the engine's: whose they are, and the cases that --repro makes of them."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import lar

from support import f32, load_json, parse, run, save, spawn_on_full_disk, unoptimized_session

STEM = """g (float[N,C,H,W] x) => (float[N,8,?,?] y) {
    scaled = Neg(x) ["/stem/Conv"] features = Conv(scaled, w) ["/stem/Relu"] y = Relu(features) }"""
CLIPPED = """g (double[3] x) => (double[3] y) {
    a = Neg(x) b = Abs(a) [cut] positive = Relu(b) [bound] c = Clip(positive, low, high) y = Neg(c) }"""
LOOP = """g (float[3] x, int64 trips) => (float y) { zero = Constant<value = float {0}>()
    [sum] y = Loop(trips, "", zero) <body = b (int64 i, bool go, float s) => (bool more, float t) {
        [pick] item = Gather(x, i) t = Add(s, item) more = Identity(go) }> }"""
CHECKS = [
    [],
    ["--range=inf"],
    ["--range=inf", "--range_graph=optimized"],
    ["--compare=unoptimized"],
    ["--check_var_value=1"],
    ["--thread=2"],
    ["--pipeline=2"],
    ["--lite"],
]


def save_stem():
    return save(STEM, w=np.ones((8, 3, 3, 3), np.float32))


def save_clipped():
    return save(CLIPPED, low=np.float64(-1), high=np.float64(1))


def engine_error(cli, *arguments):
    result = cli(*arguments, "--report=r.json")
    result.refused()
    assert "accepts the model" not in result.err
    return result, load_json("r.json")["engine_error"]


def shapes(found):
    return {entry["name"]: entry["shape"] for entry in found["inputs"]}


@pytest.mark.parametrize("flags", CHECKS, ids=" ".join)
def test_the_users_node_is_named_with_its_inputs(cli, flags):
    result, found = engine_error(cli, save_stem(), "--input_shape=x:1,1,8,8", *flags)
    assert (found["node"], shapes(found)) == ("/stem/Conv", {"scaled": [1, 1, 8, 8], "w": [8, 3, 3, 3]})
    result.refused("/stem/Conv (Conv)", "{1,1,8,8}", "{8,3,3,3}", "kernel channels")
    assert "nchwc" not in result.err and "--opt_level" not in result.err


@pytest.mark.parametrize("flags", CHECKS[:5], ids=" ".join)
def test_an_unnamed_node_and_the_input_set_that_fails(cli, flags):
    model = save("g (float[n] x) => (y) { a = Neg(x) b = Reshape(a, s) y = Abs(b) }", s=np.array([2, 2]))
    for number, size in enumerate([4, 5]):
        Path(f"test_data_set_{number}").mkdir()
        onnx.save_tensor(
            onnx.numpy_helper.from_array(np.ones(size, "f")), f"test_data_set_{number}/input_0.pb"
        )
    result, found = engine_error(cli, Path(model).parent, *flags)
    assert (found["node"], shapes(found)) == ("Reshape_1", {"a": [5], "s": [2]})
    result.refused("= [2, 2]")


def test_a_node_in_a_loop_has_its_trip_and_becomes_a_case(cli):
    _, found = engine_error(cli, save(LOOP), "--input=trips:9", "--repro=case")
    assert (found["node"], found["trips"], found["inputs"][1]["values"]) == ("pick", [3], 3)
    assert [node.op_type for node in onnx.load("case/model.onnx").graph.node] == ["Gather"]
    cli("case").refused("idx=3")


def test_a_node_that_the_engine_splits_up(cli):
    text = """g (float[2,3] x, int64[2] t) => (y) {
        a = Mish(x) [loss] b = NegativeLogLikelihoodLoss(a, t) y = Mish(b) }"""
    _, found = engine_error(cli, save(text), "--input=t:[0,7]")
    assert (found["node"], shapes(found)) == ("loss", {"a": [2, 3], "t": [2]})


def test_a_references_error_names_its_own_node(cli):
    other = save("g (float[n] x) => (y) { [theirs] y = Reshape(x, s) }", "other.onnx", s=np.array([7]))
    result, found = engine_error(cli, save(), "--compare", other, "--repro=case")
    assert (found["node"], Path("case").exists()) == ("theirs", False)
    result.refused("other.onnx")


def test_a_node_that_fails_at_load(cli):
    text = "g (float[2] x, float[3] z) => (y) { a = Neg(x) b = Add(a, z) y = Abs(b) }"
    _, found = engine_error(cli, save(text), "--repro=case")
    assert (found["stage"], found["node"], shapes(found)) == ("load", "Add_1", {"a": [2], "z": [3]})
    assert [node["op_type"] for node in load_json("r.json")["repro"]["nodes"]] == ["Add"]


def test_the_case_fails_in_plain_onnxruntime(cli):
    engine_error(cli, save_stem(), "--input_shape=x:1,1,8,8", "--repro=case")
    given = onnx.numpy_helper.to_array(onnx.load_tensor("case/test_data_set_0/input_0.pb"))
    with pytest.raises(Exception, match="kernel channels"):
        onnxruntime.InferenceSession("case/model.onnx").run(None, {"scaled": given})
    cli(*shlex.split(load_json("r.json")["repro"]["command"])[1:]).refused("/stem/Conv")


@pytest.mark.parametrize("flags", CHECKS, ids=" ".join)
def test_only_the_optimiser_fails_to_load_it(cli, flags):
    result, found = engine_error(cli, save_clipped(), *flags)
    result.refused("optimiser", f"--opt_level {found['working_opt_level']}")
    assert "Try --input" not in result.err
    assert cli("model.onnx", "--opt_level", found["working_opt_level"]).code == 0


def test_the_case_of_the_optimisers_failure_has_only_the_nodes_that_it_fuses(cli):
    engine_error(cli, save_clipped(), "--repro=case")
    case = onnx.load("case/model.onnx")
    assert [node.name for node in case.graph.node] == ["cut", "bound"]
    unoptimized_session(case)


def test_only_the_optimised_model_fails_to_run(cli):
    """The declared shapes let the engine make a Gemm, whose bias cannot broadcast as Add's operand does."""
    text = """g (float[n,k] x, float[k,m] z, float[n,m] b) => (y) { [product] p = MatMul(x, z) [shift] y = Add(p, b) }"""
    inputs = {"x": np.ones((2, 3), "f"), "z": np.ones((3, 1), "f"), "b": np.ones((2, 4), "f")}
    unoptimized_session(parse(text)).run(None, inputs)
    np.savez("in.npz", **inputs)
    _, found = engine_error(cli, save(text), "--input=in.npz", "--repro=case")
    assert {found["node"], *found["fused_with"]} == {"product", "shift"}
    assert found["working_opt_level"] == "none"
    assert load_json("r.json")["repro"]["confirmed"]


@pytest.mark.parametrize("check", [{"range": 1e9}, {"compare": "unoptimized"}, {"check_var_value": 1}])
@pytest.mark.parametrize("wrong", [f32([[1, 2]]), np.ones(2), f32([1, 2, 3])])
def test_a_wrong_input_is_not_put_down_to_a_copy(check, wrong):
    class Spoiler:
        def lar_before_iteration(self, iteration):
            iteration.inputs["x"] = wrong

    with pytest.raises(lar.EngineError, match=r"^(--compare unoptimized: )?the model failed while running"):
        run(
            "g (float[2] x) => (y) { a = Neg(x) y = Add(a, x) }",
            plugins=[Spoiler()],
            **check,
        )


@pytest.mark.parametrize("flags", [["--range=inf", "--range_graph=optimized"], ["--model_dump=out.onnx"]])
def test_a_file_that_cannot_grow_is_no_fault_of_the_model(flags):
    model = save("g (float[1,400] x) => (y) { v = Neg(w) y = MatMul(x, v) }", w=np.ones((400, 400), "f"))
    result = spawn_on_full_disk(200_000, model, *flags)
    result.refused("cannot write", "File too large")
    assert "load" not in result.err and "accepts" not in result.err


@pytest.mark.parametrize(
    "flags", [[], ["--lite"], ["--range=inf", "--dot=g.dot"], ["--profile=p.json", "--lite"]], ids=str
)
def test_undecodable_names_are_no_fault(cli, flags):
    text = """graf (float[rows] in1, bool cond) => (float[rows] out1) { [node1] mid1 = Add(in1, wgt1)
        out1 = If(cond) <then_branch = sub1 () => (float[rows] res1) { res1 = Elu<alpha=2.0>(mid1) },
                         else_branch = sub2 () => (float[rows] res2) { res2 = Neg(mid1) }> }"""
    whole = parse(text, wgt1=f32([1])).SerializeToString()
    for name in b"graf rows in1 out1 node1 mid1 wgt1 sub1 res1 alpha Elu then_branch".split():
        for count in (1, -1):
            Path("model.onnx").write_bytes(whole.replace(name, b"\xff" + name[1:], count))
            result = cli("model.onnx", "--iter=1", *flags)
            assert result.code in (0, 2) and "codec" not in result.err and "full" not in result.err, name


@pytest.mark.slow
def test_a_workers_error_is_traced(cli, cluster):
    np.save("i.npy", np.array([[0], [1], [5], [0]]))
    model = save("g (int64[1] i) => (y) <float[2] t = {1, 2}> { j = Abs(i) y = Gather(t, j) }")
    _, found = engine_error(cli, Path(model).absolute(), "--feed=i:i.npy", "--scheduler", cluster)
    assert (found["node"], found["inputs"][1]["values"]) == ("Gather_1", [5])


def test_a_run_that_passes_imports_no_diagnosis():
    script = "import lar, sys; lar.run('model.onnx', quiet=True); print(*sys.modules)"
    save()
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"onnx", "lar.runner.diagnosis", "lar.runner.failure"}.isdisjoint(modules)


@pytest.mark.parametrize(("domain", "name"), [("com.microsoft", "Gelu"), ("", "Softplus"), ("shop", "Gelu")])
def test_checks_see_the_operator_that_the_engine_runs_for_a_function(domain, name):
    call = f"{domain}.{name}".lstrip(".")
    model = parse(
        f"""g (float[2] x) => (float[2] y) {{ t = {call}(x) y = Identity(t) }}
        <domain: "{domain}", opset_import: ["": 21]> {name} (a) => (b) {{ b = Neg(a) }}""",
        domains=[domain] * bool(domain),
    )
    (expected,) = unoptimized_session(model).run(None, {"x": f32([1, 2])})
    assert (expected[0] < 0) == (domain == "shop")
    report = run(model, input={"x": f32([1, 2])}, range=9, compare="unoptimized")
    seen = next(entry for entry in report["range"]["tensors"] if entry["name"] == "y")
    assert (report["exit_code"], seen["min"], seen["max"]) == (0, expected.min(), expected.max())
