"""Fetching whole tensors within a memory budget, from any trip of any subgraph.

The graph runs in segments, each a session that takes the live values of those before it. So a walk
costs about one load and one run, however many tensors it fetches. The engine cannot return a value from
inside a subgraph, so the walk steps through an If, a Loop or a Scan itself. That is only to look: the
node's outputs still come from the engine.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from lar.engine import Inference, Source
from lar.engine.providers import facts_of
from lar.engine.versions import REDUCES_NOTHING_SINCE
from lar.errors import EngineError
from lar.graph.builder import Builder, Ref
from lar.graph.compiled import CompiledSegments
from lar.graph.instrument import closed_subgraph
from lar.graph.layout import unblock
from lar.graph.plan import Segment, carried_outputs, plan_scope
from lar.graph.probe import Merge, Probe
from lar.graph.segments import Segments, Values, segment_opener
from lar.graph.structure import Graph, Node, Scope, Tensor
from lar.graph.watch import Watch
from lar.iteration import Iteration
from lar.tensors import Array, Value

Trips = tuple[int, ...]
Change = Callable[[Tensor, Trips, Value], Value]


class Step(NamedTuple):
    """The tensors that a walk fetched at one time."""

    values: Values
    """Emptied when the walk goes on."""
    trips: Trips
    """The trip of each Loop or Scan around the tensors, counted from 0, outermost first."""
    again: Callable[[], Values]
    """Run the nodes behind this step once more on the same inputs, and return those of its tensors."""


class FetchedTensor(NamedTuple):
    """One tensor's value in one trip."""

    tensor: Tensor
    trips: Trips
    value: Value


class SizeProbe(Probe):
    readings = {"elements": Merge.MAX}  # noqa: RUF012

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._tensors = set(tensors)

    def wants(self, tensor: Tensor) -> bool:
        # Shape has no kernel for elements of less than a byte.
        has_shape = tensor.dtype is not None and tensor.dtype.bits >= 8
        return tensor in self._tensors and tensor.kind == "computed" and has_shape

    def measure(self, ops: Builder, tensor: Tensor) -> Mapping[str, Ref]:
        shape = ops("Shape", ops.ref(tensor))
        if tensor.scope.graph.engine._release < REDUCES_NOTHING_SINCE:
            shape = ops("Concat", shape, ops.constant([1], "int64"), axis=0)
        return {"elements": ops("ReduceProd", shape)}


