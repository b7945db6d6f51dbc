"""Experiments that change single tensors on their way through a graph."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import onnx

from lar.engine.providers import facts_of
from lar.errors import EngineError
from lar.experiment.switches import Experiment, setting_values
from lar.graph import Builder, Graph, Ref, Scope, Tensor
from lar.graph.host import HostProgram
from lar.graph.normalize import subgraphs
from lar.graph.walk import intercept, unbounded_walk
from lar.iteration import Iteration
from lar.tensors import Value

MIN_OPSET = 9
"""The first with Where. The few older operators that it spells otherwise fail to load under it."""

Change = Callable[[Builder, Tensor, Ref, Mapping[str, Ref]], Ref]
"""Adds the nodes that take a tensor's value, and the settings, to another value of the same type."""
Trial = Callable[..., dict[str, Value]]
"""Takes the inputs, the tensors to change and any settings by keyword, and returns the outputs."""


def experiment_on(
    graph: Graph, tensors: Collection[Tensor], change: Change, settings: Sequence[str] = ()
) -> Trial:
    """Load an unoptimised copy of the graph in which each of these tensors can be changed.

    The tensors may be inputs, or lie in subgraphs, where a change applies in every trip. A float16 tensor
    is rounded to float16 at its switch, on or off, even where the engine would have kept it wider.
    """
    opset = max(graph.opset, MIN_OPSET)
    if facts_of(graph.engine.device.provider).compiles:
        return _on_host(graph, opset, tensors, change, settings)
    experiment, model = Experiment(graph, settings), graph.copy_proto()
    del model.opset_import[:]
    model.opset_import.extend(imported for imported in graph.proto.opset_import if imported.domain)
    model.opset_import.add(domain="", version=opset)
    _Switcher(experiment, set(tensors), change, opset).add_switches(graph.main, model.graph)
    # Weights that are not packed stay in their file, so the run's memory does not double.
    engine = replace(graph.engine, config=graph.engine.config | {"session.disable_prepacking": "1"})
    experiment.load(model, lambda whole: engine.open(graph.source(whole), optimize=False, purpose="probing"))
    return experiment.run


class _Switcher(NamedTuple):
    experiment: Experiment
    tensors: Container[Tensor]
    change: Change
    opset: int

    def add_switches(self, scope: Scope, copy: onnx.GraphProto) -> None:
        """Add a switch after each tensor. Its result takes the tensor's name, so that all readers follow."""
        for node in reversed(scope.nodes):
            made = copy.node[node.position]
            for body, attribute in zip(node.bodies, subgraphs(made), strict=True):
                self.add_switches(body, attribute.g)
            if node.op_type == "BatchNormalization" and scope.graph.opset < MIN_OPSET:
                _drop_spatial(made)
            for tensor in filter(self.tensors.__contains__, node.outputs):
                made.output[list(made.output).index(tensor.key)] = raw = next(self.experiment.names)
                copy.node.insert(node.position + 1, self._switch(tensor, raw))
        for tensor in filter(self.tensors.__contains__, scope.given):
            self.experiment.renamed[tensor.key] = raw = next(self.experiment.names)
            for part in (copy.input, copy.initializer):
                for declared in (declared for declared in part if declared.name == tensor.key):
                    declared.name = raw
            copy.node.insert(0, self._switch(tensor, raw))

    def _switch(self, tensor: Tensor, raw: str) -> onnx.NodeProto:
        assert tensor.dtype
        experiment, value = self.experiment, Ref(raw, tensor.dtype.name)
        on, off = onnx.GraphProto(name="on"), onnx.GraphProto(name="off")
        changed = self.change(Builder(on, self.opset, experiment.names), tensor, value, experiment.settings)
        copied = Builder(off, self.opset, experiment.names)("Identity", value)
        for branch, result in ((on, changed), (off, copied)):
            branch.output.append(onnx.helper.make_tensor_value_info(result.name, tensor.dtype.code, None))
        return experiment.switch(tensor, [tensor.key], on, off)


def _on_host(
    graph: Graph, opset: int, tensors: Collection[Tensor], change: Change, settings: Sequence[str]
) -> Trial:
    """Return the trial for a provider that compiles: the CPU changes the tensors between its segments.

    The segments are the same in every trial, so that only the changes differ.
    """
    program, outputs = HostProgram(graph, opset), set(graph.main.outputs)
    ops = program.ops
    refs = {name: ops.fresh("float64") for name in settings}
    changes = {
        t: program.function([change(ops, t, ops.ref(t), refs)]) for t in tensors if t.scope is graph.main
    }
    walk = unbounded_walk(graph, [t for t in graph.tensors.values() if t in changes or t in outputs])

    def run(inputs: Mapping[str, Value], changed: Collection[Tensor], **given: float) -> dict[str, Value]:
        if not (on := set(changed)) <= changes.keys():
            raise EngineError("a tensor in a subgraph cannot be changed on a provider that compiles")

        def apply(tensor: Tensor, trips: tuple[int, ...], value: Value) -> Value:
            feeds = {**setting_values(refs, given), tensor.key: value}
            return changes[tensor](feeds)[0] if tensor in on else value

        intercept(walk, changes, apply)
        fetched = walk.fetch(Iteration(0, dict(inputs)), keep=True)
        return {tensor.key: value for tensor, _, value in fetched if tensor in outputs}

    return run


def _drop_spatial(node: onnx.NodeProto) -> None:
    """Remove an attribute that opset 9 lacks, which behaves as with its default."""
    for attribute in [a for a in node.attribute if a.name == "spatial" and a.i == 1]:
        node.attribute.remove(attribute)
