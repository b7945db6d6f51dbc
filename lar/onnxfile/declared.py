"""Holding the real shapes of a run's outputs to those that the file declares."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lar import text
from lar.onnxfile.facts import Signature
from lar.onnxfile.formulas import declared_formula
from lar.tensors import Dim, Port, Value

# Converters write these for any size, so two of them need not be equal.
_NO_NAME = re.compile(r"\??|-\d+|None|unk(nown)?|dyn(amic)?", re.IGNORECASE)
# Exporters do not say which way this rounds.
_DIVISION = re.compile(r"(?<!/)/(?!/)")


class Contradiction(NamedTuple):
    """An output whose shape is not the declared one."""

    output: Port
    actual: tuple[int, ...]
    sizes: Mapping[str, int]
    """The sizes of the inputs' dimensions that the output's declaration names."""

    def __str__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
        declared = text.shape(self.output.shape) + (f" with {sizes}" if sizes else "")
        return f"the output {self.output.name} is {text.shape(self.actual)}, but is declared as {declared}"


def contradictions(
    signature: Signature, inputs: Mapping[str, Value], outputs: Mapping[str, Value]
) -> Iterator[Contradiction]:
    """Yield one for each such output. A name that no input has may be any size."""
    sizes = _input_sizes(signature, inputs)
    for port in signature.outputs:
        value = outputs.get(port.name)
        # A merged decoder returns an empty cache where the one that it was given still holds.
        if port.shape is None or not isinstance(value, np.ndarray) or not (value.size or value.shape[0]):
            continue
        due = [_size_of(dim, sizes) for dim in port.shape]
        differs = any(size not in (None, n) for size, n in zip(due, value.shape, strict=False))
        if differs or len(due) != value.ndim:
            named = (name for dim in port.shape for name in _names_in(dim) if name in sizes)
            yield Contradiction(port, value.shape, {name: sizes[name] for name in named})


def _input_sizes(signature: Signature, inputs: Mapping[str, Value]) -> dict[str, int]:
    """Return the size of each named dimension on which the inputs agree."""
    seen: dict[str, set[int]] = {}
    for port in signature.inputs:
        for dim, size in zip(port.shape or (), getattr(inputs.get(port.name), "shape", ()), strict=False):
            if isinstance(dim, str) and not _NO_NAME.fullmatch(dim):
                seen.setdefault(dim, set()).add(size)
    return {dim: sizes.pop() for dim, sizes in seen.items() if len(sizes) == 1}


def _size_of(dim: Dim, sizes: Mapping[str, int]) -> int | None:
    if not isinstance(dim, str):
        return dim or None  # Some converters write 0 for any size.
    if dim in sizes:
        return sizes[dim]
    formula = None if _DIVISION.search(dim) else declared_formula(dim)
    return formula.evaluate(sizes) if formula and sizes.keys() >= set(formula.names) else None


def _names_in(dim: Dim) -> list[str]:
    if not isinstance(dim, str):
        return []
    return [dim, *(formula.names if (formula := declared_formula(dim)) else ())]
