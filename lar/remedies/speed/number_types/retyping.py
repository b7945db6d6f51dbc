"""Running nodes in another element type, with conversions only where such a region ends."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.speed.tools.building import clone_outputs
from lar.remedies.tools.ir_graphs import is_read

Conversion = Callable[[ir.Value], ir.Value]


class Retyping:
    """Moves nodes from `dtype` to the type that `forth` converts to, and `back` from."""

    def __init__(self, editor: Editor, dtype: ir.DataType, forth: Conversion, back: Conversion) -> None:
        self._editor, self._dtype, self._forth, self._back = editor, dtype, forth, back
        self._results: dict[ir.Value, ir.Value] = {}
        self._converted: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def follows(self, node: ir.Node) -> bool:
        """Return whether a node reads the result of one that has been moved."""
        return any(value in self._results for value in node.inputs)

    def move(self, node: ir.Node, inputs: Sequence[ir.Value | None] = (), kept: Sequence[int] = ()) -> Change:
        """Replace a node that has a reader. `inputs` stand for its own, if some that it omits matter.

        Those at the places in `kept` stay in their type.
        """
        converted = [
            value if value is None or place in kept else self._in_new_type(value, node)
            for place, value in enumerate(inputs or node.inputs)
        ]
        names: list[str] = []
        for old, new in zip(node.outputs, clone_outputs(self._editor, node, converted), strict=True):
            if is_read(old):
                result = self._back(new) if old.dtype == self._dtype else new
                if result is not new:
                    self._results[result] = new
                names += self._editor.replace(old, result).nodes
        return Change(list(dict.fromkeys(names)))

    def _in_new_type(self, value: ir.Value, reader: ir.Node) -> ir.Value:
        if value.dtype != self._dtype:
            return value
        if value in self._results:
            return self._results[value]
        if (value, reader.graph) not in self._converted:
            self._converted[value, reader.graph] = self._forth(value)
        return self._converted[value, reader.graph]
