"""The messages between lar and the other process: JSON, followed by the memory of its arrays.

Nothing is pickled, so neither side runs the other's code, and their versions of numpy need not agree.
"""

from __future__ import annotations

import json
from typing import IO, Any, NamedTuple

import numpy as np

_LENGTH_BYTES = 8


class Packed(NamedTuple):
    """A tensor of a type that numpy lacks, such as bfloat16."""

    code: int
    """ONNX's number for its type."""
    shape: list[int]
    memory: Any
    """An array of integers that holds its bytes as the engine does."""


def send(stream: IO[bytes], message: Any) -> None:
    buffers: list[Any] = []
    header = json.dumps(_encode(message, buffers)).encode()
    stream.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
    for buffer in buffers:
        stream.write(buffer)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """Return the next message. Raise EOFError if the other side has gone."""
    length = int.from_bytes(_fill(stream, bytearray(_LENGTH_BYTES)), "little")
    return _decode(json.loads(_fill(stream, bytearray(length))), stream)


def _encode(value: Any, buffers: list[Any]) -> Any:
    """Return a value as plain data, in which an object says what kind of value it stands for."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUS":
            texts = [_encode(item, buffers) for item in value.reshape(-1).tolist()]
            return {"kind": "strings", "shape": value.shape, "items": texts}
        buffers.append(_memory_of(np.ascontiguousarray(value)))
        return {"kind": "array", "shape": value.shape, "dtype": value.dtype.str}
    if isinstance(value, np.generic):
        return _encode(value.item(), buffers)
    if isinstance(value, bytes):
        buffers.append(value)
        return {"kind": "bytes", "length": len(value)}
    if isinstance(value, Packed):
        return {"kind": "packed", "fields": _encode(list(value), buffers)}
    if isinstance(value, dict):  # A map's keys may be integers.
        return {"kind": "map", "pairs": _encode(list(value.items()), buffers)}
    if isinstance(value, list) or type(value) is tuple:
        return [_encode(item, buffers) for item in value]
    return value


def _decode(data: Any, stream: IO[bytes]) -> Any:
    if isinstance(data, list):
        return [_decode(item, stream) for item in data]
    if not isinstance(data, dict):
        return data
    if data["kind"] == "map":
        return dict(_decode(data["pairs"], stream))
    if data["kind"] == "packed":
        return Packed(*_decode(data["fields"], stream))
    if data["kind"] == "bytes":
        return bytes(_fill(stream, bytearray(data["length"])))
    if data["kind"] == "strings":
        return np.array(_decode(data["items"], stream), object).reshape(data["shape"])
    if (dtype := np.dtype(data["dtype"])).kind not in "biufc":
        raise ValueError(f"{dtype} is no type of numbers")
    array = np.empty(data["shape"], dtype)
    _fill(stream, _memory_of(array))
    return array


def _memory_of(array: Any) -> Any:
    return array.reshape(-1).view(np.uint8).data


def _fill(stream: Any, buffer: Any) -> Any:
    if len(buffer) and stream.readinto(buffer) != len(buffer):
        raise EOFError
    return buffer
