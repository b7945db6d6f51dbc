"""The mdl flavour: an ONNX graph that options can read, probe and rewrite.

`lar.graph` imports onnx, so it is imported only when an option asks for the graph.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lar.engine import CPU, Engine, Inference, Part, Session, Source
from lar.engine.settings import Optimization
from lar.errors import EngineError, ModelError
from lar.models.base import Model, Signature
from lar.models.kernels import describe_kernel
from lar.models.onnx_file import OnnxFileModel
from lar.models.trace import Lineage, Trace, record_trace
from lar.models.wire import Message
from lar.tensors import Value

if TYPE_CHECKING:
    import onnx

    from lar.graph import Graph, Probe, Tensor, Walk, Watch
    from lar.graph.watch import Observer


class GraphModel(OnnxFileModel):
    """An ONNX model whose graph options can read, probe and rewrite."""

    flavour = "mdl"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._rewritten: Source | None = None
        self._leader: GraphModel | None = None
        self._shared: dict[Graph, Observer] = {}
        self._is_compiled = False
        self._scratch = ExitStack()

    @cached_property
    def graph(self) -> Graph:
        """The model as written, with its functions inlined and its nodes in order."""
        with self.timeline.span("model", "read the graph"):
            return self._read_graph()

    @cached_property
    def optimized_graph(self) -> Graph:
        """The kernels that the engine really runs. Each knows the user's nodes behind it."""
        return self._optimize(self.engine)

    @contextmanager
    def edit(self) -> Iterator[onnx.ModelProto]:
        """Yield a copy of `graph.proto` to change. When the block ends, that is the model."""
        if self._is_compiled or self._shared:
            raise RuntimeError("the graph must be edited before it is watched or compiled")
        proto = self.graph.copy_proto()
        yield proto
        self._become(self.graph.revised(proto))
        self.signature = self.read()

    def follow(self, leader: Model) -> None:
        super().follow(leader)
        self._leader = leader if isinstance(leader, GraphModel) else None

    def read(self) -> Signature:
        if (leader := self._leader) and leader.variant and not self._rewritten:
            self.variant, self.internal = leader.variant, leader.internal
            self._become(leader.graph.revised(leader.graph.proto, self.engine))
        return super().read()

    def watch(self, probe: Probe, graph: Graph | None = None) -> Watch:
        """Measure tensors of `graph`, or else of the graph as written.

        Probes asked for before compiling share one session. A later one gets its own.
        """
        from lar.graph.watch import Observer

        graph = graph or self.graph
        if self._is_compiled or graph not in self._shared:
            observer = Observer(graph, self._open_probed)
            self._scratch.callback(observer.release)
            if self._is_compiled:
                return observer.add(probe)
            self._shared[graph] = observer
        return self._shared[graph].add(probe)

    def walk(self, tensors: Sequence[Tensor], graph: Graph | None = None, *, shares: int = 1) -> Walk:
        """Fetch these tensors of `graph`, or else of the graph as written, whole and a few at a time.

        It holds `engine.tensor_budget` divided by `shares`. 0 shares set no limit, and save a pass.
        """
        from lar.graph.walk import Walk

        graph = graph or self.graph
        budget = self.engine.tensor_budget / shares if shares else math.inf
        return Walk(graph, tensors, budget, lambda probe: self.watch(probe, graph), self._open_segment)

    def compile(self) -> None:
        self._is_compiled = True
        # With probes, the timed session waits until it is needed. A check that is done by then has
        # released its own, and the two never take up memory together.
        if not [observer for observer in self._shared.values() if observer.compile()]:
            super().compile()

    def profile(self, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> Trace:
        # The saved kernels are run as they are, so that the profile's names are the lineage's.
        def open_session(folder: Path) -> Session:
            return self.engine.open(self.optimized_graph.source(), optimize=False, profile_in=folder)

        input_sets, again = itertools.tee(input_sets)
        try:
            trace = record_trace(open_session, input_sets, warmup)
        except (EngineError, ModelError) as error:
            if "compiled nodes" in str(error):
                return self._profile_parts(again, warmup)
            trace = super().profile(again, warmup)
            reason = "; ".join(error.details[:1] or [error.message])
            trace.caveats.append(
                f"the profile has the engine's names, as its saved graph is unusable: {reason}"
            )
        else:
            trace.lineage = {kernel.key: Lineage(kernel.sources) for kernel in self.optimized_graph.nodes}
            trace.kernels = {kernel.key: describe_kernel(kernel) for kernel in self.optimized_graph.nodes}
        return trace

    def close(self) -> None:
        super().close()
        self._scratch.close()

    def _become(self, graph: Graph) -> None:
        self.graph = graph
        vars(self).pop("optimized_graph", None)
        self._rewritten = graph.source()
        self._session = None

    def _optimize(self, engine: Engine) -> Graph:
        import tempfile

        from lar.graph.load import optimize_graph

        graph = self.graph
        folder = Path(self._scratch.enter_context(tempfile.TemporaryDirectory(prefix="lar-")))
        with self.timeline.span("model", "optimise the graph"), self._blaming("optimising a copy"):
            return optimize_graph(graph, folder, engine)

    def _profile_parts(self, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> Trace:
        from lar.graph.parts import trace_parts

        parts: list[Part] = []

        def open_session(folder: Path) -> Session:
            session = self.engine.open(self.graph.source(), profile_in=folder)
            parts.extend(session.parts())
            return session

        trace = record_trace(open_session, input_sets, warmup)
        level: Optimization = "none" if self.engine.optimization == "none" else "basic"
        basic = self._optimize(replace(self.engine, device=CPU, provider_options={}, optimization=level))
        trace.lineage = trace_parts(basic, parts, (call for run in trace.runs for call in run.calls))
        return trace

    def _open(self) -> AbstractContextManager[Message]:
        if self._rewritten and isinstance(self._rewritten.model, bytes):
            return nullcontext(Message(self._rewritten.model))
        return super()._open()

    def _source(self) -> Source:
        return self._rewritten or super()._source()

    def _open_probed(self, source: Source, outputs: Sequence[str]) -> Inference:
        with self.timeline.span("model", "load a probed session"), self._blaming("adding probes"):
            infer = self.engine.open(source, optimize=False, purpose="probing").inference(outputs)

        def infer_probed(inputs: Mapping[str, Value]) -> Sequence[Value]:
            with self._blaming("adding probes", inputs):
                return infer(inputs)

        return infer_probed

    def _open_segment(self, source: Source) -> Inference:
        with self.timeline.span("model", "load a segment"), self._blaming("cutting it into segments"):
            return self.engine.open(source, optimize=False, purpose="stepping").inference()

    @contextmanager
    def _blaming(self, step: str, inputs: Mapping[str, Value] | None = None) -> Iterator[None]:
        """When a copy of the model fails, report the original's own failure if it has one."""
        try:
            yield
        except EngineError as error:
            super().compile()
            if inputs is not None:
                if error.nodes and error.nodes[-1]:
                    raise  # One of the model's own nodes, as only probes are unnamed in a copy.
                self.inference()(inputs)
            raise EngineError(
                f"onnxruntime accepts the model, but not after {step}", *error.details
            ) from error
