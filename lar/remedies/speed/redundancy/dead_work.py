"""Nodes whose results nothing reads."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.tools.ir_graphs import is_read


class DeadWork(GraphRemedy):
    name = "dead-work"
    cause = "Nodes lead to no output, and the engine runs them all the same."
    cure = "They are gone."
    order = 15

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes():
            # A custom operator may be there for what it does besides.
            is_known = node.domain in ("", "ai.onnx.ml", "com.microsoft")
            if is_known and node.op_type != "Constant" and not any(map(is_read, node.outputs)):
                yield editor.remove(node)
