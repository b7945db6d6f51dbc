"""Recognising a normalisation by its formula, however a graph spells it out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.normalisations.formulas import (
    MEAN_SQUARE,
    ONE,
    VARIANCE,
    Polynomial,
    Symbol,
    X,
    number,
    summed,
    symbol,
)
from lar.remedies.speed.normalisations.rows import ReducedRows, all_rows
from lar.remedies.speed.tools.sizes import sizes_of
from lar.tensors import Array


@dataclass(frozen=True)
class Normalisation:
    """`result = (x - mean) / sqrt(variance + epsilon) * scale + bias`, or the same around zero."""

    editor: Editor
    x: ir.Value
    result: ir.Value
    axes: tuple[int, ...]
    is_centred: bool
    epsilon: float
    scale: Array
    bias: Array

    def sizes_along(self, axes: Sequence[int]) -> list[int] | None:
        """Return the fixed sizes of these axes, which count from the end, from x or else from the scale."""
        sizes, found = sizes_of(self.x), []
        for axis in axes:
            size = sizes[axis] if sizes else None
            if size is None and -self.scale.ndim <= axis < 0 and self.scale.shape[axis] > 1:
                size = self.scale.shape[axis]
            if not size:
                return None
            found.append(size)
        return found

    def parameters(self, axes: Sequence[int], sizes: Sequence[int]) -> tuple[Array, Array] | None:
        """Return the scale and the bias in these sizes, or None if they vary along other axes."""
        shape = [1] * max(-axes[0], self.scale.ndim, self.bias.ndim)
        for axis, size in zip(axes, sizes, strict=True):
            shape[axis] = size
        try:
            scale, bias = (np.broadcast_to(each, shape).reshape(sizes) for each in (self.scale, self.bias))
        except ValueError:
            return None
        return scale, bias

    def neutral(self, sizes: Sequence[int]) -> tuple[Array, Array]:
        """Return a scale and a bias that change nothing."""
        return np.ones(sizes, self.scale.dtype), np.zeros(sizes, self.scale.dtype)

    def scaled(self, value: ir.Value) -> Any:
        """Return a normalised value with the scale and the bias that its operator could not take."""
        value = self.editor.op.Mul(value, self.scale)
        return self.editor.op.Add(value, self.bias) if self.bias.any() else value

    def over_last_axes(self, x: ir.Value, scale: Array, bias: Array) -> Any:
        """Return x normalised over as many axes as the scale has. Ask `has_operator` first."""
        op, attributes = self.editor.op, {"axis": -scale.ndim, "epsilon": self.epsilon}
        if self.is_centred:
            return op.LayerNormalization(x, scale, bias, **attributes)
        value = op.RMSNormalization(x, scale, **attributes)
        return op.Add(value, bias) if bias.any() else value

    def has_operator(self) -> bool:
        return self.editor.reaches_opset(17 if self.is_centred else 23)

    def as_layer(self) -> Any:
        """Return it as one node if it is over the last axes and those are fixed, or else None."""
        sizes = self.sizes_along(self.axes)
        if self.axes != tuple(range(-len(self.axes), 0)) or not sizes or not self.has_operator():
            return None
        if parameters := self.parameters(self.axes, sizes):
            return self.over_last_axes(self.x, *parameters)
        return self.scaled(self.over_last_axes(self.x, *self.neutral(sizes)))


def normalisations(editor: Editor) -> Iterator[Normalisation]:
    """Yield each normalisation, with as much of its scaling as is constant. The caller may edit meanwhile."""
    taken = set[ir.Value]()
    for rows in all_rows(editor):
        found = next(filter(None, (_recognise(rows, *result) for result in rows.results())), None)
        if found and found.result not in taken:  # A layer's is also an RMS normalisation of `x - mean`.
            taken.add(found.result)
            yield found


def _recognise(rows: ReducedRows, result: ir.Value, formula: Polynomial) -> Normalisation | None:
    bases = [each.of for each in formula.symbols if each.kind == "base"]
    if len(bases) != 1 or not isinstance(base := bases[0], Polynomial):
        return None
    factor, epsilon = base.coefficient_of(MEAN_SQUARE), base.coefficient_of(ONE)
    is_centred = base.equals(VARIANCE * number(factor) + number(epsilon))
    if not (is_centred or base.equals(MEAN_SQUARE * number(factor) + number(epsilon))):
        return None
    if factor <= 0 or epsilon < 0:
        return None

    over_deviation = symbol("base", base, -0.5)
    [(normalised, _)] = (X * over_deviation).terms
    scale = summed((product - normalised, c) for product, c in formula.terms if normalised <= product)
    bias = formula - scale * over_deviation * (X - X.mean() if is_centred else X)
    if not scale.terms or any(each.kind != "weight" for each in scale.symbols | bias.symbols):
        return None
    assert rows.x.dtype is not None
    dtype = rows.x.dtype.numpy()
    with np.errstate(over="ignore"):
        scales, biases = np.asarray(_numbers(scale) / factor**0.5, dtype), np.asarray(_numbers(bias), dtype)
    if not (np.isfinite(scales).all() and np.isfinite(biases).all()):
        return None
    return Normalisation(rows.editor, rows.x, result, rows.axes, is_centred, epsilon / factor, scales, biases)


def _numbers(formula: Polynomial) -> Array:
    """Return the value of a formula of weights."""
    total = np.zeros(())
    for product, coefficient in formula.terms:
        term = np.array(coefficient)
        for weight, exponent in product:
            term = term * _weight(weight) ** exponent
        total = total + term
    return total


def _weight(weight: Symbol) -> Array:
    assert isinstance(weight.of, ir.Value) and weight.of.const_value is not None
    return weight.of.const_value.numpy().astype(np.float64)
