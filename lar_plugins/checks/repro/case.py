"""Cutting a case out of a model, and writing it as a model-zoo folder."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from lar import GraphModel, ReproCase
from lar.experiment.searches import connected, inputs_of
from lar.files import OutputFolder
from lar.graph import Graph, Node, Tensor, embed_weights, extract, foldable_nodes
from lar.graph.passes import mark_applied
from lar.tensors import Slot, Value, encode_value

MODEL, TWIN = "model.onnx", "reference.onnx"
MAX_INLINE_BYTES = 10**9
"""Past this, weights go into a file beside the model. One file holds no more than 2 GB."""


class CutModel(NamedTuple):
    nodes: Sequence[Node]
    inputs: Mapping[Tensor, Value]
    models: Mapping[str, tuple[Graph, onnx.ModelProto]]
    """Each graph with its cut model, by file name."""


class Cutter:
    """Cuts cases that end at one tensor: the finding's, or the result of a subgraph's node around it."""

    def __init__(self, model: GraphModel, repro_case: ReproCase, target: Tensor) -> None:
        self._model, self._repro_case, self.target = model, repro_case, target
        self._trips = repro_case.trips[: len(target.loops)]
        self._twin = repro_case.twin and repro_case.twin[1]
        self._foldable = foldable_nodes(model.graph)

    def nodes_of(self, chosen: Iterable[Node]) -> list[Node]:
        return connected(self.target, chosen, self._can_cut)

    def cut(self, nodes: Sequence[Node], known: Mapping[Tensor, Value] = {}) -> CutModel | None:
        """Return the nodes as a model, or None if the twin lacks them or their inputs cannot be had.

        The `known` values take the place of those that the model computes.
        """
        graph, given = self._model.graph, self._repro_case.iteration.inputs
        needed = inputs_of(nodes, given)
        values = self._fetch([*needed, self.target])
        if values is None:
            return None
        inputs = {tensor: known.get(tensor, values[tensor]) for tensor in needed}
        # Some fusions need the sizes of the inputs.
        models = {MODEL: (graph, extract(graph, nodes, inputs, [self.target], is_sized=True))}
        if twin := self._twin:
            cuts = {twin.tensors[t.key]: value for t, value in inputs.items() if t.key in twin.tensors}
            end = twin.tensors.get(self.target.key)
            if end is None:
                return None
            theirs = connected(end, (), cuts.__contains__)
            free = inputs_of(theirs, {tensor.key for tensor in cuts})
            if not all(tensor in cuts for tensor in free):
                return None
            fed = {tensor: _in_type_of(tensor, cuts[tensor]) for tensor in free}
            models[TWIN] = (twin, extract(twin, theirs, fed, [end], is_sized=True))
        for _, model in models.values():
            _declare_rank(model.graph.output[0], values[self.target])
        return CutModel(nodes, inputs, models)

    def _can_cut(self, tensor: Tensor) -> bool:
        """Return whether a tensor may become an input. A weight may not, as kernels treat those specially."""
        is_shared = self._twin is None or tensor.key in self._twin.tensors
        return is_shared and tensor.producer not in self._foldable

    def _fetch(self, tensors: Sequence[Tensor]) -> dict[Tensor, Value] | None:
        wanted = set(tensors)
        walk = self._model.walk([t for t in self._model.graph.tensors.values() if t in wanted], shares=0)
        values: dict[Tensor, Value] = {}
        for left in reversed(range(self._repro_case.passes)):
            values = {}
            for tensor, trips, value in walk.fetch(self._repro_case.iteration, keep=bool(left)):
                if trips == self._trips[: len(trips)]:
                    values[tensor] = value
                if len(values) == len(wanted) and not left:
                    break
        return {tensor: values[tensor] for tensor in tensors} if len(values) == len(wanted) else None


def write(case: CutModel, folder: OutputFolder, passes: Sequence[str]) -> None:
    """Write the case, marked with the `passes` that the model has had, so that it gets none twice."""
    mark_applied(case.models[MODEL][1], passes)
    for name, (graph, model) in case.models.items():
        is_large = embed_weights(model, graph) > MAX_INLINE_BYTES
        with folder.adding(name) as path:
            onnx.save(model, path, save_as_external_data=is_large, location=f"{name}.data")
    for number, (tensor, value) in enumerate(case.inputs.items()):
        with folder.adding(Slot("input", number).path(0), name=tensor.key) as path:
            path.write_bytes(encode_value(value, tensor.port))


def _declare_rank(output: onnx.ValueInfoProto, value: Value) -> None:
    """Give an output its rank, which ONNX's checker needs."""
    if output.type.HasField("tensor_type") and isinstance(value, np.ndarray):
        code = output.type.tensor_type.elem_type
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, [None] * value.ndim))


def _in_type_of(tensor: Tensor, value: Value) -> Value:
    """Return a stand-in with the value's shape and the tensor's type, to declare the twin's input."""
    if isinstance(value, np.ndarray) and tensor.dtype:
        return np.broadcast_to(np.empty((), tensor.dtype.numpy), value.shape)
    return value
