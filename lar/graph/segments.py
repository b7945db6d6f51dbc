"""Running a part of a graph as a session of its own, on the values that it needs."""

from collections.abc import Callable, Hashable, Sequence

from lar.engine import Engine, Inference, Source
from lar.errors import EngineError
from lar.graph.extraction import extract
from lar.graph.instrument import seed_random_nodes
from lar.graph.structure import Graph, Node, Tensor
from lar.tensors import Value

Values = dict[Tensor, Value]


class Segments:
    """Runs segments of one graph, and keeps their sessions."""

    max_kept = 64
    """The most sessions that stay open. Each session has threads of its own."""

    def __init__(self, graph: Graph, open_session: Callable[[Source], Inference]) -> None:
        self._graph, self._open_session = graph, open_session
        self._sessions: dict[Hashable, tuple[object, Inference]] = {}
        """Each session, paired with the ranks or the shapes that its inputs are declared with."""
        self._sized: set[Hashable] = set()
        """The segments that failed with ranks alone. Resize, Scan and some functions need sizes."""

    def run(self, nodes: Sequence[Node], feeds: Values, outputs: Sequence[Tensor]) -> Values:
        if not outputs:
            return {}
        key = (*outputs, *feeds)
        try:
            return self._run_in(self._open_session, nodes, feeds, outputs, is_sized=key in self._sized)
        except EngineError:
            if key in self._sized:
                raise
            self._sized.add(key)
            return self.run(nodes, feeds, outputs)

    def release(self, *, keep: bool = False) -> None:
        """Free all sessions or, with `keep`, those that are too many."""
        while len(self._sessions) > (self.max_kept if keep else 0):
            self._sessions.popitem()

    def _run_in(
        self,
        open_session: Callable[[Source], Inference],
        nodes: Sequence[Node],
        feeds: Values,
        outputs: Sequence[Tensor],
        *,
        is_sized: bool,
    ) -> Values:
        key = (*outputs, *feeds)
        declared = [getattr(value, "shape" if is_sized else "ndim", None) for value in feeds.values()]
        if key not in self._sessions or self._sessions[key][0] != declared:
            model = extract(self._graph, nodes, feeds, outputs, is_sized=is_sized)
            seed_random_nodes(model.graph, self._graph)
            self._sessions[key] = declared, open_session(self._graph.source(model))
        results = self._sessions[key][1]({tensor.key: value for tensor, value in feeds.items()})
        return dict(zip(outputs, results, strict=True))


def segment_opener(engine: Engine) -> Callable[[Source], Inference]:
    return lambda source: engine.open(source, optimize=False, purpose="stepping").inference()


def boundary(
    nodes: Sequence[Node], live: Values, wanted: Callable[[Tensor], bool]
) -> tuple[Values, list[Tensor]]:
    """Return the live values that the nodes take from outside, and those of their results that are wanted."""
    made = dict.fromkeys(tensor for node in nodes for tensor in node.outputs)
    feeds = {t: live[t] for node in nodes for t in node.needs if t in live and t not in made}
    return feeds, list(filter(wanted, made))
