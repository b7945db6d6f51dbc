"""--range on flat graphs."""

import math
import platform
import shlex

import ml_dtypes
import numpy as np
import pytest
from converting import result_of
from hypothesis import given
from hypothesis import strategies as st

import lar
from lar_plugins.checks.range.result import MAX_POINTS, MAX_ROWS

from support import errors, extents, f32, fetch_every_tensor, load_json, parse, save, warnings

GROWS = """g (float[2,3] x) => (float[2,3] y) <float gain = {100}> {
    [shift] calm = Neg(x)
    [boost] loud = Mul(calm, gain)
    [flip] echo = Neg(loud)
    [squash] y = Tanh(echo)
}"""
X = f32([[1, 2, 3], [4, -500, -600]])


def check(model, limit=1e4, **flags):
    return lar.run(model, range=limit, **{"iter": 1, "quiet": True, **flags})


def test_the_finding_says_what_where_and_from_what():
    report = check(save(GROWS), input={"x": X})
    (finding,) = errors(report)
    assert report["exit_code"] == 1
    assert finding.items() >= {
        "check": "range", "tensor": "loud", "node": "boost", "op_type": "Mul", "iteration": 0,
        "value": 50000, "index": [1, 1], "shape": [2, 3], "count": 2, "min": -400, "max": 60000,
        "inputs": [{"name": "calm", "min": -4, "max": 600}, {"name": "gain", "min": 100, "max": 100}],
        "later": ["echo"],
    }.items()  # fmt: skip


def test_the_finding_as_shown(cli):
    np.save("x.npy", X)
    result = cli(save(GROWS), "--range", "1e4", "--input", "x.npy")
    assert result.code == 1
    assert result.out.splitlines()[:8] == [
        "range check failed: loud is not within ±1e+04",
        "  node    boost (Mul), iteration 0",
        "  value   50000 at [1, 1] of float32 {2,3}; 2 such elements",
        "  range   min -400, max 60000",
        "  inputs  calm: min -4, max 600",
        "          gain: min 100, max 100",
        "  effect  harmless on these inputs: clamping it leaves the outputs within the tolerance",
        "  it spreads to echo",
    ]
    assert "5 checked in 1 pass, 0 skipped" in result.out


def test_a_pass_shows_the_largest_tensors(cli):
    result = cli(save(GROWS), "--range", "1e4", "--input", "x:[[1,2,3],[4,5,6]]")
    assert result.code == 0
    assert "range: passed, 5 tensors within ±1e+04" in result.out
    assert ["600", "loud", "Mul"] in [line.split() for line in result.out.splitlines()]


def test_the_details_of_a_large_graph_are_capped_and_keep_its_peak():
    count, peak = MAX_POINTS + 100, 333
    steps = {peak: "Mul(t{}, gain)", peak + 1: "Div(t{}, gain)"}
    nodes = " ".join(f"t{n} = {steps.get(n, 'Neg(t{})').format(n - 1)}" for n in range(1, count))
    report = check(save(f"g (float t0) => (float t{count - 1}) {{ {nodes} }}", gain=f32(64)), input="1")
    chart, sentence, table = result_of(report, "range")["details"]
    drawn = chart["series"][0]
    assert len(drawn["x"]) <= MAX_POINTS and drawn["y"][drawn["x"].index(peak)] == 64
    assert f"of {count:,} tensors" in sentence["text"]
    names = table["columns"][0]["values"]
    assert (names[0], len(names), table["left_out"]) == (f"t{peak}", MAX_ROWS, count - MAX_ROWS)
    assert len(report["range"]["tensors"]) == count


def test_later_offenders_with_a_cause_of_their_own_are_named(cli):
    save("""g (float[1] x) => (float[1] y) {
        first = Exp(x) negated = Neg(first) widened = Abs(negated) calm = Tanh(widened)
        again = Mul(calm, x) second = Exp(again) y = Tanh(second) }""")
    out = cli("model.onnx", "--range", "1e4", "--input", "[20]", "--report", "r.json").out
    assert "1 other origin goes out of range too:\n    harmless  second  from Exp_5 (Exp)\n" in out
    assert "it spreads to negated and 1 more; --report lists all" in out
    assert errors(load_json("r.json"))[0]["later"] == ["negated", "widened", "second"]


