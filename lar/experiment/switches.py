"""The one experiment: a session with switchable parts, so that a trial costs a run and no load.

`changes.py` puts the switches after tensors, and `mixture.py` puts them round nodes.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from lar.engine import Session
from lar.graph import Graph, Ref
from lar.tensors import Array, Discrepancy, Tolerance, Value


class Experiment:
    """A copy of a graph in which each part is an If, with its switch as an input.

    Random operators draw other numbers in each trial, so that no two trials of their graph compare.
    """

    def __init__(self, graph: Graph, settings: Sequence[str] = ()) -> None:
        """Start without switches. `settings` names the float64 scalars that each trial may set."""
        self.names = (name for n in itertools.count() if (name := f"lar:{n}") not in graph.tensors)
        """Names that the graph does not use."""
        self.settings = {name: Ref(next(self.names), "float64") for name in settings}
        self.renamed: dict[str, str] = {}
        """The new name of each input that has a switch after it."""
        self._switches: dict[Hashable, str] = defaultdict(self.names.__next__)
        self._outputs = [info.name for info in graph.main.proto.output]

    def switch(
        self, part: Hashable, outputs: Sequence[str], on: onnx.GraphProto, off: onnx.GraphProto
    ) -> onnx.NodeProto:
        """Return the If that makes these outputs in one of two ways. The Ifs of one part switch together."""
        name = next(self.names)
        return helper.make_node("If", [self._switches[part]], outputs, name, then_branch=on, else_branch=off)

    def load(self, model: onnx.ModelProto, open_session: Callable[[onnx.ModelProto], Session]) -> None:
        """Give the model that holds the Ifs its further inputs, and load it. The engine may refuse."""
        model.graph.input.extend(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), ())
            for name, value in self._feeds((), {}).items()
        )
        self._infer = open_session(model).inference()

    def run(
        self, inputs: Mapping[str, Value], on: Collection[Hashable], **settings: float
    ) -> dict[str, Value]:
        """Return the outputs with these parts switched on. A setting that is not given is 0."""
        feeds = {self.renamed.get(name, name): value for name, value in inputs.items()}
        return dict(zip(self._outputs, self._infer(feeds | self._feeds(on, settings)), strict=True))

    def _feeds(self, on: Collection[Hashable], settings: Mapping[str, float]) -> dict[str, Array]:
        chosen = set(on)
        switches = {name: np.array(part in chosen) for part, name in self._switches.items()}
        return switches | setting_values(self.settings, settings)


def setting_values(settings: Mapping[str, Ref], given: Mapping[str, float]) -> dict[str, Array]:
    """Return the value of each setting, under its name in the graph."""
    return {ref.name: np.array(given.get(name, 0), np.float64) for name, ref in settings.items()}


def difference(before: Mapping[str, Value], after: Mapping[str, Value], tolerance: Tolerance) -> str | None:
    """Return the first output that differs beyond the tolerance. NaN equals NaN, and so may hide a change."""
    for name, old in before.items():
        new = after[name]
        # Most trials change nothing at all, which is far quicker to see.
        is_same = isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and np.array_equal(old, new)
        if not (is_same or Discrepancy(tolerance).add(old, new).passed):
            return name
    return None
