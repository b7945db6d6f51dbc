"""The arithmetic on shapes that follows the batch already. What is right there needs no change."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from lar.remedies.editor import Editor
from lar.remedies.repair.batch.growth import Growth
from lar.remedies.repair.batch.measuring import Measurements
from lar.remedies.repair.batch.places import Place, Shape, grown
from lar.tensors import Array

MAX_ENTRIES = 32
_ARITHMETIC = frozenset(
    """Abs Add Cast Ceil Concat Div Equal Floor Gather Identity Max Min Mul Neg ReduceProd Reshape Slice Split
    Squeeze Sub Unsqueeze Where""".split()  # noqa: SIM905
)


class SizeArithmetic:
    def __init__(self, editor: Editor, measured: Measurements) -> None:
        self._editor, self._measured = editor, measured
        self.following: dict[ir.Value, Array] = {}
        """The values that change with the batch, each as it is for a grown one."""
        self._positions: dict[ir.Value, int] = {}
        """Where the batch's axis is in the result of a Shape."""
        self._computed: dict[ir.Value, Array] = {}

    def measured(self, value: ir.Value | None) -> Array | None:
        """Return the value in the measured run, if it does not depend on the inputs' values."""
        if value is None or (known := self._editor.constant(value)) is not None:
            return None if value is None else known
        return self._measured.integers.get(value, self._computed.get(value))

    def grown(self, value: ir.Value | None) -> Array | None:
        return self.following[value] if value in self.following else self.measured(value)

    def read_shape(self, node: ir.Node, shape: Shape, place: Place) -> None:
        """Take note of a Shape or a Size of a tensor that has the batch."""
        (result,) = node.outputs
        if node.op_type == "Size":
            self.following[result], self._positions[result] = np.array(np.prod(grown(shape, place))), 0
            return
        axes = range(len(shape))[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
        if place.axis in axes:
            self.following[result] = np.array(grown(shape, place))[list(axes)]
            self._positions[result] = axes.index(place.axis)

    def compute(self, node: ir.Node) -> bool:
        """Work out a node that reads such a value, and return whether that could be done."""
        given = [value for value in node.inputs if value is not None]
        shapes = [self._measured.shapes.get(value, (MAX_ENTRIES + 1,)) for value in given]
        if node.domain or node.op_type not in _ARITHMETIC or any(np.prod(s) > MAX_ENTRIES for s in shapes):
            return False
        before, after = self._evaluate(node, self.measured), self._evaluate(node, self.grown)
        if before is None or after is None or [a.shape for a in before] != [a.shape for a in after]:
            return False
        for result, old, new in zip(node.outputs, before, after, strict=True):
            self._computed[result] = old
            if not np.array_equal(old, new):
                self.following[result] = new
        return True

    def as_measured(self, value: ir.Value, grow: Growth) -> Any:
        """Return what computes the value that it had in the measured run, whatever the batch."""
        if value in self.following and value not in grow.as_measured:
            node, known = value.producer(), self.following[value]
            assert node
            if value in self._positions:
                flat = grow.unscaled(value, self._positions[value], known.size)
                grow.as_measured[value] = flat if known.ndim else grow.op.Squeeze(flat)
            else:
                inputs = [given and self.as_measured(given, grow) for given in node.inputs]
                twin = ir.Node(
                    "", node.op_type, inputs, node.attributes.values(), num_outputs=len(node.outputs)
                )
                grow.as_measured.update(zip(node.outputs, twin.outputs, strict=True))
        return grow.as_measured.get(value, value)

    def _evaluate(self, node: ir.Node, read: Callable[[ir.Value], Array | None]) -> list[Array] | None:
        feeds = {value.name or "": read(value) for value in node.inputs if value is not None}
        if any(known is None for known in feeds.values()):
            return None
        evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": self._editor.opset})
        try:
            with np.errstate(all="ignore"):
                return [np.asarray(result) for result in evaluator.run(None, feeds)]
        except (ValueError, IndexError, TypeError, RuntimeError):  # The grown batch does not suit it.
            return None
