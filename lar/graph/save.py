"""Writing a model with all its weights, of which some may have other values."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

from lar.files.write import open_whole
from lar.graph.normalize import model_tensors
from lar.graph.weights import embed, fill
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
    replaced = {id(stored): stored for stored in model.graph.initializer if stored.name in weights}

    def filled() -> Iterator[onnx.TensorProto]:
        """Yield the weights one at a time, as together they may be more than a message holds."""
        for stored in model_tensors(model):
            if id(stored) in replaced:
                fill(stored, onnx.numpy_helper.from_array(weights[stored.name]).raw_data)
            embed(stored, locate)
            yield stored

    with open_whole(path) as model_file:
        if data is None:
            list(filled())
        else:
            with open_whole(data) as file:
                for stored in filled():
                    if len(content := stored.raw_data) >= MIN_APART_BYTES:
                        file.write(bytes(-file.tell() % ALIGNMENT))
                        set_external_data(stored, data.name, file.tell(), len(content))
                        file.write(content)
                        stored.ClearField("raw_data")
        model_file.write(model.SerializeToString())
