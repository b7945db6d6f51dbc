"""Work on the rows that a Gather has taken from a weight."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import along, clone
from lar.remedies.speed.tools.kinds import ELEMENT_WISE
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.speed.tools.sizes import product_of, rank_of, size_at

MAX_ELEMENTS = 2**22
"""The largest table that the engine is to compute as it loads."""


class LookupTables(GraphRemedy):
    name = "lookup-tables"
    cause = "The rows of an embedding go through the same arithmetic in each run."
    cure = "The arithmetic is applied to the table, which the engine does once as it loads."
    order = 55

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        tables: dict[ir.Value, int] = {}  # The new ones, each with its number of rows.
        for node in editor.nodes(*ELEMENT_WISE, "LayerNormalization", "MatMul"):
            varying = [value for value in node.inputs if value and value.const_value is None]
            lookups = [each for value in varying if (each := made_by(value, "Gather"))]
            if not lookups or len(lookups) < len(varying) or len({each.inputs[1] for each in lookups}) > 1:
                continue
            counts = {_rows_of(each, tables) for each in lookups}
            rows, width = counts.pop(), product_of([size_at(node.outputs[0], -1)])
            if counts or not rows or not width or rows * width > MAX_ELEMENTS:
                continue
            if not _is_row_wise(node, varying[0]):
                continue
            table_of = {value: operand(each) for value, each in zip(varying, lookups, strict=True)}
            inputs = [
                value and (table_of.get(value) or _as_row(editor, node, value)) for value in node.inputs
            ]
            tables[table := clone(editor, node, *inputs)] = rows
            yield editor.replace(node.outputs[0], editor.op.Gather(table, lookups[0].inputs[1]))


def _rows_of(lookup: ir.Node, tables: dict[ir.Value, int]) -> int | None:
    """Return the number of rows of the constant matrix that a Gather takes rows from."""
    table = operand(lookup)
    if lookup.attributes.get_int("axis", 0) != 0:
        return None
    if table.const_value is not None and len(table.const_value.shape) == 2:
        return table.const_value.shape.numpy()[0]
    return tables.get(table)


def _is_row_wise(node: ir.Node, rows: ir.Value) -> bool:
    """Return whether a node treats each row alike, and fails on none that a run might never have taken."""
    if len(node.outputs) > 1 or not (rows.dtype and rows.dtype.is_floating_point()):
        return False
    if node.op_type in ("Cast", "Identity"):  # A table may be narrow to save memory.
        return False
    weights = [value.const_value for value in node.inputs if value and value.const_value is not None]
    if node.op_type == "MatMul":
        return node.inputs[0] is rows and [len(weight.shape) for weight in weights] == [2]
    is_over_rows = node.attributes.get_int("axis", -1) == -1 and node.inputs[0] is rows
    if node.op_type == "LayerNormalization" and not is_over_rows:
        return False
    rank = rank_of(rows) or 1
    return all(len(each.shape) <= rank and set(each.shape[:-1]) <= {1} for each in weights)


def _as_row(editor: Editor, node: ir.Node, weight: ir.Value) -> ir.Value:
    leading = 0 if node.op_type == "MatMul" else (rank_of(weight) or 0) - 1
    return along(editor, "Squeeze", weight, range(leading))
