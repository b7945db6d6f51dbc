"""--repair on element types. The oracles are numpy, and onnx's evaluator for true float16."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator
from repairing import FIXED, refusal, repair

import lar

from remedying import build, noise
from support import errors, save

HALF = "g (float16[n,4] x) => (float16[n,4] y)"
X = noise(3, 4).astype(np.float16)
COUNTS = np.array([[-3, 0, 2, 100]])
HUGE = COUNTS * (2**55 + 1)


def cure(model, **flags):
    """Return the remedies' names, and all that they say."""
    found = repair(model, **flags)["repair"]["remedies"]
    onnx.checker.check_model(FIXED, full_check=True)
    details = [change["detail"] for remedy in found for change in remedy["changes"]]
    return [remedy["name"] for remedy in found], " ".join(details)


def assert_computes(expected, **inputs):
    (actual,) = onnxruntime.InferenceSession(FIXED).run(None, inputs)
    if actual.dtype.kind == "f":
        tolerance = 4e-3 if actual.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_cast_against_its_annotation_loses_no_value():
    text = "g (int64[n,4] k, float16[n,4] x) => (float16[n,4] y) <float16[n,4] c> { c = Cast<to=1>(k)  y = Mul(x, c) }"
    assert cure(build(text))[0] == ["contradicting-types"]
    assert_computes(np.full((1, 4), 700), k=np.full((1, 4), 70_000), x=np.full((1, 4), 0.01, np.float16))


@pytest.mark.parametrize(
    ("body", "weights", "expected"),
    [
        ("y = Mul(x, c)", {"c": np.float32(0.3)}, X * 0.3),
        ("a = Mul(x, c)  y = Div(a, c)", {"c": np.float32(1e6)}, X),
        ("a = Mul(x, c)  y = Div(a, c)", {"c": np.float32(1e-12)}, X),
        ("y = Mul(x, c)", {"c": np.int64(3)}, X * 3),
        ("c = Cast<to=1>(x)  y = Tanh(c)", {}, np.tanh(X)),
        (
            "r = Range(a, b, c)  y = Add(x, r)",
            dict(zip("abc", np.float16([0, 4, 1]), strict=True)),
            X + np.arange(4),
        ),
        ("y = Resize(x, , s)", {"s": np.float16([1, 1])}, X),
        ("y = Reshape(x, s)", {"s": np.int32([-1, 4])}, X),
        ("y = Gather<axis=1>(x, i)", {"i": np.float32([3, 2, 1, 0])}, X[:, ::-1]),
        ("y = Slice(x, s, e)", {"s": np.int32([0]), "e": np.int64([2**62])}, X),
        ("n = Neg(x)  y = Where(k, x, n)", {"k": np.uint8([1, 0, 2, 0])}, X * [1, -1, 1, -1]),
        (
            "y = If(k) <then_branch = a () => (float16[n,4] p) { p = Cast<to=1>(x) },"
            " else_branch = b () => (float16[n,4] q) { q = Mul(x, c) }>",
            {"k": False, "c": np.float32(2)},
            X * 2,
        ),
        (
            "y = Loop(t, k, x) <body = l (int64 i, bool c, float[n,4] s) => (bool d, float[n,4] o)"
            " { d = Identity(c)  o = Add(s, x) }>",
            {"k": True, "t": 2},
            X * 3,
        ),
    ],
)
def test_what_a_converter_leaves_behind(body, weights, expected):
    assert cure(build(f"{HALF} {{ {body} }}", **weights))[0]
    assert_computes(expected, x=X)


@pytest.mark.parametrize(
    "second_call", ["y = my.Scale(a)", "w = Cast<to=1>(a)  b = my.Scale(w)  y = Cast<to=10>(b)"]
)
def test_a_function_is_kept_unless_its_calls_differ(second_call):
    model = build(f"{HALF} {{ a = my.Scale(x)  {second_call} }}")
    text = '<domain: "my", opset_import: ["": 17]> Scale (v) => (r) { c = Constant<value_float=2.0>()  r = Mul(v, c) }'
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.add(domain="my", version=1)
    cure(model)
    assert_computes(X * 4, x=X)
    assert bool(onnx.load(FIXED).functions) == ("Cast" not in second_call)


