"""float16 as it is stored, in checks and under --strict_float16, held to onnx's reference evaluator and to a device that computes in float16."""

import math
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import lar

from generated import Generated
from support import failure, parse, run, save, warnings

# 300² overflows, and the quotient would fit again.
SQUARE = "g (float16[n] x) => (float16[n] y) { [square] a = Mul(x, x) [back] y = Div(a, x) }"
X = np.float16([300, 2])
STORED = [np.inf, 2]
CHAIN = "a = Mul(x, x) r = Div(a, x)"
BRANCH = f"() => (float16[n] r) {{ {CHAIN} }}"
PLACES = {
    "a branch": f"y = If<then_branch = t {BRANCH}, else_branch = e {BRANCH}>(yes)",
    "out of a branch": """s = If<then_branch = t () => (float16[n] a) { a = Mul(x, x) },
        else_branch = e () => (float16[n] b) { b = Identity(x) }>(yes) y = Div(s, x)""",
    "a loop": f"""y = Loop<body = b (int64 i, bool c, float16[n] v) => (bool d, float16[n] r) {{
        d = Identity(c) {CHAIN} }}>(one, yes, x)""",
    "a cast": """w = Cast<to=1>(x) s = Mul(w, w) h = Cast<to=10>(s) f = Cast<to=1>(h) q = Div(f, w)
        y = Cast<to=10>(q)""",
    "a view": "a = Mul(x, x) b = Identity(a) c = Transpose(b) y = Div(c, x)",
    "a function": "y = local.Chain(x)",
    "a contrib operator": "a = com.microsoft.FusedMatMul(x, x) b = Div(a, x) y = Min(b, big)",
}


def output(iterations, model, inputs, **flags):
    return next(iter(iterations(save(model), input=inputs, **flags)[0].outputs.values()))


@pytest.mark.parametrize("opset", [7, 10, 12, 13, 21])
@pytest.mark.parametrize("level", ["none", "all"])
def test_an_overflow_within_a_chain_shows(iterations, opset, level):
    model = parse(SQUARE, opset=opset)
    assert output(iterations, model, {"x": X}, opt_level=level).tolist() == [300, 2]
    assert output(iterations, model, {"x": X}, opt_level=level, strict_float16=True).tolist() == STORED


@pytest.mark.parametrize("place", PLACES)
def test_wherever_the_chain_is(iterations, place):
    function = f'<domain: "local", opset_import: ["": 21]> Chain (x) => (r) {{ {CHAIN} }}'
    source = f"g (float16[n] x) => (float16[n] y) {{ {PLACES[place]} }} {function}"
    model = parse(source, domains=["local", "com.microsoft"], yes=True, one=1, big=np.float16(np.inf))
    assert output(iterations, model, {"x": X}, strict_float16=True)[0] == np.inf


def arithmetic(seed, nodes=25, divide=True):
    """Operators that every implementation rounds correctly, so that the results must be the same bit for bit."""
    rng = np.random.default_rng(seed)
    steps = ["Add({a}, {b})", "Sub({a}, {b})", "Mul({a}, {b})", "Mul({a}, v)", "Relu({a})"]
    steps += ["Transpose({a})", "Reshape({a}, same)", "Add({a}, v)", "Identity({a})", "Neg({a})"]
    steps.append("Div({a}, w)" if divide else "Mul({a}, w)")  # WebGPU need not round a quotient correctly.
    names, lines = ["x"], []
    for number in range(nodes):
        lines.append(f"t{number} = {rng.choice(steps).format(a=names[-1], b=rng.choice(names))}")
        names.append(f"t{number}")
    weights = {"w": rng.uniform(0.5, 2, (8, 8)), "v": rng.uniform(0.5, 2, 8)}
    source = f"g (float16[8,8] x) => (float16[8,8] {names[-1]}) {{ {' '.join(lines)} }}"
    model = parse(source, same=[8, 8], **{name: np.float16(value) for name, value in weights.items()})
    return model, {"x": np.float16(rng.normal(size=(8, 8)))}


