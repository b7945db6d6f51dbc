"""Running a cell over a sequence with ONNX's own operator."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.recurrent.cells import Cell
from lar.remedies.speed.tools.building import along, cast, sliced
from lar.remedies.speed.tools.sizes import size_of
from lar.remedies.tools.indices import integers


def run_over(
    editor: Editor, cell: Cell, steps: ir.Value, states: Sequence[ir.Value], is_filled: bool
) -> list[ir.Value]:
    """Return the hidden states of all steps, and then each last state.

    `is_filled` says that there is surely a step and a row, and that nothing is broadcast along the batch.
    """
    op, width = editor.op, len(cell.gates[0][1])
    if not is_filled:
        steps, states = _broadcast(editor, steps, states, width)
        # The engine's kernels end the process if there is no step or no row, so they get one of zeros.
        sizes = sliced(editor, op.Shape(steps), 0, 0, 2)
        lacking = cast(editor, op.Equal(sizes, integers(0)), ir.DataType.INT64)
        steps = op.Pad(steps, op.Concat(integers(0, 0, 0), lacking, integers(0), axis=0))
        pads = op.Concat(integers(0, 0), sliced(editor, lacking, 0, 1, 2), integers(0), axis=0)
        states = [op.Pad(state, pads) for state in states]
    of_input, of_state, *biases = (np.concatenate(each, -1).T for each in zip(*cell.gates, strict=True))
    weights = [np.ascontiguousarray(each[None]) for each in (of_input, of_state, np.concatenate(biases))]
    first = [along(editor, "Unsqueeze", state, [0]) for state in states]
    every, *last = op[cell.op_type](
        steps, *weights, None, *first, hidden_size=width, _outputs=1 + len(states), **cell.attributes
    )
    every, last = along(editor, "Squeeze", every, [1]), [along(editor, "Squeeze", v, [0]) for v in last]
    if is_filled:
        return [every, *last]
    rows = sliced(editor, sizes, 0, 1, 2)
    return [op.Slice(every, integers(0, 0), sizes), *(op.Slice(each, integers(0), rows) for each in last)]


def have_fixed_batch(*rows: ir.Value) -> bool:
    """Return whether matrices have the same number of rows in every run, and none is a single column."""
    counts = {size_of(each, 0) for each in rows}
    return len(counts) == 1 and None not in counts and all((size_of(each, 1) or 0) > 1 for each in rows)


def _broadcast(
    editor: Editor, steps: ir.Value, states: Sequence[ir.Value], width: int
) -> tuple[ir.Value, list[ir.Value]]:
    """Return the steps and the states with one batch, as a cell's arithmetic broadcasts them."""
    op = editor.op
    shape = op.Concat(sliced(editor, op.Shape(steps), 0, 1, 2), integers(width), axis=0)
    for state in states:
        shape = op.Shape(op.Expand(state, shape))
    column = op.Concat(sliced(editor, shape, 0, 0, 1), integers(1), axis=0)
    return op.Expand(steps, column), [op.Expand(state, shape) for state in states]
