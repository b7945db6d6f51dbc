"""Reading --input_shape, --dim and --input_range against a model's inputs."""

import math
import re
from collections.abc import Iterator, Sequence

from lar import Run, UsageError, text
from lar.flags import split_pairs
from lar.tensors import Port
from lar_plugins.inputs.shapes import dim_names

MAX_DIGITS = 15

_DIM = re.compile(rf"\s*(.+?)\s*[=:]\s*(\d{{1,{MAX_DIGITS}}})\s*(?:[,;]|$)")


def read_shapes(run: Run) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for port, value in _per_input(run, "input_shape"):
        inner = value.strip("{}[]() ").removesuffix(",")
        words = re.split(r"\s*[,xX×*\s]\s*", inner) if inner else []
        if not all(word.isdecimal() and len(word) <= MAX_DIGITS for word in words) or not value:
            raise UsageError(
                f"--input_shape: {value!r} is not a shape for {port.name}",
                "Write sizes like 1,3,8,8 or 1x3x8x8, and {} for a scalar. Put ; between inputs.",
            )
        shape = tuple(map(int, words))
        if not port.accepts(shape):
            raise UsageError(f"{port.name} takes {port}, but --input_shape gives {text.shape(shape)}")
        shapes[port.name] = shape
    return shapes


def read_ranges(run: Run) -> dict[str, tuple[float, float]]:
    ranges = {}
    for port, value in _per_input(run, "input_range"):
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


def _per_input(run: Run, flag: str) -> Iterator[tuple[Port, str]]:
    signature = run.model.signature
    ports = {port.name: port for port in signature.inputs}
    for name, value in split_pairs(run.flags[flag], ports):
        value = str(value)
        if name is None and ":" in value:
            name = value.rpartition(":")[0]
        elif name is None and len(ports) == 1:
            name = signature.inputs[0].name
        known = f"The model's inputs: {text.listing(list(ports), 12) or 'none'}"
        if name is None:
            raise UsageError(f"--{flag}: say which input {value} is for, as NAME:{value}", known)
        if name not in ports:
            raise UsageError(
                f"--{flag}: the model has no input {name!r}", known, *text.suggestion(name, ports)
            )
        yield ports[name], value
