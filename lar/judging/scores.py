"""Reading scores for classes, and telling a near tie from a changed mind."""

import numpy as np

from lar.judging.clues import Background, Clues
from lar.judging.figures import LEAST_PROBABILITY, divergences
from lar.judging.masks import is_float, is_mask
from lar.judging.tally import FEW_VALUES
from lar.tensors import Array

KL_PER_FLIP = 0.1
"""Agreement moves in steps, so searches steer by the KL divergence. This is a rough rate of exchange."""
ALIVE = 2.5e-7
"""Values whose variance is above this share of their power differ by more than float16's rounding."""
LINEAR = ("Gemm", "MatMul", "FusedGemm", "QGemm", "QLinearMatMul", "MatMulInteger", "MatMulNBits")
_LARGEST_LOGIT, _UNLIKE = 100, 30
_TIE_SHARE, _TIE_NATS = 0.1, (0.4, 2)
"""Two logits are nearly tied within this share of the range of their row, which is kept within these nats."""


def floats_of(clues: Clues) -> dict[str, Array]:
    """Return the outputs that are tensors of floats."""
    return {n: v for n, v in clues.outputs.items() if isinstance(v, np.ndarray) and is_float(v)}


def sums_to_one(values: Array, axis: int) -> bool:
    """Return whether these are probabilities along an axis, or their logarithms."""
    if not values.size or values.shape[axis] < 2:
        return False
    values = values.astype(np.float32, copy=False)
    values = np.exp(values) if values.max() <= 0 else values
    return bool(values.min() >= 0 and np.abs(values.sum(axis) - 1).max() < 0.01)


def as_logits(values: Array, are_probabilities: bool) -> Array:
    values = values.astype(np.float64)
    return np.log(np.maximum(values, LEAST_PROBABILITY)) if are_probabilities else values


def compare_tops(original: Array, other: Array) -> tuple[Array, Array, Array]:
    """Return for each row of logits whether it keeps its top class, whether it nearly does, and its KL."""
    rows, chosen = np.arange(len(original)), other.argmax(1)
    is_sound = ~(np.isnan(original).any(1) | np.isnan(other).any(1))  # argmax takes a NaN for the greatest.
    same = (original.argmax(1) == chosen) & is_sound
    top, lowest = original.max(1), np.where(is_mask(original), np.inf, original).min(1)
    is_tied = top - original[rows, chosen] <= np.clip(_TIE_SHARE * (top - lowest), *_TIE_NATS)
    return same, same | (is_tied & is_sound), divergences(original, other)


def are_quantities(values: Array, axis: int | None) -> bool:
    """Return whether values are too large for logits, or their columns too unlike in size."""
    sizes = np.abs(np.where(is_mask(values), 0, values.astype(np.float64)))
    if axis is None or sizes.size < FEW_VALUES * sizes.shape[axis]:
        return bool(sizes.max(initial=0) > _LARGEST_LOGIT)
    columns = np.moveaxis(sizes, axis, -1).reshape(-1, sizes.shape[axis]).max(0)
    return bool(columns.max() > min(_LARGEST_LOGIT, _UNLIKE * columns[columns > 0].min(initial=np.inf)))


def ends_in_linear_layer(about: Background, name: str) -> bool:
    """Return whether nothing but a bias or a scale lies between an output and a layer of weights."""
    last = next((op for op in about.ops_behind(name)[:4] if op not in ("Add", "Mul")), None)
    return last in LINEAR


def has_configured_classes(clues: Clues, count: int) -> bool:
    """Return whether config.json may mean an output of so many classes. It need not name them."""
    config = clues.about.config
    if "id2label" in config:
        return bool(class_names(clues.about, count))
    is_alone = len(floats_of(clues)) == 1 and "num_labels" not in config
    return count == config.get("num_labels", 2) or (is_alone and count != config.get("hidden_size"))


def class_names(about: Background, count: int) -> list[str]:
    """Return the names that config.json gives to so many classes, or none."""
    known = about.config.get("id2label")
    is_whole = isinstance(known, dict) and all(str(number) in known for number in range(count))
    return [str(known[str(n)]) for n in range(count)] if known and is_whole and len(known) == count else []