UNARY = ["Exp", "Neg", "Sqrt", "Relu", "Log", "Tanh", "Reciprocal", "Identity", "Transpose", "Abs"]
BINARY = ["Add", "Mul", "Sub", "Div"]


@given(data=st.data(), limit=st.sampled_from([3.0, 1e4, math.inf]))
def test_random_graphs_agree_with_fetching_every_tensor(data, limit):
    names, lines = ["x"], []
    for number in range(data.draw(st.integers(1, 12))):
        op = data.draw(st.sampled_from(UNARY + BINARY))
        inputs = [data.draw(st.sampled_from(names[-3:])) for _ in range(1 + (op in BINARY))]
        lines.append(f"t{number} = {op}({', '.join(inputs)})")
        names.append(f"t{number}")
    model = parse(f"g (float[5,5] x) => (float[5,5] {names[-1]}) {{ {' '.join(lines)} }}")
    x = np.random.default_rng(data.draw(st.integers(0, 99))).uniform(-0.2, 2.9, (5, 5)).astype(np.float32)
    truth = {"x": x} | fetch_every_tensor(model, {"x": x})

    report = check(save(model), limit, input={"x": x})

    np.testing.assert_equal(extents(report), {name: (v.min(), v.max()) for name, v in truth.items()})
    offenders = [name for name in names if not (np.abs(truth[name]) < limit).all()]
    assert len(errors(report)) == bool(offenders)
    for finding in errors(report):
        first = offenders.index(finding["tensor"])
        assert finding["later"] == offenders[first + 1 :]
        assert not (first and finding["harmless"])
        wrong = np.argwhere(~(np.abs(truth[finding["tensor"]]) < limit))
        assert (finding["index"], finding["count"]) == (wrong[0].tolist(), len(wrong))


@pytest.mark.parametrize("position", [0, 1, 7, 500, 1000])
def test_a_lone_nan_is_found_anywhere(position):
    x = np.ones(1001, np.float32)
    x[position] = -1
    model = save("g (float[1001] x) => (float[1] y) { root = Sqrt(x) y = ReduceMax(root) }")
    (finding,) = errors(check(model, "inf", input={"x": x}))
    assert (finding["tensor"], finding["value"], finding["index"]) == ("root", "NaN", [position])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(
    "x",
    [
        np.tile(np.repeat(f32([3e38, -3e38]), 500), (2, 3, 1)),
        np.tile(f32([np.inf, -np.inf]), (2, 3, 9)),
        np.where(np.arange(600).reshape(2, 3, 100) == 433, np.nan, 1).astype(np.float32),
        np.ones((2, 3, 0), np.float32),
        np.ones((0, 3, 2), np.float32),
    ],
)
def test_measuring_by_rows_gives_the_same_answers(threads, opset, x):
    model = save("g (float[a,b,c] x) => (float[a,b,c] y) { y = Add(x, zero) }", zero=f32(0), opset=opset)
    report = check(model, "inf", input={"x": x}, multithread=threads)
    np.testing.assert_equal(extents(report)["y"], (x.min(), x.max()) if x.size else None)
    assert report["range"]["out_of_range"] == (0 if np.isfinite(x).all() else 2)


@pytest.mark.parametrize(
    ("first", "variance", "width"),
    [(1, 2, 5), (np.nan, 2, 5), (np.inf, 2, 5), (-3e38, 1e-9, 5), (0, -1, 5), (0, 0, 5), (1, 2, 0)],
)
def test_a_batch_normalization_has_the_extent_of_its_whole_result(first, variance, width):
    source = """g (float[a,3,c] x) => (float[a,3,c] y) {
        t = Add(x, zero)  y = BatchNormalization<epsilon = 0.0>(t, scale, bias, mean, variance) }"""
    figures = {"scale": [-2, 0, 3], "bias": [1, -7, 0], "mean": [0, 1, -1], "variance": [variance, 1, 4]}
    model = parse(source, zero=f32(0), **{name: f32(values) for name, values in figures.items()})
    x = np.random.default_rng(0).standard_normal((2, 3, width), np.float32)
    x[1, 0, 2:3] = first
    y = fetch_every_tensor(model, {"x": x})["y"]
    report = check(save(model), "inf", input={"x": x}, multithread=2)
    np.testing.assert_equal(extents(report)["y"], (y.min(), y.max()) if y.size else None)
    assert bool(errors(report)) != np.isfinite(y).all()


