"""Reading --input_shape, --dim and --input_range against a model's inputs."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lar import Run, UsageError, text
from lar.flags import parse_dims, port_pairs
from lar.onnxfile.formulas import Formula, typed_formula
from lar.tensors import Port
from lar_plugins.data.inputs.shapes import apply_flags, dim_names

_DIM = r"\s*(.+?)\s*[=:]\s*(\d{1,15})\s*(?:[,;]|$)"
_FORMULA = r"\s*([^=,;]+?)\s*=\s*(?!\d+\s*(?:[,;]|$))([^=,;]+?)\s*(?:[,;]|$)"


class InputSettings(NamedTuple):
    ports: Sequence[Port]
    """The inputs, with all that the flags fix of their shapes."""
    dims: Mapping[str, int]
    formulas: Mapping[str, Formula]
    ranges: Mapping[str, tuple[float, float]]


def read_settings(run: Run, *, with_batch_size: bool = True) -> InputSettings:
    declared, ranges = run.model.signature.inputs, read_ranges(run)
    shapes, (dims, formulas) = read_shapes(run), read_dims(run, declared)
    ports, dims = apply_flags(declared, shapes, dims, run.flags["batch_size"] if with_batch_size else None)
    return InputSettings(ports, dims, formulas, ranges)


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


def read_dims(run: Run, ports: Sequence[Port]) -> tuple[dict[str, int], dict[str, Formula]]:
    """Return the sizes, and the formulas over other dimensions. A name that comes again takes the later."""
    known, given = dim_names(ports), dict[str, Formula]()
    for entry in run.flags["dim"]:
        rest = entry if isinstance(entry, str) else ";".join(f"{name}={size}" for name, size in entry.items())
        while rest.strip():
            if not (match := re.match(_FORMULA, rest) or re.match(_DIM, rest)):
                raise UsageError(f"--dim {entry!r}: expected NAME=N, like batch=8")
            (name, spelt), rest = match.groups(), rest[match.end() :]
            _check_known(name, known)
            formula = typed_formula(spelt, [dim for dim in known if not (dim.isdecimal() or "+" in dim)])
            if formula is None or not _is_whole(formula, known):
                raise UsageError(
                    f"--dim {name}={spelt}: expected NAME=N, like batch=8",
                    "N may be a formula of other dimensions, with + - * / and brackets, like total=past+seq.",
                )
            for term in formula.names:
                _check_known(term, known)
            if name in formula.names:
                raise UsageError(f"--dim {name}={spelt}: a dimension cannot be a formula of itself")
            given[name] = formula
    sizes = {name: formula.evaluate({}) or 0 for name, formula in given.items() if not formula.names}
    return sizes, {name: formula for name, formula in given.items() if formula.names}


def _is_whole(formula: Formula, known: Sequence[str]) -> bool:
    """Return whether a formula has no number such as 1.5 or 1e3, which would be taken for a name."""
    if not formula.names:
        return formula.evaluate({}) is not None
    return all(name in known or not re.match(r"[\d.]", name) for name in formula.names)


def _check_known(name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise UsageError(
            f"--dim: the model's inputs have no dimension {name!r}",
            f"Their named dimensions: {text.listing(known, 12) or 'none; use --input_shape'}",
            *text.suggestion(name, known),
        )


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
