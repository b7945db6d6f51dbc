"""Finding the node that breaks at some size, and the constant that has frozen the axis there."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import onnx

from lar import text
from lar.context.run import Run
from lar.engine import Inference, Source
from lar.errors import EngineError
from lar.graph import Graph, Node, Tensor, extract, foldable_nodes, modules, read_stored
from lar.graph.ancestry import nodes_behind
from lar.graph.normalize import all_graphs
from lar.graph.protos import forget_shapes
from lar.graph.segments import segment_opener
from lar.iteration import Iteration
from lar.models.mdl import GraphModel
from lar.onnxfile.wiring import RECURRENT
from lar.results.findings import Finding
from lar.tensors import Array, Value

Inputs = Mapping[str, Value]
Shapes = Mapping[Tensor, tuple[int, ...]]

MAX_VALUES = 8
"""A longer constant is no shape."""
MAX_CONSTANTS = 32
SHAPE_OPS = ("Shape", "Size")
SIZING_OPS = ("Reshape", "Expand", "Slice", "Resize", "Tile")


class Freeze(NamedTuple):
    node: Node
    constant: Tensor | None

    def rows(self) -> list[tuple[str, str]]:
        node, constant = self
        rows = [("node", f"{node.name} ({node.op_type})"), *modules.rows(node.module)]
        rows += text.labelled("in", node.place())
        if constant:
            values = small_integers(constant)
            what = f"= {values}" if values else f"of shape {text.shape(constant.stored_shape)}"
            rows.append(("constant", f"{constant.label} {what}"))
        return rows


def describe_constant(constant: Tensor | None) -> dict[str, Any]:
    """Return the keys for a finding."""
    return {
        "constant": constant and constant.name,
        "constant_values": constant and (small_integers(constant) or None),
        "constant_shape": constant and constant.stored_shape,
    }


def with_cure(run: Run, finding: Finding) -> Finding:
    """Return the finding with the command that frees the batch, if a trial shows that it does."""
    cure = run.hook.lar_cure(run=run, remedy="frozen-batch", frees_batch=False) or []
    return replace(finding, details=[*finding.details, *cure])


class Breakage(NamedTuple):
    node: Node | None
    """The node that failed, or None if the engine does not say."""


class FreezeFinder:
    """A search for frozen sizes. It runs the graph as written, where each node still has its name."""

    def __init__(self, model: GraphModel) -> None:
        self._model, self.graph = model, model.graph
        self._nodes = {node.key: node for node in self.graph.nodes}
        self._measuring: tuple[Sequence[Tensor], Inference | None] = (), None
        """The tensors whose shapes were last asked for, and their session."""

    def breakage(self, inputs: Inputs) -> Breakage | None:
        """Return where the graph as written fails on these inputs, or None if it runs."""
        if scan := self.empty_scan(inputs):
            return Breakage(scan)
        try:
            self._infer(inputs)
        except EngineError as error:
            if self.graph.engine.is_cancelled:
                raise
            return Breakage(self._nodes.get(error.nodes[-1]) if error.nodes else None)
        return None

    def empty_scan(self, inputs: Inputs) -> Node | None:
        """Return a Scan that would have no steps along an inner axis, which crashes the engine."""
        for scan in (node for node in self.graph.main.nodes if node.op_type == "Scan"):
            axes = next((each.ints for each in scan.proto.attribute if each.name == "scan_input_axes"), ())
            scanned = filter(None, scan.inputs[-len(axes) :] if any(axes) else ())
            if any(0 in shape for shape in self.shapes_of(scanned, inputs).values()):
                return scan
        return None

    def trace(self, node: Node, good: Inputs | None, bad: Inputs, size: int | None, *, runs: bool) -> Freeze:
        """Return the first node that holds on to a size, up to this one, which `runs` or else fails.

        On the `good` inputs, the dimension in question has that size.
        """
        outer = next((scope.owner for scope in node.scope.chain() if scope.owner), node)
        before = [*ancestors(outer), outer] if runs else ancestors(outer)
        if good is not None and size is not None:
            shapes = [self.shapes(before, inputs) for inputs in (good, bad)]
            for each in (each for each in before if each not in self._of_shapes):
                inner = [n for body in each.bodies for n in body.nodes if n.op_type in SIZING_OPS]
                for held, holder in itertools.product(_frozen_sizes(each, size, *shapes), (each, *inner)):
                    if constant := self._holding(holder, held):
                        return Freeze(holder, constant)
        # Only what the engine refuses is known to be at fault. A node that merely makes an output is not.
        if runs:
            return Freeze(node, None)
        constant = self._holding(node, size) or self._likeliest(node)
        for maker in (tensor.producer for tensor in node.needs if not constant):
            if maker and maker.op_type == "Resize" and any(maker.inputs[3:]):
                # A picture has two sides, and the other constants are places in a shape.
                sides = (t for t in self.constants(maker) if len(small_integers(t)) > 1)
                if traced := next(sides, None):
                    return Freeze(maker, traced)
        return Freeze(node, constant)

    def shapes(self, nodes: Sequence[Node], inputs: Inputs) -> Shapes:
        """Return the shapes of what these nodes of the main graph read and make, as far as the graph runs."""
        return self.shapes_of([tensor for node in nodes for tensor in (*node.needs, *node.outputs)], inputs)

    def shapes_of(self, tensors: Iterable[Tensor], inputs: Inputs) -> Shapes:
        """Return the shapes of those tensors that are not stored, or none if a node before them fails."""
        wanted = {t for t in tensors if not (t.is_fixed or (t.type and t.type.containers))}
        if any(tensor.scope.owner for tensor in wanted):
            return {tensor: value.shape for tensor, value in self.fetch(wanted, inputs)}
        ordered = [tensor for tensor in self.graph.tensors.values() if tensor in wanted]
        feeds = {tensor: inputs[tensor.key] for tensor in self.graph.main.given if tensor.key in inputs}
        with suppress(EngineError):
            if ordered and ordered != self._measuring[0]:
                self._measuring = ordered, self._open_measuring(ordered, feeds)
            shapes = infer(inputs) if ordered and (infer := self._measuring[1]) else ()
            return {t: tuple(np.asarray(shape).tolist()) for t, shape in zip(ordered, shapes, strict=True)}
        return {}

    def fetch(self, tensors: Iterable[Tensor], inputs: Inputs) -> Iterator[tuple[Tensor, Array]]:
        """Yield the values of those tensors that are not stored, as far as the graph runs."""
        wanted = {tensor for tensor in tensors if not tensor.is_fixed}
        walk = self._model.walk(
            [tensor for tensor in self.graph.tensors.values() if tensor in wanted], shares=0
        )
        with suppress(EngineError):
            for tensor, _, value in walk.fetch(Iteration(0, dict(inputs))):
                if isinstance(value, np.ndarray):
                    yield tensor, value

    def constants(self, node: Node) -> list[Tensor]:
        """Return the constants that reach the node without the model's data, the nearest first."""
        found, pending = [], list(dict.fromkeys(_sized_operands(node)))
        for tensor in pending:  # The list grows as it is walked.
            if tensor.is_fixed:
                found.append(tensor)
            elif (maker := tensor.producer) in self._of_shapes and maker and maker.op_type not in SHAPE_OPS:
                # These say where to pick from a shape, and are no sizes.
                picks = maker.op_type in ("Gather", "Unsqueeze", "Squeeze") and not maker.needs[0].is_float
                pending += (other for other in maker.needs[: 1 if picks else None] if other not in pending)
            if len(found) == MAX_CONSTANTS:
                break
        return found

    def tables(self) -> Iterator[tuple[Node, Tensor]]:
        """Yield each stored table with the node that reads as much of it as a shape or a position says."""
        constant = foldable_nodes(self.graph)
        for node in (node for node in self.graph.nodes if node not in constant):
            if node.op_type in ("Gather", "Slice", "GatherBlockQuantized"):
                table = node.needs[0]
                while table.producer in constant and table.producer and table.producer.needs:
                    table = table.producer.needs[0]
                # The values of an input pick from a vocabulary, whatever the input's size.
                is_vocabulary = any(tensor.kind == "input" for tensor in node.needs)
                if table.is_fixed and not is_vocabulary:
                    yield node, table
            elif node.op_type in ("RotaryEmbedding", "GroupQueryAttention"):
                yield from ((node, t) for t in node.needs if t.is_fixed and len(t.stored_shape or ()) == 2)

    def is_of_shapes(self, node: Node) -> bool:
        """Whether its result follows from shapes and constants alone."""
        return node in self._of_shapes

    @cached_property
    def _of_shapes(self) -> set[Node]:
        return foldable_nodes(self.graph, also=SHAPE_OPS)

    @cached_property
    def _infer(self) -> Inference:
        return self.graph.engine.open(
            without_shapes(self.graph), optimize=False, purpose="stepping"
        ).inference()

    def _open_measuring(self, tensors: Sequence[Tensor], feeds: Mapping[Tensor, Value]) -> Inference:
        """Return a session that gives only the tensors' shapes, so that their values need not be kept."""
        model = extract(
            self.graph, nodes_behind(tensors, lambda t: not t.is_fixed), feeds, [], is_sized=False
        )
        for tensor in tensors:
            name = f"lar/shape of {tensor.key}"
            model.graph.node.add(op_type="Shape", input=[tensor.key], output=[name])
            model.graph.output.add(name=name)
        return segment_opener(self.graph.engine)(self.graph.source(model))

    def _holding(self, node: Node, size: int | None) -> Tensor | None:
        """Return a constant that has the size as a value, as an axis, as the last index, or as a factor."""
        if size is None:
            return None
        constants = self.constants(node)
        tests = (
            lambda t: size in small_integers(t),
            lambda t: size in (t.stored_shape or ()) and not (size == 1 and small_integers(t)),
            lambda t: node.op_type == "Gather" and size - 1 in small_integers(t),
            lambda t: size > 1 and any(value > 0 and value % size == 0 for value in small_integers(t)),
        )
        return next((tensor for test in tests for tensor in constants if test(tensor)), None)  # type: ignore[no-untyped-call]

    def _likeliest(self, node: Node) -> Tensor | None:
        """Return the constant that most likely froze a size.

        Without a size to look for, that can only be the node's sole constant, or one that is an operand.
        """
        sizable = [t for t in self.constants(node) if max(small_integers(t) or t.stored_shape or [0]) > 1]
        direct = [tensor for tensor in sizable if tensor in node.needs]
        return (direct or sizable)[0] if direct or len(sizable) == 1 else None


