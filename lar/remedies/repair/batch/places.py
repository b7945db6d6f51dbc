"""Where the batch lies in a tensor."""

import math
from typing import NamedTuple

import onnx_ir as ir

Shape = tuple[int, ...]

GROWTH = 11
"""Sizes are worked out for a batch so many times as large, to see whether a node follows it by itself."""


class Place(NamedTuple):
    """The axis that holds the batch. Its size is the product of `outer`, the batch and an inner factor."""

    axis: int
    outer: int = 1


class Entangled(Exception):
    """A node makes the items of a batch depend on each other."""

    def __init__(self, node: ir.Node, reason: str = "combines the items of a batch") -> None:
        self.node, self.reason = node, reason


def grown(shape: Shape, place: Place | None) -> Shape:
    return tuple(size * GROWTH if place and axis == place.axis else size for axis, size in enumerate(shape))


def places_after_reshape(before: Shape, place: Place, after: Shape, batch: int) -> list[Place]:
    """Return where the batch can lie in another shape of the same elements, the outermost factor first."""
    leading = math.prod(max(size, 1) for size in before[: place.axis]) * place.outer
    found, passed = [], 1
    for axis, size in enumerate(after):
        if size and leading % passed == 0 and size % (leading // passed * batch) == 0:
            found.append(Place(axis, leading // passed))
        passed *= max(size, 1)
    return sorted(found, key=lambda each: each.outer)
