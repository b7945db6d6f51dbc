"""Further sets of generated inputs, which the generator offers and a check may try."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from lar.tensors import Value


class CandidateSet(NamedTuple):
    detail: str
    """How it differs from the first set, beyond its purpose. It may be empty."""
    inputs: Mapping[str, Value]


class InputVariant(NamedTuple):
    purpose: str
    """What it covers, in words such as `signed values`."""
    candidates: Iterable[CandidateSet]
    """The sets that would serve the purpose, the best first. Any of them may be invalid for the model."""
    is_for_tracing: bool = False
    """Whether it is only for the source of an export, whose branches tracing may have lost."""


class FreeDim(NamedTuple):
    """A dimension of the inputs that neither a formula nor the weights settle."""

    name: str
    """The dimension's own name, or words for its place."""
    size: int
    """Its size in the run's first inputs."""
    places: Sequence[tuple[str, int]]
    """The inputs that have it, each with the axis."""
    is_batch: bool
    is_chosen: bool
    """Whether that size is the user's, by a flag or by given data."""
    is_named: bool
    """Whether its name says something, unlike the `unk__7` of a converter."""


class InputMaker(Protocol):
    """Generates inputs of other sizes than the run's own, whatever the flags say of those."""

    @property
    def dims(self) -> Sequence[FreeDim]: ...

    @property
    def fixed_by_weights(self) -> Mapping[str, int]:
        """The sizes of the dimensions that are free in name only, such as a filter's channels."""

    @property
    def cache_dims(self) -> tuple[str | None, str | None]:
        """A decoder's dimensions of the past tokens and of the new ones."""

    def at(self, sizes: Mapping[str, int]) -> dict[str, Value]:
        """Return a whole input set. A given input is kept if it has no free dimension."""

    def apart(self) -> dict[str, int]:
        """Return the run's sizes, but with small pictures, and small sizes that differ in place of 1."""