class Walk:
    """Gives tensors in the order asked for, where a loop's run of them comes once for each trip.

    An order other than the graph's own costs memory: a value that is computed early waits for its turn.
    """

    def __init__(
        self,
        graph: Graph,
        tensors: Sequence[Tensor],
        budget: float,
        watch: Callable[[Probe], Watch] | None,
        open_session: Callable[[Source], Inference],
    ) -> None:
        self.skipped = {tensor: reason for tensor in tensors if (reason := closed_subgraph(tensor))}
        """The tensors that the walk cannot reach, each with the reason."""
        self.tensors = [tensor for tensor in tensors if tensor not in self.skipped]
        self._graph, self._budget = graph, budget
        compiles = facts_of(graph.engine.device.provider).compiles
        self._segments = CompiledSegments(graph) if compiles else Segments(graph, open_session)
        self._sizes = watch(SizeProbe(self.tensors)) if watch and math.isfinite(budget) else None
        self._planned_for: object = None
        self._shapes_vary = False
        """Whether shapes vary between runs. Only then is the session that measures sizes worth its memory."""
        self._plan: list[Segment] = []
        self._fixed: Values = {}
        self._courses: dict[tuple[Node, Trips], int | str] = {}
        """The branch of each If, and the number of trips of each loop, that the latest walk entered."""
        self._intercepted: Collection[Tensor] = ()
        self._change: Change = lambda tensor, trips, value: value
        self._latest: tuple[Segment, Values] | None = None
        """The last segment of an intercepted walk that has computed anything, and what it was fed."""
        self._blaming: Callable[[Mapping[str, Value]], AbstractContextManager[object]] = nullcontext
        """A context in which a failure is put down to the model, if that fails on the same inputs."""

    def steps(self, iteration: Iteration, *, keep: bool = False) -> Iterator[Step]:
        """Walk the graph on the iteration's inputs. `keep` holds on to the sessions for another walk."""
        with self._blaming(iteration.inputs):
            self._update_plan(iteration, keep)
            self._courses.clear()
            live = {t: iteration.inputs[t.key] for t in self._graph.main.given if t.key in iteration.inputs}
            try:
                for segment in self._plan:
                    yield from self._take(segment, live, ())
                    self._segments.release(keep=keep)
            finally:
                if not keep:
                    self._segments.release()
                self._fixed.clear()
                self._latest = None

    def fetch(self, iteration: Iteration, *, keep: bool = False) -> Iterator[FetchedTensor]:
        """Walk the graph as `steps` does, and yield one tensor at a time."""
        for step in self.steps(iteration, keep=keep):
            if not (keep or step.trips):
                self._segments.release()  # Nothing runs again, and another walk may need the memory.
            for tensor in list(step.values):
                yield FetchedTensor(tensor, step.trips, step.values.pop(tensor))

    def release(self) -> None:
        """Free the sessions that a walk has kept."""
        self._segments.release()

    def _update_plan(self, iteration: Iteration, keep: bool) -> None:
        shapes = {name: getattr(value, "shape", None) for name, value in iteration.inputs.items()}
        if shapes != self._planned_for:
            self._shapes_vary = self._planned_for is not None
            sizes = self._measure(iteration)
            self._plan = plan_scope(self._graph.main, self.tensors, sizes, self._budget, self._intercepted)
            self._planned_for = shapes
        if self._sizes and not (keep and self._shapes_vary):
            self._sizes.rest()

    def _measure(self, iteration: Iteration) -> Callable[[Tensor], float]:
        if self._sizes is None:
            return lambda tensor: 0
        try:
            readings = self._sizes.read(iteration)
        except EngineError:  # Go a node at a time, to show all that comes before the one that fails.
            return lambda tensor: self._budget
        sizes = {
            tensor: max(0, elements) * max(1, tensor.dtype.bits // 8)
            for tensor, elements in zip(readings.tensors, readings.values["elements"].tolist(), strict=True)
            if tensor.dtype
        }
        # No probe tells the size of a sequence.
        return lambda tensor: sizes.get(tensor, self._budget / 16 if tensor.kind == "computed" else 0)

    def _take(self, segment: Segment, live: Values, trips: Trips) -> Iterator[Step]:
        feeds = {tensor: live[tensor] for tensor in segment.needs if tensor in live}

        def again() -> Values:
            made = self._segments.run(segment.nodes, feeds, segment.outputs)
            return {tensor: self._shown(tensor, made) for tensor in segment.shown if tensor in made}

        live.update(self._segments.run(segment.nodes, feeds, segment.outputs))
        if self._intercepted and segment.nodes:
            self._latest = segment, dict(feeds)
        for tensor in segment.shown:
            if tensor in self._intercepted:
                live[tensor] = self._change(tensor, trips, self._value(tensor, live))
        step = Step({tensor: self._shown(tensor, live) for tensor in segment.shown}, trips, again)
        if not segment.entered:
            _drop(live, segment.spent)  # Now, so that each is freed as soon as it has been seen.
        if step.values:
            yield step
        step.values.clear()
        feeds.clear()
        if segment.entered:
            yield from self._enter(segment.entered, segment.bodies, live, trips)
            _drop(live, segment.spent)

    def _value(self, tensor: Tensor, live: Values) -> Value:
        if tensor in live or not tensor.is_fixed:
            return live.get(tensor)  # An optional input may be absent.
        if tensor not in self._fixed:
            self._fixed |= self._segments.run([], {}, [tensor])
        return self._fixed[tensor]

    def _shown(self, tensor: Tensor, live: Values) -> Value:
        value = self._value(tensor, live)
        return unblock(value) if tensor.is_blocked and isinstance(value, np.ndarray) else value

    def _enter(
        self, node: Node, plans: Mapping[str, Sequence[Segment]], live: Values, trips: Trips
    ) -> Iterator[Step]:
        given = [self._value(tensor, live) if tensor else None for tensor in node.inputs]
        if node.op_type == "If":
            branch = self._courses[node, trips] = "then_branch" if _scalar(given[0]) else "else_branch"
            for segment in plans.get(branch, ()):
                yield from self._take(segment, live, trips)
            return
        (body,) = node.bodies
        arguments, carried = body.given[: len(body.proto.input)], carried_outputs(body)
        state, feed = _loop(body, given) if node.op_type == "Loop" else _scan(node, given)
        for trip in itertools.count():
            if (values := feed(trip, state)) is None:
                self._courses[node, trips] = trip
                return
            live.update(zip(arguments, values, strict=False))
            for segment in plans[body.attribute]:
                yield from self._take(segment, live, (*trips, trip))
            state = [self._value(tensor, live) for tensor in carried]
            _drop(live, (tensor for tensor in (*arguments, *carried) if tensor.scope is body))


def unbounded_walk(graph: Graph, tensors: Sequence[Tensor]) -> Walk:
    """Return a walk without a budget, for code that has a graph but not its model."""
    return Walk(graph, tensors, math.inf, None, segment_opener(graph.engine))


# These are no methods, as all of those are public.


def intercept(walk: Walk, tensors: Collection[Tensor], change: Change) -> None:
    """Pass these of a walk's tensors through `change`, whose results the later nodes of their scope read.

    Call it before the first walk. The walk's tensors must be in the graph's order.
    """
    walk._intercepted, walk._change = tensors, change


def rerun(walk: Walk, tensor: Tensor, alter: Callable[[Value], Value]) -> Value:
    """Return the tensor being intercepted, computed anew from altered inputs, or None if that cannot be."""
    if not (walk._latest and tensor in walk._latest[0].outputs):
        return None
    segment, feeds = walk._latest
    try:
        made = walk._segments.run(segment.nodes, {t: alter(v) for t, v in feeds.items()}, segment.outputs)
    except EngineError:  # A float may stand for a size.
        if walk._graph.engine.is_cancelled:
            raise
        return None
    return walk._shown(tensor, made)


def course_of(walk: Walk, node: Node, trips: Trips) -> int | str | None:
    """Return the branch that an If took in the latest walk, or a loop's number of trips, if known yet."""
    return walk._courses.get((node, trips))


Feed = Callable[[int, list[Value]], list[Value] | None]
"""A function from a trip's number and the state to the body's arguments, or to None after the last trip."""


def _loop(body: Scope, given: list[Value]) -> tuple[list[Value], Feed]:
    limit, condition = [*given, None, None][:2]
    # The engine hands these two over as vectors if the body declares them so.
    shapes = [(1,) if info.type.tensor_type.shape.dim else () for info in body.proto.input[:2]]

    def feed(trip: int, state: list[Value]) -> list[Value] | None:
        if (limit is not None and trip >= _scalar(limit)) or not _scalar(state[0]):
            return None
        return [np.full(shapes[0], trip, np.int64), *state]

    return [np.full(shapes[1], condition is None or _scalar(condition), bool), *given[2:]], feed


def _scan(node: Node, given: list[Value]) -> tuple[list[Value], Feed]:
    count = node.attribute("num_scan_inputs")
    axes, backwards = (node.attribute(f"scan_input_{what}", [0] * count) for what in ("axes", "directions"))
    scanned: list[Array] = [
        np.moveaxis(np.asarray(value), axis, 0)[:: -1 if is_backwards else 1]
        for value, axis, is_backwards in zip(given[-count:], axes, backwards, strict=True)
    ]

    def feed(trip: int, state: list[Value]) -> list[Value] | None:
        return [*state, *(array[trip, ...].copy() for array in scanned)] if trip < len(scanned[0]) else None

    return given[:-count], feed


def _scalar(value: Value) -> int:
    return int(np.asarray(value).item(0))


def _drop(live: Values, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        live.pop(tensor, None)
