"""--range judges each origin by experiment, and --range_harmful goes by that."""

import shlex

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lar_plugins.checks.range import harm

from support import errors, f32, fetch_every_tensor, parse, run, save, unoptimized_session

DISCARDED = """g (float[3] x) => (float[3] y) <float one = {1}, float two = {2}> {
    [log] logarithm = %s(x) small = Less(x, one) chosen = Where(small, x, logarithm) %s }"""
HARMLESS = DISCARDED % ("Log", "y = Tanh(chosen)")
HARMFUL = DISCARDED % ("Log", "[invert] inverse = Reciprocal(chosen) [flip] y = Neg(inverse)")
X = {"x": f32([0, 2, 3])}


def gate(model, limit="inf", **flags):
    return run(model, range=limit, range_harmful=True, **flags)


def effects(report):
    return {origin["name"]: origin["harmless"] for origin in report["range"]["origins"]}


def blamed(report):
    assert report["exit_code"] == 1
    return errors(report)[0]["tensor"]


def test_without_the_flag_any_offender_fails_and_a_harmful_one_is_named_first():
    assert blamed(run(HARMLESS, range="inf", input=X)) == "logarithm"
    (finding,) = errors(run(HARMFUL, range="inf", input=X))
    assert (finding["tensor"], finding["harmless"], finding["later"]) == ("inverse", False, ["y"])
    assert [(o["name"], o["node"], o["harmless"], o["spreads_to"]) for o in finding["origins"]] == [
        ("logarithm", "log", True, []),
        (
            "inverse",
            "invert",
            False,
            [{"name": "y", "node": "flip", "op_type": "Neg", "scope": [], "module": None}],
        ),
    ]


@pytest.mark.parametrize("graph", ["original", "optimized"])
@pytest.mark.parametrize("opset", [9, 13, 21])
def test_only_harmful_origins_fail(graph, opset):
    report = gate(save(HARMLESS, opset=opset), input=X, range_graph=graph)
    assert (report["exit_code"], report["findings"], effects(report)) == (0, [], {"logarithm": True})
    report = gate(save(HARMFUL, opset=opset), input=X, range_graph=graph)
    assert (blamed(report), effects(report)) == ("inverse", {"logarithm": True, "inverse": False})


def test_a_pass_lists_the_harmless_origins(cli):
    result = cli(save(HARMLESS), "--flagfile", "lar:find_nan", "--input", "[0,2,3]")
    assert result.code == 0
    assert "but harmless on these inputs" in result.out
    assert "harmless  logarithm  log (Log)" in result.out


def test_an_opset_without_where():
    model = save("g (float[2] x) => (float[2] y) { big = Exp(x) y = Tanh(big) }", opset=7)
    assert effects(gate(model, 100, input="[1,50]")) == {"big": True}


def test_the_flag_needs_range(cli):
    cli(save(), "--range_harmful").refused("without --range")


def test_the_tolerance_decides():
    model = save("g (float[1] x) => (float[1] y) { big = Mul(x, x) y = Sqrt(big) }")
    assert [gate(model, 100, input="[10.05]", maxerr=e)["exit_code"] for e in (1e-3, 1e-2)] == [1, 0]


def test_advice_follows_the_experiment_and_not_the_looks(cli):
    save("g (float[2] x) => (float16[2] y) { narrowed = Cast<to=10>(x) y = Sub(narrowed, narrowed) }")
    result = cli("model.onnx", "--range=inf", "--input=[1,-70000]")
    assert "harmful on these inputs" in result.out
    assert "mask" not in result.out + result.err and "--range_ignore" not in result.out


def test_the_suggested_pattern_covers_no_harmful_origin(cli):
    arguments = [save(HARMFUL), "--range=inf", "--input=[0,2,3]"]
    advice = next(line for line in cli(*arguments).out.splitlines() if "--range_ignore" in line)
    assert "failed: inverse" in cli(*arguments, *shlex.split(advice[advice.index("--range_ignore") :])).out


def test_float16_overflows_as_it_would_be_stored():
    """In the float32 that the CPU uses for such a chain, the difference is 0 with or without the clamp."""
    model = "g (float16[1] x) => (float16[1] y) { square = Mul(x, x) y = Sub(square, square) }"
    assert effects(gate(model, input="[300]")) == {"square": False}


