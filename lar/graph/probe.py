"""What a check writes to measure inside a graph, and what it gets back."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from lar.tensors.types import Array

if TYPE_CHECKING:
    from lar.graph.builder import Builder, Ref
    from lar.graph.structure import Tensor


class Merge(Enum):
    """How the readings from the trips of a Loop or a Scan become one."""

    MIN = auto()
    MAX = auto()
    SUM = auto()
    """The only one that is sure to keep a NaN."""
    AT_ALARM = auto()
    """The reading from the first trip that raised the alarm."""

    @property
    def neutral(self) -> float:
        """The reading of a tensor that was never computed."""
        return {Merge.MIN: math.inf, Merge.MAX: -math.inf}.get(self, 0.0)


class Probe(ABC):
    """Takes a few numbers from each tensor, right where it is computed, in subgraphs too.

    For more, such as a number for each channel, fetch the tensors with `GraphModel.walk`.
    """

    readings: Mapping[str, Merge]
    """The names of those numbers."""

    def wants(self, tensor: Tensor) -> bool:
        return tensor.kind == "computed" and tensor.is_float and not tensor.is_internal

    @abstractmethod
    def measure(self, ops: Builder, tensor: Tensor) -> Mapping[str, Ref]:
        """Add nodes that give each reading as a numeric vector of one element."""

    def alarm(self, ops: Builder, tensors: Sequence[Tensor], readings: Mapping[str, Ref]) -> Ref | None:
        """Add nodes that say which of `tensors` offend, as a boolean vector.

        Each reading is a float64 vector with an element for each tensor. By default all of them do,
        so that `Readings.alarms` lists those that ran.
        """
        return None


class Alarm(NamedTuple):
    """A tensor that a probe took for an offender."""

    tensor: Tensor
    row: int
    trips: tuple[int, ...]
    """The trip of each Loop or Scan in which the tensor first offended, from 0, outermost first."""


@dataclass(frozen=True)
class Readings:
    """What a probe measured in one run. Each array has a row for each of `tensors`."""

    tensors: Sequence[Tensor]
    values: Mapping[str, Array]
    ran: Array
    """False in a branch that was not taken, and in a loop of no trips."""
    alarms: Sequence[Alarm]
    """The alarms, in order of execution."""
