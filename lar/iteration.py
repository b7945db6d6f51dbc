"""One iteration of a run, and the calls of the model that it is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple, TypeAlias

from lar.tensors.types import Value


class Call(NamedTuple):
    """One use of the model within an iteration, under a label such as prefill or decode."""

    label: str
    inputs: Mapping[str, Value]
    latency_ns: int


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
    calls: Sequence[Call] = ()
    """The calls that it was made of. It is empty if the iteration is a single call on `inputs`."""

    @property
    def model_inputs(self) -> list[Mapping[str, Value]]:
        """The inputs that the model was given, for each call."""
        return [call.inputs for call in self.calls] or [self.inputs]


Finish: TypeAlias = Callable[[Iteration], None]
