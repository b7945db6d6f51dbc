"""Masks of different sizes are excused only if they have no effect."""

import numpy as np
import pytest

from lar.comparison.masks import without_mask
from lar.tensors import Discrepancy, Tolerance

from support import errors, f32, failure, parse, run, save

LOWEST = np.finfo(np.float32).min
ATTENTION = """[hide] mask = Where(keep, zero, lowest) [add] masked = Add(scores, mask)
    [soft] weights = Softmax(masked) [last] y = {last}(weights)"""
PORTS = "g (float[2,3] scores, bool[2,3] keep) => (float[2,3] y)"
SOME = {"scores": f32([[1, 2, 3], [4, 5, 6]]), "keep": np.array([[1, 1, 0], [1, 0, 1]], bool)}
WHOLE_ROW = SOME | {"keep": np.array([[1, 1, 0], [0, 0, 0]], bool)}


def attention(lowest, last="Sin", zero=0, in_branch=False):
    body = ATTENTION.format(last=last)
    if in_branch:
        body = f"""total = ReduceSum<keepdims=0>(scores) c = Cast<to=9>(total) y = If(c) <
            then_branch = a () => (float[2,3] z) {{ {body.replace(" y = ", " z = ")} }},
            else_branch = b () => (float[2,3] same) {{ same = Neg(scores) }}>"""
    return parse(f"{PORTS} {{ {body} }}", lowest=np.float32(lowest), zero=f32(zero))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(LOWEST, -65504), (-65504, LOWEST), (-1e9, -np.inf), (-1e4, -1e9), (LOWEST, -3.389e38)],
)
def test_a_mask_without_effect_is_no_difference(ours, theirs):
    report = run(attention(ours), input=SOME, compare=save(attention(theirs), "other.onnx"))
    assert (report["findings"], report["compare"]["harmless_masks"]) == ([], ["mask", "masked"])
    assert {tensor["max_abs_error"] for tensor in report["compare"]["tensors"]} == {0}


@pytest.mark.parametrize("in_branch", [False, True])
def test_a_harmless_mask_is_not_blamed_for_a_later_fault(in_branch):
    other = save(attention(-65504, in_branch=in_branch), "other.onnx")
    report = run(attention(LOWEST, "Tanh", in_branch=in_branch), input=SOME, compare=other)
    assert errors(report)[0]["node"] == "last"
    assert max(report["compare"]["tensors"], key=lambda tensor: tensor["growth"])["node"] == "last"


@pytest.mark.parametrize("in_branch", [False, True])
def test_a_mask_with_an_effect_fails_where_it_is_made(in_branch):
    """-3.4e38 swallows the scores of a row that is masked whole, and -65504 does not."""
    other = save(attention(-65504, in_branch=in_branch), "other.onnx")
    finding = failure(attention(LOWEST, in_branch=in_branch), input=WHOLE_ROW, compare=other)
    assert (finding["node"], finding["expected"]) == ("hide", -65504)


def test_the_other_elements_of_a_masked_tensor_still_count():
    other = save(attention(-65504), "other.onnx")
    finding = failure(attention(LOWEST, zero=[[0, 0, 0], [0.5, 0, 0]]), input=SOME, compare=other)
    assert (finding["node"], finding["index"], finding["max_abs_error"]) == ("hide", [1, 0], 0.5)


def test_a_mask_in_an_output_is_an_effect():
    text = f"{PORTS} {{ [hide] masked = Where(keep, scores, lowest) y = Neg(masked) }}"
    other = save(text, "other.onnx", lowest=np.float32(-65504))
    assert failure(parse(text, lowest=LOWEST), input=SOME, compare=other)["node"] == "hide"


def test_only_the_mask_with_an_effect_is_blamed():
    text = f"""{PORTS} {{ [harmless] a = Where(keep, scores, lowest) b = Softmax(a)
        [harmful] c = Where(keep, b, lowest) y = Sin(c) }}"""
    other = save(text, "other.onnx", lowest=np.float32(-65504))
    assert failure(parse(text, lowest=LOWEST), input=SOME, compare=other)["node"] == "harmful"


def test_an_overflow_that_the_cpu_hides_is_no_mask():
    """The CPU goes on in float32, so the outputs agree. In true float16 they would not."""
    model = "g ({0}[2] x, {0}[2] z) => ({0}[2] y) {{ [product] a = Mul(x, z) y = Div(a, z) }}"
    inputs = {"x": np.array([-300, 1], np.float16), "z": np.array([300, 1], np.float16)}
    flags = {"input": inputs, "compare": save(model.format("float"), "wide.onnx"), "maxerr": 0.01}
    assert failure(model.format("float16"), **flags)["node"] == "product"


@pytest.mark.parametrize("lowest", [-1e4, -65504, LOWEST])
def test_a_mask_does_not_make_an_error_in_its_row_pass_for_rounding(lowest):
    expected, actual = f32([[1, 2, lowest]]), f32([[1, 2.1, lowest]])
    assert not Discrepancy(Tolerance()).add(expected, actual).passed


def test_the_peaks_of_a_loud_signal_are_no_masks():
    def rest(*sides):
        return without_mask(*map(f32, sides), Discrepancy(Tolerance()).add(*map(f32, sides)))

    assert rest([8000, -7000, -12000], [8000, -7000, -30000]) is None
    assert rest([8, -7, -12000], [8, -7, -30000]).passed
