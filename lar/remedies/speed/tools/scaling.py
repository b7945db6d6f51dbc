"""Runs of nodes that only scale and shift a tensor by constants."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.exact_values import needs_last_bit
from lar.remedies.speed.tools.sizes import rank_of
from lar.remedies.tools.ir_graphs import has_references
from lar.tensors import Array

AFFINE_OPERATORS = ("Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub")
FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
MAX_CONSTANT_SIZE = 1 << 16
"""A larger constant is no scale for each channel, and is not read."""
_MAX_SHIFT = 256
"""A larger shift may round small values on purpose, or centre large ones, so it has to stay in place."""
_MAX_STEPS = 64


@dataclass(frozen=True)
class Scaling:
    """Nodes whose result is `source * factor + shift`. The constants are float64, and broadcast alike."""

    nodes: tuple[ir.Node, ...]
    source: ir.Value
    factor: Array
    shift: Array

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0] if self.nodes else self.source

    @property
    def shifts_far(self) -> bool:
        return bool(np.abs(self.shift).max(initial=0) > _MAX_SHIFT)

    def then(self, later: "Scaling") -> "Scaling":
        factor, shift = self.factor * later.factor, self.shift * later.factor + later.shift
        return Scaling(self.nodes + later.nodes, self.source, factor, shift)

    def per_channel(self, axis: int, rank: int, channels: int) -> tuple[Array, Array] | None:
        """Return a factor and a shift for each channel, if they vary along no other axis."""
        factor, shift = vector_along(self.factor, axis, rank), vector_along(self.shift, axis, rank)
        if factor is None or shift is None or factor.size not in (1, channels):
            return None
        return np.broadcast_to(factor, channels), np.broadcast_to(shift, channels)


def vector_along(constant: Array, axis: int, rank: int) -> Array | None:
    """Return a constant as a vector if, against a tensor of this rank, it varies along this axis alone."""
    shape = (1,) * (rank - constant.ndim) + constant.shape
    return constant.ravel() if len(shape) == rank and shape[axis] == constant.size else None


def is_storable(*arrays: Array, dtype: np.dtype[np.generic]) -> bool:
    """Return whether all values are finite in this type."""
    with np.errstate(over="ignore"):
        return all(np.isfinite(array.astype(dtype)).all() for array in arrays)


def scaling_after(editor: Editor, source: ir.Value, axis: int, rank: int, channels: int) -> Scaling:
    """Return the longest run that alone reads a tensor, and treats all values of a channel alike."""
    run = Scaling((), source, np.ones(()), np.zeros(()))
    while (reader := editor.only_reader(run.result)) and (step := _step(editor, reader, rank)):
        if step.per_channel(axis, rank, channels) is None:
            break
        run = run.then(step)
    return run


def scaling_before(editor: Editor, result: ir.Value, rank: int | None = None) -> Scaling:
    """Return the longest run that makes a tensor, and whose nodes each have one reader."""
    run = Scaling((), result, np.ones(()), np.zeros(()))
    while editor.only_reader(run.source) and (maker := run.source.producer()):
        step = _step(editor, maker, rank)
        if step is None or not _is_vector(run.factor.shape, step.factor.shape):
            break
        run = step.then(run)
    return run


def scalings(editor: Editor, spared: Set[ir.Node]) -> Iterator[Scaling]:
    """Yield the longest runs whose constants vary along one axis at most. The caller may replace each."""
    seen = set(spared)
    for node in editor.nodes(*AFFINE_OPERATORS):
        if node in seen or (run := _step(editor, node)) is None:
            continue
        while (reader := editor.only_reader(run.result)) and (step := _step(editor, reader)):
            if (
                reader in spared
                or len(run.nodes) == _MAX_STEPS
                or not _is_vector(run.factor.shape, step.factor.shape)
            ):
                break
            run = run.then(step)
        seen.update(run.nodes)
        yield run


def _is_vector(*shapes: Sequence[int]) -> bool:
    varying = {(len(shape) - axis, size) for shape in shapes for axis, size in enumerate(shape) if size != 1}
    return len(varying) <= 1


def _step(editor: Editor, node: ir.Node, rank: int | None = None) -> Scaling | None:
    if node.domain or node.op_type not in AFFINE_OPERATORS or editor.opset < 7:
        return None
    variables = [value for value in node.inputs if value is not None and value.const_value is None]
    tensors = [
        value.const_value for value in node.inputs if value is not None and value.const_value is not None
    ]
    if len(variables) != 1 or variables[0].dtype not in FLOATS:
        return None
    if any(tensor.size > MAX_CONSTANT_SIZE or not _is_vector(tensor.shape.numpy()) for tensor in tensors):
        return None
    if needs_last_bit(node.outputs[0]):
        return None
    (source,), constants = variables, [tensor.numpy().astype(np.float64) for tensor in tensors]
    is_first = node.inputs[0] is source
    with np.errstate(all="ignore"):
        match node.op_type:
            case "Neg":
                factor, shift = -np.ones(()), np.zeros(())
            case "Add":
                factor, shift = np.ones(()), constants[0]
            case "Sub":
                factor, shift = (np.ones(()), -constants[0]) if is_first else (-np.ones(()), constants[0])
            case "Mul":
                factor, shift = constants[0], np.zeros(())
            case "Div" if is_first:
                factor, shift = 1 / constants[0], np.zeros(())
            case "BatchNormalization" if (
                is_first and _is_inference(node) and (rank := rank or rank_of(source))
            ):
                gain, bias, mean, variance = (each.reshape(-1, *[1] * (rank - 2)) for each in constants)
                factor = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
                shift = bias - mean * factor
            case _:
                return None
    if not (np.isfinite(factor).all() and np.isfinite(shift).all()):
        return None
    step = Scaling((node,), source, *np.broadcast_arrays(factor, shift))
    return None if step.shifts_far and node.op_type != "BatchNormalization" else step


def _is_inference(node: ir.Node) -> bool:
    attributes = node.attributes
    if len(node.outputs) > 1 or has_references(node):
        return False
    return not attributes.get_int("training_mode", 0) and attributes.get_int("spatial", 1) == 1
