"""Reading the values that are stored in a model."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import numpy_helper

from lar.errors import ModelError
from lar.tensors.types import DTYPES, Array

CHUNK_BYTES = 1 << 20


def fill(stored: onnx.TensorProto, content: bytes) -> None:
    """Make these bytes the tensor's data, wherever that was before."""
    for field in ("float_data", "double_data", "int32_data", "int64_data", "uint64_data", "external_data"):
        stored.ClearField(field)
    stored.ClearField("data_location")
    stored.raw_data = content


def embed(stored: onnx.TensorProto, locate: Callable[[str], Path]) -> int:
    """Read a tensor's external data into it, if it has any, and return the number of bytes read."""
    if stored.data_location != onnx.TensorProto.EXTERNAL:
        return 0
    with _open_data(stored, locate) as file:
        content = file.read(stored_size(stored))
    fill(stored, content)
    return len(content)


def stored_size(stored: onnx.TensorProto) -> int:
    """Return the bytes of a tensor's raw data."""
    return -(-math.prod(stored.dims) * DTYPES[stored.data_type].bits // 8)


def external_chunks(stored: onnx.TensorProto, locate: Callable[[str], Path]) -> Iterator[bytes]:
    with _open_data(stored, locate) as file:
        for left in range(stored_size(stored), 0, -CHUNK_BYTES):
            if len(chunk := file.read(size := min(left, CHUNK_BYTES))) < size:
                raise ModelError(f"{file.name} is truncated")
            yield chunk


@contextmanager
def _open_data(stored: onnx.TensorProto, locate: Callable[[str], Path]) -> Iterator[BinaryIO]:
    place = {entry.key: entry.value for entry in stored.external_data}
    with locate(place["location"]).open("rb") as file:
        file.seek(int(place.get("offset", 0)))
        yield file


def read_chunks(stored: onnx.TensorProto, data_folder: Path) -> Iterator[Array]:
    if stored.data_location != onnx.TensorProto.EXTERNAL:
        yield numpy_helper.to_array(stored).ravel()
        return
    dtype, left = DTYPES[stored.data_type], math.prod(stored.dims)
    with _open_data(stored, data_folder.joinpath) as file:
        while left:
            count = min(left, CHUNK_BYTES // dtype.bits * 8)
            content = file.read(size := -(-count * dtype.bits // 8))
            if len(content) < size:
                raise ValueError(f"{file.name} is truncated")
            if dtype.bits < 8:
                packed = onnx.TensorProto(data_type=dtype.code, dims=[count], raw_data=content)
                yield numpy_helper.to_array(packed)
            else:
                yield np.frombuffer(content, dtype.numpy)
            left -= count
