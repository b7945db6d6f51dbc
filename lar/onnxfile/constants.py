"""The values of attributes and of small stored tensors, read without the onnx package."""

import math
from typing import Any, TypeAlias

import numpy as np

from lar.tensors.types import DTYPES
from lar.wire import AttributeField, Message, TensorField

Values: TypeAlias = tuple[Any, ...]

MAX_ELEMENTS = 100_000


def read_attribute(attribute: Message) -> Values:
    """Return the numbers or strings of an attribute. A single one comes as a tuple of one."""
    if tensor := attribute.child(AttributeField.TENSOR):
        return read_values(tensor) or ()
    floats = attribute.raw(AttributeField.FLOAT) + attribute.raw(AttributeField.FLOATS)
    return (
        *attribute.integers(AttributeField.INT),
        *attribute.integers(AttributeField.INTS),
        *np.frombuffer(floats, "<f4", len(floats) // 4).tolist(),
        *attribute.texts(AttributeField.STRING),
        *attribute.texts(AttributeField.STRINGS),
    )


def read_values(tensor: Message, most: int = MAX_ELEMENTS) -> Values | None:
    """Return a tensor's elements, unless it is large, lies in another file or has a type that numpy lacks."""
    dtype = DTYPES.get(tensor.integer(TensorField.DATA_TYPE) or 0)
    count = math.prod(tensor.integers(TensorField.DIMS))
    if dtype is None or not dtype.is_native or not 0 <= count <= most:
        return None
    if dtype.kind == "string":
        return tuple(tensor.texts(TensorField.STRING_DATA))
    fixed = (TensorField.RAW_DATA, TensorField.FLOAT_DATA, TensorField.DOUBLE_DATA)
    if len(data := b"".join(map(tensor.raw, fixed))) == count * dtype.numpy.itemsize:
        return tuple(np.frombuffer(data, dtype.numpy).tolist())
    varying = (TensorField.INT32_DATA, TensorField.INT64_DATA, TensorField.UINT64_DATA)
    integers = [value for field in varying for value in tensor.integers(field)]
    if dtype.name == "float16":  # Each is stored as its bits.
        integers = np.array(integers).astype(np.uint16).view(np.float16).tolist()
    return tuple(integers) if len(integers) == count else None
