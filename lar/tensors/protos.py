"""ONNX's .pb files: a tensor, a sequence or an optional each."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from lar.errors import UsageError
from lar.tensors.types import Port


def stored_name(path: Path) -> str:
    """The name that a tensor file carries, if any."""
    try:
        return str(onnx.TensorProto.FromString(path.read_bytes()).name)
    except DecodeError:
        return ""


def read_proto(path: Path, port: Port) -> Any:
    """The file does not say which kind of message it is, so the port decides."""
    content = path.read_bytes()
    try:
        match port.containers[:1]:
            case ("sequence",):
                return numpy_helper.to_list(onnx.SequenceProto.FromString(content))
            case ("optional",):
                return numpy_helper.to_optional(onnx.OptionalProto.FromString(content))
            case ("map",):
                return numpy_helper.to_dict(onnx.MapProto.FromString(content))
        return numpy_helper.to_array(onnx.TensorProto.FromString(content), str(path.parent))
    except (DecodeError, onnx.checker.ValidationError, KeyError, TypeError, ValueError) as error:
        kind = (*port.containers, "tensor")[0]
        raise UsageError(f"{path} is not an ONNX {kind} file, or it is damaged", str(error)) from error