def test_sums_that_overflow_both_ways_raise_no_alarm():
    x = np.repeat(f32([3e38, -3e38]), 500)
    assert not errors(check(save("g (float[n] x) => (float[n] y) { y = Neg(x) }"), "inf", input={"x": x}))


@pytest.mark.parametrize(("value", "fails"), [(9999.999, False), (10000, True), (-10000, True)])
def test_the_limit_itself_is_out_of_range(value, fails):
    model = save("g (float x) => (float y) { y = Add(x, x) }")
    assert bool(errors(check(model, input={"x": f32(value / 2)}))) == fails


def test_doubles_are_not_narrowed():
    model = save("g (double[1] x) => (double[1] y) { y = Mul(x, x) }")
    report = check(model, "inf", input={"x": np.array([1e100])})
    assert not errors(report)
    assert extents(report)["y"] == (1e200, 1e200)


def test_a_float16_overflow_is_found_though_the_engine_computes_in_float32():
    model = save("g (float16[2] x) => (float16[2] y) { square = Mul(x, x) y = Sqrt(square) }")
    (finding,) = errors(check(model, "inf", input={"x": np.float16([1, 300])}))
    assert (finding["tensor"], finding["value"], finding["index"]) == ("square", "Infinity", [1])


@pytest.mark.parametrize("limit", [1e4, 10001, 10008, 65504, 7e4, math.inf])
def test_float16_is_judged_as_it_is_stored(limit):
    values = [9995, 9996, 9997, 10004, 10005, 65487, 65489, 65519, 65520]
    casts = " ".join(f"half{n} = Cast<to=10>(x{n}) y{n} = Tanh(half{n})" for n in values)
    inputs, outputs = (", ".join(f"{port}{n}" for n in values) for port in ("int32[1] x", "float16[1] y"))
    model = save(f"g ({inputs}) => ({outputs}) {{ {casts} }}")
    report = check(model, limit, input={f"x{n}": np.int32([n]) for n in values})
    with np.errstate(over="ignore"):
        expected = {f"half{n}" for n in values if float(np.float16(n)) >= limit}
    assert {origin["name"] for origin in report["range"]["origins"]} == expected
    assert report["exit_code"] == 1


@pytest.mark.parametrize(("code", "dtype"), [(16, ml_dtypes.bfloat16), (19, ml_dtypes.float8_e5m2)])
def test_types_that_numpy_lacks(code, dtype):
    model = save(
        f"g (float[2] x) => (float[2] y) {{ h = Add(x, x) t = Cast<to={code}>(h) y = Cast<to=1>(t) }}"
    )
    report = check(model, 10200, input={"x": f32([1, 5099])})
    stored = float(dtype(10198.0))
    assert extents(report)["t"] == (2, stored)
    assert [f["tensor"] for f in errors(report)] == (["t"] if stored >= 10200 else [])


def test_an_input_can_be_the_offender():
    (finding,) = errors(check(save(), "inf", input={"x": f32([1, np.inf])}))
    assert (finding["tensor"], finding["node"], finding["index"]) == ("x", None, [1])


def test_a_sequence_input_is_checked():
    model = save("g (seq(float[1]) s) => (int64 n) { n = SequenceLength(s) }")
    (finding,) = errors(check(model, input={"s": [f32([1]), f32([np.nan])]}))
    assert finding["tensor"] == "s"


def test_empty_tensors_pass():
    report = check(save(), input={"x": f32([])})
    assert (errors(report), extents(report)) == ([], {"x": None, "y": None})


def test_a_model_without_floats_says_that_nothing_was_checked(cli):
    result = cli(save("g (int32[1] x) => (int32[1] y) { y = Neg(x) }"), "--range", "1")
    assert (result.code, "range: undecided, no float tensor was checked" in result.out) == (0, True)


def test_unsorted_nodes_are_judged_in_order_of_execution():
    model = save("g (float[1] x) => (float[1] y) { y = Neg(b) b = Abs(a) a = Exp(x) }")
    (finding,) = errors(check(model, input={"x": f32([20])}))
    assert (finding["tensor"], finding["node"], finding["later"]) == ("a", "Exp_2", ["b", "y"])


