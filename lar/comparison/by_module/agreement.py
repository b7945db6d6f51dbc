"""Whether a tensor has a module's value, though two runtimes sum in different orders."""

from typing import NamedTuple

import numpy as np

from lar.comparison.masks import HUGE, without_mask
from lar.judging.masks import shared_masks
from lar.tensors import DTYPES, Array, Discrepancy, Tolerance


class Agreement(NamedTuple):
    discrepancy: Discrepancy
    holds: bool

    @property
    def noise(self) -> float:
        return self.discrepancy.noise_ratio


def measure(expected: Array, actual: Array, tolerance: Tolerance) -> Agreement:
    """Return how well two values agree. A mask's depth does not count, as later tensors show its effect."""
    whole = Discrepancy(tolerance).add(expected, actual)
    if rest := without_mask(expected, actual, whole):
        return Agreement(rest, rest.passed)
    return Agreement(whole, whole.passed or is_rounding(expected, actual, whole))


def is_rounding(expected: Array, actual: Array, whole: Discrepancy) -> bool:
    """Return whether the default tolerance holds once each row is scaled to a size of 1.

    The error of a sum grows with its terms, so a small element among large ones is no more exact than they.
    """
    if whole.tolerance != Tolerance() or whole.mismatch or expected.dtype.kind != "f" or not expected.ndim:
        return False
    if not whole.noise_ratio < whole.tolerance.relative_limit:
        return False
    # A mask has no part in the size, or it would excuse any error in its row.
    is_plain = (np.abs(expected) < HUGE) & ~shared_masks(expected, actual)
    plain = np.where(is_plain, expected, 0).astype(np.float64)
    size = np.maximum(np.sqrt(np.mean(plain**2, axis=-1, keepdims=True)), 1)
    return Discrepancy(whole.tolerance).add(expected / size, actual / size).passed


def are_of_one_kind(one: Array, other: Array) -> bool:
    kinds = {DTYPES[value.dtype.name].kind if value.dtype.name in DTYPES else None for value in (one, other)}
    return len(kinds) == 1 and None not in kinds
