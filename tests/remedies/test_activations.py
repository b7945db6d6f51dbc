"""Activations are recognised by the function that they compute, and lookalikes are not."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lar.remedies.speed.activations.activation_spelled_out import ActivationSpelledOut
from lar.remedies.speed.activations.power_as_products import PowerAsProducts
from lar.remedies.speed.activations.slopes_per_channel import SlopesPerChannel
from lar.remedies.speed.activations.slow_activation import SlowActivation
from lar.remedies.speed.activations.terms import FUNCTIONS, X, term
from lar.remedies.speed.scales.scale_before_layer import ScaleBeforeLayer

from remedying import applied, build, cured, left_alone, noise, op_types
from support import unoptimized_session

POINTS = {"x": np.linspace(-12, 12, 481, dtype=np.float32)}


class Spelling:
    """Writes a Python expression in `x` as nodes. A name with a capital is an operator."""

    def __init__(self, lines, weights, name):
        self.lines, self.weights, self.name = lines, weights, name

    def call(self, op_type, *operands, **attributes):
        names = []
        for operand in operands:
            names.append(operand.name if isinstance(operand, Spelling) else f"k{len(self.weights)}")
            if not isinstance(operand, Spelling):
                self.weights[names[-1]] = np.float32(operand)
        listed = ", ".join(f"{key}={value}" for key, value in attributes.items())
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {op_type}{f'<{listed}>' if listed else ''}({', '.join(names)})")
        return Spelling(self.lines, self.weights, name)


for _method, _op in {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "pow": "Pow"}.items():
    setattr(Spelling, f"__{_method}__", lambda a, b, op=_op: a.call(op, a, b))
    setattr(Spelling, f"__r{_method}__", lambda a, b, op=_op: a.call(op, b, a))


def spelled(formula, opset=17, shape="N", first="", **weights):
    x = Spelling([first], weights, "c" if first else "x")
    scope = {
        op: lambda *args, op=op, **kwargs: x.call(op, *args, **kwargs)
        for op in (*FUNCTIONS, "Equal", "Softmax")
    }
    result = eval(formula, scope | {"x": x, "slopes": noise(8, 1, 1) / 2})
    body = "  ".join(x.lines).replace(f"{result.name} =", "y =")
    return build(f"main (float[{shape}] x) => (float[{shape}] y) {{ {body} }}", opset, **weights)


SPELLINGS = {
    "x * Clip(x + 3, 0, 6) / 6": "HardSwish",
    "x / 6 * Min(Relu(3 + x), 6)": "HardSwish",
    "Clip(x * 0.166667 + 0.5, 0, 1) * x": "HardSwish",
    "Where(Less(x, -3), 0, Where(Greater(x, 3), x, (x * x + 3 * x) / 6))": "HardSwish",
    "Clip(x + 3, 0, 6) * x": "HardSwish Mul",
    "Clip(x + 3, 0, 6) / 6": "HardSigmoid",
    "Max(0, Min(1, 0.2 * x + 0.5))": "HardSigmoid",
    "x / (1 + Exp(Neg(x)))": "Sigmoid Mul",
    "x / 2 * (1 + Tanh(x / 2))": "Sigmoid Mul",
    "x * Reciprocal(1 + Exp(x * -1.702))": "Mul Sigmoid Mul",
    "(x + x * Erf(x * 0.70710678)) / 2": "Gelu",
    "x * (0.5 * (1 + Tanh(0.79788456 * (x + x * (x * (0.044715 * x))))))": "Gelu",
    "x * Sigmoid(1.5957691 * x * (1 + 0.044715 * x * x))": "Gelu",
    "Exp(x) / (Exp(x) + 1)": "Sigmoid",
    "0.5 + 0.5 * Tanh(0.5 * x)": "Sigmoid",
    "2 * Sigmoid(2 * x) - 1": "Tanh",
    "(Exp(x) - Exp(Neg(x))) / (Exp(x) + Exp(Neg(x)))": "Tanh",
    "(x + Abs(x)) / 2": "Relu",
    "x * Cast(Greater(x, 0), to=1)": "Relu",
    "Min(Max(x, 0), 6)": "Clip",
    "Relu(x) - Relu(x - 6)": "Clip",
    "Max(x, x * 0.1)": "LeakyRelu",
    "Relu(x) - 0.2 * Relu(Neg(x))": "LeakyRelu",
    "Where(Greater(x, 0), x, 0.7 * (Exp(x) - 1))": "Elu",
    "1.0507 * Where(Greater(x, 0), x, 1.6733 * (Exp(x) - 1))": "Selu",
    "x / (Abs(x) + 1)": "Softsign",
    "Relu(x) + Relu(Neg(x))": "Abs",
}


@pytest.mark.parametrize("formula", SPELLINGS)
def test_a_spelling_becomes_its_operator(formula):
    after = cured(ActivationSpelledOut, spelled(formula, opset=20), POINTS)
    assert op_types(after) == SPELLINGS[formula].split()
    assert left_alone(ActivationSpelledOut, after)


@settings(max_examples=12)
@given(st.sampled_from(list(SPELLINGS)[:15]), *[st.sampled_from([-2.5, 0.3, 1.7])] * 4)
def test_scales_and_shifts_around_an_activation_are_kept(formula, a, b, c, d):
    model = spelled(f"(lambda x: {formula})(x * {a} + {b}) * {c} + {d}", opset=20)
    assert len(op_types(cured(ActivationSpelledOut, model, POINTS))) < len(op_types(model))


@pytest.mark.parametrize(
    "fault",
    [
        "Relu(x - 5000)",
        "Where(Greater(x, 1e20), x, 0)",
        "1e-25 * x * x",
        "Relu(1e-4 - Abs(x - 7.3)) * 1e4",
        "Relu(1e-4 - Abs(x * 3.1 - 7.3)) * 1e4",
        "Relu(1e-6 - (x * x - 4.6 * x + 5.29)) * 1e6",
        "Exp((x * 1.3 - 2.2) ** 2 * -1e9)",
        "Cast(And(GreaterOrEqual(x, 1.234), LessOrEqual(x, 1.234)), to=1)",
        "Cast(Equal(x * 3, 1), to=1)",
        "0 * Sqrt(x + 900)",
        "0 / (x - 1.5)",
    ],
)
def test_a_function_that_differs_far_out_or_in_a_narrow_band_is_not_taken(fault):
    _, after = applied(ActivationSpelledOut, spelled(f"x * Clip(x + 3, 0, 6) / 6 + {fault}"))
    assert op_types(after)[-1] == "Add" and "HardSwish" in op_types(after)


@pytest.mark.parametrize(
    "formula",
    [
        "x * Clip(x + 3, 0, 6.01) / 6",
        "x * (0.5 * (1 + Tanh(0.79788456 * (x + 0.045 * x * x * x))))",
        "Max(Min(Sigmoid(x), 2), 1e-9) + 0 * Sigmoid(x)",
        "Relu(x + 12582912 - 12582912) * 2 / 2",
        "Where(Greater(x, 1e-7), x, 0)",
        "Log(1 / (1 + Exp(Neg(x))))",
    ],
)
def test_what_is_left_of_a_lookalike_computes_the_same_everywhere(formula):
    model = spelled(formula)
    _, after = applied(ActivationSpelledOut, model)
    x = {"x": np.float32([-80, -30, -2.5, -1, 5e-8, 0.3, 1.4, 2.9, 3.005, 40, 1e6])}
    (expected,), (got,) = (unoptimized_session(each).run(None, x) for each in (model, after))
    np.testing.assert_allclose(got, expected, rtol=2e-5)


def test_a_second_reader_keeps_the_steps_before_it():
    text = """main (float[N] x) => (float[N] y, float[N] s) <float one = {1}> {
        n = Neg(x)  e = Exp(n)  s = Add(e, one)  y = Div(x, s) }"""
    assert left_alone(ActivationSpelledOut, build(text))


def test_a_constant_that_adds_axes_or_may_be_fed_is_left_alone():
    text = "main (float[N] x%s) => (float[%s] y) { m = Mul(x, k)  y = Max(x, m) }"
    assert left_alone(ActivationSpelledOut, build(text % ("", "1,N"), k=np.float32([[0.1]])))
    assert left_alone(ActivationSpelledOut, build(text % (", float k", "N"), k=np.float32(0.1)))


@pytest.mark.parametrize("opset", [9, 13])
def test_the_opset_and_the_domains_stay(opset):
    model = spelled("x / 6 * Min(Relu(3 + x), 6)" if opset > 9 else "Min(Relu(x), 6)", opset)
    after = cured(ActivationSpelledOut, model, POINTS, is_portable=True)
    assert after.opset_import == model.opset_import and left_alone(ActivationSpelledOut, after)


@pytest.mark.parametrize(
    ("formula", "kernel"),
    [
        (next(f for f in SPELLINGS if "Erf" in f), "Gelu"),
        (next(f for f in SPELLINGS if "0.7978" in f), "FastGelu"),
    ],
)
def test_before_opset_20_a_gelu_is_spelled_as_the_engine_fuses_it(formula, kernel):
    after = cured(ActivationSpelledOut, spelled(f"Softmax({formula})", first="c = Softmax(x)"), POINTS)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(after.SerializeToString(), options, providers=["CPUExecutionProvider"])
    assert op_types(onnx.load("optimised.onnx")) == ["Softmax", kernel, "Softmax"]
    assert left_alone(ActivationSpelledOut, after)


def test_the_half_of_a_fused_gelu_is_not_folded_into_the_next_layer():
    formula = "x.call('MatMul', x * (Erf(x / 2**0.5) + 1) * 0.5, slopes.reshape(8, 1) * slopes.ravel())"
    assert left_alone(ScaleBeforeLayer, spelled(formula, shape="N,8"))


def test_an_activation_in_a_branch_may_read_from_outside():
    text = """main (float[N] x, bool c) => (float[N] y) <float k = {0.1}> { y = If(c) <
        then_branch = a () => (float[N] p) { m = Mul(x, k)  p = Max(x, m) },
        else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
    after = cured(ActivationSpelledOut, build(text), POINTS | {"c": np.array(True)})
    assert "LeakyRelu" in onnx.printer.to_text(after)


@pytest.mark.parametrize(
    "formula", ["Mish(x)", "x * Tanh(Softplus(x))", "Softplus(x * 3) / 3", "PRelu(x, 0.3)"]
)
def test_slow_kernels_are_replaced_without_losing_the_tails(formula):
    model = spelled(formula, opset=18)
    after = cured(SlowActivation, model, POINTS)
    assert not {"Mish", "Softplus", "PRelu"} & set(op_types(after))
    assert left_alone(SlowActivation, after) and left_alone(ActivationSpelledOut, after)
    x = {"x": np.float32([-1e30, -25, -9, 0, 30, 100, 1e30])}
    (expected,), (got,) = (unoptimized_session(each).run(None, x) for each in (model, after))
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-7 if "Tanh" in formula else 1e-36)


