"""Faults that lie next to what the checks excuse, each beside a sound model that is much like it."""

import numpy as np
import pytest

from support import errors, f32, failure, run, save, warnings

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "zero": np.array([0]), "one": np.array([1]), "two": np.array([2]), "minus": np.array([-1]),
    "flat": np.array([-1, 4]), "halves": np.array([6, 6]), "traced": np.array([300]), "eight": np.array([8]),
    "table": f32(RANDOM.normal(size=(50, 4))), "bias": f32(RANDOM.normal(size=4)), "naught": np.float32(0),
    "token": f32([[1]]), "lost": f32([np.nan] * 4), "small": np.float16(1e-4), "half": np.float16(0.5),
}  # fmt: skip
TOKENS = "(int64[batch,seq] input_ids, int64[batch,seq] attention_mask) => (float[batch,seq,4] y)"
IDS = RANDOM.integers(0, 50, (1, 9))


def model(text):
    return save(f"g {text}", **{name: value for name, value in CONSTANTS.items() if name in text})


@pytest.mark.parametrize("dim", ["N", "batch"])
def test_an_output_that_keeps_only_the_first_item(dim):
    text = f"(float[{dim},4] x) => (float[M,4] y) {{ [here] a = Slice(x, zero, one, zero) y = Tanh(a) }}"
    finding = failure(model(text), check_batch=True)
    assert (finding["node"], finding["cause"]) == ("here", "size")


@pytest.mark.parametrize(
    "text",
    [
        "(float[N,4] x) => (float[1,4] y) { y = ReduceMax(x, zero) }",
        "(float[N,4] x) => (float[N,4] y, float[1,4] z) { y = Tanh(x) z = Slice(x, zero, one, zero) }",
    ],
)
def test_what_may_be_a_series_may_be_pooled_or_carried_over(text):
    assert run(model(text), check_batch=True)["exit_code"] == 0


def test_a_first_axis_that_takes_one_item_whatever_its_name():
    text = "(float[N,4] x) => (float[N,5] y) { y = Concat<axis=1>(token, x) }"
    assert "more than one item" in failure(model(text), check_batch=True)["message"]


def test_attention_across_items_of_a_fixed_length():
    body = (
        "e = Transpose<perm=[1,0,2]>(x) t = Transpose<perm=[0,2,1]>(e) s = MatMul(e, t) [here] p = Softmax(s)"
    )
    body += " q = MatMul(p, e) y = Transpose<perm=[1,0,2]>(q)"
    broken, sound = (f"(float[N,{n},4] x) => (float[N,{n},4] y) {{ {body} }}" for n in (5, 1))
    assert failure(model(broken), check_batch=True)["node"] == "here"
    assert run(model(sound), check_batch=True)["exit_code"] == 0


def test_the_first_item_is_added_to_all():
    text = "(float[N,4] x) => (float[N,4] y) { [here] a = Gather(x, zero) y = Add(x, a) }"
    assert failure(model(text), check_batch=True)["node"] == "here"


@pytest.mark.parametrize(("axis", "exit_code"), [(0, 1), (-1, 0)])
def test_a_lone_item_is_compared_although_its_axis_is_squeezed(axis, exit_code):
    text = f"(float[batch,4] x) => (float[?,4] y) {{ a = Squeeze(x) y = Softmax<axis={axis}>(a) }}"
    assert run(model(text), check_batch=True)["exit_code"] == exit_code


def test_a_model_that_fails_on_padding():
    body = "e = Gather(table, input_ids) m = Cast<to=9>(attention_mask) k = Reshape(m, minus) r = Reshape(e, flat)"
    body += " c = Compress<axis=0>(r, k) s = Shape(e) y = Reshape(c, s)"
    assert failure(model(f"{TOKENS} {{ {body} }}"), check_batch=True)["cause"] == "padding"


@pytest.mark.parametrize(("end", "axis"), [("traced", "one"), ("eight", "zero")])
def test_a_slice_beyond_the_usual_sizes(end, axis):
    text = f"(float[batch,seq,4] x) => (float[batch,seq,4] y) {{ [here] y = Slice(x, zero, {end}, {axis}) }}"
    assert failure(model(text), check_dims=True)["node"] == "here"


def test_a_pooling_window_is_outgrown():
    body = "a = MaxPool<kernel_shape=[1], strides=[32]>(x) p = AveragePool<kernel_shape=[7], strides=[7]>(a)"
    text = f"(float[1,4,time] x) => (float[1,4] y) {{ {body} y = Squeeze(p, two) }}"
    (dim,) = run(model(text), check_dims=True)["check_dims"]["dims"]
    assert (dim["greatest"], dim["status"]) == (13 * 32, "frozen")


def test_a_split_has_frozen_the_sum_of_its_parts():
    text = "(float[1,seq] x) => (float[1,seq] y) { a, b = Split<axis=1>(x, halves) y = Concat<axis=1>(b, a) }"
    assert failure(model(text), check_dims=True)["frozen_size"] == 12


def test_a_dead_model_beside_a_full_mask():
    body = "e = Gather(table, input_ids) z = Mul(e, naught) y = Add(z, bias)"
    inputs = {"input_ids": IDS, "attention_mask": np.ones_like(IDS)}
    finding = failure(model(f"{TOKENS} {{ {body} }}"), compare="unoptimized", input=inputs)
    assert finding["blank_outputs"] == {"y": "the same for other inputs"}


