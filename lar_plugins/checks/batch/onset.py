"""Finding the node that makes an item's values differ between two settings, if any does.

A kernel may add in another order for another size of batch, and later nodes can amplify that without bound,
as a variance that cancels or a step of a quantiser does. So a node whose results differ is run once more by
itself, on the values that the item had in company. If it then gives what it gave there, it mixes nothing.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lar import EngineError, GraphModel, Iteration
from lar.graph import Node, Tensor, foldable_nodes
from lar.graph.segments import Segments, segment_opener
from lar.inputs.frozen import SHAPE_OPS
from lar.judging.rounding import precision_of
from lar.tensors import Discrepancy, Tolerance, Value
from lar_plugins.checks.batch.layout import ItemParts, Setting, nearest_parts, shape_of

SHARED_SCALE = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
ROW_BY_ROW = ("MatMulNBits",)
"""These may round their operand for several rows and not for one."""


class Mixing(NamedTuple):
    tensor: Tensor
    unseen: list[Tensor]
    """The inputs of the tensor's node in which the item could not be told from the others."""


class Onset(NamedTuple):
    mixings: list[Mixing]
    """Those from which each step to an output differs too, the first first. Offsets into a batch do not."""
    is_amplified: bool
    """Whether an output differs through nodes that only pass on a difference of their inputs."""
    is_hidden: bool
    """Whether it differs through tensors in which the item cannot be found."""


def find_onset(model: GraphModel, outputs: Collection[str], settings: tuple[Setting, Setting]) -> Onset:
    search = _Search(model, settings)
    ends = {model.graph.tensors[name] for name in outputs}
    search.walk()
    reached = ends & search.differing
    for tensor in reversed(search.tensors):
        if tensor in reached and tensor.producer:
            reached |= search.differing.intersection(tensor.producer.needs)
    mixings = [mixing for mixing in search.mixings if mixing.tensor in reached]
    is_amplified, is_hidden = (not reached.isdisjoint(each) for each in (search.amplified, search.unseen))
    return Onset(mixings, is_amplified, is_hidden)


class _Search:
    def __init__(self, model: GraphModel, settings: tuple[Setting, Setting]) -> None:
        self._model, self._settings, graph = model, settings, model.graph
        self._of_shapes = foldable_nodes(graph, also=SHAPE_OPS)
        self._segments = Segments(graph, segment_opener(graph.engine))
        self.tensors = [t for t in graph.main.given if t.key in settings[0].inputs]
        self.tensors += (t for node in graph.main.nodes for t in node.outputs if not t.is_fixed)
        self._reads = Counter(tensor for node in graph.main.nodes for tensor in node.needs)
        self._live: dict[Tensor, Value] = {}
        """The first setting's values, with the item's from the second in their place."""
        self._changed: set[Tensor] = set()
        self._shared: set[Tensor] = set()
        """The tensors that belong to no item."""
        self.differing: set[Tensor] = set()
        self.unseen: set[Tensor] = set()
        self.amplified: set[Tensor] = set()
        self.mixings: list[Mixing] = []

    def walk(self) -> None:
        for node, group in groupby(self._pairs(), lambda pair: pair[0].producer):
            suspects = {}
            for tensor, one, other in group:
                if parts := self._take(tensor, one, other):
                    suspects[tensor] = parts
            if node:
                if suspects:
                    self._judge(node, suspects)
                self._reads.subtract(node.needs)
                for tensor in (t for t in (*node.needs, *node.outputs) if self._reads[t] <= 0):
                    self._live.pop(tensor, None)

    def _pairs(self) -> Iterator[tuple[Tensor, Value, Value]]:
        iterations = (Iteration(0, dict(setting.inputs)) for setting in self._settings)
        walks = [self._model.walk(self.tensors, shares=2).fetch(each) for each in iterations]
        return ((tensor, one, other) for (tensor, _, one), (_, _, other) in zip(*walks, strict=True))

    def _take(self, tensor: Tensor, one: Value, other: Value) -> ItemParts | None:
        """Keep a tensor's value, and return the item's parts if they differ by more than rounding."""
        self._live[tensor], node = one, tensor.producer
        if node in self._of_shapes:
            return None
        data = [t for t in node.needs if not (t.is_fixed or t.producer in self._of_shapes)] if node else []
        is_shared = bool(data) and self._shared.issuperset(data) and shape_of(one) == shape_of(other)
        tolerance = Tolerance(rounding=precision_of(node).limit) if node else Tolerance()
        if not (parts := nearest_parts(one, other, self._settings, tolerance, is_shared=is_shared)):
            self.differing.add(tensor)
            self.unseen.add(tensor)
            return None
        if (parts.is_whole and parts.actual.size == 1) or is_shared:
            self._shared.add(tensor)
        if parts.discrepancy.max_abs:
            self._changed.add(tensor)
            self._live[tensor] = parts.put_into(np.asarray(one))
        if not node or self._is_rounding(node, parts.discrepancy):
            return None
        self.differing.add(tensor)
        return parts

    def _judge(self, node: Node, suspects: Mapping[Tensor, ItemParts]) -> None:
        if unseen := [tensor for tensor in node.needs if tensor in self.unseen]:
            self.mixings += (Mixing(tensor, unseen) for tensor in suspects)
            return
        again: Mapping[Tensor, Value] = {}
        if not (self._changed.isdisjoint(node.needs) or node.is_random):
            again = self._run_alone(node, list(suspects))
        for tensor, parts in suspects.items():
            value, is_own = again.get(tensor), node.op_type in ROW_BY_ROW
            if isinstance(value, np.ndarray) and value.shape == shape_of(self._live[tensor]):
                own = Discrepancy(parts.discrepancy.tolerance).add(parts.take_from(value), parts.actual)
                is_own |= self._is_rounding(node, own)
            if is_own:
                self.amplified.add(tensor)
            else:
                self.mixings.append(Mixing(tensor, []))

    def _run_alone(self, node: Node, outputs: list[Tensor]) -> Mapping[Tensor, Value]:
        try:
            return self._segments.run(
                [node], {t: self._live[t] for t in node.needs if t in self._live}, outputs
            )
        except EngineError:
            if self._model.engine.is_cancelled:
                raise
            return {}
        finally:
            self._segments.release()

    def _is_rounding(self, node: Node, discrepancy: Discrepancy) -> bool:
        if discrepancy.passed:
            return True
        # A sum that cancels is no more exact than its terms.
        terms = self._live.get(node.needs[0]) if node.needs else None
        is_sum = node.op_type in ("ReduceSum", "ReduceMean", "GlobalAveragePool")
        if not (is_sum and isinstance(terms, np.ndarray) and terms.size and node.outputs[0].is_float):
            return False
        count = terms.size / max(1, discrepancy.elements) if node.op_type == "ReduceSum" else 1
        return discrepancy.max_abs <= precision_of(node).noise * float(np.abs(terms).mean()) * math.sqrt(
            count
        )
