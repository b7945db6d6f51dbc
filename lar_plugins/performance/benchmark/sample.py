"""Inputs to profile, where each iteration has its own."""

from collections.abc import Mapping

from lar.tensors import Value, value_bytes

MAX_SETS = 100
MAX_BYTES = 256 * 10**6


class Sample:
    """Evenly spaced over all that it is offered. When it is full, it drops every other set."""

    def __init__(self) -> None:
        self.sets: list[Mapping[str, Value]] = []
        self._offered, self._spacing = 0, 1

    def offer(self, inputs: Mapping[str, Value]) -> None:
        if self._offered % self._spacing == 0:
            self.sets.append(inputs)
            size = sum(value_bytes(value) for values in self.sets for value in values.values())
            if len(self.sets) > (1 if size > MAX_BYTES else MAX_SETS):
                self.sets, self._spacing = self.sets[::2], 2 * self._spacing
        self._offered += 1
