"""Making the nodes that work with the number of items that a run is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.repair.batch.places import Place, Shape
from lar.remedies.tools.indices import integers
from lar.tensors import Array

FEW_BLOCKS = 4
"""A smaller factor outside the batch is taken for a constant, such as an RNN's directions."""


def one_hot(position: int, length: int) -> Array:
    return integers(*(each == position for each in range(length)))


class Growth:
    """Makes nodes for one graph. A size is a vector of one element."""

    def __init__(self, editor: Editor, source: ir.Value, axis: int, batch: int) -> None:
        self.editor, self.op, self.batch = editor, editor.op, batch
        self.count = self.size(source, axis)
        """The number of items."""
        self.as_measured: dict[ir.Value, ir.Value] = {}
        """For a size that follows the batch, the value that it had in the measured run."""

    def size(self, value: ir.Value | None, axis: int) -> Any:
        return self.op.Gather(self.op.Shape(value), integers(axis))

    def factors(self, position: int, length: int) -> Any:
        """Return a vector of ones that has the number of items at one position."""
        ones = [integers(1)] * length
        return self.op.Concat(*ones[:position], self.count, *ones[position + 1 :], axis=0)

    def scaled(self, sizes: Any, position: int, length: int) -> Any:
        """Return the sizes, of which one is for the measured batch, for the batch at hand."""
        sizes = self.op.Mul(sizes, self.factors(position, length))
        return sizes if self.batch == 1 else self.op.Div(sizes, self._measured_factors(position, length))

    def unscaled(self, sizes: Any, position: int, length: int) -> Any:
        """Do the reverse of `scaled`."""
        sizes = self.op.Div(sizes, self.factors(position, length))
        return sizes if self.batch == 1 else self.op.Mul(sizes, self._measured_factors(position, length))

    def with_entry(self, vector: ir.Value, position: int, length: int, entry: Any) -> Any:
        """Return a vector with another value at one position."""
        known = self.editor.constant(vector)
        if known is not None and isinstance(entry, np.ndarray):
            return np.where(one_hot(position, length), entry, known)
        chosen = one_hot(position, length)
        return self.op.Add(self.op.Mul(self.wide(vector), 1 - chosen), self.op.Mul(entry, chosen))

    def wide(self, value: Any) -> Any:
        return value if value.dtype == ir.DataType.INT64 else self.op.Cast(value, to=ir.DataType.INT64)

    def unsqueezed(self, value: Any, axes: Sequence[int]) -> Any:
        if not axes:
            return value
        if self.editor.opset < 13:
            return self.op.Unsqueeze(value, axes=list(axes))
        return self.op.Unsqueeze(value, integers(*axes))

    def spread(self, value: ir.Value, shape: Shape, place: Place, *, broadcasts: bool = False) -> Any:
        """Return a tensor that all items share, with a copy for each."""
        if shape[place.axis] != self.batch:
            each = self.op.Div(self.size(value, place.axis), integers(self.batch))
            inner = self.inner(each, shape, place)
            block, _, offset = self.positions(each, inner)
            first = self.op.Mul(block, self.op.Mul(inner, integers(self.batch)))
            return self.op.Gather(value, self.op.Add(first, offset), axis=place.axis)
        single: Any = value
        if self.batch > 1 and (known := self.editor.constant(value)) is not None:
            single = known.take([0], place.axis)
        elif self.batch > 1:
            single = self.op.Gather(value, integers(0), axis=place.axis)
        return single if broadcasts else self.op.Expand(single, self.factors(place.axis, len(shape)))

    def each(self, value: ir.Value | None, place: Place) -> Any:
        """Return how many of the positions along the batch's axis belong to one item."""
        return self.op.Div(self.size(value, place.axis), self.count)

    def inner(self, each: Any, shape: Shape, place: Place) -> Any:
        """Return the factor inside the batch. Either that or the one outside may be a free dimension."""
        if place.outer < FEW_BLOCKS:
            return self.op.Div(each, integers(place.outer))
        return integers(shape[place.axis] // place.outer // self.batch)

    def positions(self, each: Any, inner: Any) -> tuple[Any, Any, Any]:
        """Return for each position along the batch's axis its index outside, in, and inside the batch."""
        self.editor.reaches_opset(11)
        length = self.op.Squeeze(self.op.Mul(each, self.count))
        positions = self.op.Range(np.int64(0), length, np.int64(1))
        rows = self.op.Div(positions, inner)
        return self.op.Div(rows, self.count), self.op.Mod(rows, self.count), self.op.Mod(positions, inner)

    def items_along(self, value: ir.Value | None, shape: Shape, place: Place) -> Any:
        """Return the item that each position along the batch's axis belongs to."""
        each = self.each(value, place)
        return self.positions(each, self.inner(each, shape, place))[1]

    def _measured_factors(self, position: int, length: int) -> Array:
        return np.where(one_hot(position, length), self.batch, 1)