@pytest.mark.parametrize("seed", range(25))
def test_generated_graphs_match_the_reference_evaluator(iterations, seed):
    model, inputs = arithmetic(seed)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, inputs)
    np.testing.assert_array_equal(output(iterations, model, inputs, strict_float16=True), expected)


@pytest.mark.parametrize("seed", [0, 2])
def test_generated_graphs_match_a_device(iterations, webgpu, seed):
    model, inputs = arithmetic(seed, nodes=12, divide=False)
    expected = output(iterations, model, inputs, device=webgpu, opt_level="none")
    strict, flattered = (output(iterations, model, inputs, strict_float16=on) for on in (True, False))
    np.testing.assert_array_equal(strict, expected)
    assert not np.array_equal(flattered, expected)


@pytest.mark.parametrize("seed", range(6))
def test_checks_see_only_the_users_tensors(seed):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    generated = Generated(seed, channels=6)
    path = save(convert_float_to_float16(generated.model()))
    flags = {"strict_float16": seed % 2 == 0, "range": 65504}
    report = run(path, **flags, compare="unoptimized", maxerr=0.01, profile="p.json", iter=3)
    assert (report["exit_code"], report["findings"]) == (0, [])
    assert "lar:store" not in str([report["range"], report["compare"]])
    optimized = run(path, **flags, range_graph="optimized")
    assert "lar:store" not in str([tensor["name"] for tensor in optimized["range"]["tensors"]])


def test_an_underflow_reaches_the_range_check():
    source = "g (float16[n] x) => (float16[n] y) { a = Mul(x, x) b = Sqrt(a) [back] y = Div(x, b) }"
    flags = {"input": {"x": np.float16([1e-4])}, "range": 65504}
    assert failure(source, **flags)["node"] == "back"


def test_a_reference_in_another_file_is_strict_too():
    wide = save(SQUARE.replace("float16", "float"), "wide.onnx")
    flags = {"input": {"x": np.float32(X)}, "compare": save(SQUARE), "outputs_only": True, "maxerr": 0.01}
    report = run(wide, **flags)
    assert report["exit_code"] == 1 and not warnings(report)


def test_a_reproduction_is_strict(cli):
    np.save("x.npy", np.float16([1e-4]))
    model = save("g (float16[n] x) => (float16[n] y) { a = Mul(x, x) b = Sqrt(a) y = Div(x, b) }")
    result = cli(model, "--input", "x.npy", "--range", 65504, "--repro", "case")
    (command,) = (
        line[line.index("lar ") :] for line in (result.out + result.err).splitlines() if "lar case" in line
    )
    assert cli(*shlex.split(command)[1:]).code == 1


@pytest.mark.slow
def test_workers_are_strict(cluster):
    np.save("x.npy", np.float16([[300, 2]] * 4))
    np.save("y.npy", np.float16([[300, 2]] * 4))
    model = save(SQUARE.replace("[n]", "[b,2]"))
    flags = {"feed": "x.npy", "expect": "y.npy", "scheduler": cluster}
    assert run(model, **flags)["exit_code"] == 1


def test_code_can_make_any_model_strict():
    seen = []

    class Plugin:
        def lar_after_outspec(self, run):
            strict = run.graph_model.derive()
            strict.load(replace(run.engine, strict_float16=True), run.timeline)
            seen.extend(model.timed_outputs_for({"x": X})["y"].tolist() for model in (strict, run.model))

    lar.run(save(SQUARE), plugins=[Plugin()], iter=1, input={"x": X})
    assert seen == [STORED, [300, 2]]


def test_a_check_sees_stored_values_while_the_timed_run_and_its_profile_stay_as_they_are(iterations):
    seen = []

    class Outputs(lar.Check):
        name, title, sees_outputs = "outputs", "Outputs", True

        def check(self, run, iteration):
            seen.append(iteration.outputs["y"].tolist())

        def result(self, run):
            return None

    class Plugin:
        def lar_create_option(self):
            return Outputs()

    flags = {"input": {"x": X}, "print_output": True, "profile": "p.json", "iter": 2}
    report = lar.run(save(SQUARE), plugins=[Plugin()], **flags)
    assert (seen, report["print_output"][0]["values"]) == ([STORED], [300, 2])
    assert "Squeeze" not in Path("p.json").read_text()


