"""Reading the values that are stored in a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import onnx
from onnx import numpy_helper

from lar.errors import ModelError
from lar.tensors.types import DTYPES, Array

if TYPE_CHECKING:
    from lar.graph.structure import Graph, Tensor

CHUNK_BYTES = 1 << 20


def read_stored(tensor: Tensor) -> Iterator[Array]:
    """Yield a weight's or a constant's elements in flat chunks, so that its size costs no memory.

    Of a sparse one, only the stored elements are read.
    """
    stored = tensor.stored
    if stored is None:
        assert tensor.kind == "constant" and tensor.producer
        value = onnx.helper.get_attribute_value(tensor.producer.proto.attribute[0])
        if not isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            yield np.array(value, tensor.dtype.numpy if tensor.dtype else None).ravel()
            return
        stored = value.values if isinstance(value, onnx.SparseTensorProto) else value
    try:
        yield from _read(stored, tensor.scope.graph.data_folder or Path())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read the weight {tensor.name}: {error}") from error


def read_content(stored: onnx.TensorProto, graph: Graph) -> bytes:
    """The raw bytes of a tensor with external data."""
    return read_external(stored, (graph.data_folder or Path()).joinpath)


def read_external(stored: onnx.TensorProto, locate: Callable[[str], Path]) -> bytes:
    with _open_data(stored, locate) as file:
        return file.read(-(-math.prod(stored.dims) * DTYPES[stored.data_type].bits // 8))


@contextmanager
def _open_data(stored: onnx.TensorProto, locate: Callable[[str], Path]) -> Iterator[BinaryIO]:
    place = {entry.key: entry.value for entry in stored.external_data}
    with locate(place["location"]).open("rb") as file:
        file.seek(int(place.get("offset", 0)))
        yield file


def _read(stored: onnx.TensorProto, data_folder: Path) -> Iterator[Array]:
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
