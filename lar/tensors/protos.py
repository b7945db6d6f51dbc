"""ONNX's .pb files: a tensor, a sequence or an optional each."""

import mmap
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from lar.errors import UsageError
from lar.tensors.types import Port, Value, map_item
from lar.wire import Message, TensorField, WireError

MAX_BYTES = 2**31 - 2**16
"""The largest size of a protobuf message, less room for a name."""

_CONTAINER_NAME = 1


def stored_name(path: Path) -> str:
    """Return the name that a file carries, if any, without reading its data."""
    if not path.stat().st_size:
        return ""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            message = Message(data)
        except WireError:
            return ""
        is_tensor = message.count(TensorField.NAME) or message.count(TensorField.RAW_DATA)
        name = message.text(TensorField.NAME if is_tensor else _CONTAINER_NAME)
    return name if is_tensor or name.isprintable() else ""  # Else they were a tensor's packed dimensions.


def to_proto(value: Value, port: Port) -> Any:
    if port.containers[:1] == ("optional",):
        return numpy_helper.from_optional(value, port.name)
    if isinstance(value, list):
        return numpy_helper.from_list(value, port.name)
    if isinstance(value, dict):
        return numpy_helper.from_dict({key: map_item(item) for key, item in value.items()}, port.name)
    if value is None or value.nbytes > MAX_BYTES:
        raise UsageError(f"{port.name} does not fit a .pb file, which holds one tensor of at most 2 GB")
    return numpy_helper.from_array(value, port.name)


def read_proto(path: Path, port: Port) -> Any:
    """Return the value in a .pb file.

    The file does not say which kind of message it is, so the port decides.
    """
    if path.stat().st_size >= 2**31:
        raise UsageError(f"{path} is over protobuf's limit of 2 GB", "Save the tensor as .npy.")
    content = path.read_bytes()
    try:
        match port.containers[:1]:
            case ("sequence",):
                return _decode_keys(numpy_helper.to_list(onnx.SequenceProto.FromString(content)))
            case ("optional",):
                return numpy_helper.to_optional(onnx.OptionalProto.FromString(content))
            case ("map",):
                return _decode_keys(numpy_helper.to_dict(onnx.MapProto.FromString(content)))
        return numpy_helper.to_array(onnx.TensorProto.FromString(content), str(path.parent))
    except (DecodeError, onnx.checker.ValidationError, KeyError, TypeError, ValueError) as error:
        kind = (*port.containers, "tensor")[0]
        raise UsageError(f"{path} is not an ONNX {kind} file, or it is damaged", str(error)) from error


def _decode_keys(value: Any) -> Any:
    """Return the value with the keys of its maps as text. onnx leaves them as bytes."""
    if isinstance(value, dict):
        return {key.decode() if isinstance(key, bytes) else key: item for key, item in value.items()}
    return list(map(_decode_keys, value)) if isinstance(value, list) else value