def test_integers_are_widened_and_never_narrowed():
    text = "g (int32[n,4] a, int64[n,4] b) => (%s[n,4] y) { y = Add(a, b) }"
    cure(build(text % "int64"))
    assert_computes(HUGE + COUNTS, a=np.int32(COUNTS), b=HUGE)
    assert "loses values that int32 cannot hold" in refusal(build(text % "int32"))
    cure(build("g (float[n,4] x) => (int32[n,1] y) { y = ArgMax<axis=1>(x) }"))
    assert_computes(np.int32([[3]]), x=np.float32(COUNTS))


@pytest.mark.parametrize(("dtype", "constant"), [("uint8", -128), ("uint8", 128), ("int32", 2**31 - 1)])
def test_integers_do_not_wrap_round_for_a_constant_that_fits_them(dtype, constant):
    text = f"g ({dtype}[n] k) => (double[n] y) {{ s = Add(k, c)  y = Cast<to=11>(s) }}"
    cure(build(text, c=np.int64(constant)))
    assert_computes(np.float64([3, 200]) + constant, k=np.array([3, 200], dtype))


def test_integers_against_a_float_become_floats_and_lar_says_so():
    _, said = cure(build("g (int64[n,4] k) => (float[n,4] y) { y = Div(k, c) }", c=np.float32(8)))
    assert "k is cast from int64 to float32, which rounds very large integers" in said
    assert_computes(COUNTS / 8, k=COUNTS)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[n,4] x) => (float[n,4] y) <float[n,4] k> { s = Mul(x, c)  k = Cast<to=7>(s)  y = Add(x, k) }",
        "g (float[n,4] x) => (int64[n,4] y) { s = Mul(x, c)  k = Cast<to=7>(s)  y = Mul(k, c) }",
        "g (int64[n] k) => (float[n] y) <float two = {2}> { d = Div(k, two)  y = Cast<to=1>(d) }",
        "g (int64[n] k) => (int64[n] y) <float half = {0.5}> { y = Mul(k, half) }",
    ],
)
def test_two_readings_are_refused_with_the_choice(text):
    said = refusal(build(text, c=np.float32(7.5)))
    assert "Either" in said and "Or " in said


@pytest.mark.parametrize(
    ("dtype", "body", "oracle"),
    [
        ("double", "y = Erf(x)", lambda x: np.float64([[-0.99997791, 0, 0.99532227, 1]])),
        ("double", "y = Tan(x)", np.tan),
        ("bool", "n = Not(x)  y = Where(x, n, x)", np.zeros_like),
        ("int16", "y = Relu(x)", lambda x: np.maximum(x, 0)),
        ("int16", "y = Max(x, x)", lambda x: x),
        ("uint16", "k = Equal(x, x)  y = Where(k, x, x)", lambda x: x),
        ("int64", "y = Relu(x)", lambda x: np.maximum(x, 0)),
    ],
)
def test_an_operator_without_a_kernel(dtype, body, oracle):
    model = build(f"g ({dtype}[n,4] x) => ({dtype}[n,4] y) {{ {body} }}")
    names, said = cure(model)
    assert names in ([], ["missing-kernel"])  # A later engine may have the kernel.
    assert ("7 digits" in said) == (bool(names) and dtype == "double")
    x = HUGE if dtype == "int64" else COUNTS.astype(dtype)
    assert_computes(oracle(x), x=x)


