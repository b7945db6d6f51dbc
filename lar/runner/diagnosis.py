"""Finding the user's node behind an error of the engine's. Only a run that ends in one imports this.

All that it says comes from experiments: the graph as written is run without optimisation, where each node has
a name, and then as far as that node, to see what it is given.
"""

import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

import onnx

from lar.context.run import Run
from lar.engine import Engine, Source
from lar.engine.session import RUN_FAILED
from lar.engine.settings import Optimization
from lar.errors import EngineError, LarError
from lar.graph import Node, Tensor
from lar.iteration import Iteration
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.models.onnx_file import OnnxFileModel
from lar.runner.failure import KERNEL_LINE, MAX_VALUES_SHOWN, EngineFailure, engine_reason
from lar.tensors import Value

Inputs = Mapping[str, Value]

MAX_SETS_TRIED = 8

_NAMED_AT_LOAD = re.compile(
    r"Node \((.+?)\) Op \(|node with name '(.+)'|In Node, \(\"(.+?)\", |in node \((.+)\)|Node:(.+?) Output:"
    r"|Node ?\((.+?)\) (?:has|input|output|with)"
)
_UNKNOWN_OPERATOR = re.compile(r"([^\s:]*):(\S+)\(-?\d+\) is not a registered")


def diagnose(run: Run, error: EngineError) -> None:
    """Put what can be found out into the error and the report, and then tell the plugins."""
    failure, chain = None, list(_chain(error))
    cause = next((link for link in chain if link._model), error)
    model = cause._model or run.model
    if cause._lines and isinstance(model, OnnxFileModel):
        for link in chain:
            traceback.clear_frames(link.__traceback__)  # They hold the session that failed.
        try:
            model.release()
            failure = _Experiments(_with_graph(run, model), cause).explain(run)
        except Exception as mishap:  # The model may be invalid in any way, and the engine's error stands.
            run.console.debug(f"the engine's error is not traced: {type(mishap).__name__}: {mishap}")
    if failure:
        # What was added to a failed load is about inputs, which it never saw.
        added = [line for line in error.details if line not in cause._lines and failure.stage == "run"]
        for kernel in cause.nodes[-1:]:
            if kernel and failure.node and kernel != failure.node.key:
                added = [line.replace(kernel, failure.node.name) for line in added]
        if failure.stage == "run" and not set(own := engine_reason(cause)) <= set(failure.reason):
            added.insert(0, f"That is without optimisation. The run itself failed with: {' '.join(own)}")
        error.details = [*failure.lines(), *added]
        if failure.node and failure.stage == "run" and model is run.model:
            owners = (scope.owner for scope in failure.node.scope.chain())
            error.nodes = [node.key for node in (*owners, failure.node) if node]
        run.report["engine_error"] = failure.as_json()
    run.progress.failed_call = run.progress.failed_call or error._call
    for link in chain:
        link._model, link._inputs, link._lines, link._call = None, None, (), None
    try:
        run.hook.lar_after_engine_error(run=run, failure=failure if model is run.model else None)
    except LarError as other:
        run.console.log(f"warning: {other.message}")


def _chain(error: BaseException | None) -> Iterator[EngineError]:
    """Yield an engine's error and those that caused it.

    An option that says whose error it is raises a copy.
    """
    while isinstance(error, EngineError):
        yield error
        error = error.__cause__


def _with_graph(run: Run, model: Model) -> GraphModel:
    if isinstance(model, GraphModel):
        return model
    twin = GraphModel(model.path)
    run.cleanup.callback(twin.close)
    twin.follow(model)
    twin.load(model.engine, model.timeline)
    return twin


