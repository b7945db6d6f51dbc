"""Guessing from a function's outline which activation it is, and with which scales and shifts.

Far out, each activation follows a straight line on either side. The two lines and one more point fix all that
is free in it. A guess is only a candidate: `agreement` decides.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from lar.remedies.speed.activations.agreement import GRID
from lar.remedies.speed.activations.terms import Term, X, term
from lar.tensors import Array


class Asymptote(NamedTuple):
    slope: float
    intercept: float


def guesses(formula: Term) -> Iterator[Term]:
    left, right = _asymptote(formula, -1), _asymptote(formula, 1)
    if left is None or right is None:
        return
    if abs(left.slope - right.slope) > 1e-9:
        yield from _bent(formula, left, right)
    elif left.slope == 0 and left.intercept != right.intercept:
        yield from _saturating(formula, left.intercept, right.intercept)


def _saturating(formula: Term, start: float, end: float) -> Iterator[Term]:
    middle, half = (start + end) / 2, (end - start) / 2
    centre, further = (_crossing(formula, level, GRID) for level in (middle, middle + half / 2))
    if centre is None or further is None or further <= centre:
        return

    def centred(scale: float) -> Term:
        return _affine(X, scale, -scale * centre)

    width, (low, high) = further - centre, sorted((start, end))
    slope, steepness = half / 2 / width, math.atanh(0.5) / width
    yield term("Clip", _affine(X, slope, middle - slope * centre), low, high)
    alpha = slope / (high - low)
    yield _affine(
        term("HardSigmoid", X, alpha=_tidy(alpha), beta=_tidy(0.5 - alpha * centre)), high - low, low
    )
    yield _affine(term("Tanh", centred(steepness)), half, middle)
    yield _affine(term("Sigmoid", centred(math.copysign(2 * steepness, half))), high - low, low)
    yield _affine(term("Softsign", centred(1 / width)), half, middle)


def _bent(formula: Term, left: Asymptote, right: Asymptote) -> Iterator[Term]:
    corner = (right.intercept - left.intercept) / (left.slope - right.slope)
    floor, centred = left.slope * corner + left.intercept, _affine(X, 1, -corner)
    if right.slope == 0:
        bounds = (-math.inf, floor) if left.slope > 0 else (floor, math.inf)
        yield term("Clip", _affine(X, *left), *bounds)
    elif left.slope != 0:
        yield _affine(term("Abs", centred), right.slope, floor)
        yield _affine(term("LeakyRelu", centred, alpha=left.slope / right.slope), right.slope, floor)
    else:
        yield _affine(term("Relu", centred), right.slope, floor)
        yield from _gated(formula, corner, floor, right.slope)
        height = float(formula(np.array([corner]))[0]) - floor
        if height * right.slope > 0:
            scale = height / math.log(2)
            yield _affine(
                _softplus(_affine(X, right.slope / scale, -right.slope / scale * corner)), scale, floor
            )
        yield term("Elu", X, alpha=-floor)
        yield term("Selu", X, alpha=-floor / right.slope, gamma=right.slope)


def _gated(formula: Term, corner: float, floor: float, slope: float) -> Iterator[Term]:
    """Yield the guesses in which a smooth step from 0 to 1 multiplies the input."""
    reach = _crossing(lambda t: (formula(corner + t) - floor) / (slope * t), _OPEN, _DISTANCES)
    if reach is None:
        return
    for activation in (_hard_swish, _gelu, _tanh_gelu, _mish):
        scale = _tidy(_reach_of(activation) / reach)
        yield _affine(activation(_affine(X, scale, -scale * corner)), slope / scale, floor)
    centred = _affine(X, 1, -corner)
    yield _affine(
        centred * term("Sigmoid", _affine(centred, math.log(_OPEN / (1 - _OPEN)) / reach)), slope, floor
    )
    yield _affine(centred * term("HardSigmoid", centred, alpha=(_OPEN - 0.5) / reach, beta=0.5), slope, floor)


_OPEN = 0.8
"""A gate's steepness is measured by how far from the corner it lets this much through."""
_DISTANCES = np.geomspace(1e-4, 1e4, 40)


@cache
def _reach_of(activation: Callable[[Term], Term]) -> float:
    reach = _crossing(lambda t: activation(X)(t) / t, _OPEN, _DISTANCES)
    assert reach is not None
    return reach


def _hard_swish(x: Term) -> Term:
    return term("HardSwish", x)


def _gelu(x: Term) -> Term:
    return term("Gelu", x)


def _tanh_gelu(x: Term) -> Term:
    return term("Gelu", x, approximate="tanh")


def _mish(x: Term) -> Term:
    """Return Mish without a Softplus: with e = exp(x), its gate is e(e + 2) / (e(e + 2) + 2)."""
    power = term("Exp", term("Clip", x, -math.inf, 20.0))
    product = power * (power + 2.0)
    return x * (product / (product + 2.0))


def _softplus(x: Term) -> Term:
    """Return Softplus in vectorised operators. What rounding takes from 1 + e is added after the Log."""
    power = term("Exp", term("Neg", term("Abs", x)))
    total = power + 1.0
    return term("Relu", x) + (term("Log", total) + (power - (total - 1.0)))


def _affine(x: Term, scale: float, shift: float = 0) -> Term:
    scale, shift = _tidy(scale), _tidy(shift)
    scaled = x if scale == 1 else x * scale
    return scaled if abs(shift) < 1e-6 else scaled + shift


def _tidy(number: float) -> float:
    """Return a measured number as a float32, and without the error that keeps it from 1."""
    with np.errstate(over="ignore"):
        return 1.0 if abs(number - 1) < 3e-6 else float(np.float32(number))


def _asymptote(formula: Term, side: int) -> Asymptote | None:
    for distance in (2.0**26, 2.0**6):  # A formula with an Exp may overflow at the first.
        near, far = formula(side * distance * np.array([1.0, 2.0])).tolist()
        if math.isfinite(near) and math.isfinite(far):
            slope, intercept = (far - near) / (side * distance), 2 * near - far
            return Asymptote(
                slope if abs(slope) > 1e-12 else 0.0, intercept if abs(intercept) > 1e-20 else 0.0
            )
    return None


def _crossing(function: Callable[[Array], Array], level: float, points: Array) -> float | None:
    """Return where a function first passes a level between these points."""
    for _ in range(6):
        with np.errstate(all="ignore"):
            gaps = np.where(np.abs(points) < 1e9, function(points) - level, np.nan)
            (found,) = np.nonzero(gaps[:-1] * gaps[1:] <= 0)
        if not len(found):
            return None
        points = np.linspace(points[found[0]], points[found[0] + 1], 65)
    return float(points[32])
