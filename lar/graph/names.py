"""Naming the nodes and tensors that are added to a model."""

from collections.abc import Iterable


class FreshNames:
    """Hands out names that are not taken yet: the wanted one, or else `wanted_2`, `wanted_3` and so on."""

    def __init__(self, taken: Iterable[str] = (), separator: str = "_") -> None:
        self._separator = separator
        # Each name has the last number that was added to it, so that many namesakes take linear time.
        self._numbers = dict.fromkeys(taken, 1)

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self._numbers:
            self._numbers[wanted] += 1
            name = f"{wanted}{self._separator}{self._numbers[wanted]}"
        self._numbers[name] = 1
        return name

    def __len__(self) -> int:
        return len(self._numbers)