def small_integers(tensor: Tensor) -> list[int]:
    """Return the values of a constant that may be a shape or an index, and none for any other."""
    is_small = math.prod(tensor.stored_shape or ()) <= MAX_VALUES and len(tensor.stored_shape or ()) < 2
    if not (tensor.is_fixed and is_small and tensor.dtype and tensor.dtype.kind == "integer"):
        return []
    return [value for chunk in read_stored(tensor) for value in chunk.tolist()]


def ancestors(node: Node) -> list[Node]:
    """Return the nodes that a node depends on, in their order."""
    return nodes_behind(node.needs, lambda tensor: not tensor.is_fixed)


def without_shapes(graph: Graph) -> Source:
    """Return the model without the shapes that its file notes for computed tensors, which may be stale."""
    clear_shapes(proto := graph.copy_proto())
    return graph.source(proto)


def clear_shapes(model: onnx.ModelProto) -> None:
    for scope in all_graphs(model.graph):
        forget_shapes((*scope.value_info, *scope.output))


def _sized_operands(node: Node) -> Iterable[Tensor]:
    """Return a node's operands, but for the weights of a recurrence, which serve any batch and length."""
    if node.op_type.endswith(RECURRENT):
        data, lengths_and_states = node.inputs[:1], node.inputs[4:7]
        return filter(None, (*data, *lengths_and_states))
    return node.needs


