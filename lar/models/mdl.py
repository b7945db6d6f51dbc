"""The mdl flavour: an ONNX graph that options can read, probe and rewrite.

`lar.graph` imports onnx, so it is imported only when an option asks for the graph.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from lar.engine import Engine, Inference, Session, Source
from lar.engine.providers import facts_of
from lar.engine.settings import Purpose, on_cpu
from lar.errors import EngineError, NoRoomError
from lar.files import temporary_folder
from lar.graph.passes import AppliedPass, Pass, digest_of, is_marked_applied
from lar.models.base import Model
from lar.models.onnx_file import OnnxFileModel
from lar.onnxfile.facts import Signature
from lar.tensors import Array, Value
from lar.wire import Message

if TYPE_CHECKING:
    import onnx

    from lar.graph import Graph, Probe, Tensor, Walk, Watch
    from lar.graph.pieces import Piece
    from lar.graph.watch import Observer, Reader
    from lar.profiling.trace import Trace

AHEAD_BYTES = range(16 * 10**6, 500 * 10**6)
"""The files to load ahead. A smaller one gains next to nothing, and for a larger one memory matters more."""


class GraphModel(OnnxFileModel):
    """An ONNX model whose graph options can read, probe and rewrite."""

    flavour = "mdl"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._rewritten: bytes | None = None
        self._leader: GraphModel | None = None
        self._followers: list[GraphModel] = []
        """The copies that have been read, and have to take on each later rewrite."""
        self.running_plugin: Callable[[], str] = lambda: ""
        """Returns the name of the plugin that is at work, for the record of its rewrites."""
        self._shared: dict[Graph, Observer] = {}
        self._is_compiled = False
        self._storing_session: Session | None = None
        self._scratch = ExitStack()

    @cached_property
    def graph(self) -> Graph:
        """The model as written, with its functions inlined and its nodes in order."""
        with self.timeline.span("model", "read the graph"):
            graph = self._read_graph()
        if self._leader:  # An unoptimised copy is there to be compared, so it stores what its leader does.
            graph._is_deployed_optimized = self._leader.engine.optimization != "none"
        return graph

    @cached_property
    def optimized_graph(self) -> Graph:
        """The graph of the kernels that the engine really runs. Each knows the user's nodes behind it.

        As in all that checks look at, float16 tensors are stored as float16.
        """
        return self._optimize(self.graph.source()) if self.widens_float16 else self.timed_graph

    @cached_property
    def timed_graph(self) -> Graph:
        """The graph of the timed session's kernels. It is `optimized_graph`, unless that `widens_float16`."""
        return self._optimize(self.graph.timed_source())

    @property
    def widens_float16(self) -> bool:
        return self.engine.device.is_cpu and not self.engine.strict_float16 and self._has_unrounded

    def checked_inference(self) -> Inference:
        return self.checked_session().inference(model=self) if self.widens_float16 else self.inference()

    def checked_session(self) -> Session:
        """Return the session behind `checked_inference`."""
        if not self.widens_float16:
            return self._timed_session()
        if self._storing_session is None:
            with self.timeline.span("model", "load a session"), self._blaming("rounding float16"):
                self._storing_session = self.engine.open(self.graph.source(), purpose="checking")
        return self._storing_session

    def apply(self, rewrite: Pass) -> None:
        """Rewrite the graph. Every copy of the model follows, and so do workers and checkpoints."""
        if not self._holds_already(rewrite.name):
            proto = self._copy_to_edit()
            self._commit(rewrite.name, proto, rewrite.rewrite(proto) or {})

    @contextmanager
    def edit(self, name: str = "") -> Iterator[onnx.ModelProto]:
        """Yield a copy of `graph.proto` to change. When the block ends, it is applied as a pass.

        The pass has this name, or else that of the plugin.
        """
        name = name or f"plugin {self.running_plugin()}".strip()
        proto = self._copy_to_edit()
        yield proto
        if not self._holds_already(name):
            self._commit(name, proto, {})

    def derive(self, *rewrites: Pass) -> GraphModel:
        """Return a loaded copy, with these passes applied to it alone. It is closed when this model is."""
        variant = GraphModel(self.path)
        self._scratch.callback(variant.close)
        variant.supplements, variant.running_plugin = self.supplements, self.running_plugin
        variant.engine, variant.timeline = self.engine, self.timeline
        variant._take_after(self)
        for rewrite in rewrites:
            variant.apply(rewrite)
        return variant

    def save(self, path: Path, data: Path | None = None, weights: Mapping[str, Array] = {}) -> None:
        """Write the graph as it is now, with its rewrites, and with `weights` in place of its own.

        With `data`, a file beside the model, large weights go there. A model of over 2 GB needs that.
        """
        from lar.graph.save import save_with_weights

        folder = self.graph.data_folder or Path()
        save_with_weights(self.graph.copy_proto(), weights, folder.joinpath, path, data)

    def follow(self, leader: Model) -> None:
        super().follow(leader)
        self._leader = leader if isinstance(leader, GraphModel) else None

    def read(self) -> Signature:
        if (leader := self._leader) and self not in leader._followers:
            leader._followers.append(self)
            if leader._rewritten:
                self._take_after(leader)
        elif self._rewritten and self.graph.engine is not self.engine:
            self._take_after(self)  # A variant is loaded again, with other settings.
        return super().read()

    def watch(self, probe: Probe, graph: Graph | None = None, *, once: bool = False) -> Watch:
        """Measure tensors of `graph`, or else of the graph as written.

        Probes asked for before compiling share one session. A later one gets its own. With `once`, lar
        expects a single reading, and may save memory in a way that makes each further one load anew.
        """
        from lar.graph.host_probes import HostProbes

        graph = graph or self.graph
        if self._is_compiled or graph not in self._shared:
            on_host = partial(HostProbes, graph, walk=partial(self.walk, graph=graph))
            observer = self._observer(graph, self.engine, None if self.engine.device.is_cpu else on_host)
            if self._is_compiled:
                return observer.add(probe)
            self._shared[graph] = observer
        # Pieces that load late would find a fault in the model late, unless the timed session finds it first.
        return self._shared[graph].add(probe, once=once and self._loading is not None)

    def walk(self, tensors: Sequence[Tensor], graph: Graph | None = None, *, shares: int = 1) -> Walk:
        """Fetch these tensors of `graph`, or else of the graph as written, whole and a few at a time.

        It holds `engine.tensor_budget` divided by `shares`. 0 shares set no limit, and save a pass.
        """
        from lar.graph.walk import Walk

        graph = graph or self.graph
        budget = self.engine.tensor_budget / shares if shares else math.inf
        walk = Walk(
            graph, tensors, budget, partial(self._watch_sizes, graph), partial(self._open_segment, graph)
        )
        walk._blaming = partial(self._blaming, "cutting it into segments")
        return walk

    def compile(self) -> None:
        self._is_compiled = True
        # With probes, the timed session waits until it is needed, unless it is on its way. A check that is
        # done by then has released its own, and the two never take up memory together.
        if not [observer for observer in self._shared.values() if observer.compile()] or self._loading:
            super().compile()

    def profile(self, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> Trace:
        from lar.profiling.graphs import profile_graph

        return profile_graph(self, super().profile, input_sets, warmup)

    def release(self) -> None:
        super().release()
        self._storing_session = None

    def close(self) -> None:
        super().close()
        self._scratch.close()

    @cached_property
    def _has_unrounded(self) -> bool:
        return ("graph" in vars(self) or self.mentions_float16()) and bool(self.graph.unrounded)

    def _load_ahead(self) -> None:
        """Start loading the timed session on another thread. `compile` waits for it, and raises its error."""
        if self._session or self._loading or self._loads_alone or not self.engine._loads_side_by_side:
            return
        if self.path.stat().st_size not in AHEAD_BYTES:
            return
        from lar.background import in_background, return_freed_memory

        # A graph in float16 cannot be cut into pieces.
        if not any(weight.type_name == "float16" for weight in self.weights()):
            self._loading = in_background(partial(self._load_timed, self._source()))
            self._loading.add_done_callback(lambda _: return_freed_memory())

    def _optimize(self, source: Source) -> Graph:
        from lar.graph.load import optimize_graph

        folder = Path(self._scratch.enter_context(temporary_folder()))
        with self.timeline.span("model", "optimise the graph"), self._blaming("optimising a copy"):
            try:
                return optimize_graph(self.graph, source, folder, self.engine)
            except EngineError as error:
                if "compiled nodes" not in str(error):
                    raise
        raise EngineError(
            f"{self.engine.device.name} compiles the model, so the engine has no optimised graph to show",
            "It cannot save compiled nodes. Use the graph as written, or another --device.",
        )

    def _copy_to_edit(self) -> onnx.ModelProto:
        if any(model._is_compiled or model._shared for model in (self, *self._followers)):
            raise RuntimeError("the graph must be edited before it is watched or compiled, in lar_rewrite")
        return self.graph.copy_proto()

    def _holds_already(self, name: str) -> bool:
        if is_held := is_marked_applied(self.graph.proto, name):
            self.notes.append(f"{self.path} already holds the rewrite {name!r}, so that is not applied again")
        return is_held

    def _commit(self, name: str, proto: onnx.ModelProto, stand_ins: Mapping[str, str]) -> None:
        self._become(self.graph.revised(proto, stand_ins=stand_ins))
        if name != self.mode_flag:
            applied = AppliedPass(name, self.running_plugin(), digest_of(self.graph.proto))
            self.applied_passes = (*self.applied_passes, applied)
        for follower in self._followers:
            follower._take_after(self)

    def _take_after(self, other: GraphModel) -> None:
        self.mode_flag, self.internal = other.mode_flag, other.internal
        self.applied_passes = other.applied_passes
        self._become(other.graph.revised(other.graph.proto, self.engine))

    def _become(self, graph: Graph) -> None:
        self.graph = graph
        for outdated in ("optimized_graph", "timed_graph", "_has_unrounded"):
            vars(self).pop(outdated, None)
        self._rewritten = graph.proto.SerializeToString()
        self.release()
        self.signature = super().read()

    def _observer(
        self, graph: Graph, engine: Engine, on_host: Callable[[Mapping[Probe, set[Tensor]]], Reader] | None
    ) -> Observer:
        from lar.graph.watch import Observer

        observer = Observer(graph, partial(self._open_probed, graph, engine), on_host)
        self._scratch.callback(observer.release)
        return observer

    def _watch_sizes(self, graph: Graph, probe: Probe) -> Watch:
        """Return a watch that measures tensors' sizes.

        A walk needs sizes before it can fetch, so their probe cannot be one that a walk serves.
        """
        if self.engine.device.is_cpu:
            return self.watch(probe, graph)
        compiles = facts_of(self.engine.device.provider).compiles
        return self._observer(graph, on_cpu(self.engine) if compiles else self.engine, None).add(probe)

    def _open(self) -> AbstractContextManager[Message]:
        return nullcontext(Message(self._rewritten)) if self._rewritten else super()._open()

    def _source(self) -> Source:
        is_strict = self.engine.strict_float16 and self.mentions_float16()
        return self.graph.timed_source() if self._rewritten or is_strict else super()._source()

    def _open_probed(
        self, graph: Graph, engine: Engine, pieces: Sequence[Piece], outputs: Sequence[str], once: bool
    ) -> Inference:
        from lar.graph.pieces import in_turn, just_in_time

        def open_for_one_run(piece: Piece) -> Inference:
            # An arena keeps the heap from fragmenting. It goes with the piece, unless an output lies in it.
            run = _open_copy(graph, engine, piece.source, "probing").inference(piece.outputs)
            return lambda inputs: copy.deepcopy(run(inputs))

        if once and len(pieces) == 1 and self._loading:
            self.release()  # The whole model would be in memory twice.
        with self.timeline.span("model", "load a probed session"), self._blaming("adding probes"):
            if len(pieces) == 1:
                infer = _open_copy(graph, engine, pieces[0].source, "probing").inference(outputs)
            elif once:
                infer = partial(in_turn, pieces, just_in_time(pieces, open_for_one_run), outputs)
            else:
                runs = [_open_copy(graph, engine, p.source, "stepping").inference(p.outputs) for p in pieces]
                infer = partial(in_turn, pieces, runs, outputs)

        def infer_probed(inputs: Mapping[str, Value]) -> Sequence[Value]:
            with self._blaming("adding probes", inputs):
                return infer(inputs)

        return infer_probed

    def _open_segment(self, graph: Graph, source: Source) -> Inference:
        with self.timeline.span("model", "load a segment"):
            return _open_copy(graph, self.engine, source, "stepping").inference()

    @contextmanager
    def _blaming(self, step: str, inputs: Mapping[str, Value] | None = None) -> Iterator[None]:
        """Report the original's own failure, if it has one, in place of that of a copy of the model."""
        try:
            yield
        except NoRoomError as error:
            error.details.append("TMPDIR names another temporary folder.")
            raise
        except EngineError as error:
            if error._model or self.engine.is_cancelled:
                raise
            if inputs is not None and error.nodes and error.nodes[-1]:
                # One of the model's own nodes, as only probes are unnamed in a copy.
                error._model, error._inputs = self, inputs
                raise
            super().compile()
            if inputs is not None:
                self.inference()(inputs)
            raise EngineError(
                f"onnxruntime accepts the model, but not after {step}", *error.details
            ) from error


def _open_copy(graph: Graph, engine: Engine, source: Source, purpose: Purpose) -> Session:
    session = engine.open(source, optimize=False, purpose=purpose)
    if not engine.device.is_cpu:
        from lar.graph.device_use import NodePlacement

        graph.device_use.on_cpu |= NodePlacement.of(session).on_cpu
    return session