def test_a_pooling_over_tokens_responds():
    text = "(int64[1,9] ids) => (float[1,1,4] y) { e = Gather(table, ids) y = ReduceMax(e, one) }"
    assert run(model(text), compare="unoptimized", input={"ids": IDS})["exit_code"] == 0


@pytest.mark.parametrize(("use", "exit_code"), [("Add(x, lost)", 1), ("Where(no, lost, x)", 0)])
def test_weights_that_are_all_nan_in_a_branch_that_is_not_taken(use, exit_code):
    taken, other = "t () => (float[4] a) { a = Tanh(x) }", f"e () => (float[4] b) {{ no = Not(c) b = {use} }}"
    text = (
        f"(float[4] x, bool c) => (float[4] y) {{ y = If(c) <then_branch = {taken}, else_branch = {other}> }}"
    )
    assert run(model(text), check_all=True, input={"c": np.array(True)})["exit_code"] == exit_code


@pytest.mark.parametrize(("factor", "nodes"), [("small", ["here"]), ("half", [])])
def test_an_underflow_in_float16(factor, nodes):
    body = f"a = Mul(x, {factor}) [here] b = Mul(a, {factor}) c = Div(b, {factor}) y = Div(c, {factor})"
    report = run(model(f"(float16[1,8] x) => (float16[1,8] y) {{ {body} }}"), check_all=True)
    assert [finding["node"] for finding in errors(report) if finding["check"] == "range"] == nodes


def test_a_dropout_in_training_mode_is_named():
    text = "g (float[1,8] x) => (float[1,8] y) { [here] y = Dropout(x, rate, on) }"
    report = run(save(text, rate=np.float32(0.1), on=np.array(True)), check_all=True)
    assert report["exit_code"] == 0
    assert "here (Dropout) is in training mode" in str(warnings(report))


@pytest.mark.parametrize(("fill", "nodes"), [(-np.inf, ["here"]), (-1e9, [])])
def test_a_row_that_padding_masks_wholly(fill, nodes):
    body = "e = Gather(table, input_ids) t = Transpose<perm=[0,2,1]>(e) s = MatMul(e, t)"
    body += " f = Cast<to=9>(attention_mask) u = Unsqueeze(f, one) v = Unsqueeze(f, two) k = And(u, v)"
    body += " [here] m = Where(k, s, fill) p = Softmax(m) y = MatMul(p, e)"
    stored = {name: CONSTANTS[name] for name in ("table", "one", "two")}
    report = run(save(f"g {TOKENS} {{ {body} }}", fill=np.float32(fill), **stored), check_all=True)
    assert [finding["node"] for finding in errors(report)] == nodes


@pytest.mark.parametrize("taken", [0, 1])
def test_nan_in_either_branch(taken):
    bodies = ["a = Tanh(x)", "z = Sub(x, x) a = Div(z, z)"][:: 1 if taken else -1]
    one, other = (f"b () => (float[4] a) {{ {body} }}" for body in bodies)
    text = (
        f"(float[4] x, bool c) => (float[4] y) {{ y = If(c) <then_branch = {one}, else_branch = {other}> }}"
    )
    assert [finding["check"] for finding in errors(run(model(text), check_all=True))] == ["range"]


@pytest.mark.parametrize(("changed", "exit_code"), [("y", 1), ("z", 0)])
def test_float16_loosens_only_the_outputs_that_it_leads_to(changed, exit_code):
    body = "y = Neg(x) h = Cast<to=10>(x) n = Neg(h) z = Cast<to=1>(n)"
    path, x = model(f"(float[1,8] x) => (float[1,8] y, float[1,8] z) {{ {body} }}"), f32([range(1, 9)])
    expected = {"y": -x, "z": -x} | {changed: -x * np.float32(1.002)}
    assert run(path, input={"x": x}, expect=expected)["exit_code"] == exit_code


def test_nan_that_only_a_long_input_gives():
    body = "c = CumSum(x, axis) d = Add(c, c) e = Exp(d) s = ReduceSum(e, one) y = Div(e, s)"
    path = save(f"g (float[1,seq] x) => (float[1,seq] y) {{ {body} }}", axis=np.int64(1), one=np.array([1]))
    assert failure(path, check_dims=True)["message"] == "y holds NaN when seq is 128"


@pytest.mark.parametrize(
    ("body", "exit_code"),
    [("a = Add(x, big) y = Sub(a, big)", 1), ("a = Mul(x, small) b = Mul(a, small) y = Abs(b)", 0)],
)
def test_zeros_in_float16_fail_unless_the_output_is_that_small(body, exit_code):
    text = f"g (float16[1,8] x) => (float[1,8] z) {{ {body} z = Cast<to=1>(y) }}"
    stored = {"big": np.float16(3e4)} if "big" in body else {"small": CONSTANTS["small"]}
    assert run(save(text, **stored), check_all=True, input_range="0,1")["exit_code"] == exit_code


def test_a_model_that_runs_at_no_size_fails_in_the_table():
    text = "(float[batch,4] x) => (float[batch,4] y) { a = Concat<axis=0>(x, x) b = Concat<axis=0>(a, a) y = Add(a, b) }"
    report = run(model(text), check_all=True)
    assert report["exit_code"] == 1
    assert [check["name"] for check in report["checks"] if check["verdict"] == "failed"] == ["check_dims"]
