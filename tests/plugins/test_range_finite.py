"""The range check under --check_all passes what a model's author meant, and nothing else."""

import numpy as np
import pytest

import lar

from support import errors, f32, parse, save

CONSTANTS = {
    "low": f32(-np.inf),
    "least": np.finfo(np.float32).min,
    "zero": f32(0),
    "one": f32(1),
    "huge": f32(1e38),
    "keep": np.array([True, True, False]),
    "none": np.zeros(3, bool),
    "rows": np.array([[True], [False]]),
    "bias": f32([0.3, -np.inf, 0.1]),
    "gain": f32([1, 1e38, 1]),
    "table": f32([[1, 2, 3], [4, np.nan, 6]]),
    "first": np.int64(0),
}
X = f32([[0, 5, 3], [1, 7, 9]])
MASKED = "masked = Where(keep, x, low)"
NOISE = "noise = RandomUniformLike(x)"


def check(body, x=X, **flags):
    """Return the verdict of the range check under --check_all, and the tensor that it blames."""
    used = {name: value for name, value in CONSTANTS.items() if f"{name}," in body or f"{name})" in body}
    return verdict_on(parse(f"g (float[2,3] x) => (y) {{ {body} }}", **used), x, **flags)


def verdict_on(model, x, **flags):
    others = ["compare", "batch", "dims", "repeatability", "checker"]
    given = {} if x is None else {"input": {"x": x}}
    report = lar.run(save(model), check_all=True, no_plugin=others, iter=2, quiet=True, **given, **flags)
    (row,) = (row for row in report["checks"] if row["name"] == "range")
    return row["verdict"], next((f["tensor"] for f in errors(report) if f["check"] == "range"), None)


SOUND = {
    "a mask": f"{MASKED} y = Softmax(masked)",
    "masked logits": "y = Where(keep, x, low)",
    "masked log-probabilities": f"{MASKED} scaled = Mul(masked, one) y = LogSoftmax(scaled)",
    "a suppressed token": "y = Add(x, bias)",
    "two masks of the least number": "m = Where(keep, zero, least) both = Add(m, m) y = Add(x, both)",
    "the logarithm of a mask": "m = Cast<to=1>(keep) l = Log(m) y = Add(x, l)",
    "a computed infinity": "l = Log(zero) y = Where(keep, x, l)",
    "one overflow that wins": "e = Mul(x, gain) y = ArgMax<axis=1>(e)",
    "a discarded logarithm": "l = Log(x) c = Greater(x, zero) y = Where(c, l, x)",
    "a clamped logarithm": "l = Log(x) y = Max(l, one)",
    "a discarded NaN": "d = Sub(x, one) r = Sqrt(d) c = Less(x, one) y = Where(c, x, r)",
    "a discarded decision": """d = Sub(x, one) r = Sqrt(d) big = Greater(r, one) c = Greater(x, one)
        y = And(c, big)""",
    "nan_to_num": "q = Div(x, x) bad = IsNaN(q) y = Where(bad, zero, q)",
    "a safe softmax": "m = Where(rows, x, low) p = Softmax(m) bad = IsNaN(p) y = Where(bad, zero, p)",
    "a mask beside noise": f"{NOISE} s = Add(x, noise) masked = Where(keep, s, low) y = Softmax(masked)",
}
BROKEN = {
    "a row that is all masked": ("m = Where(rows, x, low) y = Softmax(m)", "m"),
    "an output that is all masked": ("y = Where(none, x, low)", "y"),
    "a mask times zero": (f"{MASKED} y = Mul(masked, zero)", "masked"),
    "an overflow beside a mask": (f"{MASKED} y = Mul(masked, gain)", "y"),
    "a logarithm of zero": ("y = Log(x)", "y"),
    "NaN in an ArgMax": ("n = Sub(zero, huge) d = Add(x, n) r = Sqrt(d) y = ArgMax<axis=1>(r)", "r"),
    "infinities that cancel": ("s = Add(x, huge) e = Exp(s) d = Sub(e, e) y = ArgMax<axis=1>(d)", "e"),
    "overflows that tie": ("e = Mul(x, huge) y = ArgMax<axis=1>(e)", "e"),
    "NaN in a comparison": ("d = Sub(x, one) r = Sqrt(d) y = Greater(r, one)", "r"),
    "NaN in a Relu": ("d = Sub(x, one) r = Sqrt(d) a = Relu(r) y = Cast<to=9>(a)", "r"),
    "NaN in a ReduceMax": ("d = Sub(x, one) r = Sqrt(d) y = ReduceMax(r)", "r"),
    "NaN that finds nothing": ("d = Sub(x, huge) r = Sqrt(d) c = Greater(r, one) y = NonZero(c)", "r"),
    "an overflow that ends as zeros": ("b = Mul(x, x) s = ReduceSum(b) n = Sqrt(s) y = Div(x, n)", "b"),
    "a guard that leaves nothing": ("z = Sub(x, x) q = Div(z, z) b = IsNaN(q) y = Where(b, zero, q)", "q"),
    "NaN beside noise": (f"{NOISE} d = Sub(noise, one) r = Sqrt(d) y = ArgMax<axis=1>(r)", "r"),
    "NaN in a row that is not read": ("row = Gather(table, first) y = Add(x, row)", "table"),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_passes(name):
    assert check(SOUND[name]) == ("passed", None)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_model_fails_at_its_origin(name):
    body, origin = BROKEN[name]
    assert check(body, X * 1e20 if "zeros" in name else X) == ("failed", origin)


def test_only_lars_own_values_give_way_to_those_of_the_domain():
    assert check("y = Acosh(x)", None) == ("passed", None)
    assert check("y = Acosh(x)", None, input_range="0,1") == ("failed", "y")
    assert check("y = Acosh(x)") == ("failed", "y")
    assert check("d = Sub(x, one) y = Sqrt(d)", None)[0] != "passed"


def test_the_users_own_limit_is_the_one_that_runs():
    assert check(SOUND["a mask"], range=np.inf) == ("failed", "masked")


def test_a_tensor_can_be_left_out():
    assert check("y = Log(x)", range_ignore="^y$") == ("passed", None)


def test_its_case_shows_it(cli):
    assert check("a = Log(x) y = Neg(a)", repro="case") == ("failed", "a")
    assert "failed: a" in cli("case", "--range", "inf", "--range_harmful").out


def test_a_square_may_overflow_within_a_layer_norm_alone():
    norm = """p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, w) s = Sqrt(e) q = Div(d, s)
        g = Mul(q, w) y = Add(g, w)"""
    for centring, verdict in (
        ("m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)", "passed"),
        ("d = Abs(x)", "failed"),
    ):
        source = f"g (float16[2,3] x) => (y) {{ {centring} {norm} }}"
        model = parse(source, opset=17, two=np.float16(2), w=np.float16([1]))
        assert verdict_on(model, np.float16(X * 70))[0] == verdict


def test_on_a_device(webgpu):
    assert check(SOUND["masked logits"], device=webgpu) == ("passed", None)
    assert check(BROKEN["overflows that tie"][0], device=webgpu) == ("failed", "e")
