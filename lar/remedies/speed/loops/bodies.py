"""What the remedies need to know of a Loop or Scan."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.operands import is_standard, scalar_of, unchanged_source


class LoopBody:
    """A Loop or Scan with its body."""

    def __init__(self, editor: Editor, loop: ir.Node) -> None:
        self._editor, self.loop = editor, loop
        self.graph = loop.attributes["body"].as_graph()
        self.is_scan = loop.op_type == "Scan"
        self.first_state = 0 if self.is_scan else 2
        """The place of the first carried value, among the inputs of both the node and the body."""
        self.first_result = 0 if self.is_scan else 1
        """Its place among the body's outputs."""
        self.states = (
            len(self.graph.inputs) - self.first_state - loop.attributes.get_int("num_scan_inputs", 0)
        )

    def nodes(self) -> Iterator[ir.Node]:
        """Yield the body's own nodes that may be changed."""
        spared = self._editor.working_copy.spared
        return (node for node in list(self.graph) if node.graph is not None and node.name not in spared)

    def is_invariant(self, value: ir.Value | None) -> bool:
        return value is None or value.graph is not self.graph or value.const_value is not None

    def outside(self, value: ir.Value | None) -> ir.Value | None:
        """Return an invariant value in a form that a node before the loop can read."""
        if value is not None and (maker := value.producer()) and maker.graph is self.graph:
            return clone(self._editor, maker)
        return value

    @property
    def starts(self) -> bool:
        """Whether a Loop's condition holds at first."""
        return not self.loop.inputs[1:] or self.loop.inputs[1] is None or bool(scalar_of(self.loop.inputs[1]))

    @property
    def runs_all_trips(self) -> bool:
        if self.is_scan:
            return True
        goes_on = self.graph.outputs[0]
        never_stops = unchanged_source(goes_on) is self.graph.inputs[1] or bool(scalar_of(goes_on))
        return self.starts and never_stops and self.loop.inputs[0] is not None


def loop_bodies(editor: Editor) -> Iterator[LoopBody]:
    """Yield the loops, the innermost first. A Scan of opset 8 has another form."""
    for node in reversed(list(editor.nodes("Loop", "Scan"))):
        if node.graph is not None and (is_standard(node, "Loop") or editor.opset >= 9):
            yield LoopBody(editor, node)