@pytest.mark.parametrize("code", [10, 11, 16, 19])
def test_other_float_types(code):
    text = "g (int32[1] x) => (float[1] y) { t = Cast<to=%d>(x) wide = Cast<to=1>(t) y = %s(wide) }"
    assert effects(gate(text % (code, "Tanh"), 64, input="[512]")) == {"t": True}
    assert effects(gate(text % (code, "Log"), 64, input="[512]")) == {"t": False}


def test_a_nan_is_harmless_only_if_no_number_in_its_place_matters():
    x = {"x": f32([-1, 2, 3])}
    assert effects(gate(DISCARDED % ("Sqrt", "y = Tanh(chosen)"), input=x)) == {"logarithm": True}
    assert effects(gate("g (float[3] x) => (y) { root = Sqrt(x) y = Neg(root) }", input=x)) == {"root": False}
    compared = "g (float[3] x) => (y) <float one = {1}> { root = Sqrt(x) y = Greater(root, one) }"
    report = gate(compared, input=x)
    assert (blamed(report), effects(report)) == ("root", {"root": None})


def test_an_origin_whose_clamped_value_overflows_again():
    report = gate(DISCARDED % ("Log", "inverse = Reciprocal(chosen) y = Mul(inverse, two)"), input=X)
    assert (blamed(report), effects(report)["inverse"]) == ("inverse", False)


def test_an_origin_that_overflows_again_and_leaves_the_outputs_finite_but_wrong():
    model = """g (float[4] x) => (y) {
        squared = Mul(x, x) total = ReduceSum(squared) norm = Sqrt(total) y = Div(x, norm) }"""
    assert effects(gate(model, input={"x": f32([1e30] * 4)})) == {"squared": False}


def test_an_infinity_that_becomes_an_integer():
    assert effects(gate("g (float[3] x) => (y) { a = Log(x) y = Cast<to=7>(a) }", input=X)) == {"a": False}
    discarded = (
        "g (float[3] x) => (y) { a = Log(x) b = Cast<to=7>(a) c = Cast<to=9>(x) d = Cast<to=7>(x) %s }"
    )
    assert effects(gate(discarded % "y = Where(c, b, d)", input=X)) == {"a": True}


def test_an_ignored_output_that_stays_infinite_clears_nothing():
    model = "g (float[3] x) => (y) { inverse = Reciprocal(x) y = Add(inverse, inverse) }"
    assert blamed(gate(model, input=X, range_ignore="^y$")) == "inverse"


@pytest.mark.parametrize(
    ("op", "join", "limit", "x"),
    [
        ("Sqrt", "y = Add(a, b)", "inf", -1),  # Either leaves the output NaN.
        ("Reciprocal", "y = Add(a, b)", "inf", 0),
        ("Exp", "most = Max(a, b) y = Log(most)", 100, 9),
        ("Exp", "y = Div(a, b)", 100, 9),  # Clamped together, they cancel.
    ],
)
def test_origins_that_hide_or_cancel_each_other(op, join, limit, x):
    report = gate(f"g (float[1] x) => (y) {{ a = {op}(x) b = {op}(x) {join} }}", limit, input=f"[{x}]")
    assert (blamed(report), effects(report)) == ("a", {"a": False, "b": False})


def test_changes_that_only_add_up_to_harm():
    model = """g (float[1] x) => (y) { a = Mul(x, x) b = Mul(x, x) c = Sqrt(a) d = Sqrt(b) y = Add(c, d) }"""
    assert gate(model, 100, input="[10.1]", atol=0.15)["exit_code"] == 1
    assert gate(model, 100, input="[10.1]", atol=0.25)["exit_code"] == 0


def test_a_node_that_is_handed_a_nan_is_not_blamed_for_it():
    """With the logarithm in range, the division would overflow. On these inputs, it only passes a NaN on."""
    source = (
        "g (float[2] x) => (y) <float zero = {0}> { a = Log(x) b = Sub(a, a) c = Div(b, zero) y = Neg(c) }"
    )
    assert blamed(gate(source, input="[0,2]")) == "a"


