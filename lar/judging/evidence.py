"""What a check has seen of each output, as far as that tells whether a fault could have shown in it."""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lar.judging.masks import is_float
from lar.tensors import Array, Value

SATURATION = 1e-4
"""A sigmoid that is this near its limit has lost half of the digits of float32."""


@dataclass
class OutputSpan:
    """The extent of one output's values."""

    size: int = 0
    """The most elements that it has had at once."""
    low: float = math.inf
    high: float = -math.inf
    """The two ends are those of the finite values."""
    is_label: bool = False
    shape: str = ""
    digest: int = 0
    """The shape and the digest are those of the first value."""
    varies: bool = False
    """Whether it has had different values of one shape."""

    @classmethod
    def of(cls, value: Value) -> "OutputSpan":
        spread = cls()
        for part in arrays_of(value):
            numbers = as_numbers(part)
            spread.size += part.size
            spread.is_label = not is_float(part)
            spread.shape += str(part.shape)
            spread.digest = zlib.crc32(numbers.data, spread.digest)
            if numbers.size and not np.isfinite(ends := [numbers.min(), numbers.max()]).all():
                numbers = numbers[np.isfinite(numbers)]
                ends = [numbers.min(initial=math.inf), numbers.max(initial=-math.inf)]
            if numbers.size:
                spread.low, spread.high = min(spread.low, float(ends[0])), max(spread.high, float(ends[1]))
        return spread

    def merge(self, other: "OutputSpan") -> None:
        if not self.size:
            self.shape, self.digest, self.is_label = other.shape, other.digest, other.is_label
        self.varies |= other.varies or (other.shape == self.shape and other.digest != self.digest)
        self.size = max(self.size, other.size)
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)

    @property
    def void(self) -> str | None:
        """The words for an output that has no number at all."""
        if not self.size:
            return "empty"
        return "all NaN or infinite" if self.low > self.high else None

    @property
    def is_zero(self) -> bool:
        return self.low == self.high == 0

    @property
    def is_at_a_limit(self) -> bool:
        """Whether all values lie at one of the limits of a sigmoid or a tanh."""
        return any(limit - SATURATION < self.low and self.high < limit + SATURATION for limit in (-1, 0, 1))


class Evidence:
    """The values that a check's verdict rests on. `require_evidence` says whether they bear a pass."""

    def __init__(self) -> None:
        self.spreads: dict[str, OutputSpan] = {}

    def add(self, name: str, value: Value) -> None:
        """Take in the model's own value of an output, on one of the inputs that are judged."""
        known = self.spreads.setdefault(name, OutputSpan())
        # Further values cannot take anything from an output that has responded over a real range.
        if not (known.varies and known.low < known.high and not known.is_at_a_limit):
            known.merge(OutputSpan.of(value))

    def add_all(self, outputs: Mapping[str, Value]) -> None:
        for name, value in outputs.items():
            self.add(name, value)

    def state(self) -> dict[str, Any]:
        """Return what it has seen as plain data, for `merge`."""
        return {name: asdict(spread) for name, spread in self.spreads.items()}

    def merge(self, state: Mapping[str, Any]) -> None:
        for name, fields in state.items():
            self.spreads.setdefault(name, OutputSpan()).merge(OutputSpan(**fields))


def arrays_of(value: Any) -> Iterator[Array]:
    """Yield the tensors of a value, which may be a sequence, a map or an absent optional."""
    if isinstance(value, list):
        for element in value:
            yield from arrays_of(element)
    elif isinstance(value, dict):
        yield np.array(list(value.values()))
    elif value is not None:
        yield np.asarray(value)


def as_numbers(values: Array) -> Array:
    """Return the values in a row, in a type that numpy computes with. A text stands for its checksum."""
    if values.dtype.kind in "OUS":
        return np.array([zlib.crc32(str(word).encode(errors="replace")) for word in values.flat], np.float64)
    if values.dtype.kind == "c":
        values = np.abs(values)
    is_wide = values.dtype.kind == "f" and values.itemsize >= 4
    return np.ravel(values if is_wide else values.astype(np.float32 if values.itemsize < 4 else np.float64))
