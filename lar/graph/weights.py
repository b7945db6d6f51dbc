"""Reading the values that are stored in a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import numpy_helper

from lar.tensors.types import DTYPES, Array

CHUNK_BYTES = 1 << 20


def read_external(stored: onnx.TensorProto, locate: Callable[[str], Path]) -> bytes:
    with _open_data(stored, locate) as file:
        return file.read(-(-math.prod(stored.dims) * DTYPES[stored.data_type].bits // 8))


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
                yield numpy_helper.to_array(
                    onnx.TensorProto(data_type=dtype.code, dims=[count], raw_data=content)
                )
            else:
                yield np.frombuffer(content, dtype.numpy)
            left -= count
