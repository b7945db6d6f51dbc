"""Experiments: change some of a graph's tensors, run it again, and look at the outputs."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import onnx

from lar.engine import Inference
from lar.engine.providers import facts_of
from lar.errors import EngineError
from lar.graph import Builder, Graph, Ref, Scope, Tensor, Walk
from lar.graph.host import HostFunction, HostProgram
from lar.graph.walk import intercept, unbounded_walk
from lar.iteration import Iteration
from lar.tensors import DTYPES, Discrepancy, Tolerance, Value

T = TypeVar("T")

MIN_OPSET = 9
"""The first with Where. The few older operators that it spells otherwise fail to load under it."""

Change = Callable[[Builder, Tensor, Ref, Mapping[str, Ref]], Ref]
"""Adds the nodes that take a tensor's value, and the settings, to another value of the same type."""


class Experiment:
    """One unoptimised session with a switch after each of some tensors, so that a trial costs no load.

    The tensors may be inputs, or lie in subgraphs, where a change applies in every trip. A float16 tensor
    is rounded to float16 at its switch, on or off, even where the engine would have kept it wider.
    Random operators draw other numbers in each trial, so that no two trials of their graph compare.
    """

    def __init__(self, graph: Graph, change: Change, settings: Sequence[str] = ()) -> None:
        """`settings` names the float64 scalars that `change` is given, and that each trial may set."""
        self._graph, self._change, self._setting_names = graph, change, settings
        self._infer: Inference | None = None
        self._switches: dict[Tensor, str] = {}
        self._settings: dict[str, Ref] = {}
        self._renamed: dict[str, str] = {}

    def prepare(self, tensors: Collection[Tensor]) -> None:
        """Load a session that can change these tensors, unless the last one can. The engine may refuse."""
        if self._infer and all(tensor in self._switches for tensor in tensors):
            return
        self.release()
        # Those of earlier inputs stay, or a data set could cost a load for each item.
        model = self._build(list(dict.fromkeys([*self._switches, *tensors])))
        # Weights that are not packed stay in their file, so the run's memory does not double.
        engine = self._graph.engine
        engine = replace(engine, config=engine.config | {"session.disable_prepacking": "1"})
        self._infer = engine.open(self._graph.source(model), optimize=False, purpose="probing").inference()

    def run(
        self, inputs: Mapping[str, Value], changed: Iterable[Tensor], **settings: float
    ) -> dict[str, Value]:
        """Return the outputs with these of the prepared tensors changed. A setting that is not given is 0."""
        assert self._infer
        on = {self._switches[tensor] for tensor in changed}
        feeds = {self._renamed.get(name, name): value for name, value in inputs.items()}
        feeds |= {switch: np.array(switch in on) for switch in self._switches.values()}
        feeds |= {
            ref.name: np.array(settings.get(name, 0), np.float64) for name, ref in self._settings.items()
        }
        names = (info.name for info in self._graph.main.proto.output)
        return dict(zip(names, self._infer(feeds), strict=True))

    def release(self) -> None:
        """Free the session."""
        self._infer = None

    def _build(self, tensors: Sequence[Tensor]) -> onnx.ModelProto:
        graph, model = self._graph, self._graph.copy_proto()
        self._names = (name for n in itertools.count() if (name := f"lar:{n}") not in graph.tensors)
        self._opset = max(graph.opset, MIN_OPSET)
        del model.opset_import[:]
        model.opset_import.extend(opset for opset in graph.proto.opset_import if opset.domain)
        model.opset_import.add(domain="", version=self._opset)

        self._switches = {tensor: next(self._names) for tensor in tensors}
        self._settings = {name: Ref(next(self._names), "float64") for name in self._setting_names}
        self._renamed = {}
        for ref in (*(Ref(name, "bool") for name in self._switches.values()), *self._settings.values()):
            model.graph.input.append(_declare(ref, ()))
        self._add_switches(graph.main, model.graph)
        return model

    def _add_switches(self, scope: Scope, copy: onnx.GraphProto) -> None:
        """A switch's result takes the tensor's name, so that all its readers follow."""
        for node in reversed(scope.nodes):
            made = copy.node[node.position]
            for body in node.bodies:
                self._add_switches(body, next(a.g for a in made.attribute if a.name == body.attribute))
            if node.op_type == "BatchNormalization" and self._graph.opset < MIN_OPSET:
                _drop_spatial(made)
            for tensor in filter(self._switches.__contains__, node.outputs):
                made.output[list(made.output).index(tensor.key)] = raw = next(self._names)
                self._insert_switch(copy, node.position + 1, tensor, raw)
        for tensor in filter(self._switches.__contains__, scope.given):
            self._renamed[tensor.key] = raw = next(self._names)
            for part in (copy.input, copy.initializer):
                for declared in (declared for declared in part if declared.name == tensor.key):
                    declared.name = raw
            self._insert_switch(copy, 0, tensor, raw)

    def _insert_switch(self, copy: onnx.GraphProto, position: int, tensor: Tensor, raw: str) -> None:
        """Add an If that applies the change to a tensor.

        A change that is switched off then costs only a copy.
        """
        assert tensor.dtype
        value = Ref(raw, tensor.dtype.name)
        switch = onnx.NodeProto(op_type="If", input=[self._switches[tensor]], output=[tensor.key])
        for name in ("then_branch", "else_branch"):
            branch = switch.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            branch.name, ops = name, Builder(branch, self._opset, self._names)
            is_on = name == "then_branch"
            result = self._change(ops, tensor, value, self._settings) if is_on else ops("Identity", value)
            branch.output.append(_declare(result, None))
        copy.node.insert(position, switch)