def test_outputs_that_only_the_cpu_gives_are_not_as_expected():
    np.save("y.npy", X)
    assert failure(SQUARE, input={"x": X}, expect="y.npy")["tensor"] == "y"


def test_a_dump_of_all_tensors_is_as_expected_whatever_the_budget():
    model, inputs = arithmetic(3)
    run(model, input=inputs, bin_io_dump="dump", tensor_budget=1e-4)
    assert not run(model, input=inputs, expect="dump", maxerr=0)["findings"]


NORM = """p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e) q = Div(d, s)
    g = Mul(q, w) y = Add(g, w)"""
CENTRINGS = {"layer": "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)", "rms": "d = Identity(x)"}
LARGE = np.float32([[[900, 200, 100, 50]]])


def norm(kind, dtype):
    name = {np.float16: "float16", np.float32: "float"}[dtype]
    source = f"g ({name}[1,1,4] x) => ({name}[1,1,4] y) {{ {CENTRINGS[kind]} {NORM} }}"
    return save(parse(source, opset=14, two=dtype(2), eps=dtype(1e-5), w=np.ones(4, dtype)), f"{name}.onnx")


@pytest.mark.parametrize(("kind", "code"), [("layer", 0), ("rms", 1)])
@pytest.mark.parametrize("is_on_device", [False, True])
def test_a_square_overflows_only_in_a_norm_that_a_device_does_not_fuse(request, kind, code, is_on_device):
    flags = {"device": request.getfixturevalue("webgpu")} if is_on_device else {}
    wide, half = norm(kind, np.float32), norm(kind, np.float16)
    assert run(wide, input={"x": LARGE}, compare=half, min_snr=40, **flags)["exit_code"] == code


def test_a_layer_norm_overflows_where_nothing_is_fused():
    wide, half = norm("layer", np.float32), norm("layer", np.float16)
    flags = {"input": {"x": LARGE}, "min_snr": 40}
    assert run(half, **flags, compare="unoptimized")["exit_code"] == 0
    assert run(wide, **flags, compare=half, opt_level="none")["exit_code"] == 1
    assert run(wide, **flags, compare=half, strict_float16=True)["exit_code"] == 1


def test_the_end_of_a_gelu_keeps_its_digits():
    source = "g (float16[2] x) => (float16[2] y) { e = Erf(x) s = Add(e, one) y = Mul(x, s) }"
    x = np.float16([-3, 1])
    np.save("y.npy", np.float16([value * (1 + math.erf(value)) for value in x.tolist()]))
    flags = {"input": {"x": x}, "expect": "y.npy", "atol": 1e-6, "rtol": 1e-2}
    model = parse(source, one=np.float16(1))
    assert [run(model, strict_float16=on, **flags)["exit_code"] for on in (False, True)] == [0, 1]


def test_a_closed_model_is_a_gap():
    np.save("y.npy", X)
    report = run(SQUARE, input={"x": X}, expect="y.npy", lite=True)
    assert any("is closed" in gap for gap in report["expect"]["coverage"]["gaps"])


def test_nothing_is_said_where_nothing_is_flattered(webgpu):
    stored_only = parse("g (float[2] x) => (float[2] y) { f = Cast<to=1>(w) y = Mul(x, f) }", w=X)
    assert not run(stored_only, range=np.inf)["findings"]
    assert not run(SQUARE)["findings"]
    assert not run(SQUARE, range=np.inf, device=webgpu, input={"x": X[1:]})["findings"]


def test_a_closed_box_is_refused(cli):
    cli(save(SQUARE), "--lite", "--strict_float16").refused("--strict_float16", "--lite")


def test_the_models_facts_are_those_of_its_file():
    reports = (run(SQUARE, model_info=True, strict_float16=on) for on in (False, True))
    assert len({str(report["model_info"]) for report in reports}) == 1
    assert len(onnx.load("model.onnx").graph.node) == 2
