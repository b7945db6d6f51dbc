"""Whether a tensor has a module's value, though two runtimes sum in different orders."""

from typing import NamedTuple

from lar.comparison.masks import without_mask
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
        return Agreement(rest, rest.is_slight)
    return Agreement(whole, whole.is_slight)


def are_of_one_kind(one: Array, other: Array) -> bool:
    kinds = {DTYPES[value.dtype.name].kind if value.dtype.name in DTYPES else None for value in (one, other)}
    return len(kinds) == 1 and None not in kinds