@pytest.mark.parametrize("first", ["", "c = Conv(x, w)"])
@pytest.mark.parametrize(
    "formula",
    ["PRelu(x, slopes)", "Relu(x) + (x - Abs(x)) * slopes * 0.5", "Where(Less(x, 0), x * slopes, x)"],
)
def test_slopes_for_each_channel(formula, first):
    model = spelled(formula, shape="1,8,3,3", first=first, w=noise(8, 8, 1, 1))
    after = cured(SlopesPerChannel, model, {"x": noise(1, 8, 3, 3)})
    assert op_types(after).count("Conv") == (3 if first else 0) and left_alone(SlopesPerChannel, after)


@pytest.mark.parametrize(
    "formula",
    [
        "Where(Less(x, 1), x * slopes, x)",
        "PRelu(x, slopes * 1e4)",
        "Relu(x) * x * slopes",
        "Relu(x) * slopes",
    ],
)
def test_slopes_that_are_no_two_rays_or_would_cancel_are_left_alone(formula):
    assert left_alone(SlopesPerChannel, spelled(formula, shape="1,8,3,3"))


@pytest.mark.parametrize("exponent", [-2, -0.5, 0.5, 1, 1.5, 2.5, 4, 7])
def test_powers(exponent):
    after = cured(PowerAsProducts, spelled(f"x ** {exponent}"), {"x": noise(50)})
    assert "Pow" not in op_types(after)


