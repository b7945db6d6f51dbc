"""Making nodes whose form depends on the opset. The engine folds those that read only weights as it loads."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.tools.indices import integers
from lar.tensors import Array


def made(editor: Editor, op_type: str, *inputs: ir.Value | Array | None, **attributes: object) -> ir.Value:
    """Return the result of a new node."""
    result: ir.Value = getattr(editor.op, op_type)(*inputs, **attributes)
    return result


def copied(editor: Editor, node: ir.Node, inputs: Sequence[ir.Value | Array | None]) -> Sequence[ir.Value]:
    """Return the results of a node like this one, on other inputs."""
    make, count = getattr(editor.op, node.op_type), len(node.outputs)
    results = make(*inputs, _domain=node.domain, _outputs=count, **node.attributes)
    return [results] if count == 1 else list(results)


def like(editor: Editor, node: ir.Node, *inputs: Any, **changed: Any) -> ir.Value:
    """Return the result of a new node like this one, with other inputs and some other attributes."""
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    result: ir.Value = getattr(editor.op, node.op_type)(*inputs, **attributes | changed)
    return result


def along(editor: Editor, op_type: str, value: ir.Value, axes: Sequence[int], **attributes: int) -> ir.Value:
    """Return a Squeeze, an Unsqueeze or a reduction of a value, or the value itself if there are no axes."""
    if not axes:
        return value
    if editor.opset < (13 if op_type in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
        return made(editor, op_type, value, axes=list(axes), **attributes)
    return made(editor, op_type, value, integers(*axes), **attributes)


def transposed(editor: Editor, value: ir.Value, order: Sequence[int]) -> ir.Value:
    return value if list(order) == sorted(order) else made(editor, "Transpose", value, perm=list(order))


def sliced(editor: Editor, value: ir.Value, axis: int, start: int, end: int, step: int = 1) -> ir.Value:
    """Return a Slice along one axis. It needs opset 10."""
    return made(editor, "Slice", value, *(integers(each) for each in (start, end, axis, step)))


def cast(editor: Editor, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    return value if value.dtype == dtype else made(editor, "Cast", value, to=int(dtype))
