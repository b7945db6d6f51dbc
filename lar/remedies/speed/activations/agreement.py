"""Deciding whether two formulas compute the same function, up to rounding."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from lar.remedies.speed.activations.terms import Term, X
from lar.tensors import Array

TOLERANCE = 4e-6
"""Exporters write constants such as 1/6 and the root of 2 with as few as six digits."""
_MAX_POINTS = 40_000
_SWITCHES = frozenset({"Clip", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min"})


def _float32_grid(points: Array) -> Array:
    """Return the points sorted, and moved to numbers that a model can be given."""
    largest = np.finfo(np.float32).max
    return np.unique(np.clip(points, -largest, largest).astype(np.float32)).astype(np.float64)


_MAGNITUDES = np.concatenate([np.geomspace(1e-30, 3e38, 400), np.linspace(0, 12, 200)])
GRID = _float32_grid(np.concatenate([-_MAGNITUDES, _MAGNITUDES]))


def resembles(written: Term, candidate: Term) -> bool:
    """Return whether they agree at a few points, which is quick and rules out most candidates."""
    return _agree_at(GRID[::13], written, candidate)


def agrees(written: Term, candidate: Term) -> bool:
    """Return whether they agree over all of float32, and closely around each place where a step turns."""
    points = _telling_points(written)
    if points is None or not _agree_at(points, written, candidate):
        return False
    # A formula may rely on rounding, as one does that adds a huge number and subtracts it again.
    ordinary = points[np.abs(points) < 16]
    exact, rounded = written(ordinary), written(ordinary.astype(np.float32))
    return bool(np.allclose(rounded, exact, 1e-4, 1e-5 * np.abs(exact).max()))


def _agree_at(points: Array, written: Term, candidate: Term) -> bool:
    values, got = written.trace(points), candidate(points)
    expected = values[written]
    with np.errstate(all="ignore"):
        slack = TOLERANCE * np.abs(expected) + _slack_near_zero(points, candidate, got) + 1e-37
        for step in written.steps:
            if step.op_type in ("Add", "Sub") and len(step.variables) == 2:  # Large terms may cancel.
                slack += 1e-15 * np.fmin(np.abs(values[step.variables[0]]), 1e3 * np.abs(points))
        is_close = np.isfinite(expected) & (np.abs(got - expected) <= slack)
    # An overflow on the way, as in exp(x) / (1 + exp(x)), is no part of what a formula means.
    has_overflowed = np.isinf(list(values.values())).any(axis=0) & ~np.isfinite(expected)
    return bool((is_close | (has_overflowed & (np.abs(points) > 16))).all())


def _slack_near_zero(points: Array, candidate: Term, got: Array) -> Array:
    """Return the absolute error that rounded constants explain.

    There is none far out, where a tiny floor may guard a Log, nor in a function without a scale.
    """
    if np.array_equal(candidate(points / 2), got / 2):
        return np.zeros_like(points)
    height = min(1.0, np.abs(got[np.abs(points) < 4]).max())
    return np.where(np.abs(points) < 1e3, TOLERANCE * height, 0)


def _telling_points(formula: Term) -> Array | None:
    """Return the grid, refined down to neighbouring floats wherever a step crosses a threshold or turns.

    A narrow band starts at such a place, and shows more of them as the grid closes in. None means too many.
    """
    constants = [each for step in formula.steps for each in step.operands if isinstance(each, float)]
    points = _float32_grid(np.concatenate([GRID, constants, np.negative(constants)]))
    points = points[~np.isnan(points)]
    while len(points) < _MAX_POINTS:
        is_eventful = np.zeros(len(points) - 1, bool)
        with np.errstate(all="ignore"):
            for signal in _signals(formula, points):
                is_eventful |= _events(signal)
        is_eventful &= np.diff(points) > 1e-30
        between = np.linspace(points[:-1][is_eventful], points[1:][is_eventful], 17)
        refined = _float32_grid(np.concatenate([points, between.ravel()]))
        if len(refined) == len(points):
            return points
        points = refined
    return None


def _signals(formula: Term, points: Array) -> Iterator[Array]:
    """Yield what each step reads, and the differences by whose sign a step chooses."""
    values = formula.trace(points)
    yield from (values[step] for step in (X, *formula.steps[:-1]))
    for step in formula.steps:
        operands = [
            values[each] if isinstance(each, Term) else np.full_like(points, each) for each in step.operands
        ]
        if step.op_type in _SWITCHES:
            yield from (first - second for first, second in combinations(operands, 2))
        elif step.op_type in ("HardSigmoid", "HardSwish"):
            yield values[step] - 1


def _events(signal: Array) -> Array:
    """Return for each interval of the grid whether the signal changes its sign in it, or turns beside it."""
    signs, rises = np.nan_to_num(np.sign(signal), nan=2), np.diff(signal)
    # Rounding makes a flat signal flicker, which is neither.
    rises[np.abs(rises) < 1e-9 * (np.abs(signal[1:]) + 1e-3)] = 0
    events: Array = (signs[:-1] != signs[1:]) & (rises != 0)
    turns = rises[:-1] * rises[1:] < 0
    events[:-1] |= turns
    events[1:] |= turns
    return events
