"""One iteration of a run, and how its time divides if it is a whole generation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple, TypeAlias

from lar.tensors.types import Value


class Phases(NamedTuple):
    """What each phase of one generation took."""

    encode_ns: int
    prefill_ns: int
    decode_ns: Sequence[int]
    """The time of each step after the first token."""
    cache_bytes: int

    @property
    def first_token_ns(self) -> int:
        return self.encode_ns + self.prefill_ns

    @property
    def token_ns(self) -> int:
        """The mean time of a step, by which two generations of different lengths can be compared."""
        return sum(self.decode_ns) // len(self.decode_ns) if self.decode_ns else self.first_token_ns


class PhasedOutputs(list[Value]):
    """The outputs of a generation, which also tell where its time went."""

    def __init__(self, outputs: Iterable[Value], phases: Phases) -> None:
        super().__init__(outputs)
        self.phases = phases


@dataclass(slots=True, eq=False)
class Iteration:
    """One run of the model: its inputs and, once it is over, its outputs and its latency."""

    index: int
    inputs: dict[str, Value]
    """This iteration's own dict. lar's arrays in it are shared and read-only: replace, do not write."""
    outputs: dict[str, Value] = field(default_factory=dict)
    start_ns: int = 0
    latency_ns: int = 0
    _: KW_ONLY
    phases: Phases | None = None
    """The parts of its latency, if it is a generation."""


Finish: TypeAlias = Callable[[Iteration], None]
