"""Rounding a matrix to blocks of a few bits, so that its products with real inputs change least.

Rows that meet large inputs are magnified, as in AWQ (Lin et al., 2023). Each block's scale is the one of
least weighted error. Each row makes up for the errors of those before it, as in GPTQ (Frantar et al., 2022).
The engine's k-quant sees no inputs, and its GPTQ holds the whole model, and runs it anew for each layer.
"""

from typing import NamedTuple

import numpy as np

from lar.tensors import Array

SHRINKS = (1.0, 0.95, 0.9, 0.85, 0.8)
"""The shares of a block's span that are tried."""
LEAST_DAMPING, DAMPING = 0.02, 2.0
"""The share of their diagonal that is added to the moments: at least, and with one sample for each row."""
_COLUMNS, _ROWS = 2048, 64


class Blocks(NamedTuple):
    """A matrix as MatMulNBits takes it: a row of blocks for each of its columns."""

    packed: Array
    scales: Array
    """They are float16, unless that would lose some of them."""
    zero_points: Array


def evened(samples: Array) -> Array:
    """Return inputs, one in each row, without the few huge ones, such as a text's first, outweighing all."""
    lengths = np.linalg.norm(samples.astype(np.float64), axis=1, keepdims=True)
    usual = np.median(lengths[lengths > 0]) if lengths.any() else 1
    return np.asarray(samples / np.maximum(lengths, 3 * usual), np.float32)


def magnifiers(samples: Array, row_energy: Array) -> Array:
    """Return the factor for each row of a matrix that gives least error, if its input is divided by it."""
    energy = np.square(samples, dtype=np.float64).mean(0)
    energy += 0.1 * np.median(energy) + 1e-4 * energy.mean() + 1e-30
    factors = (energy / (row_energy + 0.01 * row_energy.mean() + 1e-30)) ** 0.25
    return np.asarray(np.clip(factors / np.median(factors), 1 / 4, 32), np.float32)


class Moments:
    """What a product's inputs say of its matrix's rows: which matter, and which can stand in for others."""

    def __init__(self, samples: Array, fitted: int) -> None:
        """`samples` has an input in each row. Only the first `fitted` show how the rows go together."""
        width, energy = samples.shape[1], np.square(samples, dtype=np.float64).mean(0)
        energy += 0.02 * np.median(energy) + 1e-6 * energy.mean() + 1e-30
        count = max(fitted, 1)
        moments = (samples[:fitted].T @ samples[:fitted]).astype(np.float64) / count
        self.importance = (energy / energy.mean()).astype(np.float32)
        self.order = np.argsort(-energy, kind="stable")
        # Correlations that few samples show are partly chance.
        moments[np.diag_indices(width)] += energy * max(LEAST_DAMPING, DAMPING * width / count)
        backwards = self.order[::-1]
        factor = np.linalg.cholesky(moments[np.ix_(backwards, backwards)])[::-1, ::-1]
        self.feedback = np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)
        """How much of each earlier row's error a row takes on, with both in `order`."""


def round_to_blocks(matrix: Array, bits: int, block_size: int, moments: Moments | None = None) -> Blocks:
    """Return the matrix in asymmetric blocks along its first axis. Without moments, all rows count alike."""
    (rows, columns), top = matrix.shape, 2**bits - 1
    padding = -rows % block_size
    weights = np.pad(matrix.astype(np.float32), ((0, padding), (0, 0)))
    importance = np.pad(moments.importance if moments else np.ones(rows, np.float32), (0, padding))
    blocks = weights.reshape(-1, block_size, columns)
    scales, zeros = np.empty((2, len(blocks), columns), np.float32)
    for number, share in enumerate(importance.reshape(-1, block_size)):
        for start in range(0, columns, _COLUMNS):  # A piece of this size stays in the processor's cache.
            piece = slice(start, start + _COLUMNS)
            scales[number, piece], zeros[number, piece] = _grid(blocks[number, :, piece], share, top)
    stored = _narrowed(scales)
    scales = np.where(stored == 0, 1, stored).astype(np.float32)
    if moments:
        levels = np.zeros(weights.shape, np.uint8)
        levels[moments.order] = _with_feedback(weights, scales, zeros, top, moments)
    else:
        levels = np.clip(np.rint(blocks / scales[:, None]) + zeros[:, None], 0, top).astype(np.uint8)
    packed = _packed(levels.reshape(-1, columns).T, bits).reshape(columns, len(blocks), -1)
    return Blocks(packed, np.ascontiguousarray(stored.T), _packed(zeros.T.astype(np.uint8), bits))


def _grid(block: Array, importance: Array, top: int) -> tuple[Array, Array]:
    """Return the scale and the zero point of least weighted error for each column of a block."""
    low, high = np.minimum(block.min(0), 0), np.maximum(block.max(0), 0)
    span = np.maximum(high - low, np.float32(1e-20))
    best, scales, zeros = np.full_like(span, np.inf), span / top, np.rint(-low / span * top)
    if top > 15:  # Clipping costs more than such fine steps can gain.
        return scales, zeros
    energy = importance @ np.square(block)
    for shrink in SHRINKS:
        step = span * np.float32(shrink / top)
        zero = np.clip(np.rint(top / 2 - (low + high) / 2 / step), 0, top)
        levels = np.minimum(np.maximum(np.rint(block / step), -zero), top - zero)
        along, length = importance @ (levels * block), importance @ np.square(levels)
        fitted = np.where(length > 0, along / np.maximum(length, np.float32(1e-20)), step)
        is_better = (error := energy - fitted * along) < best
        best, scales, zeros = (
            np.where(is_better, *p) for p in ((error, best), (fitted, scales), (zero, zeros))
        )
    return scales, zeros


def _narrowed(scales: Array) -> Array:
    """Return the scales as float16, if only those of negligible blocks lose their digits."""
    with np.errstate(over="ignore"):
        half = scales.astype(np.float16)
    slack = 0.002 * np.maximum(scales, scales.max(0)) + 1e-20
    return half if (np.abs(half - scales) <= slack).all() else scales


def _with_feedback(weights: Array, scales: Array, zeros: Array, top: int, moments: Moments) -> Array:
    """Return the levels of the rows in the moments' order, each rounded with the errors before it added."""
    size, feedback = len(weights) // len(scales), moments.feedback
    errors = weights[moments.order]
    levels = np.empty(errors.shape, np.uint8)
    lowest, highest = -zeros, top - zeros
    for start in range(0, len(errors), _ROWS):
        end = min(start + _ROWS, len(errors))
        targets = errors[start:end] + feedback[start:end, :start] @ errors[:start]
        for row, block in enumerate((moments.order[start:end] // size).tolist(), start):
            target = targets[row - start] + feedback[row, start:row] @ errors[start:row]
            level = np.minimum(np.maximum(np.rint(target / scales[block]), lowest[block]), highest[block])
            errors[row] -= level * scales[block]
            levels[row] = level + zeros[block]
    return levels


def _packed(levels: Array, bits: int) -> Array:
    """Return each row's levels in bytes, the first of a pair in the low half."""
    if bits == 8:
        return np.ascontiguousarray(levels)
    even = np.pad(levels, ((0, 0), (0, levels.shape[1] % 2)))
    return np.ascontiguousarray(even[:, ::2] | (even[:, 1::2] << 4))
