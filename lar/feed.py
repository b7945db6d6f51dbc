"""A data set that gives each iteration its own inputs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from lar.tensors import Value


class Feed(ABC):
    """A data set that gives each iteration its own inputs."""

    iterations: int
    """To go through it once."""
    names: Collection[str]
    """Of the inputs that it feeds."""

    @abstractmethod
    def inputs(self, iteration: int) -> Mapping[str, Value]:
        """A value for each of `names`. Iterations may be asked for in any order."""

    @abstractmethod
    def locate(self, iteration: int) -> tuple[range, str]:
        """The numbers of an iteration's items, and words that lead the user to them."""

    @abstractmethod
    def identity(self) -> Mapping[str, Any]:
        """Plain data that changes if any iteration's inputs do. It may read the whole feed."""
