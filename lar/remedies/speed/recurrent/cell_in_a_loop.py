"""A recurrent layer that is written as a Loop or Scan, as Keras's GRU and SimpleRNN are."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.loops.bodies import LoopBody, loop_bodies
from lar.remedies.speed.loops.row_by_row import Unrolling
from lar.remedies.speed.recurrent.cells import Cell, cells_giving
from lar.remedies.speed.recurrent.kernel import have_fixed_batch, run_over
from lar.remedies.speed.tools.building import sliced
from lar.remedies.speed.tools.operands import operand, scalar_of, unchanged_source
from lar.remedies.speed.tools.sizes import size_of
from lar.remedies.tools.indices import END, integers
from lar.remedies.tools.ir_graphs import is_read


class CellInALoop(GraphRemedy):
    name = "cell-in-a-loop"
    cause = "A loop spells out an LSTM, GRU or RNN, with many small kernels for each step."
    cure = "It becomes one LSTM, GRU or RNN."
    order = 31  # Before `row-by-row` takes the input's layer out of the cell.

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for body in loop_bodies(editor):
            if editor.opset >= 11 and body.runs_all_trips:
                returned = [unchanged_source(each) for each in body.graph.outputs[body.first_result :]]
                cells = (cell for result in returned[: body.states] for cell in cells_giving(editor, result))
                results = next(filter(None, (_results(editor, body, returned, cell) for cell in cells)), {})
                for new in results.values():
                    editor.put_before(body.loop, new)
                if results:
                    nodes = [
                        node.name or "" for node in (body.loop, *body.graph) if node.op_type != "Constant"
                    ]
                    for old, new in results.items():
                        editor.replace(old, new)
                    yield Change(nodes)


def _results(
    editor: Editor, body: LoopBody, returned: list[ir.Value], cell: Cell
) -> dict[ir.Value, ir.Value]:
    """Return what replaces each result of a loop, if all that are read come from this cell."""
    loop, unrolling = body.loop, Unrolling(editor, body)
    carried = list(zip(body.graph.inputs[body.first_state :], returned[: body.states], strict=False))
    pairs = list(zip(cell.states, cell.results, strict=True))
    if cell.x not in unrolling.rows or not all(pair in carried for pair in pairs):
        return {}
    places = [carried.index(pair) for pair in pairs]
    read = {place: output for place, output in enumerate(loop.outputs) if is_read(output)}
    scanned = [place for place in read if place not in places]
    if not read or any(place < body.states or returned[place] is not cell.results[0] for place in scanned):
        return {}
    first = [operand(loop, body.first_state + place) for place in places]
    has_steps = ((size_of(operand(loop, -1), 0) if body.is_scan else scalar_of(loop.inputs[0])) or 0) > 0
    steps = unrolling.stack_of(cell.x)
    every, *last = run_over(editor, cell, steps, first, has_steps and have_fixed_batch(cell.x, *first))
    if not has_steps:
        last = [_unless_empty(editor, steps, *pair) for pair in zip(first, last, strict=True)]
    return {old: last[places.index(place)] if place in places else every for place, old in read.items()}


def _unless_empty(editor: Editor, steps: ir.Value, first: ir.Value, last: ir.Value) -> ir.Value:
    """Return the last state, or the first if there is no step. Their batches may differ."""
    op = editor.op
    count, rows = (sliced(editor, op.Shape(each), 0, 0, 1) for each in (steps, first))
    is_empty = op.Equal(count, integers(0))
    bounds = op.Where(is_empty, integers(0), rows), op.Where(is_empty, rows, integers(END))
    return op.Slice(op.Concat(first, last, axis=0), *bounds)
