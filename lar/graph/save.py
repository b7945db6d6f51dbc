"""Writing a model with all its weights, of which some may have other values."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx.external_data_helper import set_external_data

from lar.files.write import open_whole
from lar.graph.normalize import model_tensors
from lar.graph.weights import embed, external_chunks, fill, stored_size
from lar.tensors import Array

MIN_APART_BYTES = 1024
"""Shape inference reads small tensors, and only from within the model."""
ALIGNMENT = 4096
"""The engine maps a weight that starts at a page."""


def save_with_weights(
    model: onnx.ModelProto,
    weights: Mapping[str, Array],
    locate: Callable[[str], Path],
    path: Path,
    data: Path | None,
) -> None:
    """Fill in the model and write it. `locate` finds its external data. Large tensors go into `data`."""
    for stored in (stored for stored in model.graph.initializer if stored.name in weights):
        fill(stored, onnx.numpy_helper.from_array(weights[stored.name]).raw_data)
    with open_whole(path) as model_file:
        if data is None:
            for stored in model_tensors(model):
                embed(stored, locate)
        else:
            with open_whole(data) as file:
                for stored in model_tensors(model):
                    _move_apart(stored, locate, file, data.name)
        model_file.write(model.SerializeToString())


def _move_apart(stored: onnx.TensorProto, locate: Callable[[str], Path], file: BinaryIO, name: str) -> None:
    """Append a large tensor's data to the file. External data is copied in chunks, and so costs no memory."""
    is_external = stored.data_location == onnx.TensorProto.EXTERNAL
    if (size := stored_size(stored) if is_external else len(stored.raw_data)) < MIN_APART_BYTES:
        embed(stored, locate)
        return
    file.write(bytes(-file.tell() % ALIGNMENT))
    offset = file.tell()
    file.writelines(external_chunks(stored, locate) if is_external else [stored.raw_data])
    fill(stored, b"")
    set_external_data(stored, name, offset, size)
    stored.ClearField("raw_data")