def test_bfloat16_computes_in_float32():
    body = "b = Cast<to=16>(x)  s = Sigmoid(b)  a = Add(s, s)  y = Cast<to=1>(a)"
    assert cure(build(f"g (float[n,4] x) => (float[n,4] y) {{ {body} }}"))[0] == ["missing-kernel"]
    (y,) = onnxruntime.InferenceSession(FIXED).run(None, {"x": np.float32(X)})
    np.testing.assert_allclose(y, 2 / (1 + np.exp(-np.float32(X))), 2e-2)


def test_values_that_no_kernel_can_hold_are_refused():
    conv = "g (double[n,1,4] x) => (double[n,1,4] y) { y = Conv(x, w) }"
    assert "float32 cannot hold its w" in refusal(build(conv, w=np.full((1, 1, 1), 1e60)))
    said = refusal(build("g (uint64[n,4] x) => (uint64[n,4] y) { y = PRelu(x, x) }"))
    assert "no PRelu for uint64" in said


STEPS = {
    "{1} = Add({0}, c{2})": lambda x, c: x + c,
    "{1} = Mul({0}, c{2})": lambda x, c: x * c,
    "{1} = Max({0}, c{2})": np.maximum,
    "{1} = Tanh({0})": lambda x, c: np.tanh(x),
    "{1} = Cast<to=1>({0})": lambda x, c: x,
    "{1} = Cast<to=10>({0})": lambda x, c: x,
}
FLOATS = st.sampled_from([np.float16, np.float32, np.float64])


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(list(STEPS)), FLOATS, st.sampled_from([0, 1, 10])), min_size=1, max_size=5
    )
)
def test_any_mixture_of_floats_gives_the_same_numbers(steps):
    weights = {f"c{n}": noise(4, seed=n).astype(dtype) for n, (_, dtype, _) in enumerate(steps)}
    body = "  ".join(step.format(f"t{n}", f"t{n + 1}", n) for n, (step, _, _) in enumerate(steps))
    model = build(
        f"g (float16[n,4] t0) => (float16[n,4] y) {{ {body}  y = Add(t{len(steps)}, t0) }}", **weights
    )
    expected = np.float64(X)
    for n, (step, _, noted) in enumerate(steps):
        expected = STEPS[step](expected, weights[f"c{n}"])
        if noted:
            model.graph.value_info.append(onnx.helper.make_tensor_value_info(f"t{n + 1}", noted, ["n", 4]))
    cure(model)
    assert_computes(expected + X, t0=X)


NORM = """a = MatMul(x, w)  square = Mul(a, a)  mean = ReduceMean<axes=[1]>(square)  root = Sqrt(mean)
    unit = Div(a, root)  %s"""
MASKED = "twice = Add(mask, mask)  scores = Add(unit, twice)  y = Softmax(scores)"


def normalising(scale, end="y = Tanh(unit)"):
    weights = {"w": np.float16(noise(4, 4) * scale), "mask": np.float16([0, 0, 0, -65504])}
    return build(f"{HALF} {{ {NORM % end} }}", **weights)


