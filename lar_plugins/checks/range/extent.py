"""The least and the greatest value of a tensor, and whether they are within a limit."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from lar import text
from lar.graph import Tensor
from lar.tensors import DTYPES, Array, Value

FLOAT16_MAX = 65504.0


class Extent(NamedTuple):
    """The least and the greatest of some values.

    Both ends are NaN if any element is. With no elements, `low` is above `high`.
    """

    low: float = math.inf
    high: float = -math.inf

    @classmethod
    def of(cls, chunks: Iterable[Array]) -> "Extent":
        extent = cls()
        for chunk in chunks:
            if chunk.size:
                wide = chunk.astype(np.float32) if chunk.itemsize < 4 else chunk  # Far quicker to reduce.
                extent = extent.union(cls(float(wide.min()), float(wide.max())))
        return extent

    @property
    def is_empty(self) -> bool:
        return self.low > self.high

    @property
    def magnitude(self) -> float:
        return 0.0 if self.is_empty else max(abs(self.low), abs(self.high))

    def within(self, limit: float) -> bool:
        return self.magnitude < limit

    def union(self, other: "Extent") -> "Extent":
        if math.isnan(self.low) or math.isnan(other.low):
            return Extent(math.nan, math.nan)
        return Extent(min(self.low, other.low), max(self.high, other.high))

    def as_json(self) -> dict[str, float | None]:
        return {"min": None, "max": None} if self.is_empty else {"min": self.low, "max": self.high}

    def __str__(self) -> str:
        if math.isnan(self.low):
            return "holds NaN"
        return "empty" if self.is_empty else f"min {text.number(self.low)}, max {text.number(self.high)}"


def describe_limit(limit: float) -> str:
    """Return words for a healthy tensor, such as `finite`."""
    if math.isinf(limit):
        return "finite"
    return f"within ±{limit:.3g}" if float(f"{limit:.3g}") == limit else f"within ±{limit:.15g}"


def arrays_in(value: Value) -> Iterator[Array]:
    """Yield the tensors of an input or an output, which may be a sequence or a map."""
    if isinstance(value, list):
        for item in value:
            yield from arrays_in(item)
    elif value is not None:
        yield np.array(list(value.values())) if isinstance(value, dict) else value


def float_arrays_in(value: Value) -> Iterator[Array]:
    for array in arrays_in(value):
        dtype = None if array.dtype.kind == "f" else DTYPES.get(array.dtype.name)
        if array.dtype.kind == "f" or (dtype and dtype.kind == "float"):
            yield array


def holds_floats(tensor: Tensor) -> bool:
    """Return whether it is a float tensor, or a sequence, a map or an optional of floats."""
    return bool(tensor.type and tensor.type.dtype and tensor.type.dtype.kind == "float")


# On CPU, chains of float16 operators run in float32, and a probe sees that wider value: 90000 where
# the tensor is inf. So readings are rounded afterwards, and limits are moved to where rounding tips.


def as_stored(tensor: Tensor, value: float) -> float:
    if not is_half(tensor):
        return value
    with np.errstate(over="ignore"):
        return float(np.float16(value))


def unrounded_limit(tensor: Tensor, limit: float) -> float:
    """Return the least magnitude that is out of range once it is stored in the tensor's type."""
    return _tipping_point(limit) if is_half(tensor) else limit


def is_half(tensor: Tensor) -> bool:
    """Return whether a tensor ends up stored as float16.

    In the optimised graph, a float32 kernel's output is float16 once the engine casts it.
    """
    casts = (node.outputs[0] for node in tensor.consumers if node.only_converts)
    return any(form.dtype and form.dtype.name == "float16" for form in (tensor, *casts))


@cache
def _tipping_point(limit: float) -> float:
    # float16's magnitudes in order, with 65536 where infinity stands. Ties round to an even index.
    halves = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64), 65536)
    index = min(int(np.searchsorted(halves, limit)), len(halves) - 1)
    middle = float(halves[index - 1] + halves[index]) / 2
    return middle if index % 2 == 0 else math.nextafter(middle, math.inf)