@pytest.mark.parametrize("exponent", [2, 3, 0.3, 40])
def test_other_powers_are_left_alone(exponent):
    assert left_alone(PowerAsProducts, spelled(f"x ** {exponent}"))


@pytest.mark.parametrize(
    "op_type",
    ["Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu", "Softplus", "Softsign"],
)
def test_formulas_are_evaluated_as_the_engine_does(op_type):
    (expected,) = unoptimized_session(spelled(f"{op_type}(x)", opset=20)).run(None, POINTS)
    np.testing.assert_allclose(term(op_type, X)(POINTS["x"]), expected, atol=3e-6)


@pytest.mark.parametrize("last", ["h = Mul(x, half)  y = Mul(h, g)", "h = Mul(g, half)  y = Mul(x, h)"])
def test_a_gelu_by_tanh_that_is_an_output_becomes_the_operator_as_the_engine_fuses_none(last):
    text = f"""g (float[n,8] x) => (float[n,8] y)
        <float three={{3}}, float c={{0.044715}}, float k={{0.7978845608}}, float one={{1}}, float half={{0.5}}> {{
        p = Pow(x, three)  a = Mul(p, c)  b = Add(x, a)  d = Mul(b, k)  t = Tanh(d)  g = Add(t, one)  {last} }}"""
    assert op_types(cured(ActivationSpelledOut, build(text), {"x": 3 * noise(5, 8)})) == ["Gelu"]
