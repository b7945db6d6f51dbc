"""Counting the trips of a graph's loops, and a pass that cuts them short."""

from collections.abc import Mapping

import numpy as np
import onnx

from lar.graph import Builder, Merge, Pass, Probe, Ref, Scope, Tensor
from lar.graph.normalize import all_graphs
from lar.iteration import Iteration
from lar.models.mdl import GraphModel
from lar.tensors import Value

ADDED = "lar_trip_limit_"
"""The prefix of the names that `LimitTrips` adds."""


class _TripProbe(Probe):
    readings = {"trips": Merge.SUM}  # noqa: RUF012

    def wants(self, tensor: Tensor) -> bool:
        scope = tensor.scope
        return scope.repeats and tensor in [*scope.given[:1], *scope.outputs]

    def measure(self, ops: Builder, tensor: Tensor) -> Mapping[str, Ref]:
        return {"trips": ops.constant([1])}


class TripCounter:
    def __init__(self, model: GraphModel) -> None:
        self._watch = model.watch(_TripProbe())
        self.release = self._watch.rest

    def count(self, inputs: Mapping[str, Value]) -> dict[Scope, int]:
        """Return how often the body of each Loop and Scan runs, over all trips of those around it."""
        readings = self._watch.read(Iteration(0, dict(inputs)))
        return {t.scope: int(n) for t, n in zip(readings.tensors, readings.values["trips"], strict=True)}


class LimitTrips(Pass):
    name = "fewer trips"

    def __init__(self, limits: Mapping[str, int]) -> None:
        """`limits` has the most trips of each Loop, by its key."""
        self._limits = limits

    def rewrite(self, model: onnx.ModelProto) -> None:
        for graph in list(all_graphs(model.graph)):
            for loop in [node for node in graph.node if node.name in self._limits]:
                name, limit = ADDED + loop.name, np.array(self._limits[loop.name], np.int64)
                graph.initializer.append(onnx.numpy_helper.from_array(limit, name))
                if own := loop.input[0]:  # Min takes no integers before opset 12.
                    graph.node.add(name=f"{name}/a", op_type="Less", input=[own, name], output=[f"{name}/a"])
                    inputs, name = [f"{name}/a", own, name], f"{name}/b"
                    graph.node.add(name=name, op_type="Where", input=inputs, output=[name])
                loop.input[0] = name
