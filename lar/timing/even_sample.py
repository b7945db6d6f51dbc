"""Inputs to profile, where each iteration or each call has its own."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from lar.tensors import Value, value_bytes

T = TypeVar("T")

MAX_BYTES = 256 * 10**6


class EvenSample(Generic[T]):
    """Evenly spaced over all that it is offered. When it is full, it drops every other item."""

    def __init__(self, most: int) -> None:
        self.items: list[T] = []
        self._sizes: list[int] = []
        self._most, self._offered, self._spacing = most, 0, 1

    def offer(self, item: T, inputs: Mapping[str, Value]) -> None:
        """Keep the item if its turn has come. `inputs` are the values that it holds in memory."""
        if self._offered % self._spacing == 0:
            self.items.append(item)
            self._sizes.append(sum(map(value_bytes, inputs.values())))
            if len(self.items) > (1 if sum(self._sizes) > MAX_BYTES else self._most):
                self.items, self._sizes, self._spacing = self.items[::2], self._sizes[::2], 2 * self._spacing
        self._offered += 1
