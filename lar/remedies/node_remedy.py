"""The form of a remedy that looks at one node at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy


class NodeRemedy(GraphRemedy):
    """Replaces the first result of each node for which it knows a better way."""

    op_types: ClassVar[tuple[str, ...]]
    since: ClassVar[int] = 7
    """The oldest opset that has the operators of the replacement."""

    @abstractmethod
    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        """Return the new value, or None, without having made a node, to leave this one alone."""

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        if editor.opset < self.since:
            return
        for node in editor.nodes(*self.op_types):
            if (new := self.replacement(editor, node)) is not None:
                yield editor.replace(node.outputs[0], new)
