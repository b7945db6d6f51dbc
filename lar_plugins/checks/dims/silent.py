"""Faults that the engine does not report where they lie, as the node at fault runs at every size.

A traced size and one that the author has written give the same node. What the model does with the node's
result tells them apart, and where that says nothing, the check has a doubt.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from lar import Finding, text
from lar.graph import Node
from lar.graph.ancestry import nodes_behind
from lar.inputs import names
from lar.inputs.frozen import Freeze, FreezeFinder, ancestors, describe_constant, small_integers
from lar.judging import error_at
from lar.tensors import Port
from lar_plugins.checks.dims.design import spelt
from lar_plugins.checks.dims.failure import ADVICE
from lar_plugins.checks.dims.reach import LEAST_WINDOW, POOLS
from lar_plugins.checks.dims.result import CHECK, spell_sizes
from lar_plugins.checks.dims.rules import AxisVerdict
from lar_plugins.checks.dims.trials import SizeTrials

LEAST_FINITE = 3
"""The outputs must be finite at so many sizes, or the NaN may come from the generated values."""
BRANCH_LENGTH = 4
"""A pooled context goes through a filter, a normalisation and an activation before it is spread again."""
RESIZES = ("Resize", "Upsample")
WINDOW_ADVICE = "Pool globally, as adaptive_avg_pool2d(x, 1) does in PyTorch, or declare the axis as fixed."

Shapes = Sequence[tuple[int, ...]]
"""Those of one tensor, at a smaller and a greater size of the dimension."""


class SilentFaults:
    """The search along one dimension."""

    def __init__(self, trials: SizeTrials, finder: FreezeFinder, verdict: AxisVerdict) -> None:
        self._trials, self._finder, self._pattern = trials, finder, verdict.pattern
        self._axis, self._sizes = verdict.axis, verdict.sizes
        self._ends = [*self._sizes[:1], *self._sizes[-1:]]
        self.doubts: list[str] = []
        """The words for each number in the graph that may be a traced size or the author's own."""

    def search(self) -> Finding | None:
        """Return the finding of the first sure fault, and note the doubts."""
        if len(self._sizes) < 2:
            return None
        if self._axis.is_batch:
            return self._merged_items()
        return self._growing_nan() or self.traced_window() or self._held_side() or self._repeated()

    def traced_window(self) -> Finding | None:
        """Return the finding of a pooling whose window stands for all of a map, as `x.size()[2:]` gives.

        Of a map that is a little larger, it drops the last rows without an error.
        """
        if self._axis.is_batch or len(self._sizes) < 2:
            return None
        sizes = self._ends
        if limit := self._pattern and self._pattern.greatest:
            sizes = [limit, min(size for size in self._axis.breaking if size > limit)]
        pools = filter(_may_be_global, self._nodes(*POOLS))
        # Each is measured alone, as a later one may lie behind the node that breaks.
        for node, given, made in (found for pool in pools for found in self._shapes([pool], sizes)):
            window = _window(node)
            if not (wide := [n for n in _moved(made) if n > 1 and window[n - 2] >= LEAST_WINDOW]):
                continue
            use = None if limit else self._use_as_one_pixel(node, given)
            if limit and set(made[0][2:]) == {1}:
                use = f"the model breaks on more than one pixel from it, above {limit:,}"
            if use:
                rows = [("window", f"{text.shape(window)}, which drops the rest of a larger map")]
                rows.append(("result", use))
                return self._describe(Freeze(node, None), window[wide[0] - 2], None, rows, WINDOW_ADVICE)
            if any(each.op_type in RESIZES for each in islice(_chain(node), BRANCH_LENGTH)):
                self.doubts.append(f"the window {text.shape(window)} of {spelt(node)}")
        return None

    def _use_as_one_pixel(self, pool: Node, given: Shapes) -> str | None:
        """Return the words for an output that counts on a single pixel from the pooling, and gets more."""
        reader = next(_chain(pool), None)
        readers = [reader] if reader and reader.op_type in ("Flatten", "Reshape") else []
        # The frames of a single channel are a series, and no vector of features.
        is_flattened = given[1][1] > 1 and any(len(m[1]) == 2 for *_, m in self._shapes(readers, self._ends))
        for port, ends in self._outputs_after(pool):
            if _moved(ends) and (is_flattened or set((port.shape or ())[2:]) == {1}):
                return f"{port.name} has grown to {text.shape(ends[1])} at {self._ends[1]:,}"
        return None

    def _growing_nan(self) -> Finding | None:
        """Return the finding of an output that holds NaN from some size on, as when a sum overflows."""
        axis, sizes = self._axis, self._sizes
        finite = [size for size in sizes if not axis.outcomes[size].with_nan]
        if not LEAST_FINITE <= len(finite) < len(sizes) or finite != sizes[: len(finite)]:
            return None
        outcome = axis.outcomes[size := sizes[len(finite)]]
        rows = [("at", spell_sizes(outcome.sizes)), ("finite at", text.listing(list(map(str, finite)), 8))]
        lines = [*text.table(rows, indent=0), "--range inf names the node, with those sizes given by --dim."]
        data = {"dim": axis.name, "frozen_size": None, "sizes": outcome.sizes, "output": outcome.with_nan}
        message = f"{outcome.with_nan} holds NaN when {axis.name} is {size:,}"
        return error_at(CHECK, message, outcome.with_nan, None, None, lines, data | describe_constant(None))

    def _held_side(self) -> Finding | None:
        """Return the finding of an output's side that a Resize holds, and that is not declared as fixed.

        A Resize before all filters is the model's own preprocessing, which takes any size on purpose.
        """
        resizes = (
            node
            for node in self._nodes(*RESIZES)
            if any(map(small_integers, self._finder.constants(node))) and _follows_a_filter(node)
        )
        for node, given, made in self._shapes(resizes, self._ends):
            for place in (n for n in _moved(given) if n not in _moved(made) and made[0][n] > 1):
                if not (freeze := self._holding(node, side := made[0][place])):
                    continue
                undoes_a_stride = given[1][place] < self._ends[1]
                for name, dim, size in self._unfixed_sides(node, made[0], place):
                    is_named = names.is_series(dim) and not names.is_made_up(str(dim))
                    if is_named or undoes_a_stride:
                        declared = f"declares {dim} as free" if is_named else "leaves that side open"
                        result = f"{name} {declared}, but it is always {size}"
                        return self._describe(freeze, side, name, [("result", result)])
                    self.doubts.append(f"the size that {spelt(node)} resizes to")
        return None

    def _unfixed_sides(
        self, resize: Node, made: tuple[int, ...], place: int
    ) -> Iterator[tuple[str, str | None, int]]:
        """Yield each output that gets a side from the Resize, with the side's open declaration and size."""
        for port, (shape, other) in self._outputs_after(resize):
            if shape != other or len(shape) < max(3, len(made) - 1):
                continue
            # A transposition or an ArgMax may have moved the side, and a filter may have changed it.
            axes = [n for n in range(1, len(shape)) if shape[n] == made[place]]
            axes = axes or [place for size in shape[place:][:1] if size > 1 and len(shape) == len(made)]
            declared = dict(enumerate(port.shape or ()))
            if axes and not isinstance(dim := declared.get(place if place in axes else axes[-1]), int):
                yield port.name, dim, shape[axes[-1]]

    def _repeated(self) -> Finding | None:
        """Return the finding of an output with a fixed number of copies in the place of the dimension."""
        for port in (port for port in self._trials.outputs if port.name in self._trials.misdeclared):
            declared, ends = port.shape or (), self._ends_of(port)
            if self._axis.name not in declared or len(declared) != len(ends[0]):
                continue
            size = ends[0][place := declared.index(self._axis.name)]
            behind = nodes_behind([self._finder.graph.tensors[port.name]])
            nodes = (node for node in self._nodes("Expand", "Tile") if node in behind)
            for node, given, made in self._shapes(() if place in _moved(ends) else nodes, self._ends):
                is_its_axis = given[0][place:][:1] != (size,) == made[0][place:][:1]
                if is_its_axis and (freeze := self._holding(node, size)):
                    result = f"{port.name} declares {self._axis.name} as free, but it is always {size}"
                    return self._describe(freeze, size, port.name, [("result", result)])
        return None

    def _merged_items(self) -> Finding | None:
        """Return the finding of an output in which a `view(1, -1)` has joined all items to one row."""
        size = self._ends[1]

        def is_one_row(shapes: Shapes) -> bool:
            return shapes[1][:1] == (1,) and all(shapes[1][n] != size for n in _moved(shapes))

        has_row = any(is_one_row(self._ends_of(port)) for port in self._trials.outputs)
        for node, given, made in self._shapes(self._nodes("Reshape") if has_row else (), self._ends):
            has_items = given[1][:1] == (size,) and 0 in _moved(given)
            if not (has_items and is_one_row(made) and (freeze := self._holding(node, 1))):
                continue
            for port, ends in (pair for pair in self._outputs_after(node) if is_one_row(pair[1])):
                if _moved(ends) and (names.is_items(self._axis.name) or _follows_a_filter(node)):
                    result = f"{port.name} is {text.shape(ends[1])} for {size} items, all in one row"
                    return self._describe(freeze, 1, port.name, [("result", result)])
                self.doubts.append(f"the 1 with which {spelt(node)} joins all items to one row")
        return None

    def _nodes(self, *op_types: str) -> Iterator[Node]:
        nodes = self._finder.graph.main.nodes
        return (node for node in nodes if node.op_type in op_types and not self._finder.is_of_shapes(node))

    def _shapes(self, nodes: Iterable[Node], sizes: Iterable[int]) -> Iterator[tuple[Node, Shapes, Shapes]]:
        """Yield each node with the shapes of its data and of its result, at two sizes of the dimension."""
        ends = {node: (node.needs[0], node.outputs[0]) for node in nodes}
        tensors = [tensor for pair in ends.values() for tensor in pair]
        inputs = (self._trials.maker.at(self._axis.sizes_with(n)) for n in sizes)
        found = [self._finder.shapes_of(tensors, each) for each in inputs] if ends else []
        for node, pair in ends.items():
            if all(tensor in shapes for tensor in pair for shapes in found):
                given, made = ([shapes[tensor] for shapes in found] for tensor in pair)
                yield node, given, made

    def _ends_of(self, output: Port) -> Shapes:
        return [self._axis.outcomes[size].shapes.get(output.name, ()) for size in self._ends]

    def _outputs_after(self, node: Node) -> Iterator[tuple[Port, Shapes]]:
        for port in self._trials.outputs:
            if node in nodes_behind([self._finder.graph.tensors[port.name]]):
                yield port, self._ends_of(port)

    def _holding(self, node: Node, size: int) -> Freeze | None:
        holders = (tensor for tensor in self._finder.constants(node) if size in small_integers(tensor))
        return next((Freeze(node, tensor) for tensor in holders), None)

    def _describe(
        self, freeze: Freeze, size: int, output: str | None, rows: list[tuple[str, str]], advice: str = ADVICE
    ) -> Finding:
        axis, tensor = self._axis, freeze.node.outputs[0]
        lines = [*text.table([*freeze.rows(), *rows], indent=0), advice]
        sizes = axis.outcomes[self._ends[1]].sizes
        data = {"dim": axis.name, "frozen_size": size, "sizes": sizes, "output": output}
        data |= describe_constant(freeze.constant)
        message = f"{axis.name} is frozen at {size}, in {tensor.label}"
        return error_at(CHECK, message, tensor.name, freeze.node, None, lines, data)


