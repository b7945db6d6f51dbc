"""Which tensors of two running graphs hold the same values of the user's."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lar import EngineError, GraphModel
from lar.graph import Graph, Tensor, read_stored
from lar.tensors import Value

QUANTISED_SUFFIX = "_quantized"


class View(NamedTuple):
    """Where the values of one of the user's tensors can be had."""

    tensor: Tensor
    scale: float | None = None
    zero_point: float = 0

    @property
    def is_rearranged(self) -> bool:
        """Whether it may be in another layout. The engine renames a tensor when it does that."""
        return self.tensor.origin is not None and self.tensor.origin.key != self.tensor.key

    def read(self, value: Value) -> Value:
        if self.scale is None or not isinstance(value, np.ndarray):
            return value
        return np.asarray((value.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale))


class Side:
    """One model, as it really runs."""

    def __init__(self, model: GraphModel) -> None:
        self.model = model
        self.is_as_written = False
        """Whether its fusions are lost, as the engine could not hand over its graph."""
        try:
            self.graph = model.graph if _runs_as_written(model) else model.optimized_graph
        except EngineError:
            model.inference()  # If the model itself is refused, that is the error.
            self.graph, self.is_as_written = model.graph, True

        self.views: dict[str, View] = {}
        """By the key of the user's tensor."""
        for tensor in self.graph.tensors.values():
            origin = tensor if self.graph is model.graph else tensor.origin
            is_made = tensor.kind == "computed" or tensor in self.graph.main.outputs
            if origin and is_made and origin.producer and len(origin.loops) == len(tensor.loops):
                is_first = origin.key not in self.views and not tensor.is_internal
                if is_first or tensor.key == origin.key:
                    self.views[origin.key] = View(tensor)

    def dequantised(self, other: "Side") -> Iterator[tuple[str, View]]:
        """For a float tensor that is only kept quantised, where the other side is not: what consumers see."""
        written = self.model.graph.tensors
        for key, view in self.views.items():
            maker = written[key].producer
            if key in other.model.graph.tensors or not maker:
                continue
            source = maker.inputs[0] if maker.op_type == "QuantizeLinear" else None
            if source and all(node.op_type == "QuantizeLinear" for node in source.consumers):
                stands_for = source.key
            elif key.endswith(QUANTISED_SUFFIX) and key.removesuffix(QUANTISED_SUFFIX) not in self.views:
                stands_for = key.removesuffix(QUANTISED_SUFFIX)
            else:
                continue
            if parameters := _quantisation(view.tensor):
                yield stands_for, View(view.tensor, *parameters)


class Pair(NamedTuple):
    subject: Tensor
    """Of the model as written."""
    ours: View
    theirs: View


def match(ours: Side, theirs: Side, outputs: Mapping[str, str]) -> list[Pair]:
    """In the order of the model as written. `outputs` has the reference's name for each of the model's."""
    our_views = ours.views | dict(ours.dequantised(theirs))
    their_views = theirs.views | dict(theirs.dequantised(ours))
    written = ours.model.graph.tensors
    # In a quantised model, a float tensor that is gone goes by the one that took its place.
    keys = {(key if key in written else key + QUANTISED_SUFFIX): key for key in our_views}
    pairs: list[Pair] = []
    taken: set[Tensor] = set()
    for subject in written.values():
        if subject.key in keys:
            key = keys[subject.key]
            mine, other = our_views[key], their_views.get(outputs.get(key, key))
            is_free = other and taken.isdisjoint((mine.tensor, other.tensor))
            if other and is_free and len(other.tensor.loops) == len(subject.loops):
                taken.update((mine.tensor, other.tensor))
                pairs.append(Pair(subject, mine, other))
    return pairs


def _runs_as_written(model: GraphModel) -> bool:
    """Even without optimisation, the engine changes the layout for a device, and float16 to float32."""
    graph: Graph = model.graph
    is_plain = model.engine.optimization == "none" and model.engine.device.is_cpu
    return is_plain and not any(t.dtype and t.dtype.name == "float16" for t in graph.tensors.values())


def _quantisation(tensor: Tensor) -> tuple[float, float] | None:
    """Its one scale and zero point, which follow it among the inputs of whatever reads it."""
    for node in tensor.consumers:
        if node.only_converts:
            if found := _quantisation(node.outputs[0]):
                return found
        elif node.op_type.startswith(("QLinear", "QGemm", "DequantizeLinear")):
            after = node.inputs.index(tensor) + 1
            parameters = list(filter(None, node.inputs[after : after + 2]))
            if parameters and all(parameter.is_fixed for parameter in parameters):
                scale, *zero = (next(read_stored(parameter)) for parameter in parameters)
                if scale.size == 1:
                    return float(scale[0]), float(zero[0][0]) if zero else 0
    return None
