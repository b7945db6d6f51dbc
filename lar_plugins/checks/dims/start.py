"""Finding sizes at which the model works, from which each dimension is then varied."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache

from lar.graph import Node
from lar.graph.ancestry import nodes_behind
from lar.inputs.frozen import FreezeFinder, ancestors, small_integers
from lar_plugins.checks.dims.trials import SizeOutcome, Sizes, SizeTrials

USUAL = (8, 16, 32, 64, 128, 224, 256, 384, 512, 1024, 4096, 16_000)
MAX_RUNS = 400
MAX_HINTS = 8
MAX_SIZE = 10**6
MAX_BATCH = 64
MAX_SOLVED = 2**20
"""The most elements along the free dimensions, in the search for the size that fills a shape."""


class StartSearch:
    """Seeks sizes that work. It first tries the constants near the failing node, where a frozen one is."""

    def __init__(self, trials: SizeTrials, finder: FreezeFinder) -> None:
        self._trials, self._finder, self._dims = trials, finder, trials.maker.dims
        self._places = {node: place for place, node in enumerate(finder.graph.nodes)}

    def search(self) -> SizeOutcome:
        """Return an outcome that works, or else the one that got furthest."""
        trials, outcomes = self._trials, []
        for sizes in self._first_choices():
            outcomes.append(trials.at(sizes))
            if outcomes[-1].works:
                return outcomes[-1]
        best = max(outcomes, key=self._progress)
        while best.error:
            reached = self._progress(best)
            choices = itertools.takewhile(lambda _: trials.runs < MAX_RUNS, self._choices(best))
            found = (outcome for outcome in map(trials.at, choices) if self._progress(outcome) > reached)
            better = next(found, None)
            if better is None:
                break
            best = better
        return self._settle(best)

    def _settle(self, outcome: SizeOutcome) -> SizeOutcome:
        """Go from sizes at which the model runs to those that its outputs have, if it has frozen them.

        If that does not help, the declaration is wrong at any size.
        """
        tried = outcome
        for _ in self._dims:
            if not tried.contradiction:
                break
            port, actual, _sizes = tried.contradiction
            pairs = (
                zip(port.shape or (), actual, strict=False) if len(port.shape or ()) == len(actual) else ()
            )
            made = {str(dim): size for dim, size in pairs if dim in tried.sizes and size}
            if all(made.get(dim.name, 1) <= MAX_BATCH for dim in self._dims if dim.is_batch):
                tried = self._trials.at({**tried.sizes, **made})
        if tried.works:
            return tried
        # A flattening for weights of a fixed width makes further items of a larger input.
        for node in itertools.islice(self._flattenings(outcome), 2):
            for tried in map(self._trials.at, self._filling(node, outcome.sizes)):
                if tried.works:
                    return tried
        while outcome.contradiction:
            self._trials.disbelieve(outcome)
            outcome = self._trials.at(outcome.sizes)
        return outcome

    def _flattenings(self, outcome: SizeOutcome) -> Iterator[Node]:
        if outcome.contradiction:
            output = self._finder.graph.tensors[outcome.contradiction.output.name]
            for node in reversed(nodes_behind([output])):
                if node.op_type == "Reshape" and small_integers(node.needs[-1])[:1] == [-1]:
                    yield node

    def _filling(self, node: Node, sizes: Sizes) -> Iterator[Sizes]:
        """Yield equal sizes at which an item has as many elements before a node as its constants expect."""
        rest = [dim.name for dim in self._dims if not dim.is_batch]
        single = {**sizes, **{dim.name: 1 for dim in self._dims if dim.is_batch}}
        data = [tensor for tensor in node.needs if not tensor.is_fixed][:1]

        @cache
        def elements(size: int) -> int:
            shapes = self._finder.shapes_of(data, self._trials.maker.at(single | dict.fromkeys(rest, size)))
            return math.prod(shapes.get(data[0], (0,)))

        stored = [t for t in self._finder.constants(node) if t in node.needs or small_integers(t)]
        widths = [math.prod(n for n in small_integers(t) if n > 0) for t in stored if small_integers(t)]
        widths += (n for t in stored if not small_integers(t) for n in (t.stored_shape or ())[-2:])
        most = int(MAX_SOLVED ** (1 / len(rest))) if data and 0 < len(rest) <= 3 else 0
        for width in dict.fromkeys(width for width in widths[:3] if width > 1):
            bounds = (2**power for power in range(3, most.bit_length()))
            if bound := next((size for size in bounds if elements(size) >= width), None):
                size = bisect.bisect_right(range(1, 2 * bound), width, key=elements)
                if size and elements(size) == width:
                    yield {**sizes, **dict.fromkeys(rest, size)}

    def _first_choices(self) -> Iterator[Sizes]:
        maker, own = self._trials.maker, {dim.name: dim.size for dim in self._dims}
        apart, (_, new) = maker.apart(), maker.cache_dims
        yield apart | {dim: 1 for dim in apart if dim == new}  # Many decoders add only one token to a past.
        yield apart | {dim.name: dim.size for dim in self._dims if dim.is_batch}
        yield apart | {dim.name: 8 for dim in self._dims if dim.size == 1 and not dim.is_batch}
        yield own | {dim.name: apart[dim.name] for dim in self._dims if dim.is_batch}
        yield own

    def _progress(self, outcome: SizeOutcome) -> float:
        if not outcome.is_tried:
            return -1
        if outcome.error is None:
            return math.inf if outcome.works else len(self._places)
        breakage = self._finder.breakage(self._trials.maker.at(outcome.sizes))
        return self._places[breakage.node] if breakage and breakage.node else 0

    def _choices(self, outcome: SizeOutcome) -> Iterator[Sizes]:
        sizes, shapes = dict(outcome.sizes), hinted_shapes(self._trials, self._finder, outcome)
        for shape in shapes:
            at = {dim.name: dim.places[0][1] for dim in self._dims if dim.places[0][1] < len(shape)}
            yield sizes | {name: shape[axis] for name, axis in at.items() if 0 < shape[axis] < MAX_SIZE}
        breakage = outcome.is_tried and self._finder.breakage(self._trials.maker.at(sizes))
        if breakage and breakage.node and any("Conv" in node.op_type for node in ancestors(breakage.node)):
            yield from self._filling(breakage.node, sizes)
        hints = hinted_sizes(shapes)
        rest = [dim.name for dim in self._dims if not dim.is_batch]
        batches = [dim.name for dim in self._dims if dim.is_batch]
        for size in dict.fromkeys([*hints, 1, 2, *USUAL]):
            for names in (rest, *([name] for name in rest)):
                yield sizes | dict.fromkeys(names, size)
            if size in hints or size <= 16:
                yield sizes | dict.fromkeys(batches, size)
        for batch, size in itertools.product(hints, repeat=2):
            yield sizes | dict.fromkeys(batches, batch) | dict.fromkeys(rest, size)


def hinted_shapes(trials: SizeTrials, finder: FreezeFinder, outcome: SizeOutcome) -> Sequence[Sequence[int]]:
    """Return the shapes that the constants near a failure hold or have. One may be the traced one."""
    if outcome.contradiction:
        return [outcome.contradiction.actual]
    breakage = outcome.is_tried and finder.breakage(trials.maker.at(outcome.sizes))
    if not (breakage and breakage.node):
        return []
    # The node that fails may only be the first to mind what one before it has frozen.
    nodes = [breakage.node, *reversed(ancestors(breakage.node))][:MAX_HINTS]
    constants = dict.fromkeys(tensor for node in nodes for tensor in finder.constants(node))
    shapes = [small_integers(tensor) or tensor.stored_shape or () for tensor in constants]
    free = {name for dim in trials.maker.dims for name, _ in dim.places}
    # An input of a fixed shape, such as a state, is a hint too.
    if fixed := [t.key for t in breakage.node.needs if t.kind == "input" and t.key not in free]:
        inputs = trials.maker.at(outcome.sizes)
        shapes += (getattr(inputs.get(key), "shape", ()) for key in fixed)
    if breakage.node.op_type == "Split" and (parts := small_integers(breakage.node.needs[-1])):
        shapes.insert(0, [sum(parts)])
    return shapes[: 2 * MAX_HINTS]


def hinted_sizes(shapes: Sequence[Sequence[int]]) -> list[int]:
    """Return the sizes that these constants suggest. One may be the last index, which is one less."""
    sizes = (size + step for step in (0, 1) for shape in shapes for size in shape if 0 < size < MAX_SIZE)
    return list(dict.fromkeys(sizes))[:MAX_HINTS]
