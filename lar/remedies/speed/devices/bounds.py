"""The least and the greatest integer that a tensor can hold, whatever the inputs are."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.kinds import MOVING, is_pure
from lar.remedies.speed.tools.operands import axes_of, operand, scalar_of
from lar.remedies.speed.tools.sizes import product_of, rank_of, sizes_of

MAX_COUNT = 2**31 - 1
"""The most elements that a tensor of free size is taken to have. Devices count them in 32 bits."""
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_ALONG_AXES = ("ArgMax", "ArgMin", "CumSum", "ReduceMax", "ReduceMin", "ReduceSum")


class Bounds(NamedTuple):
    low: int
    high: int

    def lie_within(self, other: "Bounds") -> bool:
        return other.low <= self.low and self.high <= other.high


def bounds_of_type(dtype: ir.DataType | None) -> Bounds | None:
    """Return the bounds within which a type holds every integer."""
    if dtype == ir.DataType.BOOL:
        return Bounds(0, 1)
    if dtype == ir.DataType.FLOAT:
        return Bounds(-(2**24), 2**24)
    if dtype is None or not dtype.is_integer() or dtype.bitwidth < 8:
        return None
    return Bounds(int(dtype.min), int(dtype.max))


def data_places(node: ir.Node) -> Sequence[int]:
    """Return the places of the inputs whose elements a node computes with, if its bounds are known here."""
    if node.op_type in (*MOVING, *_ALONG_AXES, "Trilu"):
        return [0]
    if node.op_type == "Where":
        return [1, 2]
    if node.op_type in (*_COMPARISONS, "Abs", "Add", "Clip", "Concat", "Max", "Min", "Mul", "Neg", "Sub"):
        return [place for place, value in enumerate(node.inputs) if value is not None]
    return []


def keeps_type(node: ir.Node) -> bool:
    return node.op_type not in (*_COMPARISONS, "ArgMax", "ArgMin")


class IntegerBounds:
    """Works out bounds from node to node. Visit the nodes in order."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self.known: dict[ir.Value, Bounds] = {}

    def of(self, value: ir.Value) -> Bounds | None:
        """Return the bounds of a value, or None if it may hold anything but integers."""
        if value in self.known:
            return self.known[value]
        if value.dtype is None or value.dtype.is_floating_point() or not bounds_of_type(value.dtype):
            return None
        values = self._editor.constant(value)
        if values is not None and values.size:
            return Bounds(int(values.min()), int(values.max()))
        return bounds_of_type(value.dtype)

    def visit(self, node: ir.Node) -> Bounds | None:
        """Return the bounds of a node's result, unless it may wrap round."""
        if not is_pure(node) or len(node.outputs) != 1:
            return None
        room, found = bounds_of_type(node.outputs[0].dtype), self._follow(node)
        if not (room and found and found.lie_within(room)):
            return None
        self.known[node.outputs[0]] = found
        return found

    def _follow(self, node: ir.Node) -> Bounds | None:
        if node.op_type in ("ArgMax", "ArgMin"):
            sizes = sizes_of(operand(node))
            return Bounds(0, (sizes and sizes[node.attributes.get_int("axis", 0)]) or MAX_COUNT)
        if not keeps_type(node):
            return Bounds(0, 1)
        if node.op_type == "Cast":
            return self.of(operand(node))
        found = [self.of(operand(node, place)) for place in data_places(node)]
        if not found or not all(found):
            return None
        return self._combine(node, [each for each in found if each])

    def _combine(self, node: ir.Node, given: Sequence[Bounds]) -> Bounds | None:
        first, last = given[0], given[-1]
        match node.op_type:
            case "Add":
                return Bounds(first.low + last.low, first.high + last.high)
            case "Sub":
                return Bounds(first.low - last.high, first.high - last.low)
            case "Mul":
                return _around([a * b for a, b in itertools.product(first, last)])
            case "Neg":
                return Bounds(-first.high, -first.low)
            case "Abs":
                return Bounds(0, max(map(abs, first)))
            case "Clip" if len(given) == 3:
                return _around([*given[1], *given[2]])
            case "CumSum" | "ReduceSum":
                count = self._terms(node)
                return _around([0, first.low * count, first.high * count])
            case "Trilu":
                return _around([0, *first])
            case "ReduceMax" | "ReduceMin" if self._terms(node) in (0, MAX_COUNT):
                return None  # Of no elements it is the type's own limit.
        return _around([limit for each in given for limit in each])

    def _terms(self, node: ir.Node) -> int:
        """Return the most elements that go into one result of a reduction."""
        sizes = sizes_of(operand(node))
        if node.op_type != "CumSum":
            axes = axes_of(self._editor, node, rank_of(operand(node)))
        else:
            axes = None if (axis := scalar_of(node.inputs[1])) is None else (int(axis),)
        count = product_of([sizes[axis] for axis in axes] if sizes and axes else sizes)
        return MAX_COUNT if count is None else count


def _around(limits: Sequence[int]) -> Bounds:
    return Bounds(min(limits), max(limits))