def test_tensors_after_a_contrib_operator_are_checked():
    text = "g (float[1] x) => (float[1] y) { a = com.microsoft.Gelu(x) b = Exp(a) y = Tanh(b) }"
    report = check(save(text, domains=["com.microsoft"]), input={"x": f32([20])})
    assert [f["tensor"] for f in errors(report)] == ["b"]
    assert (report["range"]["checked"], report["range"]["skipped"]) == (4, [])


def test_a_quantised_model():
    model = save("""g (float[2] x) => (float[2] y) <float fine = {0.1}, float coarse = {500}, uint8 zero = {0}> {
        q = QuantizeLinear(x, fine, zero) wide = DequantizeLinear(q, coarse, zero) y = Tanh(wide) }""")
    (finding,) = errors(check(model, input={"x": f32([1, 3])}))
    assert (finding["tensor"], finding["value"]) == ("wide", 15000)
    assert finding["inputs"][0] == {"name": "q", "min": 10, "max": 30}


def test_a_model_with_only_ml_operators():
    model = parse(
        "g (float[1] x) => (float[1] y) { y = ai.onnx.ml.Scaler<offset=[0.0], scale=[1e6]>(x) }",
        domains=["ai.onnx.ml"],
    )
    del model.opset_import[0]
    assert errors(check(save(model)))[0]["tensor"] == "y"


MASKED = """g (float[2] x, bool[2] keep) => (float[2] y) {
    fill = Constant<value_float = -1e9>() "scores (0)" = Where(keep, x, fill) y = Softmax("scores (0)") }"""


def test_an_unused_mask_constant_is_only_a_warning():
    report = check(save(MASKED), input={"keep": [True, True]})
    assert (report["exit_code"], [f["tensor"] for f in warnings(report)]) == (0, ["fill"])


def test_a_mask_is_named_as_the_cause_and_the_suggested_flag_works(cli):
    arguments = [save(MASKED), "--range", "1e4", "--input", "keep:[true,false]"]
    failed = cli(*arguments)
    assert failed.code == 1
    assert "likely the constant fill" in failed.out
    advice = next(line for line in failed.out.splitlines() if "--range_ignore" in line)
    passed = cli(*arguments, *shlex.split(advice[advice.index("--range_ignore") :]))
    assert (passed.code, "1 ignored" in passed.out) == (0, True)


@pytest.mark.parametrize(("op", "x"), [("Log", 0), ("Exp", 50), ("Sqrt", -1)])
def test_an_accident_is_not_called_a_mask(cli, op, x):
    result = cli(save(f"g (float x) => (float y) {{ y = {op}(x) }}"), "--range=1e4", f"--input={x}")
    assert (result.code, "--range_ignore" in result.out) == (1, False)


def test_an_ignore_pattern_that_matches_nothing_is_pointed_out():
    assert "--range_ignore typo matches no tensor" in check(save(), range_ignore="typo")["notes"]


def test_an_overridden_initializer_is_checked_as_an_input():
    model = save("g (float[1] x, float[1] w) => (float[1] y) { y = Min(x, w) }", w=f32([1e6]))
    assert [f["severity"] for f in check(model)["findings"]] == ["warning"]
    assert check(model, input={"w": f32([1])})["findings"] == []
    assert errors(check(model, input={"w": f32([2e6])}))[0]["tensor"] == "w"


FUSED = """g (float[1,16,4,4] x) => (float[1,16,4,4] y) {
    [conv] raw = Conv(x, w) [relu] rectified = Relu(raw) [conv2] y = Conv(rectified, v) }"""


@pytest.mark.parametrize(
    ("gain", "first_written", "first_fused"), [(-1e5, "raw", None), (1e5, "raw", "rectified")]
)
def test_the_optimised_graph_keeps_fusion_and_the_users_names(gain, first_written, first_fused):
    ones = np.ones((16, 16, 1, 1), np.float32)
    model = save(FUSED, w=ones * gain / 16, v=ones * 1e-9)
    x = {"x": np.ones((1, 16, 4, 4), np.float32)}
    assert errors(check(model, input=x))[0]["tensor"] == first_written
    found = errors(check(model, input=x, range_graph="optimized"))
    expected = [(first_fused, "relu", ["conv", "relu"])] if first_fused else []
    assert [(f["tensor"], f["node"], f["source_nodes"]) for f in found] == expected


def test_one_input_set_is_checked_once():
    assert check(save(), iter=5)["range"]["passes"] == 1