def above_nan(verdict: AxisVerdict) -> AxisVerdict:
    """Return the verdict without the least sizes if only they give NaN, as the spread of one value does."""
    axis, pattern, fault, reasons = verdict
    with_nan = [size for size in verdict.sizes if axis.outcomes[size].with_nan]
    if fault or axis.is_batch or not (pattern and with_nan) or with_nan != verdict.sizes[: len(with_nan)]:
        return verdict
    if len(finite := verdict.sizes[len(with_nan) :]) < LEAST_FINITE:
        return verdict
    reason = f"{axis.outcomes[with_nan[-1]].with_nan} holds NaN at {with_nan[-1]:,}"
    return AxisVerdict(axis, pattern._replace(least=finite[0]), None, [*reasons, reason])


def _moved(shapes: Shapes) -> list[int]:
    """Return the axes in which two shapes of a tensor differ."""
    return [axis for axis, (one, other) in enumerate(zip(*shapes, strict=False)) if one != other]


def _chain(node: Node) -> Iterator[Node]:
    """Yield the nodes after this one, for as long as each is the only reader of the values before it."""
    while len(readers := [each for each in node.outputs[0].consumers if each.op_type != "Shape"]) == 1:
        yield (node := readers[0])


def _follows_a_filter(node: Node) -> bool:
    return any("Conv" in each.op_type for each in ancestors(node))


def _window(pool: Node) -> list[int]:
    return list(pool.attribute("kernel_shape", []))


def _may_be_global(pool: Node) -> bool:
    """Return whether a pooling has a wide window and nothing else set, so that its stride is the window."""
    window, is_padded = _window(pool), pool.attribute("ceil_mode", 0) or any(pool.attribute("pads", []))
    if is_padded or max(window) < LEAST_WINDOW or list(pool.attribute("strides", [])) != window:
        return False
    # A maximum that is no wider than an earlier one is one more level of a pyramid.
    levels = (each for each in ancestors(pool) if each.op_type == pool.op_type == "MaxPool")
    return all(max(_window(level)) < max(window) for level in levels)