def test_a_later_overflow_does_not_hide_an_origin_that_reaches_the_outputs_past_it():
    source = "g (float[2] x) => (y) <float zero = {0}> { a = Log(x) b = Div(a, zero) y = Add(b, a) }"
    report = gate(source, input="[0,2]")
    assert (blamed(report), effects(report)) == ("a", {"a": False, "b": False})


HIDDEN = """g (float[2] x) => (y) <float[2] gain = {1, %s}, int64 second = {1}> {
    logarithm = Log(x) [boost] scaled = Mul(logarithm, gain) kept = Gather(scaled, second) y = Sqrt(kept) }"""


@pytest.mark.parametrize(("limit", "gain"), [(100, "1000"), ("inf", "3e38")])
def test_an_overflow_in_a_tensor_that_a_harmless_origin_spreads_to(cli, limit, gain):
    report = gate(HIDDEN % gain, limit, input="[0,20]", repro="case")
    assert (blamed(report), errors(report)[0]["harmless"]) == ("scaled", False)
    assert "failed: scaled" in cli(*shlex.split(report["repro"]["command"])[1:]).out


def test_an_output_is_never_harmless():
    assert blamed(gate(save(), 100, input="[50]")) == "y"
    assert blamed(gate("g (float[1] x) => (y) { a = Add(x, x) y = Neg(a) }", 100, input="[50]")) == "a"


def test_an_input_is_clamped_like_any_tensor():
    x = {"x": f32([0, -np.inf])}
    assert effects(gate("g (float[2] x) => (y) { y = Softmax(x) }", input=x)) == {"x": True}
    assert effects(gate("g (float[2] x) => (y) { y = IsInf(x) }", input=x)) == {"x": False}
    model = save("g (float[2] x) => (y) { y = Softmax(x) }", x=f32([0, 0]))
    assert effects(gate(model, input=x)) == {"x": True}


LOOP = """g (float[1] x) => (y) <int64 n = {3}> {
    last = Loop(n, "", x) <body = b (int64 i, bool go, float[1] s) => (bool more, float[1] t) {
        more = Identity(go) u = Abs(s) t = Mul(u, u) }>
    y = %s(last) }"""


@pytest.mark.parametrize(("op", "harmless"), [("Tanh", True), ("Log", False)])
def test_an_origin_in_a_loop_is_the_first_to_offend_and_is_clamped_in_every_trip(op, harmless):
    report = gate(LOOP % op, 100, input="[4]")
    assert effects(report) == {"t": harmless}
    assert [t["name"] for t in report["range"]["origins"][0]["spreads_to"]] == ["u", "last"]


@pytest.mark.parametrize(
    ("text", "inputs", "reason"),
    [
        (DISCARDED % ("Log", "y = RandomUniformLike(chosen)"), X, "random operators"),
        (
            "g (seq(float[1]) s) => (int64 n) { n = SequenceLength(s) }",
            {"s": [f32([np.nan])]},
            "plain tensors",
        ),
        ("g (float[3] x) => (y) <float[0,1] none = {}> { a = Log(x) y = Mul(a, none) }", X, "empty"),
        (
            """g (float[3] x) => (y) <float[1] table = {1}> {
                a = Log(x) is_finite = Not(is_inf) is_inf = IsInf(a) first = Gather(is_finite, zero)
                zero = Constant<value_int = 0>() index = Cast<to=7>(first) y = Gather(table, index) }""",
            X,
            "the engine fails",
        ),
    ],
)
def test_an_experiment_that_cannot_decide_fails_the_check(text, inputs, reason):
    report = gate(text, input=inputs)
    (origin,) = report["range"]["origins"]
    assert (report["exit_code"], origin["harmless"]) == (1, None)
    assert reason in origin["reason"]


def test_outputs_that_drift_blame_no_origin(custom_ops):
    model = save(DISCARDED % ("Log", "y = ai.onnx.contrib.Drift(chosen)"), domains=["ai.onnx.contrib"])
    assert effects(gate(model, input=X, c_opr_lib=custom_ops)) == {"logarithm": None}


