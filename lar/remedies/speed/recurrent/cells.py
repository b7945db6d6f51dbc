"""Recognising one step of an LSTM, a GRU or a plain RNN."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.recurrent.weighted_sums import WeightedSum, weighted_sum
from lar.remedies.speed.tools.operands import made_by, operand, scalar_of, unchanged_source
from lar.remedies.speed.tools.sizes import rank_of
from lar.tensors import Array

LAST_STEPS = ("Add", "Mul", "Relu", "Tanh")
"""The operators that give a cell's result."""


class Cell(NamedTuple):
    op_type: str
    attributes: dict[str, Any]
    x: ir.Value
    states: tuple[ir.Value, ...]
    """The hidden state that it reads, and an LSTM's cell state."""
    results: tuple[ir.Value, ...]
    gates: Sequence[tuple[Array, Array, Array, Array]]
    """The weights of the input and of the state, and the bias of each, in the order of ONNX's operator."""

    def is_like(self, other: "Cell") -> bool:
        if (self.op_type, self.attributes) != (other.op_type, other.attributes):
            return False
        return all(all(map(np.array_equal, *pair)) for pair in zip(self.gates, other.gates, strict=True))


def cells_giving(editor: Editor, result: ir.Value) -> Iterator[Cell]:
    """Yield each reading of a value as a new hidden state. One step cannot tell its input from its state."""
    if result.dtype == ir.DataType.FLOAT and rank_of(result) == 2:
        for cell in (*_lstms(editor, result), *_grus(editor, result), *_rnns(editor, result)):
            if all(rank_of(value) == 2 for value in (cell.x, *cell.states)):
                yield cell


def _lstms(editor: Editor, result: ir.Value) -> Iterator[Cell]:
    for output, squashed in _operands(result, "Mul"):
        if not (memory := _argument(squashed, "Tanh")):
            continue
        for kept, added in _operands(memory, "Add"):
            for (forget, old), (admit, new) in product(_operands(kept, "Mul"), _operands(added, "Mul")):
                gates = [_gate(editor, each) for each in (admit, output, forget)]
                for x, state, weights in _readings([*gates, _gate(editor, new, "Tanh")]):
                    yield Cell("LSTM", {}, x, (state, old), (result, memory), weights)


def _rnns(editor: Editor, result: ir.Value) -> Iterator[Cell]:
    for activation in ("Relu", "Tanh"):
        for x, state, weights in _readings([_gate(editor, result, activation)]):
            yield Cell("RNN", {"activations": [activation]}, x, (state,), (result,), weights)


def _grus(editor: Editor, result: ir.Value) -> Iterator[Cell]:
    for update, old, new in _blends(result):
        if not (total := _argument(new, "Tanh")):
            continue
        for reset, of_input, of_state, is_reset_late in _resets(editor, total, old):
            for x, state, weights in _readings([_gate(editor, update), _gate(editor, reset)]):
                is_fed = state is old and (list(of_input.weights), list(of_state.weights)) == ([x], [state])
                if is_fed and len(of_input.bias) == len(of_state.bias) == len(weights[0][1]):
                    last = of_input.weights[x], of_state.weights[state], of_input.bias, of_state.bias
                    attributes = {"linear_before_reset": int(is_reset_late)}
                    yield Cell("GRU", attributes, x, (state,), (result,), [*weights, last])


def _blends(result: ir.Value) -> Iterator[tuple[ir.Value, ir.Value, ir.Value]]:
    """Yield z, old and new, of `z * old + (1 - z) * new` or of `z * (old - new) + new`."""
    for first, second in _operands(result, "Add"):
        for update, factor in _operands(first, "Mul"):
            if (difference := _operands(factor, "Sub")) and difference[0][1] is second:
                yield update, *difference[0]
            for rest, new in _operands(second, "Mul"):
                if (
                    (parts := _operands(rest, "Sub"))
                    and scalar_of(parts[0][0]) == 1
                    and parts[0][1] is update
                ):
                    yield update, factor, new


def _resets(
    editor: Editor, total: ir.Value, state: ir.Value
) -> Iterator[tuple[ir.Value, WeightedSum, WeightedSum, bool]]:
    """Yield a GRU's reset gate, the two terms of its new state, and whether the gate follows the product."""
    for first, second in _operands(total, "Add"):
        for reset, factor in _operands(second, "Mul"):
            if (of_input := weighted_sum(editor, first)) and (of_state := weighted_sum(editor, factor)):
                yield reset, of_input, of_state, True
    whole = weighted_sum(editor, total)
    if whole and len(whole.weights) == 2:
        for x, gated in permutations(whole.weights):
            for reset in (reset for reset, factor in _operands(gated, "Mul") if factor is state):
                of_state = WeightedSum({state: whole.weights[gated]}, np.zeros_like(whole.bias))
                yield reset, WeightedSum({x: whole.weights[x]}, whole.bias), of_state, False


def _readings(given: Sequence[WeightedSum | None]) -> Iterator[tuple[ir.Value, ir.Value, list[Any]]]:
    """Yield an input, a state and their weights, if all gates read the same two values."""
    gates = [gate for gate in given if gate and len(gate.weights) == 2]
    if len(gates) < len(given) or any(gate.weights.keys() != gates[0].weights.keys() for gate in gates):
        return
    for x, state in permutations(gates[0].weights):
        if {size for gate in gates for size in gate.weights[state].shape} == {len(gates[0].bias)}:
            yield x, state, [(g.weights[x], g.weights[state], g.bias, np.zeros_like(g.bias)) for g in gates]


def _gate(editor: Editor, value: ir.Value, activation: str = "Sigmoid") -> WeightedSum | None:
    total = _argument(value, activation)
    return None if total is None else weighted_sum(editor, total)


def _argument(value: ir.Value, op_type: str) -> ir.Value | None:
    node = made_by(value, op_type)
    return unchanged_source(operand(node)) if node else None


def _operands(value: ir.Value, op_type: str) -> list[tuple[ir.Value, ir.Value]]:
    """Return the two operands of a node in both orders, its own first."""
    node = made_by(value, op_type)
    return list(permutations((unchanged_source(operand(node, n)) for n in (0, 1)), 2)) if node else []