def moved(report):
    return [
        node
        for remedy in report["repair"]["remedies"]
        for each in remedy["changes"]
        for node in each["nodes"]
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("end", ["y = Tanh(unit)", MASKED])
def test_only_the_harmful_nodes_move_to_float32(end):
    report = repair(normalising(2000, end))
    assert moved(report) == ["Mul_1", "ReduceMean_2", "Sqrt_3"]
    assert "graph-in-float32" in report["repair"]["verified_by"]
    (expected,) = ReferenceEvaluator(normalising(1, end)).run(None, {"x": X})
    np.testing.assert_allclose(ReferenceEvaluator(FIXED).run(None, {"x": X})[0], expected, atol=5e-3)
    assert not np.allclose(ReferenceEvaluator("broken.onnx").run(None, {"x": X})[0], expected, atol=0.1)
    assert {weight.data_type for weight in onnx.load(FIXED).graph.initializer} == {onnx.TensorProto.FLOAT16}


@pytest.mark.parametrize(
    "model",
    [
        normalising(1, MASKED),
        build(
            f"{HALF} {{ b = Mul(x, c)  e = Exp(b)  s = Add(e, c)  r = Div(c, s)  y = Add(x, r) }}",
            c=np.float16(30),
        ),
    ],
)
def test_an_overflow_that_does_no_harm_is_left(model):
    assert not moved(repair(model))
    assert Path(FIXED).read_bytes() == Path("broken.onnx").read_bytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_language_models_residual_connection_holds_for_a_token_that_lar_has_not_seen():
    layers = "  ".join(
        f"""q{n} = Mul(s{n}, s{n})  m{n} = ReduceMean<axes=[1]>(q{n})  r{n} = Sqrt(m{n})
        n{n} = Div(s{n}, r{n})  b{n} = Mul(n{n}, r{n})  s{n + 1} = Add(s{n}, b{n})"""
        for n in range(5)
    )
    body = f"s0 = Gather(table, ids)  {layers}  y = Identity(n4)"
    table = np.float16(np.random.default_rng(0).uniform(300, 400, (5000, 4)))
    table[-1] *= 100
    report = repair(build(f"g (int64[2] ids) => (float16[2,4] y) {{ {body} }}", table=table))
    assert any("residual connection" in each["detail"] for each in report["repair"]["remedies"][0]["changes"])
    (y,) = ReferenceEvaluator(FIXED).run(None, {"ids": np.array([0, 4999])})
    rows = np.float32(table[[0, -1]])
    np.testing.assert_allclose(y, rows / np.sqrt(np.mean(rows * rows, 1, keepdims=True)), 5e-3)


def test_only_the_one_place_that_overflows_moves():
    sums = "  ".join(f"b{n} = Mul(s{n}, half)  s{n + 1} = Add(s{n}, b{n})" for n in range(4))
    body = f"""near = Mul(x, big)  s0 = Div(near, down)  {sums}  square = Mul(s4, s4)
        mean = ReduceMean<axes=[1]>(square)  root = Sqrt(mean)  y = Div(s4, root)"""
    model = build(f"{HALF} {{ {body} }}", big=np.float16(60000), down=np.float16(200), half=np.float16(0.5))
    assert list(moved(repair(model))) == ["Mul_10", "ReduceMean_11", "Sqrt_12"]


def test_a_tensor_that_all_but_overflows_next_to_one_that_does_moves_and_the_result_says_why():
    body = "a = Mul(x, big)  b = Add(a, a)  c = Div(b, big)  y = Neg(c)"
    report = repair(build(f"{HALF} {{ {body} }}", big=np.float16(60000)), input={"x": np.ones((1, 4), "e")})
    first, further = report["repair"]["remedies"][0]["changes"]
    assert (first["nodes"], further["nodes"]) == (["Add_1", "Div_2"], ["Mul_0"])
    assert "over half of the limit" in further["detail"]


def test_a_sum_that_overflows_in_a_loop():
    body = """sum = Loop(t, k, x) <body = l (int64 i, bool c, float16[n,4] s) => (bool d, float16[n,4] o)
        { d = Identity(c)  p = Mul(x, big)  o = Add(s, p) }>  y = Div(sum, big)"""
    repair(build(f"{HALF} {{ {body} }}", t=64, k=True, big=np.float16(8000)))
    np.testing.assert_allclose(ReferenceEvaluator(FIXED).run(None, {"x": X})[0], np.float32(X) * 64, 2e-3)


def test_an_output_that_float16_cannot_hold_is_refused():
    model = build(f"{HALF} {{ a = Mul(x, c)  y = Mul(a, c) }}", c=np.float16(3000))
    assert "the output y reaches" in refusal(model)


def test_a_range_finding_ends_with_the_command():
    report = lar.run(save(normalising(2000), "m.onnx"), range=65504, quiet=True, iter=1)
    assert "lar m.onnx --repair m_repaired.onnx" in errors(report)[0]["details"][-1]
