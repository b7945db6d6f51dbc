"""Values under typed keys, so that plugins can share state without adding attributes to lar's classes."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Key(Generic[T]):
    """A place in any stash. Until a value is put there, it holds what `default` makes."""

    __slots__ = ("default",)

    def __init__(self, default: Callable[[], T]) -> None:
        self.default = default


class Stash:
    """A mapping from each `Key` to a value of that key's type."""

    __slots__ = ("_values",)

    def __init__(self) -> None:
        self._values: dict[Key[Any], Any] = {}

    def __getitem__(self, key: Key[T]) -> T:
        if key not in self._values:
            self._values[key] = key.default()
        value: T = self._values[key]
        return value

    def __setitem__(self, key: Key[T], value: T) -> None:
        self._values[key] = value

    def __iter__(self) -> Iterator[Key[Any]]:
        return iter(self._values)
