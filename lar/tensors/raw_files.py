"""Files of bare little-endian elements, which say nothing of their own type or shape."""

import math
from pathlib import Path

import numpy as np

from lar.errors import UsageError
from lar.tensors.stored import ArrayHeader, MappedArray
from lar.tensors.types import Array, Port

SAMPLE_ELEMENTS = 2**16
MIN_ELEMENTS = 8
"""Fewer elements than this may look like another type's by chance."""
_LIKELY_MISTAKES = {
    "float32": ("float64", "int64", "int32"),
    "float16": ("float32", "float64"),
    "float64": ("float32",),
    "int32": ("int64",),
    "int64": ("int32",),
}
"""For each type, those that numpy's or a program's defaults may have saved in its place."""


def read_raw(path: Path, port: Port, *, checks_type: bool) -> Array:
    """Read a raw file in the port's type. The file's size can settle one free dimension."""
    if port.dtype is None or port.dtype.kind == "string" or port.dtype.bits < 8:
        raise UsageError(f"{port.name} takes {port}, which a raw file such as {path} cannot hold")
    dims = (None,) if port.shape is None else port.shape
    free = sum(not isinstance(dim, int) for dim in dims)
    step = math.prod(dim for dim in dims if isinstance(dim, int)) * port.dtype.bits // 8
    size = path.stat().st_size if path.is_file() else len(piped := path.read_bytes())
    if free > 1 and size != step:
        raise UsageError(
            f"{port.name} takes {port}, and the raw file {path} does not say its shape",
            "Give it with --input_shape.",
        )
    if size != step and not (free and size and step and size % step == 0):
        wanted = f"{'a multiple of ' if free else ''}{step:,} bytes"
        raise UsageError(f"{port.name} takes {port}, which is {wanted}, but {path} has {size:,}")
    shape = [dim if isinstance(dim, int) else size // (step or 1) for dim in dims]
    if path.is_file():
        values = MappedArray(path, str(path), ArrayHeader(tuple(shape), port.dtype.numpy)).load()
    else:
        values = np.frombuffer(piped, port.dtype.numpy).reshape(shape)
    if checks_type and (other := _truer_type(values.reshape(-1)[:SAMPLE_ELEMENTS], is_sized=not free)):
        raise UsageError(
            f"{port.name} takes {port}, but the raw file {path} seems to hold {other}",
            f"Convert it with astype({port.dtype.name!r}). If it is right as it is, save it as .npy.",
        )
    return values


def _truer_type(values: Array, *, is_sized: bool) -> str | None:
    """Return a type in which the same bytes make sense, if they make none in their own.

    A file that has the very size of a fixed shape can hold only a type of the same width.
    """
    for name in _LIKELY_MISTAKES.get(values.dtype.name, ()) if values.size >= MIN_ELEMENTS else ():
        width = np.dtype(name).itemsize
        if values.nbytes % width == 0 and (width == values.itemsize or not is_sized):
            with np.errstate(all="ignore"):
                if _is_misread(values, values.view(name)):
                    return name
    return None


def _is_misread(values: Array, other: Array) -> bool:
    if _oddness(other) >= 0.02:
        return False
    if other.dtype.kind == values.dtype.kind and other.itemsize > values.itemsize:
        return _are_pieces(values, other)
    if other.dtype.kind == "f":  # The low bits of true doubles would not all be ordinary floats.
        return len(np.unique(other[::2])) >= MIN_ELEMENTS
    return _oddness(values) > 0.1


def _oddness(values: Array) -> float:
    """Return the share of the values that lie where data seldom does, among those that are not 0."""
    sizes = np.abs(values[values != 0].astype(np.float64))
    if values.dtype.kind == "i":
        is_usual = sizes < 2**23
    else:
        least = 1e-40 if values.itemsize == 8 else 1e-12
        # Missing values, masks and limits repeat one value, where stray bits give many.
        is_usual = ((least < sizes) & (sizes < 1e12)) | ~np.isfinite(sizes)
        is_usual |= len(odd := np.unique(sizes[~is_usual])) == 1 and odd[0] > 1
    return float(np.mean(~is_usual)) if sizes.size else 0.0


def _are_pieces(values: Array, wide: Array) -> bool:
    """Whether the values are the pieces of wider numbers, whose low bits are either random or all 0."""
    if np.count_nonzero(wide) < MIN_ELEMENTS // 2:
        return False
    if wide.dtype.kind == "i":
        return bool(values.size >= 2 * MIN_ELEMENTS and np.count_nonzero(wide) > wide.size / 2)
    is_finite, kind = np.isfinite(wide), np.finfo(values.dtype)
    pieces = values.reshape(wide.size, -1)[is_finite]
    lows, highs = pieces[:, :-1], pieces[:, -1]
    if not lows.any():
        return bool((wide[is_finite] * 256 % 1 == 0).all() and (highs * 4 % 1 != 0).any())
    lows = lows[(lows != 0) & np.isfinite(lows)]
    least = lows.min(initial=0)  # It may be a mask's value.
    exponents = (lows[lows > least].view(f"u{values.itemsize}") >> kind.nmant) % 2**kind.nexp
    return bool(least < 0 and exponents.size and exponents.std() > 0.15 * 2**kind.nexp)
