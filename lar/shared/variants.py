"""Further sets of generated inputs, which the generator offers and a check may try."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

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
