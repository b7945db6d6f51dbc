"""Short Fourier transforms, for which the engine's kernels are slower than a plain product."""

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along, transposed
from lar.remedies.speed.tools.operands import all_inputs, operand, scalar_of
from lar.remedies.speed.tools.sizes import sizes_of
from lar.remedies.tools.indices import integers
from lar.tensors import Array

MAX_LENGTH = 1024
"""The product's work and its weight grow with the square of the length."""
MAX_STEPS_TO_ANGLE = 8


class FourierAsProduct(NodeRemedy):
    name = "fourier-as-product"
    cause = "A short STFT or DFT is computed frame by frame, and slowly unless its length is a power of two."
    cure = "It is a Conv or a MatMul with the Fourier basis."
    op_types = ("DFT", "STFT")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        if operand(node).dtype != ir.DataType.FLOAT or _gives_phases(node):
            return None
        return _convolution(editor, node) if node.op_type == "STFT" else _product(editor, node)


def _gives_phases(node: ir.Node) -> bool:
    """Return whether angles are taken of the result. Rounding can turn one by a full circle."""
    near = {node}
    for _ in range(MAX_STEPS_TO_ANGLE):
        near = {reader for each in near for reader in each.successors()}
        if any(each.op_type == "Atan" for each in near):
            return True
    return False


def _basis(length: int, is_onesided: bool) -> Array:
    """Return the complex matrix that takes a row of samples to its frequencies."""
    turns = np.outer(np.arange(length), np.arange(length // 2 + 1 if is_onesided else length)) % length
    return np.asarray(np.exp(-2j * np.pi * turns / length).round(14))  # Its zeros are exact.


def _interleaved(matrix: Array) -> Array:
    """Return a complex matrix with the two parts of each element side by side."""
    return np.stack([matrix.real, matrix.imag], -1).reshape(len(matrix), -1).astype(np.float32)


def _convolution(editor: Editor, node: ir.Node) -> ir.Value | None:
    _, step, given_window, given_length = all_inputs(node, 4)
    signal, sizes, hop = operand(node), sizes_of(operand(node)) or [], scalar_of(step)
    window = editor.constant(given_window)
    length = scalar_of(given_length) if window is None else len(window)
    if not (hop and length) or length > MAX_LENGTH or (given_window and window is None):
        return None
    if len(sizes) != 2 and sizes[2:] != [1]:
        return None
    basis = _basis(int(length), bool(node.attributes.get_int("onesided", 1)))
    kernels = _interleaved(basis if window is None else basis * window[:, None]).T[:, None]
    channel = along(editor, "Unsqueeze", along(editor, "Squeeze", signal, range(2, len(sizes))), [1])
    frames = transposed(editor, editor.op.Conv(channel, kernels, strides=[int(hop)]), [0, 2, 1])
    return editor.op.Reshape(frames, integers(0, 0, basis.shape[1], 2))


def _product(editor: Editor, node: ir.Node) -> ir.Value | None:
    _, given_length, given_axis = all_inputs(node, 3)
    sizes, settings = sizes_of(operand(node)) or [], node.attributes
    axis = scalar_of(given_axis) if given_axis else settings.get_int("axis", 1 if editor.opset < 20 else -2)
    if len(sizes) < 3 or axis not in (-2, len(sizes) - 2):
        return None
    length, parts = sizes[-2:]
    if not (length and parts) or length > MAX_LENGTH or (given_length and scalar_of(given_length) != length):
        return None
    if settings.get_int("inverse") and settings.get_int("onesided"):
        return None
    basis = _basis(length, bool(settings.get_int("onesided")))
    if settings.get_int("inverse"):
        basis = basis.conj() / length
    rows = np.stack([basis, 1j * basis][:parts], 1).reshape(length * parts, -1)
    kept = [0] * (len(sizes) - 2)
    flat = editor.op.Reshape(operand(node), integers(*kept, len(rows)))
    product = editor.op.MatMul(flat, _interleaved(rows))
    return editor.op.Reshape(product, integers(*kept, basis.shape[1], 2))
