"""Values: their types, and reading, writing, converting, generating and comparing them."""

import importlib
from typing import TYPE_CHECKING

from lar.tensors.compare import Discrepancy, Tolerance, decibels
from lar.tensors.convert import conform
from lar.tensors.folders import Slot, data_sets, encode_value, slots
from lar.tensors.formats import IMAGE_SUFFIXES, SUFFIXES
from lar.tensors.generate import random_tensor
from lar.tensors.types import DTYPES, Array, Dim, DType, Port, Value, describe_value, value_bytes

if TYPE_CHECKING:
    from lar.tensors.archive import Archive, unpack
    from lar.tensors.expected import ExpectationReader, Expected
    from lar.tensors.read import Reader, named_values
    from lar.tensors.sets import named_paths, read_sets

__all__ = [
    "DTYPES",
    "IMAGE_SUFFIXES",
    "SUFFIXES",
    "Archive",
    "Array",
    "DType",
    "Dim",
    "Discrepancy",
    "ExpectationReader",
    "Expected",
    "Port",
    "Reader",
    "Slot",
    "Tolerance",
    "Value",
    "conform",
    "data_sets",
    "decibels",
    "describe_value",
    "encode_value",
    "named_paths",
    "named_values",
    "random_tensor",
    "read_sets",
    "slots",
    "unpack",
    "value_bytes",
]

# A run on generated inputs reads no file of tensors.
_LAZY = {
    **dict.fromkeys(("Archive", "unpack"), "archive"),
    **dict.fromkeys(("ExpectationReader", "Expected"), "expected"),
    **dict.fromkeys(("Reader", "named_values"), "read"),
    **dict.fromkeys(("named_paths", "read_sets"), "sets"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
