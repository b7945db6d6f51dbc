"""A model whose one run is many calls of one or more graphs, as a generation is."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.tensors import Array, Value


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


class SteppedModel(Model):
    """`inference` is a whole run, so it can be timed, fed and shared out like any model's.

    A check that looks inside the graph works on `joined`, and is given each call in turn.
    """

    flavour = "generation"
    serves_as = "lite"
    way_out = "That flag works on single calls. Give it one .onnx file, without the flags for generation."
    can_profile = is_stepped = True

    @abstractmethod
    def replay(self, inputs: Mapping[str, Value], observe: CallObserver) -> None:
        """Do one untimed run, in which each call's inputs and outputs are arrays."""

    @abstractmethod
    def worse_steps(self, other: Model, inputs: Mapping[str, Value]) -> tuple[Array, Array] | None:
        """Return another version's logits and its own, if they part further in steps than a trial shows.

        `inputs` are from `trial`. A window of text is scored in one pass, which reads no cache.
        """

    @abstractmethod
    def transcripts(
        self, other: Model, inputs: Mapping[str, Value]
    ) -> list[tuple[dict[str, Value], dict[str, Value]]]:
        """Return what it and another version make of each recording by themselves, for the text task.

        A model that is given text has none.
        """

    @abstractmethod
    def graph_inputs(self, call: Call) -> dict[str, Value]:
        """Return the inputs on which `joined` does what this call does."""

    @abstractmethod
    def graph_outputs(self, call: Call) -> dict[str, Value]:
        """Return the call's outputs, under the names that they have in `joined`."""


def graph_files(model: Model) -> list[GraphModel]:
    """Return those of a model's files that have a graph."""
    return [file for file in model.parts if isinstance(file, GraphModel)]
