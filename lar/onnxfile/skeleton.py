"""An ONNX file without its weights: each large tensor becomes a reference to where it lies.

The engine maps those bytes straight from the user's file, so a probed or rewritten copy of a model
costs neither the time nor the memory of parsing and serialising its weights.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from lar.errors import ModelError
from lar.onnxfile.diagnosis import check_nesting
from lar.tensors import DTYPES
from lar.wire import (
    BYTES,
    AttributeField,
    Field,
    FunctionField,
    GraphField,
    Message,
    ModelField,
    NodeField,
    TensorField,
    encode,
)

MIN_BYTES = 32_768
"""Smaller tensors stay where they are: shape inference has to read some of them."""

_EXTERNAL = 1
# Packed floats and doubles have the same bytes as raw data.
_PACKED: dict[int | None, int] = {
    DTYPES["float32"].code: TensorField.FLOAT_DATA,
    DTYPES["float64"].code: TensorField.DOUBLE_DATA,
}

# For each kind of message, the fields that may hold a large tensor, and the kinds of those.
_PARTS: dict[str, dict[int, str]] = {
    "model": {ModelField.GRAPH: "graph", ModelField.FUNCTIONS: "function"},
    "function": {FunctionField.NODE: "node"},
    "graph": {GraphField.NODE: "node", GraphField.INITIALIZER: "tensor"},
    "node": {NodeField.ATTRIBUTE: "attribute"},
    "attribute": {AttributeField.GRAPH: "graph"},
    "value": {AttributeField.GRAPH: "graph", AttributeField.TENSOR: "tensor"},
}


def read_skeleton(message: Message, file_name: str, kind: str = "model", depth: int = 0) -> bytes:
    """Return the bytes of a model, or of a part of it, with references to `file_name` for large tensors."""
    if kind == "tensor":
        return _as_reference(message, file_name)
    if kind == "graph":
        check_nesting(depth)
        depth += 1
    if kind == "attribute" and message.text(AttributeField.NAME) == "value":
        kind = "value"  # Only a Constant's tensor may be external.
    parts = []
    for field in message.fields:
        if field.end - field.start >= MIN_BYTES and field.kind == BYTES and field.number in _PARTS[kind]:
            inner = Message(message.data, field.value, field.end)
            content = read_skeleton(inner, file_name, _PARTS[kind][field.number], depth)
            parts.append(encode(field.number, content))
        else:
            parts.append(message.data[field.start : field.end])
    return b"".join(parts)


def locate_data(model_path: Path, location: str, elsewhere: Path | None = None) -> Path:
    """Return the real path of an external data file. `elsewhere` takes the place of the model's folder.

    As in the engine, it must lie under the model's folder or, for a model that is a link as in the
    Hugging Face cache, under the folder of the model's real file.
    """
    base = elsewhere or model_path.parent
    folders = (base.resolve(), model_path.resolve().parent)
    real = Path(os.path.realpath(base / location.replace("\0", "")))
    if os.path.isabs(location) or not any(real.is_relative_to(folder) for folder in folders):
        raise ModelError(f"{model_path} keeps weights in {location}, which is outside its folder")
    if not real.is_file():
        raise ModelError(
            f"{model_path} keeps weights in {location}, which is missing",
            f"Put it at {base / location}, or name it with --model_data_file.",
        )
    return real


def _as_reference(tensor: Message, file_name: str) -> bytes:
    holders = (TensorField.RAW_DATA, _PACKED.get(tensor.integer(TensorField.DATA_TYPE)))
    payloads = [field for field in tensor.fields if field.number in holders]
    is_external = tensor.integer(TensorField.DATA_LOCATION) == _EXTERNAL
    if is_external or len(payloads) != 1 or payloads[0].kind != BYTES:
        return _copy(tensor, tensor.fields)
    (payload,) = payloads
    place = {"location": file_name, "offset": payload.value, "length": payload.end - payload.value}
    entries = (encode(1, key.encode()) + encode(2, os.fsencode(str(value))) for key, value in place.items())
    return (
        _copy(tensor, (field for field in tensor.fields if field is not payload))
        + b"".join(encode(TensorField.EXTERNAL_DATA, entry) for entry in entries)
        + encode(TensorField.DATA_LOCATION, _EXTERNAL)
    )


def _copy(message: Message, fields: Iterable[Field]) -> bytes:
    return b"".join(message.data[field.start : field.end] for field in fields)
