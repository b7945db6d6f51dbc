"""Remedies in the form of onnxscript's rewriter."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy


class PatternRemedy(GraphRemedy):
    """A pattern of onnxscript's rewriter, and its replacement.

    Operands that commute match in either order. Nodes whose results have a second reader do not match.
    """

    @abstractmethod
    def pattern(self, *args: Any, **kwargs: Any) -> Any:
        """Take `op` and a parameter for each variable, and return the pattern's result."""

    @abstractmethod
    def replacement(self, *args: Any, **kwargs: Any) -> ir.Value | None:
        """Take the editor and the variables. Return the new value, or None to leave the match alone."""

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        rules = RewriteRule(self.pattern, self.replacement).commute()
        for node in editor.nodes():
            for rule in rules:
                assert node.graph is not None
                match = rule.match(editor.model, node.graph, node)
                if match and (new := self.replacement(editor, **match.bindings)) is not None:
                    yield editor.replace(match.outputs[0], new)
                    break
