"""Making nodes whose form depends on the opset. The engine folds those that read only weights as it loads."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.tools.indices import integers
from lar.tensors import Array


def clone(editor: Editor, node: ir.Node, *inputs: ir.Value | Array | None, **changed: Any) -> ir.Value:
    """Return the first output of a copy of a node, on other inputs and with some attributes changed."""
    return clone_outputs(editor, node, inputs, **changed)[0]


def clone_outputs(
    editor: Editor, node: ir.Node, inputs: Sequence[ir.Value | Array | None], **changed: Any
) -> Sequence[ir.Value]:
    """Return all outputs of a copy of a node."""
    attributes = {**node.attributes, **changed}
    outputs = editor.op[node.op_type](*inputs, _domain=node.domain, _outputs=len(node.outputs), **attributes)
    return [outputs] if isinstance(outputs, ir.Value) else outputs


def along(
    editor: Editor, op_type: str, value: ir.Value, axes: Sequence[int], **attributes: object
) -> ir.Value:
    """Return a Squeeze, an Unsqueeze or a reduction of a value, or the value itself if there are no axes."""
    if not axes:
        return value
    if editor.opset < (13 if op_type in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
        return editor.op[op_type](value, axes=list(axes), **attributes)
    return editor.op[op_type](value, integers(*axes), **attributes)


def transposed(editor: Editor, value: ir.Value, order: Sequence[int]) -> ir.Value:
    return value if list(order) == sorted(order) else editor.op.Transpose(value, perm=list(order))


def sliced(editor: Editor, value: ir.Value, axis: int, start: int, end: int, step: int = 1) -> ir.Value:
    """Return a Slice along one axis. It needs opset 10."""
    return editor.op.Slice(value, *(integers(each) for each in (start, end, axis, step)))


def cast(editor: Editor, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    return value if value.dtype == dtype else editor.op.Cast(value, to=int(dtype))
