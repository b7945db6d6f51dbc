"""Whether an output differs only by rounding, where no inner tensor of the other side can be had.

A copy of the model moves each computed float by a few last bits, at random. How far that takes the output is
what rounding explains: little for most, and much after a Log near zero, a quantisation step or a near tie.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import count

import numpy as np
import onnx

from lar.comparison.movement import EXACT_OPS, is_chosen, is_within_movement
from lar.engine.settings import on_cpu
from lar.errors import EngineError
from lar.graph import Graph, foldable_nodes
from lar.graph.builder import Builder, Ref
from lar.graph.instrument import fresh_names
from lar.graph.normalize import subgraphs
from lar.judging.masks import is_float
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.models.stepped import graph_files
from lar.tensors import Discrepancy, Tolerance, Value

SIZE = 1e-6
"""The most by which a value moves, against its own size."""
TRIALS, TRIALS_OF_A_CHOICE = 4, 12
_SIZE_INPUT = "lar:jitter"

Values = Mapping[str, Value]


class Jitter:
    """The experiment for one model. It costs nothing until it is asked, and then a load and a few runs."""

    def __init__(self, model: Model, tolerance: Tolerance, memory: int = 1) -> None:
        """`memory` is the number of input sets whose trials it keeps."""
        self._model, self._tolerance = model, tolerance
        self._runs: deque[tuple[Values, list[Values]]] = deque(maxlen=memory)
        """Inputs with their outputs: first unmoved, and then of each trial."""

    def excuses(self, inputs: Values, name: str, expected: Value, actual: Value) -> bool:
        """Return whether two values of an output fail the tolerance only as the model may round otherwise.

        That is never so under a tolerance that the user gave, nor for a model that hides its graph.
        """
        model, tolerance = self._model, self._tolerance.of(name)
        if (
            not (self._tolerance.is_default and isinstance(model, GraphModel))
            or model.is_stepped
            or model.graph.is_random
        ):
            return False
        if not (
            isinstance(expected, np.ndarray)
            and isinstance(actual, np.ndarray)
            and expected.shape == actual.shape
        ):
            return False
        if (found := Discrepancy(tolerance).add(expected, actual)).passed or found.max_abs == np.inf:
            return False
        jumps = is_chosen(model.graph.tensors[name])
        try:
            runs = self._run(inputs, TRIALS_OF_A_CHOICE if jumps else TRIALS)
        except EngineError:
            if model.engine.is_cancelled:
                raise
            return False
        own, *trials = (np.asarray(outputs[name]) for outputs in runs)
        return all(
            is_within_movement(own, side, trials, tolerance, jumps=jumps) for side in (expected, actual)
        )

    def explains(self, inputs: Values, name: str, expected: Value, actual: Value) -> bool:
        """Return whether a version of the model is no further from it than other rounding would take it.

        Unlike `excuses`, it asks only how far the output moves, and not from where. So it also serves a
        quantised model, which the engine's optimisations move further, and a language model's trial.
        """
        model, tolerance = self._model, self._tolerance.of(name)
        if not (self._tolerance.is_default and isinstance(expected, np.ndarray) and is_float(expected)):
            return self.excuses(inputs, name, expected, actual)
        if isinstance(model, GraphModel) and (model.graph.is_random or is_chosen(model.graph.tensors[name])):
            return self.excuses(inputs, name, expected, actual)
        if not (isinstance(actual, np.ndarray) and actual.shape == expected.shape):
            return False
        for number in range(1, TRIALS_OF_A_CHOICE + 1):  # The first trial is mostly enough.
            try:
                own, *trials = (np.asarray(outputs[name]) for outputs in self._run(inputs, number))
            except EngineError:
                if model.engine.is_cancelled:
                    raise
                return False
            alike = [trial for trial in trials if trial.shape == own.shape == expected.shape]
            with np.errstate(all="ignore"):
                moved = [np.where(np.isfinite(own), expected + (trial - own), expected) for trial in alike]
            if is_within_movement(expected, actual, moved, tolerance, jumps=False):
                return True
        return False

    def release(self) -> None:
        """Free the session and the outputs."""
        vars(self).pop("_shaken", None)
        self._runs.clear()

    def _run(self, inputs: Values, trials: int) -> list[Values]:
        if not (runs := next((runs for known, runs in self._runs if known is inputs), [])):
            self._runs.append((inputs, runs))
        while len(runs) <= trials:
            size = np.array(SIZE if runs else 0, np.float32)
            stand_ins = {file: partial(predict, size) for file, predict in self._shaken.items()}
            runs.append(self._model.trial_outputs(inputs, stand_ins))
        return runs

    @cached_property
    def _shaken(self) -> Mapping[Model, Callable[[Value, Values], Values]]:
        return {file: _open_shaken(file.graph) for file in graph_files(self._model)}


def _open_shaken(graph: Graph) -> Callable[[Value, Values], Values]:
    """Return a function from the size of the noise, and the inputs, to the outputs."""
    exact = foldable_nodes(graph, also=("Shape", "Size"))
    nodes = (node for node in graph.nodes if not (node in exact or node.op_type in EXACT_OPS or node.bodies))
    moved = {t.key for node in nodes for t in node.outputs if t.dtype and t.dtype.name == "float32"}
    proto = graph.copy_proto()
    proto.graph.input.append(onnx.helper.make_tensor_value_info(_SIZE_INPUT, onnx.TensorProto.FLOAT, []))
    _shake(proto.graph, moved, graph.opset, fresh_names(graph), count(1.0))
    infer = on_cpu(graph.engine).open(graph.source(proto), optimize=False, purpose="stepping").inference()
    names = [info.name for info in proto.graph.output]
    return lambda size, inputs: dict(zip(names, infer({**inputs, _SIZE_INPUT: size}), strict=True))


def _shake(
    scope: onnx.GraphProto, keys: set[str], opset: int, names: Iterator[str], seeds: Iterator[float]
) -> None:
    """Multiply these tensors by noise around 1, in this scope and below."""
    shaken = onnx.GraphProto()
    ops = Builder(shaken, opset, names)
    for node in scope.node:
        for body in subgraphs(node):
            _shake(body.g, keys, opset, names, seeds)
        shaken.node.append(node)
        copy = shaken.node[-1]
        for position, key in ((position, key) for position, key in enumerate(node.output) if key in keys):
            value = ops.fresh("float32")
            copy.output[position] = value.name
            # A round number is the exact result of a count, a mask or a size.
            scaled = ops("Mul", value, ops.constant(16, "float32"))
            is_rounded = ops.cast(ops("Greater", scaled, ops("Floor", scaled)), "float32")
            noise = ops("RandomUniformLike", value, low=-1.0, high=1.0, seed=next(seeds))
            noise = ops("Mul", ops("Mul", noise, is_rounded), Ref(_SIZE_INPUT, "float32"))
            ops("Mul", value, ops("Add", noise, ops.constant(1, "float32")))
            shaken.node[-1].output[0] = key
    del scope.node[:]
    scope.node.extend(shaken.node)
    scope.initializer.extend(shaken.initializer)
