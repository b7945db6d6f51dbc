"""An ONNX file without its weights: each large tensor becomes a reference to where it lies.

The engine maps those bytes straight from the user's file, so a probed or rewritten copy of a model
costs neither the time nor the memory of parsing and serialising its weights.
"""

import os
from collections.abc import Callable, Iterable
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

Rewrite = Callable[[Message, int], bytes]


def read_skeleton(model: Message, file_name: str) -> bytes:
    def tensor(message: Message, depth: int) -> bytes:
        holders = (TensorField.RAW_DATA, _PACKED.get(message.integer(TensorField.DATA_TYPE)))
        payloads = [field for field in message.fields if field.number in holders]
        is_external = message.integer(TensorField.DATA_LOCATION) == _EXTERNAL
        if is_external or len(payloads) != 1 or payloads[0].kind != BYTES:
            return _copy(message, message.fields)
        (payload,) = payloads
        place = {"location": file_name, "offset": payload.value, "length": payload.end - payload.value}
        entries = (
            encode(1, key.encode()) + encode(2, os.fsencode(str(value))) for key, value in place.items()
        )
        return (
            _copy(message, (field for field in message.fields if field is not payload))
            + b"".join(encode(TensorField.EXTERNAL_DATA, entry) for entry in entries)
            + encode(TensorField.DATA_LOCATION, _EXTERNAL)
        )

    def attribute(message: Message, depth: int) -> bytes:
        inner: dict[int, Rewrite] = {AttributeField.GRAPH: graph}
        if message.text(AttributeField.NAME) == "value":  # Only a Constant's tensor may be external.
            inner[AttributeField.TENSOR] = tensor
        return _rewrite(message, inner, depth + 1)

    def node(message: Message, depth: int) -> bytes:
        return _rewrite(message, {NodeField.ATTRIBUTE: attribute}, depth)

    def graph(message: Message, depth: int) -> bytes:
        check_nesting(depth)
        return _rewrite(message, {GraphField.NODE: node, GraphField.INITIALIZER: tensor}, depth)

    def function(message: Message, depth: int) -> bytes:
        return _rewrite(message, {FunctionField.NODE: node}, depth)

    return _rewrite(model, {ModelField.GRAPH: graph, ModelField.FUNCTIONS: function}, 0)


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


def _rewrite(message: Message, inner: dict[int, Rewrite], depth: int) -> bytes:
    parts = []
    for field in message.fields:
        if field.end - field.start >= MIN_BYTES and field.kind == BYTES and field.number in inner:
            content = inner[field.number](Message(message.data, field.value, field.end), depth)
            parts.append(encode(field.number, content))
        else:
            parts.append(message.data[field.start : field.end])
    return b"".join(parts)


def _copy(message: Message, fields: Iterable[Field]) -> bytes:
    return b"".join(message.data[field.start : field.end] for field in fields)
