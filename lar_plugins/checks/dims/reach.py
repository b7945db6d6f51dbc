"""The sizes at which a dimension outgrows a number in the graph, where the usual ones do not."""

import math
from collections.abc import Iterator

from lar import InputMaker
from lar.graph import Node
from lar.inputs.frozen import FreezeFinder, small_integers
from lar_plugins.checks.dims.axis import Axis

POOLS = ("AveragePool", "MaxPool")
LEAST_WINDOW = 4
"""A smaller window is outgrown along with the strides."""
SURE_SIZE, MOST_GROWTH = 2048, 4
"""Beyond both, memory that grows with the square of a size may run out."""
MAX_END = 10**6
"""A greater end stands for that of the axis."""


class Reach:
    """The constant ends of slices and the windows of poolings, which cut a larger tensor without an error."""

    def __init__(self, finder: FreezeFinder, maker: InputMaker) -> None:
        self._finder, self._maker = finder, maker
        self._bounds = [
            (node.needs[0], axis, size)
            for node in finder.graph.main.nodes
            if not finder.is_of_shapes(node) and node.needs and not node.needs[0].is_fixed
            for axis, size in _bounds(node)
        ]

    def beyond(self, axis: Axis) -> list[int]:
        """Return the sizes past the tried ones at which a tensor that follows the axis reaches a bound."""
        if len(working := axis.working) < 2 or not self._bounds:
            return []
        ends = working[0], working[-1]
        tensors = [tensor for tensor, _, _ in self._bounds]
        small, large = (
            self._finder.shapes_of(tensors, self._maker.at(axis.sizes_with(size))) for size in ends
        )
        sizes = set()
        for tensor, place, bound in self._bounds:
            low, high = ((shapes.get(tensor, ())[place:] or (0,))[0] for shapes in (small, large))
            if 0 < low < high < bound:
                sizes.add(math.ceil(ends[1] * bound / high))
        return sorted(size for size in sizes if size <= max(SURE_SIZE, MOST_GROWTH * ends[1]))


def _bounds(node: Node) -> Iterator[tuple[int, int]]:
    """Yield each axis of a node's data that it cuts at a constant, with the least size that shows it."""
    if node.op_type in POOLS:
        windows = enumerate(node.attribute("kernel_shape", []), 2)
        yield from ((axis, 2 * window) for axis, window in windows if window >= LEAST_WINDOW)
    elif node.op_type == "Slice":
        given = {place: small_integers(tensor) for place, tensor in enumerate(node.inputs) if tensor}
        ends, axes = given.get(2) or node.attribute("ends", []), given.get(3) or node.attribute("axes", [])
        pairs = zip(axes or range(len(ends)), ends, strict=False)
        yield from ((axis, end + 1) for axis, end in pairs if 1 < end < MAX_END)