def test_only_the_gate_waits_for_every_experiment(monkeypatch):
    monkeypatch.setattr(harm, "PATIENCE_S", -1)
    assert effects(run(HARMLESS, range="inf", input=X)) == {"logarithm": None}
    assert effects(gate(HARMLESS, input=X)) == {"logarithm": True}


def test_neither_origins_nor_items_cost_a_load_each(monkeypatch):
    def loads(origins, items):
        body = " ".join(f"a{n} = Exp(x) b{n} = Tanh(a{n})" for n in range(origins))
        terms = ", ".join(f"b{n}" for n in range(origins))
        np.save("x.npy", np.full((items, 1), 50, np.float32))
        del opened[:]
        report = gate(f"g (float[n,1] x) => (y) {{ {body} y = Sum({terms}) }}", 100, feed="x.npy", iter=None)
        assert (report["exit_code"], len(effects(report))) == (0, origins)
        return len(opened)

    opened, real = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a, **k: opened.append(1) or real(*a, **k))
    assert loads(1, 1) == loads(20, 5) == 3


LATE_HARM = """g (float[n,1] x) => (y) <float ten = {10}> {
    big = Exp(x) small = Less(x, ten) kept = Where(small, big, ten) y = Log(kept) }"""


def test_each_item_is_judged_also_after_a_resume_or_on_a_cluster(cluster):
    np.save("x.npy", f32([[1], [20], [30], [1], [8], [20]]))
    job = {"feed": "x.npy", "iter": None, "limit": 100}
    whole = gate(LATE_HARM, **job)
    assert (blamed(whole), errors(whole)[0]["item"], effects(whole)) == ("big", 4, {"big": False})
    first = gate("model.onnx", **job | {"iter": 3}, output_folder="out")
    assert (first["exit_code"], effects(first)) == (0, {"big": True})
    assert effects(gate("model.onnx", **job | {"iter": 4}, output_folder="out", ckpt="out")) == {"big": True}
    assert gate("model.onnx", **job, scheduler=cluster)["range"]["origins"] == whole["range"]["origins"]


def test_the_case_holds_the_harmful_origin(cli):
    report = gate(HARMFUL, input=X, repro="case")
    assert [node["name"] for node in report["repro"]["nodes"]] == ["invert"]
    assert "failed: inverse" in cli(*shlex.split(report["repro"]["command"])[1:]).out


@given(data=st.data(), limit=st.sampled_from([5.0, 1e4, float(np.finfo(np.float32).max)]))
def test_a_pass_means_that_clamping_any_origin_or_all_offenders_changes_nothing(data, limit):
    """The oracle puts plain Clip nodes into the file."""
    names, lines = ["x"], []
    for number in range(data.draw(st.integers(2, 8))):
        op = data.draw(
            st.sampled_from(["Exp", "Exp", "Neg", "Tanh", "Reciprocal", "Mul", "Div", "Min", "Max"])
        )
        arity = 1 + (op in ("Mul", "Div", "Min", "Max"))
        lines.append(
            f"t{number} = {op}({', '.join(data.draw(st.sampled_from(names[-3:])) for _ in range(arity))})"
        )
        names.append(f"t{number}")
    model = parse(f"g (float[3] x) => (float[3] y) {{ {' '.join(lines)} y = Tanh({names[-1]}) }}")
    x = {"x": f32([0, 1.5, 4.9])}
    truth = fetch_every_tensor(model, x)

    def survives(clamped):
        copy = parse(onnx.printer.to_text(model.graph), low=f32(-limit), high=f32(limit))
        for node in [node for node in copy.graph.node if node.output[0] in clamped]:
            name, node.output[0] = node.output[0], f"raw_{node.output[0]}"
            copy.graph.node.append(onnx.helper.make_node("Clip", [node.output[0], "low", "high"], [name]))
        return np.allclose(unoptimized_session(copy).run(None, x)[0], truth["y"], 0, 1e-4)

    report = gate(save(model), limit, input=x)
    for name in (name for name, harmless in effects(report).items() if harmless):
        assert survives([name]) or np.isnan(truth["y"]).any()
    if report["exit_code"] == 0:
        assert survives([name for name, value in truth.items() if not (np.abs(value) < limit).all()])
