import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lar.tensors import Discrepancy, Tolerance

from support import f32

NAN, INF = math.nan, math.inf


def measure(expected, actual, **tolerance):
    return Discrepancy(Tolerance(**tolerance)).add(expected, actual)


@given(st.integers(0, 2**32), st.sampled_from([1, 7, 40_000]), st.sampled_from([1e-6, 1e-4, 1e-1]))
def test_figures_follow_their_formulas(seed, size, noise):
    rng = np.random.default_rng(seed)
    e = rng.normal(size=size) * 10 ** rng.uniform(-2, 3, size)
    g = e * (1 + rng.normal(size=size) * noise)
    errors = abs(e - g) / np.maximum(1, np.minimum(abs(e), abs(g)))
    found = measure(e, g, maxerr=1e-4)
    assert (found.max_rel, found.max_abs, found.over) == (
        errors.max(),
        abs(e - g).max(),
        (errors > 1e-4).sum(),
    )
    assert found.cosine == pytest.approx(e @ g / np.linalg.norm(e) / np.linalg.norm(g))
    assert found.snr_db == pytest.approx(10 * np.log10((e @ e) / ((e - g) @ (e - g))))
    assert found.passed or found.worst.place == (errors.argmax(),)
    assert measure(e, g, rtol=1e-4, atol=1e-5).over == (~np.isclose(g, e, rtol=1e-4, atol=1e-5)).sum()


@pytest.mark.parametrize(
    ("expected", "actual", "passes"),
    [
        (NAN, NAN, True),
        (INF, INF, True),
        (1, NAN, False),
        (NAN, 1, False),
        (INF, -INF, False),
        (1e30, INF, False),
    ],
)
@pytest.mark.parametrize("tolerance", [{}, {"maxerr": INF}, {"rtol": 1, "atol": 1}])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_what_is_not_finite_must_match(expected, actual, passes, tolerance, dtype):
    assert measure(np.array([0, expected], dtype), np.array([0, actual], dtype), **tolerance).passed == passes


@pytest.mark.parametrize("tolerance", [{"maxerr": INF}, {"atol": INF}, {"rtol": INF}])
def test_no_tolerance_admits_an_infinite_error(tolerance):
    assert not measure(np.array([1e308]), np.array([-1e308]), **tolerance).passed
    found = measure(np.zeros(50_000), np.full(50_000, INF), **tolerance)
    assert (found.over, found.worst.place) == (50_000, (0,))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_only_atol_loosens_wide_integers(dtype):
    labels = np.array([207, np.iinfo(dtype).max - 9], dtype)
    for tolerance in [{"maxerr": INF}, {"rtol": 0.5}, {"rtol": 0.5, "atol": 2}]:
        assert measure(labels, labels + 3, **tolerance).over == 2
        assert measure(labels + 3, labels, **tolerance).max_abs == 3
    assert measure(labels, labels + 3, atol=3).passed
    assert not measure(f32([207]), labels[:1] + 1, maxerr=0.01).passed
    assert "only --atol" in measure(labels, labels + 1, maxerr=0.01).rows("against")[1][1]


def test_narrow_integers_are_exact_unless_a_tolerance_is_given():
    levels = np.array([200], np.uint8)
    assert not measure(levels, levels + 1).passed
    assert measure(levels, levels + 1, maxerr=0.01).passed


def test_integers_lose_no_digits():
    big = np.array([2**62])
    assert not measure(big, big + 1).passed
    assert measure(big, big + 1, atol=0).over == measure(big, big + 1).max_abs == 1
    assert not measure(np.array([0], np.uint8), np.array([255], np.uint8), atol=1).passed


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (f32([1, 1]), f32([1])),
        (f32([[1]]), f32([1])),
        (np.array(["a"], object), np.array(["b"], object)),
        (np.array(["1"], object), f32([1])),
        ([f32([1])], [f32([1]), f32([1])]),
        ([{"a": 1.0}], [{"a": 2.0}]),
        ({"a": 1.0}, {"b": 1.0}),
        (None, f32([1])),
    ],
)
def test_other_kinds_of_difference(expected, actual):
    assert not measure(expected, actual).passed
    assert measure(expected, actual).snr_db < 10
    assert measure(expected, actual).rows("expected")[0][1]
    assert measure(expected, expected).passed


def test_an_imaginary_part_counts():
    assert not measure(np.array([1 + 5j]), np.array([1.0])).passed
    assert measure(np.array(1 + 5j), np.array(1 + 6j)).max_abs == 1
    assert measure(np.array([1 + 5j]), np.array([1 + 5.00001j], np.complex64)).passed
