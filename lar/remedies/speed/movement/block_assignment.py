"""A ScatterND that fills a block, which is how exporters write `x[:, a:b] = y`."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.movement.blocks import WHOLE, AxisSpan, stored_block, traced_block
from lar.remedies.speed.tools.building import sliced
from lar.remedies.speed.tools.known_values import KnownValues
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.speed.tools.sizes import product_of, sizes_of
from lar.remedies.tools.indices import END, integers

_COMBINATIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


class BlockAssignment(GraphRemedy):
    name = "block-assignment"
    cause = "An assignment to a slice is a ScatterND, with coordinates for each element."
    cure = "A Concat joins the new part with Slices of the rest."
    order = 22

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        nodes = [node for node in editor.nodes("ScatterND") if operand(node).shape is not None]
        if not nodes:
            return
        known = KnownValues(editor)
        # All are examined first, as a replacement takes nodes out of the graph that others may share.
        blocks = {node: _block_of(editor, node, known) for node in nodes}
        for node, spans in blocks.items():
            if (
                spans
                and node.graph is not None
                and (product_of(operand(node).shape) or editor.reaches_opset(14))
            ):
                yield editor.replace(node.outputs[0], _assigned(editor, node, spans))


def _block_of(editor: Editor, node: ir.Node, known: KnownValues) -> list[AxisSpan] | None:
    data, places = operand(node, 0), operand(node, 1)
    is_plain = node.attributes.get_string("reduction", "none") == "none"
    if not is_plain and data.dtype != ir.DataType.FLOAT:
        return None
    if (stored := known.value_of(places)) is not None:
        return stored_block(stored, data)
    return traced_block(editor, places, data) if is_plain else None  # A sum may take a place twice.


def _assigned(editor: Editor, node: ir.Node, spans: Sequence[AxisSpan]) -> ir.Value:
    cuts = [(axis, span) for axis, span in enumerate(spans) if span != WHOLE]
    parts = [operand(node)]  # Each is the part of the one before that the block lies in.
    for axis, span in cuts:
        parts.append(sliced(editor, parts[-1], axis, *span))
    # The exporter shapes the new part like the coordinates, which would have to be computed for that.
    reshape = made_by(node.inputs[2], "Reshape")
    given = operand(reshape) if reshape else operand(node, 2)
    if product_of(sizes := sizes_of(operand(node)) or []) and sizes:
        shape = [
            len(range(size or 0)[slice(*dict(cuts).get(axis, WHOLE))]) for axis, size in enumerate(sizes)
        ]
        block = editor.op.Reshape(given, integers(*shape))
    else:
        block = editor.op.Reshape(given, editor.op.Shape(parts[-1]), allowzero=1)
    if combination := _COMBINATIONS.get(node.attributes.get_string("reduction", "none")):
        block = editor.op[combination](parts[-1], block)
    for (axis, span), around in reversed(list(zip(cuts, parts, strict=False))):
        before = [sliced(editor, around, axis, 0, span.start)] if span.start else []
        after = [sliced(editor, around, axis, span.end, END)] if span.end != END else []
        block = editor.op.Concat(*before, block, *after, axis=axis)
    return block