def _frozen_sizes(node: Node, size: int, good: Shapes, bad: Shapes) -> Iterator[int]:
    """Yield the size of each axis that follows the dimension before the node, and stays as it is after it.

    That is the dimension's own `size`, or what a stride has made of it.
    """
    if node.op_type.startswith(("Reduce", "Arg")):  # Their constants are axes.
        return

    def pairs(tensor: Tensor) -> list[tuple[int, int]]:
        return list(zip(good.get(tensor, ()), bad.get(tensor, ()), strict=False))

    given = [pairs(tensor) for tensor in node.needs if tensor in good]
    staying = max((axes.count((size, size)) for axes in given), default=0)
    for before, after in itertools.product(given, map(pairs, node.outputs)):
        follow = [[one for one, other in axes if one != other] for axes in (before, after)]
        is_lost = follow[0].count(size) > follow[1].count(size) or len(follow[0]) > len(follow[1])
        if is_lost and after.count((size, size)) > staying:
            yield size
        elif node.op_type == "Reshape" and len(follow[0]) == 1:
            axis = next(axis for axis, (one, other) in enumerate(before) if one != other)
            held, leading = follow[0][0], [[one for one, _ in axes[:axis]] for axes in (before, after)]
            is_in_place = leading[0] == leading[1] and after[axis:][:1] == [(held, held)]
            if is_in_place and (held > 1 or axis == 0):
                yield held