class _Experiments:
    def __init__(self, model: GraphModel, error: EngineError) -> None:
        self._model, self._error, self._graph = model, error, model.graph
        self._nodes = {node.key: node for node in self._graph.nodes}

    def explain(self, run: Run) -> EngineFailure | None:
        error = self._error
        if RUN_FAILED not in error.message:
            # Of a copy or a part, the error counts only if the model itself gives it too.
            own = error if error._model else _attempt(self._model.engine, self._model._source(), None)
            if not own or own._lines != error._lines:
                return None
            return self._explain_load(run.inputs.sets[0] if self._model.path == run.model.path else None)
        if error._model:
            return self._explain_run(error._inputs)
        # A worker or a part of a pipeline failed, so the inputs count only if they give the same error.
        for inputs in (error._inputs, *run.inputs.sets[:MAX_SETS_TRIED]):
            written = self._try_as_written(inputs) if inputs is not None else None
            if written and engine_reason(written) == engine_reason(error):
                return self._locate(written, inputs)
        return None

    def _explain_load(self, inputs: Inputs | None) -> EngineFailure | None:
        failure = EngineFailure("load", self._error._lines, inputs)
        if not (written := self._try_as_written(None)):
            failure.working_level = self._working_level(None)
            return failure
        said = "\n".join(written._lines)
        names = (name for match in _NAMED_AT_LOAD.finditer(said) for name in match.groups())
        named = [self._nodes[name] for name in names if name in self._nodes]
        if unknown := _UNKNOWN_OPERATOR.search(said):
            named += [n for n in self._graph.nodes if (n.proto.domain, n.op_type) == unknown.groups()][:1]
        # Without optimisation, another node may fail than did with it.
        if named and named[-1].op_type in "\n".join(self._error._lines):
            failure.node, failure.reason = named[-1], written._lines
            failure.values = self._given_to(named[-1], inputs)
        return failure

    def _explain_run(self, inputs: Inputs) -> EngineFailure | None:
        if written := self._try_as_written(inputs):
            return self._locate(written, inputs)
        # With other random numbers, or more memory free, it may have passed by chance.
        if self._graph.is_random or not _attempt(self._model.engine, self._model._source(), inputs):
            return None
        failure = EngineFailure(
            "run", engine_reason(self._error), inputs, working_level=self._working_level(inputs)
        )
        with suppress(LarError):
            optimized = self._model.timed_graph
            again = _attempt(
                replace(self._model.engine, optimization="none"), optimized.timed_source(), inputs
            )
            names = again.nodes[-1:] if again and engine_reason(again) == failure.reason else ()
            for kernel in (kernel for kernel in optimized.nodes if kernel.key in names and kernel.sources):
                failure.node, *failure.fused = sorted(
                    kernel.sources, key=lambda node: node.op_type not in kernel.op_type
                )
                failure.values = self._given_to(failure.node, inputs)
        return failure if failure.node else replace(failure, reason=self._error._lines)

    def _locate(self, written: EngineError, inputs: Inputs) -> EngineFailure | None:
        if not written.nodes:  # The inputs were refused before any node ran.
            return None
        # The engine splits an operator that has no kernel, and gives the parts names of its own.
        named = [self._nodes[name] for name in written.nodes if name in self._nodes][-1:]
        failure = EngineFailure("run", engine_reason(written), inputs, named[0] if named else None)
        if written.nodes[-1] in self._nodes:
            failure.headline = list(filter(KERNEL_LINE.match, written._lines))[-1:]
        self._step_up_to(named or list(filter(_may_be_split, self._graph.main.nodes)), failure)
        return failure if failure.node else None

    def _step_up_to(self, suspects: Sequence[Node], failure: EngineFailure) -> None:
        """Fetch each suspect's inputs and then its output. The one whose output never comes has failed."""
        results = {node.outputs[0]: node for node in suspects if node.outputs}
        # A loop's first argument comes with each trip, and so tells the trip.
        counters = [scope.given[0] for tensor in results for scope in tensor.loops if scope.given]
        needs = [tensor for node in suspects for tensor in self._worth_fetching(node, failure.inputs)]
        wanted = self._in_order([*counters, *needs, *results])
        seen: dict[Tensor, Value] = {}
        last, trips = -1, tuple[int, ...]()
        walk = self._model.walk(wanted)
        try:
            for tensor, at, value in walk.fetch(Iteration(0, dict(failure.inputs or {}))):
                seen[tensor], last, trips = value, walk.tensors.index(tensor), at
        except EngineError:
            following = walk.tensors[last + 1 : last + 2]
            if node := next((results[tensor] for tensor in following if tensor in results), None):
                failure.node, failure.trips = node, trips
                failure.values = {tensor: seen[tensor] for tensor in node.needs if tensor in seen}

    def _given_to(self, node: Node, inputs: Inputs | None) -> dict[Tensor, Value]:
        """Return the values of a node's inputs. In a loop, those are from the first trip."""
        wanted, seen = self._in_order(self._worth_fetching(node, inputs)), dict[Tensor, Value]()
        if inputs is not None and wanted:
            with suppress(LarError):
                for tensor, _, value in self._model.walk(wanted, shares=0).fetch(Iteration(0, dict(inputs))):
                    seen.setdefault(tensor, value)
                    if len(seen) == len(wanted):
                        break
        return seen

    def _worth_fetching(self, node: Node, inputs: Inputs | None) -> list[Tensor]:
        def is_small(tensor: Tensor) -> bool:
            shape = tensor.stored_shape or ()
            return not tensor.is_float and len(shape) < 2 and sum(shape) <= MAX_VALUES_SHOWN

        return [t for t in node.needs if not t.is_fixed or t.key in (inputs or ()) or is_small(t)]

    def _in_order(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return list(filter(set(tensors).__contains__, self._graph.tensors.values()))

    def _try_as_written(self, inputs: Inputs | None) -> EngineError | None:
        return _attempt(replace(self._model.engine, optimization="none"), self._graph.source(), inputs)

    def _working_level(self, inputs: Inputs | None) -> str | None:
        engine, levels = self._model.engine, get_args(Optimization)
        for level in reversed(levels[: levels.index(engine.optimization)]):
            if not _attempt(replace(engine, optimization=level), self._model._source(), inputs):
                return str(level)
        return None


def _attempt(engine: Engine, source: Source, inputs: Inputs | None) -> EngineError | None:
    """Load the model, run it if there are inputs, and return the error if there is one."""
    try:
        session = engine.open(source)
        if inputs is not None:
            session.inference()(inputs)
    except EngineError as error:
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
    return None


def _may_be_split(node: Node) -> bool:
    if node.proto.domain or not onnx.defs.has(node.op_type):
        return True
    schema: Any = onnx.defs.get_schema(node.op_type)
    return bool(schema.has_function or schema.has_context_dependent_function)
