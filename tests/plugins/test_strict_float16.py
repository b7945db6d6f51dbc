"""--strict_float16, held to onnx's reference evaluator and to a device that computes in float16."""

import shlex
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import lar

from generated import Generated
from support import errors, failure, parse, run, save, warnings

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
    report = run(
        path, strict_float16=True, range=65504, compare="unoptimized", maxerr=0.01, profile="p.json", iter=3
    )
    assert (report["exit_code"], report["findings"]) == (0, [])
    assert "lar:store" not in str([report["range"], report["compare"]])
    optimized = run(path, strict_float16=True, range=65504, range_graph="optimized")
    assert "lar:store" not in str([tensor["name"] for tensor in optimized["range"]["tensors"]])


def test_an_underflow_reaches_the_range_check():
    source = "g (float16[n] x) => (float16[n] y) { a = Mul(x, x) b = Sqrt(a) [back] y = Div(x, b) }"
    flags = {"input": {"x": np.float16([1e-4])}, "range": 65504}
    assert run(source, **flags)["exit_code"] == 0
    assert failure(source, strict_float16=True, **flags)["node"] == "back"


def test_a_reference_in_another_file_is_strict_too():
    wide = save(SQUARE.replace("float16", "float"), "wide.onnx")
    flags = {"input": {"x": np.float32(X)}, "compare": save(SQUARE), "outputs_only": True, "maxerr": 0.01}
    flattered = run(wide, **flags)
    assert flattered["exit_code"] == 0
    assert "flatters model.onnx" in warnings(flattered)[0]["message"]
    strict = run(wide, strict_float16=True, **flags)
    assert strict["exit_code"] == 1 and not warnings(strict)


def test_a_reproduction_is_strict(cli):
    np.save("x.npy", np.float16([1e-4]))
    model = save("g (float16[n] x) => (float16[n] y) { a = Mul(x, x) b = Sqrt(a) y = Div(x, b) }")
    result = cli(model, "--input", "x.npy", "--range", 65504, "--strict_float16", "--repro", "case")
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
    assert [run(model, strict_float16=on, **flags)["exit_code"] for on in (False, True)] == [0, 1]


def test_code_can_make_any_model_strict():
    seen = []

    class Plugin:
        def lar_after_outspec(self, run):
            strict = run.graph_model.derive()
            strict.load(replace(run.engine, strict_float16=True), run.timeline)
            seen.extend(model.outputs_for({"x": X})["y"].tolist() for model in (strict, run.model))

    lar.run(save(SQUARE), plugins=[Plugin()], iter=1, input={"x": X})
    assert seen == [STORED, [300, 2]]


@pytest.mark.parametrize(
    "check",
    [{"range": np.inf}, {"compare": "unoptimized"}, {"expect": "y.npy"}, {"expect": "y.npy", "lite": True}],
)
def test_a_check_without_the_flag_warns(check):
    np.save("y.npy", np.float32([3, 2]))
    source = "g (float[n] x) => (float[n] y) { h = Cast<to=10>(x) a = Abs(h) y = Cast<to=1>(a) }"
    report = run(source, input={"x": np.float32([3, 2])}, **check)
    (warning,) = warnings(report)
    assert not errors(report) and "--strict_float16" in warning["details"][0]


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
