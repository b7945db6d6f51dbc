"""Seeded random tensors."""

from __future__ import annotations

import numpy as np

from lar.tensors.types import Array, DType

WORDS = ("load", "and", "run", "a", "model", "on", "some", "words")


def random_tensor(
    rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], low: float, high: float
) -> Array:
    """Return uniform values from `low` to `high`, both included. Strings are short words."""
    if dtype.kind == "string":
        return np.array(WORDS, object)[rng.integers(len(WORDS), size=shape).ravel()].reshape(shape)
    if dtype.kind in ("integer", "bool"):
        drawn = dtype.numpy if dtype.is_native else np.int8
        return np.asarray(rng.integers(int(low), int(high), shape, drawn, endpoint=True), dtype.numpy)
    values: Array = rng.random(shape, np.float64 if dtype.bits > 32 else np.float32)
    # In halves and in place: high - low may overflow, and the tensor may be large.
    values *= high / 2 - low / 2
    values += low / 2
    values *= 2
    return np.asarray(np.clip(values, low, high, out=values), dtype.numpy)
