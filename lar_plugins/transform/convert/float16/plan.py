"""What the structure and the ranges tell, before any trial: the nodes that have to stay in float32."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping

from lar import text
from lar.experiment.float16_roles import (
    FLOAT16_MAX,
    LEAST_NORMAL,
    Form,
    find_index_arithmetic,
    find_masks,
    form_of,
    is_candidate,
    is_float32,
    is_matrix,
    is_square,
    stored_span,
)
from lar.experiment.kernels import fused_groups
from lar.experiment.ranges import ValueRange
from lar.graph import Graph, Node, Tensor
from lar_plugins.transform.convert.weights import MIN_ELEMENTS

MAX_ISLAND = 3
"""This many nodes or fewer between two regions of float32 save less than their casts cost."""

_AFTER_AN_EPSILON = frozenset({"Div", "Expand", "Log", "Pow", "Reciprocal", "Sqrt"})


class Float16Plan:
    """The facts about one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.stored = {t: stored_span(t) for t in graph.tensors.values() if t.is_fixed and is_float32(t)}
        self.masks = find_masks(graph, self.stored)
        forms = {node: form_of(node) for node in graph.nodes if is_candidate(node)}
        self.forms = {node: form for node, form in forms.items() if isinstance(form, Form)}
        self._formless = {node: why for node, why in forms.items() if isinstance(why, str)}
        indexing = find_index_arithmetic(graph)
        self._indexing = dict.fromkeys(node for node in forms if node in indexing)
        self._fused: dict[Node, tuple[Node, ...]] = {}

    def learn_fusions(self) -> bool:
        """Tie together the precisions of nodes that the engine fuses, and return whether any are new."""
        known = len(self._fused)
        for group in fused_groups(self.graph):
            # A product and its activation are fused only where their types agree.
            if len(own := tuple(filter(is_candidate, group))) > 2:
                self._fused |= dict.fromkeys(own, own)
        return len(self._fused) > known

    def ties(self, node: Node) -> list[Hashable]:
        """Return what binds a node to the precision of any other that has it too."""
        return [*filter(is_matrix, node.needs), self._fused.get(node, node)]

    def kept(self, spans: Mapping[Tensor, ValueRange], headroom: float) -> dict[Node, str]:
        """Return the nodes that stay in float32, each with the reason."""
        kept = dict.fromkeys(self._indexing, "it computes with sizes, positions or masks alone")
        kept |= {node: why for node, why in self._formless.items() if node not in kept}
        for node in (node for node in self.forms if node not in kept):
            if reason := next(self._hazards(node, spans, headroom), None):
                kept[node] = reason
        for node in (node for node in self.forms if self._epsilon(node) is not None):
            for follower in _followers(node):
                kept.setdefault(follower, f"it needs the small constant of {node.name}")
        for node in list(kept):
            for other in self._fused.get(node, ()):
                kept.setdefault(other, f"the engine fuses it with {node.name}")
        return {node: why for node, why in kept.items() if node in self.forms or node in self._formless}

    def narrow_weights(self, node: Node, spans: Mapping[Tensor, ValueRange]) -> list[int]:
        """Return the positions of the weights that a kept node may store in float16, and widen on loading."""
        if node not in self.forms or node in self._indexing or not any(t in spans for t in node.outputs):
            return []
        given = {n: t for n in self.forms[node].inputs if (t := node.inputs[n]) and t in self.stored}
        return [
            position
            for position, tensor in given.items()
            if math.prod(tensor.stored_shape or ()) >= MIN_ELEMENTS
            and 16 * LEAST_NORMAL < self.stored[tensor].magnitude <= FLOAT16_MAX
        ]

    def islands(self, kept: Collection[Node]) -> set[Node]:
        """Return the few nodes without weights that lie wholly between kept ones."""
        found, seen = set[Node](), set(kept)
        for start in (node for node in self.forms if node not in seen):
            island = [start]
            seen.add(start)
            for node in island:  # The list grows as it is walked.
                fresh = [n for n in dict.fromkeys(_neighbours(node)) if n in self.forms and n not in seen]
                seen.update(fresh)
                island += fresh
            if len(island) <= MAX_ISLAND and all(self._is_enclosed(node) for node in island):
                found.update(island)
        return found

    def _is_enclosed(self, node: Node) -> bool:
        is_at_edge = any(t.kind in ("input", "argument") or is_matrix(t) for t in node.needs if t.is_float)
        return not (is_at_edge or any(tensor in node.scope.outputs for tensor in node.outputs))

    def _hazards(self, node: Node, spans: Mapping[Tensor, ValueRange], headroom: float) -> Iterator[str]:
        form = self.forms[node]
        inputs = [tensor for position in form.inputs if (tensor := node.inputs[position])]
        for tensor in (*form.outputs, *inputs):
            noun = f"its {'output' if tensor in form.outputs else 'input'}"
            if tensor.is_fixed:
                span = self.stored[tensor]
                if (peak := span.high if tensor in self.masks else span.magnitude) > FLOAT16_MAX:
                    yield f"its {tensor.kind} {tensor.name} reaches {text.number(peak)}"
            elif tensor not in spans:
                yield "it did not run on these inputs, so its range is unknown"
            elif (peak := spans[tensor].magnitude) > FLOAT16_MAX:
                yield f"{noun} reaches {text.number(peak)}"
            elif peak * headroom ** (2 if is_square(tensor) else 1) > FLOAT16_MAX:
                yield f"{noun} reaches {text.number(peak)}, which leaves too little headroom"
            elif 0 < peak < LEAST_NORMAL * headroom:
                yield f"{noun} stays below {text.number(peak)}, where float16 has few digits"
        if (epsilon := self._epsilon(node)) is not None:
            yield f"its constant {text.number(epsilon)} is too small for float16"

    def _epsilon(self, node: Node) -> float | None:
        scalars = (t for t in node.needs if t in self.stored and all(n == 1 for n in t.stored_shape or ()))
        return next((peak for t in scalars if 0 < (peak := self.stored[t].magnitude) < LEAST_NORMAL), None)


def _followers(node: Node) -> Iterator[Node]:
    """Yield the nodes up to the division or the logarithm that an epsilon keeps finite."""
    for reader in (reader for tensor in node.outputs for reader in tensor.consumers):
        if reader.op_type in _AFTER_AN_EPSILON:
            yield reader
            yield from _followers(reader) if reader.op_type not in ("Div", "Log") else ()
        elif reader.op_type == "Mul" and node.op_type in ("Div", "Pow", "Reciprocal"):
            yield reader


def _neighbours(node: Node) -> Iterator[Node]:
    for tensor in (t for t in (*node.needs, *node.outputs) if t.kind == "computed" and is_float32(t)):
        assert tensor.producer
        yield from tensor.consumers if tensor.producer is node else [tensor.producer]
