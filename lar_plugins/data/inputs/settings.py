"""Reading --input_shape, --dim and --input_range against a model's inputs."""

import math
import re
from collections.abc import Sequence

from lar import Run, UsageError, text
from lar.flags import parse_dims, port_pairs
from lar.tensors import Port
from lar_plugins.data.inputs.shapes import dim_names

_DIM = re.compile(r"\s*(.+?)\s*[=:]\s*(\d{1,15})\s*(?:[,;]|$)")


def read_shapes(run: Run) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for port, value in port_pairs(run.flags, "input_shape", run.model.signature.inputs, "input"):
        if (dims := parse_dims(value)) is None:
            raise UsageError(
                f"--input_shape: {value!r} is not a shape for {port.name}",
                "Write sizes like 1,3,8,8 or 1x3x8x8, and {} for a scalar. Put ; between inputs.",
            )
        shape = tuple(size or 0 for size in dims)
        if not port.accepts(shape):
            raise UsageError(f"{port.name} takes {port}, but --input_shape gives {text.shape(shape)}")
        shapes[port.name] = shape
    return shapes


def read_ranges(run: Run) -> dict[str, tuple[float, float]]:
    ranges = {}
    for port, value in port_pairs(run.flags, "input_range", run.model.signature.inputs, "input"):
        try:
            low, high = map(_number, value.strip("[]{}() ").split(","))
            if not (low <= high and math.isfinite(low) and math.isfinite(high)):
                raise ValueError
        except (ValueError, OverflowError) as error:
            raise UsageError(
                f"--input_range: {value!r} is not a range for {port.name}",
                "Write two finite numbers, the lower one first, like -1,1.",
            ) from error
        ranges[port.name] = _fit_range(port, low, high)
    return ranges


def read_dims(run: Run, ports: Sequence[Port]) -> dict[str, int]:
    known, dims = dim_names(ports), {}
    for entry in run.flags["dim"]:
        if not isinstance(entry, str):
            entry = ";".join(f"{name}={size}" for name, size in entry.items())
        if _DIM.sub("", entry).strip():
            raise UsageError(f"--dim {entry!r}: expected NAME=N, like batch=8")
        for name, size in _DIM.findall(entry):
            if name not in known:
                raise UsageError(
                    f"--dim: the model's inputs have no dimension {name!r}",
                    f"Their named dimensions: {text.listing(known, 12) or 'none; use --input_shape'}",
                    *text.suggestion(name, known),
                )
            dims[name] = int(size)
    return dims


def _number(word: str) -> float:
    return int(word) if re.fullmatch(r"\s*-?\d+\s*", word) else float(word)


def _fit_range(port: Port, low: float, high: float) -> tuple[float, float]:
    dtype = port.dtype
    if dtype is None or dtype.kind in ("string", "complex"):
        raise UsageError(f"--input_range: {port.name} takes {port}, which has no range")
    least, greatest = dtype.limits
    fitted = (low, high) if dtype.kind == "float" else (math.ceil(low), math.floor(high))
    if not least <= fitted[0] <= fitted[1] <= greatest:
        raise UsageError(
            f"--input_range: {port.name} takes {dtype.name}, which does not hold {low} to {high}"
        )
    return fitted
