"""Calls of the model's own functions."""

from collections.abc import Iterator

from onnx_ir.passes import PassError
from onnx_ir.passes.common import InlinePass

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy


class InlineFunctions(GraphRemedy):
    name = "inline-functions"
    cause = "Layers are wrapped in functions, which hide their weights and their neighbours from rewrites."
    cure = "Each call is replaced by the nodes of its function."
    order = 10

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        model = editor.model
        # A function in the engine's own domains only stands in for a kernel, which is faster.
        inlined = {key for key in model.functions if key[0] not in ("", "ai.onnx", "com.microsoft")}
        calls = [node for node in model.graph.all_nodes() if node.op_identifier() in inlined]
        if not calls:
            return
        try:
            InlinePass(lambda function: function.identifier() in inlined)(model)
        except (PassError, ValueError):  # The functions call each other in a circle, or differ in opset.
            return
        yield Change([node.name or "" for node in calls])
