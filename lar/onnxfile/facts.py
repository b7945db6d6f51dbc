"""What can be told of a model without its graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lar.tensors import Port

RANDOM_OPS = frozenset(
    ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
)
BLOCKED_DOMAIN = "com.microsoft.nchwc"
"""The domain of the engine's kernels that keep channels in blocks."""


@dataclass(frozen=True)
class Signature:
    """What goes into a model, and what comes out."""

    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    defaults: Sequence[Port] = ()
    """Initializers that are listed as inputs: they keep their values unless one is given."""

    @property
    def settable(self) -> dict[str, Port]:
        """All that a value can be given for, by name: the inputs, and then the defaults."""
        return {port.name: port for port in (*self.inputs, *self.defaults)}


@dataclass(frozen=True)
class ModelFacts:
    """What a model's file says of itself, and how large the model is."""

    producer: str = ""
    ir_version: int = 0
    opsets: Mapping[str, int] = field(default_factory=dict)
    nodes: int = 0
    parameters: int = 0
    """Elements in initializers and in Constant nodes. Packed weights count singly, without scales."""
    parameter_bytes: int = 0
    is_random: bool = False


class Use(NamedTuple):
    """An operator that an input reaches, at the most rearranged, cast or shifted on the way."""

    op_type: str
    position: int
    extent: int | None
    """For an index, the size of what it indexes, if that is known and the values arrive unchanged."""
