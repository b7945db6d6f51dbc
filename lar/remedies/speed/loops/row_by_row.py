"""Work on one row in each trip that does not depend on the trips before."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.loops.bodies import SCAN_SETTINGS, LoopBody, loop_bodies
from lar.remedies.speed.tools.building import along, clone, transposed
from lar.remedies.speed.tools.kinds import ELEMENT_WISE, is_pure
from lar.remedies.speed.tools.operands import (
    axes_of,
    is_standard,
    made_by,
    operand,
    softmax_axis,
    unchanged_source,
)
from lar.remedies.speed.tools.plain_layers import applied_to, is_plain_layer
from lar.remedies.speed.tools.sizes import rank_of, same_shape
from lar.remedies.tools.ir_graphs import is_read

_SUMMED_TYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE)


class RowByRow(GraphRemedy):
    name = "row-by-row"
    cause = "A loop works on one row in each trip, where the work does not depend on earlier trips."
    cure = "That work is done for all rows at once, before the loop or in its place."
    order = 32

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for body in loop_bodies(editor):
            if editor.opset >= 11 and body.runs_all_trips:
                yield from Unrolling(editor, body).changes()


class Unrolling:
    """Moves the row-wise nodes of one loop before it."""

    def __init__(self, editor: Editor, body: LoopBody) -> None:
        self._editor, self._body = editor, body
        self._stacks: dict[ir.Value, ir.Value] = {}
        """For each value of the body that is one row, the tensor outside that holds all rows."""
        if body.is_scan:
            rows = body.graph.inputs[body.states :]
            self._stacks = {row: operand(body.loop, place) for place, row in enumerate(rows, body.states)}
        self._lookups = [] if body.is_scan else [node for node in body.graph if self._takes_row(node)]
        self.rows = {*self._stacks, *(node.outputs[0] for node in self._lookups)}
        """The values of the body that can be computed for all trips at once."""
        self._moved = []
        for node in body.nodes():
            if self._is_row_wise(node, self.rows):
                self._moved.append(node)
                self.rows.add(node.outputs[0])

    def changes(self) -> Iterator[Change]:
        editor, body, loop, rows, moved = self._editor, self._body, self._body.loop, self.rows, self._moved
        collected = list(zip(loop.outputs, body.graph.outputs[body.first_result :], strict=False))
        read = [(place, pair) for place, pair in enumerate(collected) if is_read(pair[0])]
        sums = self._running_sums(rows)
        is_whole = bool(read)
        for place, (_, row) in read:
            if terms := sums.get(unchanged_source(row)):
                is_whole &= place >= body.states or place == terms[0]
            else:
                is_whole &= place >= body.states and row in rows
        if not is_whole and not any(node.op_type in ("Gemm", "MatMul") for node in moved):
            return
        for node in moved:
            self._stacks[node.outputs[0]] = self._stacked(node)
        if is_whole:
            stacks = []
            for place, (result, row) in read:
                if terms := sums.get(unchanged_source(row)):
                    stacks.append((result, self._added_up(*terms, keeps_all=place >= body.states)))
                else:
                    stacks.append((result, self.stack_of(row)))
            for _, stack in stacks:
                editor.put_before(loop, stack)
            for result, stack in stacks:
                yield editor.replace(result, stack)
            return
        inside = set(moved)
        for row in [node.outputs[0] for node in moved]:
            if row.is_graph_output() or not inside.issuperset(row.consumers()):
                yield editor.replace(row, self._row_of(editor.put_before(loop, self._stacks[row]), row))

    def _running_sums(self, rows: set[ir.Value]) -> dict[ir.Value, tuple[int, ir.Value]]:
        """Return the carried values to which each trip adds a row, each with its place and that row."""
        body, sums = self._body, {}
        for state in range(body.states):
            add = made_by(body.graph.outputs[body.first_result + state], "Add")
            taken = body.graph.inputs[body.first_state + state]
            if not add or taken not in add.inputs:
                continue
            row = operand(add, 1 - add.inputs.index(taken))
            initial = operand(body.loop, body.first_state + state)
            if row in rows and row.dtype in _SUMMED_TYPES and same_shape(row, initial):
                sums[add.outputs[0]] = state, row
        return sums

    def _added_up(self, state: int, row: ir.Value, keeps_all: bool) -> ir.Value:
        """Return a running sum after the last trip, or after each."""
        editor, stack = self._editor, self.stack_of(row)
        if keeps_all:
            total = editor.op.CumSum(stack, np.array(0, np.int64))
        else:
            total = along(editor, "ReduceSum", stack, [0], keepdims=0)
        return editor.op.Add(self._body.loop.inputs[self._body.first_state + state], total)

    def _takes_row(self, node: ir.Node) -> bool:
        if not is_standard(node, "Gather") or not self._body.is_invariant(node.inputs[0]):
            return False
        is_by_trip = self._body.is_trip_number(operand(node, 1))
        return is_by_trip and rank_of(operand(node, 1)) == 0 and operand(node).shape is not None

    def _is_row_wise(self, node: ir.Node, rows: set[ir.Value]) -> bool:
        given = [value for value in node.inputs if value is not None]
        ranks = {rank_of(value) for value in given if value in rows}
        others = [value for value in given if value not in rows]
        if len(ranks) != 1 or not is_pure(node) or not all(map(self._body.is_invariant, others)):
            return False
        if (rank := ranks.pop()) is None or not is_read(node.outputs[0]):
            return False
        if node.op_type in ("Gemm", "MatMul"):
            return is_plain_layer(node) and rank > 0 and others == given[1:]
        if node.op_type in ("Squeeze", "Unsqueeze"):
            return bool(self._axes_from_end(node))
        if node.op_type in ("LayerNormalization", "LogSoftmax", "Softmax"):
            is_inner = softmax_axis(self._editor, node) < 0
            return is_inner and len(node.outputs) == 1 and others == given[1:]
        return node.op_type in ELEMENT_WISE and all(
            value.shape is not None and len(value.shape) <= rank for value in others
        )

    def _axes_from_end(self, node: ir.Node) -> tuple[int, ...]:
        rank = rank_of(node.outputs[0] if node.op_type == "Unsqueeze" else operand(node))
        return (rank and axes_of(self._editor, node, rank)) or ()

    def _stacked(self, node: ir.Node) -> ir.Value:
        editor, body = self._editor, self._body
        if node.op_type in ("Squeeze", "Unsqueeze"):
            return along(editor, node.op_type, self.stack_of(operand(node)), self._axes_from_end(node))
        inputs = [
            body.outside(v) if v is None or body.is_invariant(v) else self.stack_of(v) for v in node.inputs
        ]
        if node.op_type != "Gemm":
            return clone(editor, node, *inputs)
        return applied_to(editor, node, self.stack_of(operand(node)), inputs[1:])

    def stack_of(self, row: ir.Value) -> ir.Value:
        """Return the tensor that holds one of `rows` for all trips."""
        editor, lookup = self._editor, row.producer()
        if lookup is None or row in self._stacks:
            return self._stacks[row]
        if lookup not in self._lookups:
            self._stacks[row] = self._stacked(lookup)
        else:  # There may be fewer trips than rows.
            count = editor.op.Reshape(self._body.loop.inputs[0], np.zeros(0, np.int64))
            trips = editor.op.Range(np.array(0, np.int64), count, np.array(1, np.int64))
            rank = rank_of(operand(lookup)) or 1
            axis = lookup.attributes.get_int("axis", 0) % rank
            taken = editor.op.Gather(self._body.outside(lookup.inputs[0]), trips, axis=axis)
            self._stacks[row] = transposed(editor, taken, [axis, *(n for n in range(rank) if n != axis)])
        return self._stacks[row]

    def _row_of(self, stack: ir.Value, row: ir.Value) -> ir.Value:
        """Return a value of the body that is each trip's row of a tensor."""
        loop, graph = self._body.loop, self._body.graph
        if not self._body.is_scan:
            return self._editor.op.Gather(stack, graph.inputs[0])
        graph.inputs.append(ir.Value(name=f"{stack.name}_row", type=row.type, shape=row.shape))
        loop.resize_inputs(len(loop.inputs) + 1)
        loop.replace_input_with(len(loop.inputs) - 1, stack)
        loop.attributes.add(ir.AttrInt64("num_scan_inputs", len(loop.inputs) - self._body.states))
        for name in SCAN_SETTINGS:  # All are zeros, which is the default.
            loop.attributes.pop(name, None)
        return graph.inputs[-1]
