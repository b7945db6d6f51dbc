"""Finding what a graph computes from the rows of one tensor: reductions, and the arithmetic around them."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.normalisations import formulas
from lar.remedies.speed.normalisations.formulas import VARIANCE, BeyondTheAlgebra, Polynomial, number, symbol
from lar.remedies.speed.tools.operands import axes_of, is_standard, scalar_of, unchanged_source
from lar.remedies.speed.tools.sizes import rank_of, same_size, sizes_of

REDUCTIONS = (
    "GlobalAveragePool", "ReduceL2", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceSum",
    "ReduceSumSquare",
)  # fmt: skip
SHAPING = ("Expand", "Reshape", "Unsqueeze")
MAX_STEPS = 40


class ReducedRows:
    """A tensor, the axes that are reduced, and the formula of each value that follows from them."""

    def __init__(self, editor: Editor, x: ir.Value, axes: tuple[int, ...]) -> None:
        self.editor, self.x = editor, x
        self.axes = axes
        """They are sorted, and count from the end if the rank is known."""
        sizes = sizes_of(x)
        known = [size for axis in axes if sizes and (size := sizes[axis])]
        self.count = number(math.prod(known)) if len(known) == len(axes) else symbol("count")
        self._formulas = {x: formulas.X}
        self._squeezed = set[ir.Value]()
        """The values that lack the reduced axes, as JAX and TensorFlow leave them at first."""
        waiting = deque(x.consumers())
        while waiting and len(self._formulas) < MAX_STEPS:
            node = waiting.popleft()
            with suppress(BeyondTheAlgebra, OverflowError):
                if is_standard(node) and (result := node.outputs[0]) not in self._formulas:
                    self._formulas[result] = self._evaluate(node)
                    if self._gives_squeezed(node):
                        self._squeezed.add(result)
                    waiting += result.consumers()

    def results(self) -> Iterator[tuple[ir.Value, Polynomial]]:
        """Yield the values, last first, whose replacement would free all the steps that lead to them."""
        for value, formula in reversed(self._formulas.items()):
            if value is not self.x and self._is_closed(value):
                yield value, formula

    def _is_closed(self, last: ir.Value) -> bool:
        steps, waiting = set[ir.Node](), [last]
        while waiting:
            node = (value := waiting.pop()).producer()
            is_step = value in self._formulas and unchanged_source(value) is not self.x
            if node and is_step and node not in steps:
                steps.add(node)
                waiting += filter(None, node.inputs)
        inner = [node.outputs[0] for node in steps if node is not last.producer()]
        return not any(value.is_graph_output() or not steps.issuperset(value.consumers()) for value in inner)

    def _gives_squeezed(self, node: ir.Node) -> bool:
        if node.op_type in REDUCTIONS:
            return node.attributes.get_int("keepdims") == 0
        return node.op_type not in SHAPING and self._reads_squeezed(node)

    def _reads_squeezed(self, node: ir.Node) -> bool:
        return any(value in self._squeezed for value in node.inputs)

    def _keeps_places(self, node: ir.Node) -> bool:
        """Return whether an Expand, a Reshape or an Unsqueeze leaves each number with its row."""
        if node.op_type == "Unsqueeze":
            return self._reads_squeezed(node) and axes_of(self.editor, node, rank_of(self.x)) == self.axes
        shape, own = node.outputs[0].shape, self.x.shape
        if shape is None or own is None or len(shape) != len(own):
            return False
        differing = [axis for axis in range(-len(own), 0) if not same_size(shape[axis], own[axis])]
        if node.op_type == "Expand":
            return not self._reads_squeezed(node) and all(shape[axis] == 1 for axis in differing)
        # A Reshape keeps the number of elements, so one size follows from the others.
        is_kept = all(shape[axis] == 1 for axis in self.axes) and len(set(differing) - set(self.axes)) < 2
        return self._reads_squeezed(node) and is_kept

    def _operand(self, value: ir.Value | None) -> Polynomial:
        if value in self._formulas:
            return self._formulas[value]
        if value is None or value.const_value is None:
            raise BeyondTheAlgebra
        if len(value.const_value.shape) > (rank_of(self.x) or 1):  # It would add axes.
            raise BeyondTheAlgebra
        scalar = scalar_of(value)
        return symbol("weight", value) if scalar is None else number(scalar)

    def _evaluate(self, node: ir.Node) -> Polynomial:
        if node.op_type in REDUCTIONS:
            return self._reduce(node)
        if node.op_type in SHAPING and self._keeps_places(node):
            return self._operand(node.inputs[0])
        others = [value for value in node.inputs if value and value not in self._squeezed]
        if self._reads_squeezed(node) and any(rank_of(value) != 0 for value in others):
            raise BeyondTheAlgebra  # Broadcasting would pair it with the wrong rows.
        if node.op_type in ("Cast", "Identity") and unchanged_source(node.outputs[0]) is not node.outputs[0]:
            return self._operand(node.inputs[0])
        match node.op_type, [self._operand(value) for value in node.inputs]:
            case "Add" | "Sum", [a, b]:
                return a + b
            case "Sub", [a, b]:
                return a - b
            case "Mul", [a, b]:
                return a * b
            case "Div", [a, b]:
                return a * b**-1
            case "Pow", [a, _] if exponent := scalar_of(node.inputs[1]):
                return a**exponent
            case "Neg", [a]:
                return a * number(-1)
            case "Sqrt", [a]:
                return a**0.5
            case "Reciprocal", [a]:
                return a**-1
            case "Exp", [a]:
                return a.exp()
            case "Log", [a]:
                return a.log()
            # Flax keeps a variance from falling below zero by rounding.
            case "Relu", [a] if a.equals(VARIANCE):
                return a
            case "Max", [a, b] if not (a.terms and b.terms) and (a + b).equals(VARIANCE):
                return a + b
        raise BeyondTheAlgebra

    def _reduce(self, node: ir.Node) -> Polynomial:
        row = self._operand(node.inputs[0])
        # Only a whole row may be reduced. A weight might have made it longer, and a statistic is shorter.
        if _reduced_axes(self.editor, node, self.x) != self.axes or not _is_whole(row):
            raise BeyondTheAlgebra
        match node.op_type:
            case "ReduceMax":
                return symbol("max", row)
            case "ReduceSum":
                return row.mean() * self.count
            case "ReduceSumSquare":
                return (row * row).mean() * self.count
            case "ReduceL2":
                return ((row * row).mean() * self.count) ** 0.5
            case "ReduceLogSumExp":
                return (row.exp().mean() * self.count).log()
        return row.mean()


def all_rows(editor: Editor) -> Iterator[ReducedRows]:
    """Yield the rows that each reduction starts from. The caller may edit meanwhile."""
    seen = set[tuple[ir.Value, tuple[int, ...]]]()
    for node in editor.nodes(*REDUCTIONS):
        for x in _starts(node):
            axes = _reduced_axes(editor, node, x)
            rank = rank_of(x)
            if axes and rank is not None and not -rank <= axes[0] <= axes[-1] < 0:
                continue  # A factor has added axes since x.
            if node.graph is not None and axes and (x, axes) not in seen:
                seen.add((x, axes))
                if x.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
                    yield ReducedRows(editor, x, axes)


def _starts(reduction: ir.Node) -> Iterator[ir.Value]:
    """Yield what is reduced, and then what that is a function of, such as the base of a square."""
    value = reduction.inputs[0]
    for _ in range(3):
        if value is None:
            return
        yield (value := unchanged_source(value))
        maker = value.producer()
        if not (maker and is_standard(maker, "Div", "Exp", "Mul", "Pow")):
            return
        value = next((each for each in maker.inputs if each and each.const_value is None), None)


def _reduced_axes(editor: Editor, node: ir.Node, x: ir.Value) -> tuple[int, ...] | None:
    rank = rank_of(x)
    if node.op_type == "GlobalAveragePool":
        return tuple(range(2 - rank, 0)) if rank else None
    return axes_of(editor, node, rank)


def _is_whole(row: Polynomial) -> bool:
    kinds = {each.kind for each in row.symbols if each.varies}
    return bool(kinds) and "weight" not in kinds
