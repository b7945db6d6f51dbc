"""How much of a difference rounding explains, going by the values alone.

The error of a sum grows with its terms, so an element near zero is no more exact than its neighbours. But a
tensor may hold boxes beside scores, or one huge item. So an element's scale is that of the least of the
slices that it lies in: its row, its column, its channel or its item.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lar.tensors.types import Array

MASK_LEVEL = -9e3
"""The shallowest mask in use is BERT's -10000. A score is added to it, and bfloat16 rounds it to -9984."""
_FILLER = 1e30
_SAMPLES, _LEAST_SAMPLES = 32, 4
_FEW_COLUMNS = 16
"""An axis of up to this size may list unlike things, such as a box and its score."""
_APART = 1e-4
_LOGIT_ERROR = 1e-3
_UNDERFLOW = 3e-6
"""Float16 has no digits left for a channel as small as this."""
_GRAIN, _GRAINS = 2.0**-25, 16
"""What is left of a float32 sum with 0.5 or 1, as in a sigmoid, is a multiple of this, and some are noise."""
_ALL_GRAINS = 100 * _GRAINS * _GRAIN
"""That noise would be over 1% of each value of a tensor that stays below this."""


class Precision(NamedTuple):
    """What a type of float does to values. All figures are relative, and a coarser one compares greater."""

    limit: float
    """The greatest error of an element, against its scale."""
    noise: float
    """The norm of the error that a few operators leave, where nothing cancels."""


FLOAT32, FLOAT16, BFLOAT16 = Precision(1e-4, 4e-6), Precision(8e-3, 1.5e-3), Precision(6e-2, 1.2e-2)


def coarsest(type_names: Iterable[str]) -> Precision:
    """Return the precision of a computation in these types. Narrower floats are quantisation instead."""
    names = set(type_names)
    return BFLOAT16 if "bfloat16" in names else FLOAT16 if "float16" in names else FLOAT32


