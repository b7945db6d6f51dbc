"""Values: their types, and reading, converting and generating them."""

from lar.tensors.convert import conform
from lar.tensors.generate import random_tensor
from lar.tensors.read import IMAGE_SUFFIXES, read_values
from lar.tensors.types import DTYPES, Array, Dim, DType, Port, Value, describe_value

__all__ = [
    "DTYPES",
    "IMAGE_SUFFIXES",
    "Array",
    "DType",
    "Dim",
    "Port",
    "Value",
    "conform",
    "describe_value",
    "random_tensor",
    "read_values",
]