def test_each_input_set_is_checked():
    for number, value in enumerate([1, -7, 6000]):
        np.savez(f"{number}.npz", x=f32([value]))
    report = check(save(), input=["0.npz", "1.npz", "2.npz"], iter=9)
    assert (errors(report)[0]["iteration"], report["timing"]["iterations"]) == (2, 3)
    assert extents(report)["y"] == (-14, 12000)


def test_input_sets_beyond_the_last_iteration_are_checked_too():
    for number, value in enumerate([1, 2, np.nan]):
        np.save(f"{number}.npy", f32([value]))
    report = check(save(), "inf", input="0.npy;1.npy;2.npy")
    assert (errors(report)[0]["iteration"], report["timing"]["iterations"]) == (2, 1)


@pytest.mark.parametrize(
    ("x", "found"), [(-1, "range check failed: level"), (1000, "found nothing before Gather_2")]
)
def test_the_tensors_before_a_node_that_fails_are_checked(cli, x, found):
    model = save("""g (float x) => (float y) <float[2] table = {1, 2}> {
        level = Log(x) index = Cast<to=7>(level) y = Gather(table, index) }""")
    result = cli(model, "--range=inf", f"--input={x}")
    if x < 0 and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("this processor casts NaN to 0, which is a valid index")
    result.refused("Name:'Gather_2'")
    assert found in result.out + result.err


def test_the_engines_own_copies_and_steps_are_not_offenders():
    model = save(
        """g (float16[1,32000] x) => (float16[1,32000] y) {
            a = Max(x, mask) b = Pow(a, x) c = Max(b, mask) d = Sub(c, c) y = Softmax(d) }""",
        mask=np.float16(-65504),
    )
    report = check(model, range_graph="optimized")
    assert [(f["severity"], f["tensor"]) for f in report["findings"]] == [("warning", "mask")]
    assert [t["name"] for t in report["range"]["tensors"]] == ["x", "a", "b", "c", "d", "y"]


def test_the_optimised_graph_overflows_where_the_engine_casts_to_float16():
    model = save("g (float16[1] x) => (float16[1] y) { a = Abs(x) b = Sqrt(a) [blow] y = Exp(b) }")
    (finding,) = errors(check(model, "inf", input="[400]", range_graph="optimized"))
    assert (finding["tensor"], finding["node"], finding["value"]) == ("y", "blow", "Infinity")


def test_inputs_that_a_plugin_changes_in_place_are_checked_again():
    class Ramp:
        buffer = f32([0])

        @lar.hookimpl
        def lar_before_iteration(self, iteration):
            self.buffer[0] = 1000 * iteration.index
            iteration.inputs["x"] = self.buffer

    assert errors(check(save(), iter=10, plugins=[Ramp()]))[0]["iteration"] == 5


def test_a_random_graph_is_checked_in_each_iteration_and_its_finding_is_replayed():
    model = save("g (float[1] x) => (float[1] y) { y = RandomUniformLike<high=100.0>(x) }")
    assert check(model, 1000, iter=7)["range"]["passes"] == 7
    report = check(model, 98, iter=1000)
    (finding,) = errors(report)
    assert finding["iteration"] == report["range"]["passes"] - 1 > 0
    assert finding["value"] == finding["max"] >= 98


def test_dropout_is_random_only_in_training():
    text = "g (float[9] x) => (float[9] y) <float p = {{0.5}}, bool on = {{{}}}> {{ y = Dropout(x, p, on) }}"
    assert [check(save(text.format(on)), iter=3)["range"]["passes"] for on in (0, 1)] == [1, 3]


def test_probes_enter_neither_the_profile_nor_the_outputs(iterations):
    (iteration,) = iterations(save(), range="inf", profile="p.json")
    assert list(iteration.outputs) == ["y"]
    assert [entry["name"] for entry in load_json("p.json")["operators"]] == ["double"]


@pytest.mark.parametrize("limit", ["0", "-1", "nan", "big"])
def test_a_senseless_limit_is_refused(cli, limit):
    cli(save(), "--range", limit).refused("--range", "above 0")


def test_range_flags_without_range_are_refused(cli):
    cli(save(), "--range_ignore", "x").refused("without --range")
    cli(save(), "--range=1", "--range_ignore", "(").refused("regular expression")