class Scales:
    """The usual size of the values around each element of some tensors of one shape."""

    def __init__(self, shape: tuple[int, ...], *flat: Array) -> None:
        self._shape, self._size, self._flat = shape, math.prod(shape), flat

    def at(self, places: Array) -> Array:
        """Return the scales at these indices into the flattened tensor."""
        found = np.full(len(places), math.inf)
        for stride, scales in self._by_axis:
            np.minimum(found, scales[places // stride % len(scales)], out=found)
        return found

    @cached_property
    def _by_axis(self) -> list[tuple[int, Array]]:
        """The stride of each axis that tells something, with the scale of each of its slices."""
        found, is_known = [], False
        for axis, length in enumerate(self._shape):
            stride = math.prod(self._shape[axis + 1 :])
            # Among many short slices, some are small by chance.
            if length > 1 and self._size // length >= max(_LEAST_SAMPLES, math.log2(length)):
                medians, counts = _medians(self._sample(length, stride, _SAMPLES))
                found.append((stride, np.where(counts < _LEAST_SAMPLES, np.maximum(medians, 1), medians)))
                is_known |= bool(counts.min() >= _LEAST_SAMPLES)
            elif 1 < length <= _FEW_COLUMNS:
                greatest = self._sample(length, stride, _SAMPLES).max(1)
                # Chance seldom puts a value that far below the rest, but a unit of its own does.
                is_apart = greatest < _APART * self.overall
                is_apart &= np.all(
                    [
                        Scales(self._shape, flat)._sample(length, stride, _SAMPLES).any(1)
                        for flat in self._flat
                    ],
                    0,
                )
                found.append((stride, np.where(is_apart, greatest, np.maximum(greatest, 1))))
        return found if is_known else [*found, (1, np.array([self.overall]))]

    @cached_property
    def overall(self) -> float:
        return float(_medians(self._sample(1, 1, _SAMPLES**2))[0][0])

    def _sample(self, length: int, stride: int, count: int) -> Array:
        """Return a row of magnitudes for each slice along an axis, with 0 for those that say nothing."""
        others = self._size // length
        chosen = np.arange(min(count, others))
        if others > count:  # Steps of the golden ratio fall in with no pattern of the tensor.
            chosen = (chosen * 0.6180339887498949 % 1 * others).astype(np.int64)
        places = (chosen // stride * length + np.arange(length)[:, None]) * stride + chosen % stride
        values = np.stack([flat[places].astype(np.float64) for flat in self._flat])
        return np.asarray(np.where((values > MASK_LEVEL) & (values < _FILLER), abs(values), 0).max(0))


class Allowance:
    """How far rounding may move each element of a pair of flattened tensors."""

    def __init__(self, shape: tuple[int, ...], expected: Array, actual: Array, least_limit: float) -> None:
        self._sides, self._scales = (expected, actual), Scales(shape, expected, actual)
        self.limit = max(least_limit, coarsest(side.dtype.name for side in self._sides).limit)

    def excess(self, start: int, distance: Array, size: Array) -> Array | None:
        """Return by what factor, less 1, each distance is too great, or None if none is.

        The elements are those from `start` on, and `size` has the lesser of each one's two magnitudes.
        """
        if not (suspects := np.flatnonzero(distance > self.limit * size)).size:
            return None
        gap, own = distance[suspects], size[suspects]
        scales = self._scales.at(start + suspects)
        # The worst of many elements is several times the usual one, in its error as in its size.
        peaks = np.clip(1, 2 * scales if self._is_signed else scales, 8 * scales)
        allowed = np.maximum(self.limit * np.maximum(own, scales), FLOAT32.limit * peaks)
        if (gap <= allowed).all():
            return None
        if self._are_probabilities:  # They amplify the rounding of the logits that they were made of.
            logit_error = max(self.limit, _LOGIT_ERROR) * (1 - np.log(np.maximum(own, 1e-300)) / 4)
            allowed = np.maximum(allowed, own * (1 - own) * logit_error)
        if self.limit >= FLOAT16.limit:
            allowed = np.maximum(allowed, min(_UNDERFLOW, self.limit * self._scales.overall))
        for side, has_grains in zip(self._sides, self._have_grains, strict=True) if self._may_cancel else ():
            values = side[start + suspects]
            is_grain = _is_grain(values) | ((values == 0) & has_grains)
            allowed[is_grain] = np.maximum(allowed[is_grain], _GRAIN * _GRAINS)
        excess = np.zeros(len(distance))
        excess[suspects] = np.minimum(gap / allowed, 1e300) - 1
        return excess

    @cached_property
    def _is_signed(self) -> bool:
        return bool(self._sides[0].min() < 0 < self._sides[0].max())

    @cached_property
    def _are_probabilities(self) -> bool:
        return all(side.min() >= 0 and side.max() <= 1 for side in self._sides)

    @cached_property
    def _may_cancel(self) -> bool:
        """Whether a few grains may be noise, and not all that an underflow in float16 has left."""
        is_fine = self.limit < FLOAT16.limit
        return (
            is_fine or self._are_probabilities or any((abs(side) > _ALL_GRAINS).any() for side in self._sides)
        )

    @cached_property
    def _have_grains(self) -> list[bool]:
        """For each side, whether cancellation has left some of its values, and so perhaps its zeros too."""
        return [bool(_is_grain(side[:: len(side) // 2**14 | 1]).any()) for side in self._sides]


def _is_grain(values: Array) -> Array:
    """Return which values have so few digits that they are the small difference of two near 1."""
    grains = abs(values.astype(np.float64)) / _GRAIN
    return np.asarray((grains > 0) & (grains < 2**18) & (grains % 1 == 0))


def _medians(rows: Array) -> tuple[Array, Array]:
    """Return the lower median of each row's values that are not 0, and their number."""
    counts = np.count_nonzero(rows, axis=1)
    return np.sort(rows, axis=1)[np.arange(len(rows)), -1 - counts // 2], counts
