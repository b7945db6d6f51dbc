"""A model whose one run is many calls of one or more graphs, as a generation is."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

from lar.errors import UsageError
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.onnxfile.facts import Signature
from lar.tensors import Value

if TYPE_CHECKING:
    from lar.profiling.trace import Trace


@dataclass(eq=False)
class Call:
    """One use of one of the model's files."""

    label: str
    """The call's phase: encode, prefill or decode."""
    model: GraphModel
    inputs: Mapping[str, Value]
    words: str = ""
    """What a finding calls it, such as `step 3 (decode), on the token 'the'`."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """The same, as keys for the report."""
    outputs: Mapping[str, Value] = field(default_factory=dict)
    """The outputs are set once the call has run."""


CallObserver: TypeAlias = Callable[[Call], AbstractContextManager[object]]
"""Returns a context in which the call is run."""
Predict: TypeAlias = Callable[[Mapping[str, Value]], Mapping[str, Value]]
"""Takes inputs by name, and returns outputs by name."""
StandIns: TypeAlias = Mapping[Model, Predict]
"""What runs in the place of some of a model's files."""
NO_STAND_INS: StandIns = MappingProxyType({})
NamedPairs: TypeAlias = Callable[[Signature], Iterable[tuple[str, str]]]
"""Returns the pairs of an output and an input that the user has named."""


class SteppedModel(Model):
    """`inference` is a whole run, so it can be timed, fed and shared out like any model's.

    A check that looks inside the graph works on `graph_model`, and is given each call in turn.
    """

    flavour = "generation"
    serves_as = "lite"
    way_out = "That flag works on single calls. Give it one .onnx file, without the flags for generation."
    can_profile = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.stops = True
        """Whether a run may end early, as at an end token."""
        self.named_pairs: NamedPairs = lambda signature: ()
        """Set it before loading."""

    def borrow_pairs(self, other: SteppedModel) -> None:
        """Take the pairs that the user has named for another model, if this one has such ports too."""

        def borrowed(signature: Signature) -> Iterator[tuple[str, str]]:
            with suppress(UsageError):
                yield from other.named_pairs(signature)

        self.named_pairs = borrowed

    @property
    @abstractmethod
    def parts(self) -> Sequence[GraphModel]:
        """A model for each of its files."""

    @property
    @abstractmethod
    def graph_model(self) -> GraphModel:
        """One graph with all the nodes that a run may meet."""

    @abstractmethod
    def replay(self, inputs: Mapping[str, Value], observe: CallObserver) -> None:
        """Do one untimed run, in which each call's inputs and outputs are arrays."""

    def windows(self, inputs: Mapping[str, Value]) -> Iterator[Mapping[str, Value]]:
        """Yield the inputs of each generation that a run is made of. Only a long recording has several."""
        yield inputs

    @abstractmethod
    def trial_inputs(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Return inputs on which any other version of this model takes the same steps as this one."""

    @abstractmethod
    def trial_outputs(self, inputs: Mapping[str, Value], stand_ins: StandIns) -> dict[str, Value]:
        """Return what two versions are compared by, on inputs from `trial_inputs`."""

    @abstractmethod
    def shortened(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        """Return the inputs for a quicker trial, or else these."""

    @abstractmethod
    def graph_inputs(self, call: Call) -> dict[str, Value]:
        """Return the inputs on which `graph_model` does what this call does."""

    @abstractmethod
    def graph_outputs(self, call: Call) -> dict[str, Value]:
        """Return the call's outputs, under the names that they have in `graph_model`."""

    @abstractmethod
    def profile_phases(self, inputs: Mapping[str, Value]) -> dict[str, Trace]:
        """Return a profile of each phase of one run, by its label. Each traced run is one call."""


def files_of(model: Model) -> Sequence[Model]:
    return model.parts if isinstance(model, SteppedModel) else [model]


def graph_files(model: Model) -> list[GraphModel]:
    return [file for file in files_of(model) if isinstance(file, GraphModel)]
