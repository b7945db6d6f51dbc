"""Narrowing a difference within a compiled part down to the fewest nodes that show it.

A provider that compiles may be right on each node, and wrong on a few together. So sub-models are compiled
whole, with only their last tensors as outputs, and run on both sides from the same inputs.
"""

import time
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from lar.console import Console
from lar.engine.providers import facts_of
from lar.errors import EngineError
from lar.experiment.shrink import ancestors, connected, shrink
from lar.experiment.switches import first_to_matter
from lar.graph import Node, Tensor, extract, foldable_nodes
from lar.graph.compiled import place_whole_model
from lar.graph.device_use import NodePlacement
from lar.iteration import Iteration
from lar.models.mdl import GraphModel
from lar.tensors import Discrepancy, Tolerance, Value

PATIENCE_S = 120
"""The search's time limit. Each trial compiles a model, which takes some providers minutes."""


class FaultyPart(NamedTuple):
    nodes: Sequence[Node]
    tensor: Tensor
    """The result of the last of them."""
    discrepancy: Discrepancy
    inputs: Mapping[Tensor, Value]
    """What the nodes take from the rest of the model."""
    is_smallest: bool = True
    """False if time ran out."""


def compiles(model: GraphModel) -> bool:
    return facts_of(model.engine.device.provider).compiles and bool(place_whole_model(model.graph).on_device)


class Narrowing:
    """A search in two models of one file. Its tensors and nodes are those of the first model."""

    def __init__(
        self,
        model: GraphModel,
        reference: GraphModel,
        iteration: Iteration,
        tolerance: Tolerance,
        console: Console,
    ) -> None:
        self._model, self._reference, self._iteration = model, reference, iteration
        self._tolerance, self._console = tolerance, console
        self._trusted = model if compiles(reference) and not compiles(model) else reference
        self._foldable = foldable_nodes(model.graph)
        self._deadline = time.monotonic() + PATIENCE_S
        self._smallest: FaultyPart | None = None
        self._last_inputs: dict[Tensor, Value] = {}

    def first_to_differ(self, output: Tensor, ignored: Container[Tensor]) -> Tensor:
        """Halve the nodes that lead to the output, to find the earliest tensor that differs at a cut."""
        nodes = sorted(ancestors(output), key=lambda node: node.position)
        found: dict[Node, Tensor] = {}

        def differs(front: Sequence[Node]) -> bool:
            used = {output, *(tensor for node in nodes[len(front) :] for tensor in node.needs)}
            cut = [t for node in front for t in node.outputs if t in used and t.dtype and t not in ignored]
            if wrong := self._try(front, cut):
                found[front[-1]] = list(wrong)[-1]
            return bool(wrong)

        last = first_to_matter(nodes, differs)
        return found[last] if last else output

    def smallest_part(self, tensor: Tensor) -> FaultyPart | None:
        """Return the fewest nodes whose result, this tensor, still differs. None if no part shows that."""
        verdicts: dict[tuple[Node, ...], bool] = {}

        def shows(chosen: Sequence[Node]) -> bool:
            nodes = tuple(connected(tensor, chosen, lambda cut: cut.producer not in self._foldable))
            if nodes not in verdicts:
                wrong = self._try(nodes, [tensor])
                verdicts[nodes] = bool(wrong)
                if wrong and not (self._smallest and len(self._smallest.nodes) <= len(nodes)):
                    self._smallest = FaultyPart(nodes, tensor, wrong[tensor], self._last_inputs)
            return verdicts[nodes]

        shrink(ancestors(tensor), shows)
        return self._smallest and self._smallest._replace(is_smallest=time.monotonic() < self._deadline)

    def _try(self, nodes: Sequence[Node], outputs: Sequence[Tensor]) -> dict[Tensor, Discrepancy]:
        """Return the outputs that differ. A trial that cannot be made shows nothing."""
        if not outputs or time.monotonic() > self._deadline:
            return {}
        self._console.debug(f"compare: compiling {len(nodes):,} nodes")
        try:
            self._last_inputs = feeds = self._inputs_of(nodes)
            expected, actual = (
                self._run(side, nodes, feeds, outputs) for side in (self._reference, self._model)
            )
        except EngineError:
            if self._model.engine.is_cancelled:
                raise
            return {}
        found = (Discrepancy(self._tolerance).add(*pair) for pair in zip(expected, actual, strict=True))
        return {tensor: each for tensor, each in zip(outputs, found, strict=True) if not each.passed}

    def _inputs_of(self, nodes: Sequence[Node]) -> dict[Tensor, Value]:
        made, given = {tensor for node in nodes for tensor in node.outputs}, self._iteration.inputs
        keys = {
            t.key
            for node in nodes
            for t in node.needs
            if t not in made and (t.key in given or not t.is_fixed)
        }
        walk = self._trusted.walk(
            [t for t in self._trusted.graph.tensors.values() if t.key in keys], shares=0
        )
        return {
            self._model.graph.tensors[tensor.key]: value for tensor, _, value in walk.fetch(self._iteration)
        }

    def _run(
        self, side: GraphModel, nodes: Sequence[Node], feeds: dict[Tensor, Value], outputs: Sequence[Tensor]
    ) -> Sequence[Value]:
        part = extract(self._model.graph, nodes, feeds, outputs, is_sized=True)
        session = side.engine.open(side.graph.source(part))
        if compiles(side) and NodePlacement.of(session).on_device & place_whole_model(side.graph).on_cpu:
            raise EngineError("the device takes a node of the part that it does not take in the model")
        return session.inference()({tensor.key: value for tensor, value in feeds.items()})
