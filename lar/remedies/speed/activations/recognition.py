"""Replacing regions by the cheapest formulas that compute the same."""

import math
from collections.abc import Callable, Iterator
from itertools import permutations

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.speed.activations.agreement import agrees, resembles
from lar.remedies.speed.activations.gelu import gelu_spellings, needs_gelu_operator, nodes_of_fused_gelus
from lar.remedies.speed.activations.guesses import guesses
from lar.remedies.speed.activations.regions import Region, regions
from lar.remedies.speed.activations.terms import Term, X, term
from lar.remedies.speed.tools.exact_values import follows_learned_layer, needs_last_bit

SLOW_KERNELS = frozenset({"Mish", "PRelu", "Softplus"})
_LINEAR = frozenset({"Add", "Div", "Identity", "Mul", "Neg", "Sub", "Sum"})
_COSTS = dict.fromkeys(SLOW_KERNELS, 400) | {"Clip": 11, "Elu": 50, "Selu": 50, "Where": 40}


def replace_regions(editor: Editor, is_wanted: Callable[[Region], bool]) -> Iterator[Change]:
    """Replace the wanted regions that have a cheaper formula. Where they overlap, save the most."""
    offers: list[tuple[int, Region, Term]] = []
    known: dict[str, list[Term]] = {}
    taken = nodes_of_fused_gelus(editor)
    for region in regions(editor):
        formula = region.formula
        if not region.shape and taken.isdisjoint(region.nodes) and is_wanted(region):
            if formula.spelling not in known:
                known[formula.spelling] = _cheaper_lookalikes(formula)
            offers += [(_cost(formula) - _cost(each), region, each) for each in known[formula.spelling]]

    verdicts: dict[tuple[str, str], bool] = {}
    for _, region, candidate in sorted(offers, key=lambda offer: (-offer[0], len(offer[1].nodes))):
        if not taken.isdisjoint(region.nodes) or _loses_tiny_values(region, candidate):
            continue
        if needs_last_bit(region.result) or _lets_gaps_through(region, candidate):
            continue
        pair = region.formula.spelling, candidate.spelling
        if pair not in verdicts:
            verdicts[pair] = agrees(region.formula, candidate)
        if verdicts[pair] and (not needs_gelu_operator(candidate, region.result) or editor.reaches_opset(20)):
            taken.update(region.nodes)
            yield editor.replace(region.result, _write(editor, candidate, region.source))


def _cheaper_lookalikes(formula: Term) -> list[Term]:
    if all(step.op_type in _LINEAR for step in formula.steps):
        return []
    return [each for each in guesses(formula) if _cost(each) < _cost(formula) and resembles(formula, each)]


def _cost(formula: Term) -> int:
    return sum(map(_cost_of_step, formula.steps))


def _cost_of_step(step: Term) -> int:
    """Return what a step costs, in tenths of a pass over memory."""
    if step.op_type in _LINEAR and len(step.variables) == 1:
        return 9  # A layer may absorb it.
    if step.op_type == "Mul" and any(_is_hard_gate(*pair) for pair in permutations(step.variables)):
        return 0  # The engine runs the two as one HardSwish.
    return _COSTS.get(step.op_type, 10)


def _is_hard_gate(gate: Term, x: Term) -> bool:
    if gate.op_type != "HardSigmoid" or gate.variables != [x]:
        return False
    return bool(
        abs(gate.attributes.get("alpha", 0.2) - 1 / 6) < 1e-7 and gate.attributes.get("beta", 0.5) == 0.5
    )


def _loses_tiny_values(region: Region, candidate: Term) -> bool:
    """The engine's Sigmoid rounds tiny results to 0, which matters to a reader that magnifies them."""
    if all(step.op_type != "Sigmoid" for step in candidate.steps):
        return False
    return any(
        reader.op_type in ("Log", "Pow", "Reciprocal", "Sqrt") or (reader.op_type, index) == ("Div", 1)
        for reader, index in region.result.uses()
    )


def _lets_gaps_through(region: Region, candidate: Term) -> bool:
    """Data may hold NaN for a missing value, which a comparison turns into a number."""
    gap = np.array([np.nan])
    is_lost = np.isnan(candidate(gap)[0]) and not np.isnan(region.formula(gap)[0])
    return bool(is_lost) and not follows_learned_layer(region.source)


def _write(editor: Editor, formula: Term, source: ir.Value) -> ir.Value:
    """Return the formula's result in new nodes, using only operators that the model may have."""
    values = {X: source}
    for step in formula.steps:
        x = values[step.variables[0]]
        if step.op_type == "HardSwish" and editor.opset < 14:
            values[step] = _write(editor, X * term("HardSigmoid", X, alpha=1 / 6, beta=0.5), x)
        elif step.op_type == "Gelu" and editor.opset < 20:
            values[step] = _write(editor, gelu_spellings(is_tanh=bool(step.attributes))[0], x)
        elif step.op_type == "Clip":
            values[step] = _clip(editor, x, step)
        else:
            operands = [
                values[each] if isinstance(each, Term) else np.float32(each) for each in step.operands
            ]
            values[step] = editor.op[step.op_type](*operands, **step.attributes)
    return values[formula]


def _clip(editor: Editor, x: ir.Value, step: Term) -> ir.Value:
    bounds = {
        name: bound
        for name, bound in zip(("min", "max"), step.operands[1:], strict=True)
        if isinstance(bound, float) and math.isfinite(bound)
    }
    inputs = [np.float32(bounds[name]) if name in bounds else None for name in ("min", "max")]
    clipped: ir.Value = editor.op.Clip(x, **bounds) if editor.opset < 11 else editor.op.Clip(x, *inputs)
    return clipped
