import numpy as np
import pytest

from support import f32, failure, run, save, warnings

NOISY = """g (float[4] x) => (y) {
    steady = Exp(x) [dice] noise = RandomNormalLike(x) noisy = Add(steady, noise) y = Neg(steady) }"""


def test_the_first_difference_with_its_values_and_cause(cli):
    finding = failure(NOISY, check_var_value=2)
    assert (finding["tensor"], finding["random_operator"], finding["index"]) == ("noise", "dice", [0])
    assert finding["values"][0] != finding["values"][1]
    assert "this is a random operator" in cli("model.onnx", "--check_var_value", 1).out


@pytest.mark.parametrize(("start", "tensor"), [(1, "noise"), (2, "noisy"), (3, "noise")])
def test_the_start_wraps_round(start, tensor):
    finding = failure(NOISY, check_var_value=f"2:{start}")
    assert (finding["tensor"], finding["random_operator"]) == (tensor, "dice")


@pytest.mark.parametrize("value", ["0", "3:", "x", "3:-1", "2:4"])
def test_refusals(cli, value):
    cli(save(NOISY), f"--check_var_value={value}").refused("--check_var_value")


@pytest.mark.parametrize("budget", [256, 1e-6])
def test_nan_and_awkward_types_repeat(budget):
    model = """g (float[3] x) => (float[3] y, text) {
        nan = Log(x) brain = Cast<to=16>(nan) half = Cast<to=10>(nan) text = Cast<to=8>(nan)
        items = SequenceConstruct(nan, x) y = Cast<to=1>(brain) }"""
    report = run(model, input={"x": f32([-1, 0, 1])}, check_var_value=2, tensor_budget=budget)
    assert report["findings"] == []
    assert report["check_var_value"]["checked"] == 6


def test_the_sign_of_zero_counts():
    model = """g (float[64] x) => (y) { noise = RandomNormalLike(x) zero = Constant<value=float{0}>()
        y = Mul(noise, zero) }"""
    finding = failure(model, check_var_value="1:1")
    assert finding["tensor"] == "y"
    assert sorted(np.signbit(finding["values"])) == [False, True]


def test_a_shape_that_changes():
    model = "g (float[4000] x) => (y) { coins = Bernoulli(x) y = NonZero(coins) }"
    assert "the shape was" in " ".join(failure(model, check_var_value="5:1")["details"])


def test_a_difference_in_a_later_trip_of_a_loop():
    model = """g (float[2] x) => (y) <int64 n = {4}, int64 two = {2}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] s) => (bool c, float[2] t) {
            is_due = Equal(i, two)
            t = If(is_due) <then_branch = yes () => (float[2] a) { [dice] a = RandomUniformLike(s) },
                            else_branch = no () => (float[2] e) { e = Neg(s) }> }> }"""
    finding = failure(model, check_var_value=1)
    assert (finding["node"], finding["trips"]) == ("dice", [2])


def test_every_input_set_is_checked():
    model = """g (bool flag) => (y) { y = If(flag) <
        then_branch = yes () => (float[2] a) { a = RandomUniform<shape=[2]>() },
        else_branch = no () => (float[2] b) { b = Constant<value=float[2]{1, 2}>() }> }"""
    np.savez("calm.npz", flag=False)
    np.savez("wild.npz", flag=True)
    assert run(model, input="calm.npz", check_var_value=1)["check_var_value"]["not_run"] == ["a"]
    assert failure(model, input=["calm.npz", "wild.npz"], check_var_value=1)["iteration"] == 1


def test_what_it_cannot_reach_is_named():
    model = """g (seq(float[2]) xs) => (seq(float[2]) ys) {
        ys = SequenceMap(xs) <body = b (float[2] a) => (float[2] inner) { inner = Exp(a) }> }"""
    report = run(model, check_var_value=1)
    assert report["check_var_value"]["skipped"] == ["inner"]
    assert "inner" in warnings(report)[0]["message"]
