"""The tensors at which two versions of a graph can be cut and joined."""

from typing import NamedTuple

import numpy as np

from lar.comparison.counterparts import find_counterparts
from lar.comparison.quantisation import Quantisation, float_key, quantisation_of
from lar.graph import Graph, Node, Tensor, read_stored
from lar.graph.strict import COPYING_OPS

QUANTISERS = ("QuantizeLinear", "DequantizeLinear")


class Twin(NamedTuple):
    """The tensor of the model that one of the other model's stands for."""

    tensor: Tensor
    quantisation: Quantisation | None = None
    """Set if the other model has it as integers."""


class Twins:
    def __init__(self, graph: Graph, other: Graph) -> None:
        self.of: dict[Tensor, Twin] = {}
        """The twin of each of the other model's tensors."""
        self.maker: dict[Tensor, Tensor] = {}
        """For a tensor of the model, the other model's tensor that is to take its place."""
        self._alike: dict[tuple[Tensor, Tensor], bool] = {}
        computed = {key for key, tensor in other.tensors.items() if not tensor.is_fixed}
        outputs = {tensor.key: tensor.key for tensor in other.main.outputs if tensor.key in graph.tensors}
        renamed = find_counterparts(other, graph, outputs)
        for theirs in (tensor for tensor in other.tensors.values() if not tensor.is_fixed):
            quantisation = quantisation_of(theirs)
            key = float_key(theirs, graph, computed) if quantisation else renamed.get(theirs.key, theirs.key)
            ours = graph.tensors.get(key or "")
            if ours and not ours.is_fixed and _can_stand_for(theirs, ours, bool(quantisation)):
                self.of[theirs] = Twin(ours, quantisation)
                # The quantiser drops a clamp, so the float tensor of that name lacks it.
                if quantisation or ours not in self.maker:
                    self.maker[ours] = theirs
        for node in reversed(graph.nodes):
            made = (self.maker[tensor].producer for tensor in node.outputs if tensor in self.maker)
            if (namesake := next(made, None)) and _is_same_operation(namesake, node):
                self._pair_renamed_input(namesake, node)

    def differ(self, ours: Tensor) -> bool:
        """Return whether the other model makes the tensor in another way, from the same tensors."""
        theirs = _unwrapped(self.maker[ours])
        return _is_quantised(theirs.producer) or not self._is_made_alike(theirs, ours)

    def only_moves_values(self, ours: Node) -> bool:
        """Return whether the other model has the same node, which computes nothing, in another float type."""
        theirs = self.maker[next(tensor for tensor in ours.outputs if tensor in self.maker)]
        node = _uncast(theirs).producer
        if not (node and ours.op_type in COPYING_OPS and _is_same_operation(node, ours)):
            return False
        return all(
            self._twin_behind_casts(one) is other if other.is_float else self._is_same_input(one, other)
            for one, other in _input_pairs(node, ours)
        )

    def _twin_behind_casts(self, theirs: Tensor) -> Tensor | None:
        twin = self.of.get(theirs) or self.of.get(_uncast(theirs))
        return twin and twin.tensor

    def _pair_renamed_input(self, theirs: Node, ours: Node) -> None:
        """Pair the one input left over. Some exporters name it after its node's type, which changes."""
        pairs = _input_pairs(theirs, ours)
        odd = [(one, other) for one, other in pairs if not other.is_fixed and other not in self.maker]
        if len(odd) == 1:
            one, other = odd[0]
            if one not in self.of and one.kind == other.kind and _can_stand_for(one, other, False):
                self.of[one], self.maker[other] = Twin(other), one

    def _is_made_alike(self, theirs: Tensor, ours: Tensor) -> bool:
        if (theirs, ours) not in self._alike:
            self._alike[theirs, ours] = theirs.dtype == ours.dtype and self._compare(theirs, ours)
        return self._alike[theirs, ours]

    def _compare(self, theirs: Tensor, ours: Tensor) -> bool:
        if theirs.is_fixed or ours.is_fixed:
            return theirs.is_fixed and ours.is_fixed and _hold_the_same(theirs, ours)
        one, other = theirs.producer, ours.producer
        if not (one and other and _is_same_operation(one, other)):
            return False
        is_same_output = list(one.proto.output).index(theirs.key) == list(other.proto.output).index(ours.key)
        pairs = zip(_given(one), _given(other), strict=False)
        return is_same_output and all(self._is_same_input(*pair) for pair in pairs)

    def _is_same_input(self, theirs: Tensor | None, ours: Tensor | None) -> bool:
        if theirs is None or ours is None:
            return theirs is ours
        theirs = _unwrapped(theirs)
        if twin := self.of.get(theirs):
            return twin.tensor is ours and theirs.dtype == ours.dtype
        return self._is_made_alike(theirs, ours)


def _can_stand_for(theirs: Tensor, ours: Tensor, is_quantised: bool) -> bool:
    """Return whether one can take the other's place. 8-bit integers cannot, as their scales may differ."""
    if theirs.scope.place() != ours.scope.place() or not (theirs.dtype and ours.dtype):
        return False
    if is_quantised or theirs.is_float:
        return ours.is_float
    is_coded = ours.kind == "computed" and ours.dtype.kind == "integer" and ours.dtype.bits <= 8
    return theirs.dtype == ours.dtype and not is_coded


def _unwrapped(tensor: Tensor) -> Tensor:
    """Return the float tensor before a pair of quantisers on an activation."""
    source = tensor
    while (node := source.producer) and node.op_type in QUANTISERS and node.inputs[0]:
        source = node.inputs[0]
    return source if source.is_float and not source.is_fixed else tensor


def _uncast(tensor: Tensor) -> Tensor:
    node = tensor.producer
    source = node.inputs[0] if node and node.op_type == "Cast" else None
    return _uncast(source) if source and source.is_float and tensor.is_float else tensor


def _is_quantised(node: Node | None) -> bool:
    """Return whether it lies between quantisers, so that the engine runs it on integers."""
    if node is None:
        return False
    given = [tensor for tensor in node.needs if tensor.is_float and not tensor.is_fixed]
    readers = [reader for tensor in node.outputs for reader in tensor.consumers]
    is_fed = all(tensor.producer and tensor.producer.op_type == "DequantizeLinear" for tensor in given)
    return bool(given and readers) and is_fed and all(r.op_type == "QuantizeLinear" for r in readers)


def _input_pairs(theirs: Node, ours: Node) -> list[tuple[Tensor, Tensor]]:
    return [(one, other) for one, other in zip(theirs.inputs, ours.inputs, strict=False) if one and other]


def _given(node: Node) -> list[Tensor | None]:
    inputs = list(node.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs


def _is_same_operation(one: Node, other: Node) -> bool:
    def spelt(node: Node) -> object:
        attributes = {attribute.name: attribute for attribute in node.proto.attribute}
        return node.op_type, node.proto.domain, len(_given(node)), attributes

    return spelt(one) == spelt(other)


def _hold_the_same(one: Tensor, other: Tensor) -> bool:
    if one.stored_shape != other.stored_shape:
        return False
    first, second = (np.concatenate([*read_stored(tensor)] or [np.empty(0)]) for tensor in (one, other))
    return np.array_equal(first, second, equal_nan=one.is_float)
