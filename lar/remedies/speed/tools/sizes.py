"""What can be proved of sizes, free ones included."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import onnx_ir as ir

Size: TypeAlias = int | ir.SymbolicDim

FEW_ELEMENTS = 4096
"""Below this, one more node costs as much as a faster kernel saves."""
SHORT_ROW = 16


def rank_of(value: ir.Value) -> int | None:
    return None if value.shape is None else len(value.shape)


def sizes_of(value: ir.Value) -> list[int | None] | None:
    """Return the shape with None for each size that is free, or None if even the rank is unknown."""
    return None if value.shape is None else [size if isinstance(size, int) else None for size in value.shape]


def size_of(value: ir.Value, axis: int) -> int | None:
    """Return the size of an axis, if it is the same in every run."""
    size = value.shape[axis] if value.shape is not None and axis < len(value.shape) else None
    return size if isinstance(size, int) and size > 0 else None


def same_size(first: Size, second: Size) -> bool:
    """Return whether two sizes are equal in every run."""
    if isinstance(first, int) or isinstance(second, int):
        return isinstance(first, int) and isinstance(second, int) and first == second
    return first.value is not None and first.value == second.value


def same_shape(first: ir.Value, second: ir.Value) -> bool:
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return False
    return all(map(same_size, first.shape, second.shape))


def size_at(value: ir.Value, axis: int) -> Size:
    """Return the size along an axis that is counted from the end, as broadcasting sees it."""
    if value.shape is None:
        return ir.SymbolicDim(None)
    return value.shape[axis] if -axis <= len(value.shape) else 1


def product_of(sizes: Sequence[Size | None] | ir.Shape | None) -> int | None:
    """Return the number of elements, if that is fixed."""
    if sizes is None:
        return None
    fixed = [size for size in sizes if isinstance(size, int)]
    return math.prod(fixed) if len(fixed) == len(sizes) else None


def is_small(value: ir.Value) -> bool:
    count = product_of(value.shape)
    return count is not None and count < FEW_ELEMENTS


def has_short_rows(value: ir.Value) -> bool:
    """Return whether a tensor may be large, and has a last axis that is too short for a kernel's loop."""
    length = size_at(value, -1)
    if not isinstance(length, int) or length > SHORT_ROW or is_small(value):
        return False
    return value.shape is not None and len(value.shape) >= 2


def from_end(axis: int, value: ir.Value) -> int | None:
    """Return an axis of a value as a negative number, if that is known."""
    if axis < 0:
        return axis
    return None if value.shape is None else axis - len(value.shape)


def keeps_shape(shape: Sequence[int], value: ir.Value) -> bool:
    """Return whether a constant of this shape is known to leave a tensor's shape as it is."""
    if value.shape is None or len(shape) > len(value.shape):
        return not shape
    return all(
        size in (1, dim) for size, dim in zip(reversed(shape), reversed(list(value.shape)), strict=False)
    )
