"""Whether a difference is no more than a value moves by itself when it is rounded otherwise."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from lar.experiment.searches import operands, reachable
from lar.graph import Tensor
from lar.graph.strict import COPYING_OPS
from lar.judging.masks import is_float
from lar.tensors import Array, Discrepancy, Tolerance

CHOOSING_OPS = ("TopK", "ArgMax", "ArgMin", "NonMaxSuppression", "Hardmax")
"""What these choose jumps from one value to another, and takes none in between."""
EXACT_OPS = COPYING_OPS.union(
    CHOOSING_OPS,
    ("Abs", "And", "Cast", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    ("Neg", "Not", "Or", "Round", "Shape", "Sign"),
)
"""On equal inputs, these leave rounding nothing to decide."""
_OVERALL, _EACH = 2, 8
"""A difference may be so many times the movement: as a whole, and in one element."""
_FEW = 16
"""So few elements may each be of another kind, and say nothing of each other."""
_MOST_FLIPPED = 0.02
"""The share of a quantiser's results that may lie so near the middle of two steps."""


def is_one_step_off(own: Array, other: Array, op_types: Collection[str]) -> bool:
    """Return whether two quantised results of these operators differ by a single step, as rounding may do.

    A weighted sum rarely lies midway between two steps. A mean often does, and a softmax goes by a table.
    """
    has_weights = any(word in op_type for op_type in op_types for word in ("Conv", "MatMul", "Gemm"))
    gap, levels = _distance(own, other), np.unique(own.astype(np.float64))
    if has_weights and np.count_nonzero(gap) > max(1, _MOST_FLIPPED * gap.size):
        return False
    if own.dtype.kind in "iu":
        return bool(gap.max() <= 1)
    return len(levels) > 2 and bool(gap.max() <= 1.01 * np.diff(levels).min())


def is_chosen(tensor: Tensor) -> bool:
    """Return whether a TopK, an ArgMax or the like has had a part in a tensor."""
    makers = (each.producer for each in reachable([tensor], lambda each: operands(each.producer)))
    return any(node and node.op_type in CHOOSING_OPS for node in makers)


def is_within_movement(
    own: Array, other: Array, trials: Sequence[Array], tolerance: Tolerance, *, jumps: bool
) -> bool:
    """Return whether `other` is about as near to `own` as are `trials`, which were only rounded otherwise.

    With `jumps`, and for all but floats, each element must be as one of the trials has it.
    """
    trials = [trial for trial in trials if trial.shape == own.shape]
    if not trials or own.shape != other.shape or own.dtype.kind in "Oc":
        return False
    with np.errstate(all="ignore"):
        gap, moves = _distance(own, other), [_distance(own, trial) for trial in trials]
        if jumps or not is_float(own):
            for trial in trials:
                is_nearer = (distance := _distance(trial, other)) < gap
                own, gap = np.where(is_nearer, trial, own), np.minimum(distance, gap)
            return Discrepancy(tolerance).add(own, other).passed
        if _norm(gap) > _OVERALL * max(map(_norm, moves)):
            return False
        most = np.maximum.reduce(moves)
        # A few trials leave some elements in place by chance.
        usual = np.full(most.shape, np.inf if most.size > _FEW else 0.0)
        for axis in (axis for axis, length in enumerate(most.shape) if length > 1):
            rest = tuple(other for other in range(most.ndim) if other != axis)
            np.minimum(
                usual,
                np.median(most, rest if most.size > most.shape[axis] else axis, keepdims=True),
                out=usual,
            )
        is_explained = gap <= _EACH * np.maximum(most, usual)
        return Discrepancy(tolerance).add(own, np.where(is_explained, own.astype(other.dtype), other)).passed


def _distance(one: Array, other: Array) -> Array:
    """Return each element's distance, which is infinite where only one side is NaN."""
    wide: Any = (
        np.float32 if all(is_float(side) and side.itemsize <= 4 for side in (one, other)) else np.float64
    )
    a, b = one.astype(wide), other.astype(wide)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))


def _norm(distances: Array) -> float:
    return float(np.linalg.norm(distances[np.isfinite(distances)].astype(np.float64)))
