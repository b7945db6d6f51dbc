"""Recognising coordinates that fill a block of a tensor, in order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.operands import axes_of, made_by, operand, scalar_of
from lar.remedies.speed.tools.picks import pick_of
from lar.remedies.speed.tools.sizes import rank_of, same_size, size_at, sizes_of
from lar.remedies.tools.indices import END, LEAST_END
from lar.tensors import Array


class AxisSpan(NamedTuple):
    """A part of an axis, as a Slice takes it."""

    start: int
    end: int


WHOLE = AxisSpan(0, END)


def stored_block(places: Array, data: ir.Value) -> list[AxisSpan] | None:
    """Return the span along each axis that stored coordinates index."""
    rows = places.reshape(-1, places.shape[-1])
    if not len(rows):
        return None
    extents = (rows[-1] - rows[0] + 1).tolist()
    if min(extents) < 1 or np.prod(extents, dtype=object) != len(rows):
        return None
    if not np.array_equal(rows - rows[0], np.indices(extents).reshape(len(extents), -1).T):
        return None
    spans = [_span(*ends, data, axis) for axis, ends in enumerate(zip(rows[0], rows[-1], strict=True))]
    return _if_all(spans)


def traced_block(editor: Editor, places: ir.Value, data: ir.Value) -> list[AxisSpan] | None:
    """Return the spans of coordinates that are made of ranges in each run, as PyTorch's exporter has it."""
    joined = made_by(places, "Concat")
    if not joined or joined.attributes.get_int("axis") != -1:
        return None
    spans, later_axes = [], END
    for axis, column in enumerate(joined.inputs):
        unsqueeze = made_by(column, "Unsqueeze")
        if not unsqueeze or axes_of(editor, unsqueeze, None) != (-1,):
            return None
        line = operand(expand) if (expand := made_by(unsqueeze.inputs[0], "Expand")) else operand(unsqueeze)
        spans.append(_line_span(editor, line, data, axis))
        if scalar_of(line) is None:  # Each has to run along an axis of its own, in order.
            if not 0 < (rank := rank_of(line) or 0) < later_axes:
                return None
            later_axes = rank
    return _if_all(spans)


def _if_all(spans: Sequence[AxisSpan | None]) -> list[AxisSpan] | None:
    return [span for span in spans if span] if all(spans) else None


def _span(first: int, last: int, data: ir.Value, axis: int) -> AxisSpan | None:
    size = (sizes_of(data) or [])[axis]
    if first < 0 <= last:
        return None
    return AxisSpan(0 if -first == size else int(first), END if last + 1 in (0, size) else int(last) + 1)


def _line_span(editor: Editor, line: ir.Value, data: ir.Value, axis: int) -> AxisSpan | None:
    """Return the span of indices that run along their first axis."""
    if (indices := editor.constant(line)) is not None:
        flat = indices.ravel()
        is_line = flat.size and set(indices.shape[1:]) <= {1} and (np.diff(flat) == 1).all()
        return _span(flat[0], flat[-1], data, axis) if is_line else None
    if reshape := made_by(line, "Reshape"):
        shape = editor.constant(reshape.inputs[1])
        if shape is None or set(shape[1:].tolist()) - {1}:
            return None
        line = operand(reshape)
    span = WHOLE
    if part := made_by(line, "Slice"):
        pick = pick_of(editor, part)
        if not pick or pick.step != 1 or ((pick.start < 0) == (pick.end < 0) and pick.end < pick.start):
            return None
        if pick.start < 0 <= pick.end < LEAST_END or pick.end < 0 < pick.start:
            return None  # For a short axis the end would come before the start.
        span, line = AxisSpan(pick.start, pick.end if pick.end < LEAST_END else END), operand(part)
    return span if _counts_axis(line, data, axis) else None


def _counts_axis(line: ir.Value, data: ir.Value, axis: int) -> bool:
    """Return whether a value is a Range over all indices of an axis."""
    counting = made_by(line, "Range")
    if not counting or (scalar_of(counting.inputs[0]), scalar_of(counting.inputs[2])) != (0, 1):
        return False
    size = made_by(counting.inputs[1], "Gather")
    shape = size and made_by(size.inputs[0], "Shape")
    if not (size and shape) or shape.attributes or (taken := scalar_of(size.inputs[1])) is None:
        return False
    measured, rank = operand(shape), rank_of(data) or 0
    if measured is data:
        return taken in (axis, axis - rank)
    place = int(taken) if taken < 0 else int(taken) - (rank_of(measured) or 0)
    return place < 0 and same_size(size_at(measured, place), size_at(data, axis - rank))
