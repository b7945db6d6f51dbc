"""What the remedies need to know of a Loop or Scan."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.operands import is_standard, made_by, operand, scalar_of, unchanged_source

SCAN_SETTINGS = ("scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions")
_COUNTERS = (ir.DataType.INT32, ir.DataType.INT64)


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
        """Whether a Loop's condition holds at first, if its count allows for a trip."""
        return all(self._holds(condition) for condition in self.loop.inputs[1:2] if condition)

    @property
    def runs_all_trips(self) -> bool:
        """Whether it makes a number of trips that is known before. A Scan must go along the first axes."""
        if self.is_scan:
            return not any(any(self.loop.attributes.get_ints(name, ())) for name in SCAN_SETTINGS)
        goes_on = self.graph.outputs[0]
        never_stops = unchanged_source(goes_on) is self.graph.inputs[1] or self._holds(goes_on)
        return self.starts and never_stops and self.loop.inputs[0] is not None

    def is_trip_number(self, value: ir.Value) -> bool:
        """Return whether a value is a Loop's own counter, or a carried one that keeps step with it."""
        value, carried = _widened_from(value), self.graph.inputs[self.first_state :]
        if value not in carried or value.dtype not in _COUNTERS:
            return value is self.graph.inputs[0]
        state = carried.index(value)
        is_counted = _before_increment(self.graph.outputs[self.first_result + state]) is value
        return is_counted and scalar_of(self.loop.inputs[self.first_state + state]) == 0

    def _holds(self, condition: ir.Value) -> bool:
        """Return whether a condition is true before each trip that the count allows.

        TensorFlow's exporter repeats the count in both conditions, and compares in float32, which is exact
        up to 16 million trips.
        """
        if both := made_by(condition, "And"):
            return self._holds(operand(both)) and self._holds(operand(both, 1))
        less, count = made_by(condition, "Less"), self.loop.inputs[0]
        if not (less and count):
            return bool(scalar_of(condition))
        number, limit = (_widened_from(operand(less, place)) for place in (0, 1))
        bounds = scalar_of(count), scalar_of(limit)
        if limit is not _widened_from(count) and (None in bounds or bounds[0] != bounds[1]):
            return False
        return scalar_of(number) == 0 or self.is_trip_number(_before_increment(number) or number)


def _widened_from(value: ir.Value) -> ir.Value:
    """Return an integer before the Casts that keep its value."""
    value = unchanged_source(value)
    cast, is_wide = made_by(value, "Cast"), value.dtype in (ir.DataType.INT64, ir.DataType.FLOAT)
    return _widened_from(operand(cast)) if cast and is_wide and operand(cast).dtype in _COUNTERS else value


def _before_increment(value: ir.Value) -> ir.Value | None:
    add = made_by(value, "Add")
    return operand(add) if add and scalar_of(add.inputs[1]) == 1 else None


def loop_bodies(editor: Editor) -> Iterator[LoopBody]:
    """Yield the loops, the innermost first. A Scan of opset 8 has another form."""
    for node in reversed(list(editor.nodes("Loop", "Scan"))):
        if node.graph is not None and (is_standard(node, "Loop") or editor.opset >= 9):
            yield LoopBody(editor, node)
