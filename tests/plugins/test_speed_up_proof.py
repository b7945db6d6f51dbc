"""--speed_up rejects remedies that are wrong only a little, or only somewhere."""

import numpy as np
import pytest
from converting import normal
from speeding import kept, rejected, speed_up, swap

from support import parse

pytestmark = pytest.mark.usefixtures("no_built_in_remedies")

F = np.float32


def verdict(model, rewrite, **flags):
    """Return why a replacement of each Neg is rejected, or None if it is kept."""
    report = speed_up(model, [swap("Neg", rewrite)], {"Neg": 1}, **flags)
    return None if kept(report) else rejected(report)["neg"]


def times(factor):
    return lambda op, x: op.Mul(x, F(-factor))


def wrong_where(condition):
    """Return a Neg that is off by a half where a condition of the height and the width holds."""

    def rewrite(op, x):
        height, width = (op.Gather(op.Shape(x), np.int64(axis)) for axis in (2, 3))
        return op.Mul(x, op.Where(condition(op, height, width), F(-1.5), F(-1)))

    return rewrite


def test_a_small_second_output_is_held_to_its_own_size():
    body = "y = Mul(x, large)  a = Neg(x)  s = Mul(a, small)"
    model = parse(f"g (float[n,8] x) => (float[n,8] y, float[n,8] s) {{ {body} }}", large=1e4, small=1e-7)
    assert "changes the output s" in verdict(model, times(1.002))
    assert verdict(model, times(1 + 2e-7)) is None


def test_scores_beside_large_coordinates_are_held_to_their_own_size():
    body = "b = Mul(x, large)  a = Neg(x)  s = Sigmoid(a)  y = Concat<axis=1>(b, b, b, b, s)"
    model = parse(f"g (float[n,1,64] x) => (float[n,5,64] y) {{ {body} }}", large=640.0)
    assert "changes the output y" in verdict(model, times(1.02))
    assert verdict(model, times(1 + 2e-7)) is None


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize(
    "condition",
    [
        lambda op, height, width: op.Not(op.Equal(height, width)),
        lambda op, height, width: op.Equal(op.Mod(width, np.int64(2)), np.int64(1)),
        lambda op, height, width: op.Equal(width, np.int64(1)),
        lambda op, height, width: op.Greater(width, np.int64(64)),
    ],
    ids=["oblong", "odd", "one", "larger"],
)
def test_a_fault_at_other_sizes_is_found(condition, is_given):
    np.savez("x.npz", x=normal(1, 3, 64, 64))
    model = parse("g (float[n,3,height,width] x) => (float[n,3,height,width] y) { y = Neg(x) }")
    flags = {"input": "x.npz"} if is_given else {}
    assert "changes the output y" in verdict(model, wrong_where(condition), **flags)


def test_a_value_that_only_an_untaken_branch_reads_is_verified():
    branches = (
        "then_branch=t () => (float[n,8] a) { a = Sin(v) }, else_branch=e () => (float[n,8] b) { b = Sin(x) }"
    )
    body = f"v = Neg(x)  s = ReduceSum<keepdims=0>(x)  c = Greater(s, huge)  y = If<{branches}>(c)"
    model = parse(f"g (float[n,8] x) => (float[n,8] y) {{ {body} }}", huge=1e9)
    assert "the other branch" in verdict(model, times(2))
    assert verdict(model, times(1)) is None


def test_digits_that_are_lost_at_a_large_mean_are_missed():
    def in_one_pass(op, variance):
        x = variance.graph.inputs[0]
        mean = op.ReduceMean(x, axes=[1])
        return op.Sub(op.Mul(mean, mean), op.ReduceMean(op.Mul(x, x), axes=[1]))

    body = (
        "m = ReduceMean<axes=[1]>(x)  c = Sub(x, m)  q = Mul(c, c)  v = ReduceMean<axes=[1]>(q)  y = Neg(v)"
    )
    model = parse(f"g (float[n,64] x) => (float[n,1] y) {{ {body} }}", opset=17)
    assert "a large mean" in verdict(model, in_one_pass)
    assert verdict(model, times(1)) is None
