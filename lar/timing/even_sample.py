"""Inputs to run again, where each iteration or each call has its own."""

import heapq
import random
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


class RandomSample(Generic[T]):
    """A seeded sample of all that it is offered. Unlike an even one, it has the mix of a periodic feed."""

    def __init__(self, most: int) -> None:
        self._kept: list[tuple[float, int, int, T]] = []
        """A heap of each item's lot, place and bytes, with the item."""
        self._most, self._offered, self._bytes = most, 0, 0
        self._random, self._least_lot = random.Random(0), 0.0

    @property
    def items(self) -> list[T]:
        """The items, in the order in which they were offered."""
        return [entry[-1] for entry in sorted(self._kept, key=lambda entry: entry[1])]

    def offer(self, item: T, inputs: Mapping[str, Value]) -> None:
        """Keep the item if it draws a high lot. `inputs` are the values that it holds in memory."""
        self._offered += 1
        lot = self._random.random()
        if lot < self._least_lot:  # Even if it fits, or small items would be favoured.
            return
        size = sum(map(value_bytes, inputs.values()))
        heapq.heappush(self._kept, (lot, self._offered, size, item))
        self._bytes += size
        while len(self._kept) > (1 if self._bytes > MAX_BYTES else self._most):
            self._least_lot, _, size, _ = heapq.heappop(self._kept)
            self._bytes -= size