class HostExperiment:
    """An experiment for a provider that compiles. The device runs the graph in segments, and the CPU changes
    the tensors in between. The segments are the same in every trial, so that only the changes differ.
    """

    def __init__(self, graph: Graph, change: Change, settings: Sequence[str] = ()) -> None:
        self._graph, self._change = graph, change
        self._program = HostProgram(graph, max(graph.opset, MIN_OPSET))
        self._settings = {name: self._program.ops.fresh("float64") for name in settings}
        self._changes: dict[Tensor, HostFunction] = {}
        self._walk: Walk | None = None

    def prepare(self, tensors: Collection[Tensor]) -> None:
        graph, ops = self._graph, self._program.ops
        for tensor in (t for t in tensors if t.scope is graph.main and t not in self._changes):
            changed = self._change(ops, tensor, ops.ref(tensor), self._settings)
            self._changes[tensor], self._walk = self._program.function([changed]), None
        wanted = {*self._changes, *graph.main.outputs}
        self._walk = self._walk or unbounded_walk(graph, [t for t in graph.tensors.values() if t in wanted])

    def run(
        self, inputs: Mapping[str, Value], changed: Iterable[Tensor], **settings: float
    ) -> dict[str, Value]:
        assert self._walk
        if not (on := set(changed)) <= self._changes.keys():
            raise EngineError("a tensor in a subgraph cannot be changed on a provider that compiles")
        given = {
            ref.name: np.array(settings.get(name, 0), np.float64) for name, ref in self._settings.items()
        }

        def change(tensor: Tensor, trips: tuple[int, ...], value: Value) -> Value:
            return self._changes[tensor]({**given, tensor.key: value})[0] if tensor in on else value

        intercept(self._walk, self._changes, change)
        outputs = dict.fromkeys(self._graph.main.outputs)
        fetched = self._walk.fetch(Iteration(0, dict(inputs)), keep=True)
        return {tensor.key: value for tensor, _, value in fetched if tensor in outputs}

    def release(self) -> None:
        self._walk = None


def experiment_on(graph: Graph, change: Change, settings: Sequence[str] = ()) -> Experiment | HostExperiment:
    """Return the kind of experiment that the graph's device can run."""
    kind = HostExperiment if facts_of(graph.engine.device.provider).compiles else Experiment
    return kind(graph, change, settings)


def difference(before: Mapping[str, Value], after: Mapping[str, Value], tolerance: Tolerance) -> str | None:
    """Return the first output that differs beyond the tolerance. NaN equals NaN, and so may hide a change."""
    for name, old in before.items():
        new = after[name]
        # Most trials change nothing at all, which is far quicker to see.
        is_same = isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and np.array_equal(old, new)
        if not (is_same or Discrepancy(tolerance).add(old, new).passed):
            return name
    return None


def first_to_matter(tensors: Sequence[T], matters: Callable[[Sequence[T]], bool]) -> T | None:
    """Find by bisection one that `matters` along with those before it, while those alone do not."""
    if not tensors or not matters(tensors):
        return None
    too_few, enough = 0, len(tensors)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if matters(tensors[:middle]) else (middle, enough)
    return tensors[too_few]


def _declare(ref: Ref, shape: Sequence[int] | None) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(ref.name, DTYPES[ref.dtype].code, shape)


def _drop_spatial(node: onnx.NodeProto) -> None:
    """Opset 9 lacks this attribute, and behaves as with its default."""
    for attribute in [a for a in node.attribute if a.name == "spatial" and a.i == 1]:
        node.attribute.remove(attribute)
