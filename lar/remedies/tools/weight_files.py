"""The external data of a model that may have lost some of it."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import onnx

from lar.errors import ModelError
from lar.experiment.drafts import bytes_of
from lar.graph.load import parse_anchored
from lar.graph.normalize import model_tensors
from lar.graph.weights import embed
from lar.onnxfile.skeleton import MIN_BYTES
from lar.tensors import DTYPES

ASTRAY = "?"
"""What stands before the location of a file that is not where the model says."""


def read_leniently(path: Path, locate: Callable[[str], Path]) -> onnx.ModelProto:
    """Return a model in the form of a working copy, with a mark on each location that leads to no file."""

    def find(location: str) -> Path:
        with suppress(ModelError):
            return locate(location)
        return Path(ASTRAY + location)

    proto = parse_anchored(path, find)
    embed_small(proto)
    return proto


def by_file(proto: onnx.ModelProto) -> dict[str, list[onnx.TensorProto]]:
    """Return the tensors that each location holds."""
    tensors = defaultdict(list)
    for stored in model_tensors(proto):
        if stored.data_location == onnx.TensorProto.EXTERNAL and stored.data_type in DTYPES:
            tensors[place_of(stored).get("location", ASTRAY)].append(stored)
    return tensors


def place_of(stored: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in stored.external_data}


def end_of(stored: onnx.TensorProto) -> int:
    """Return the least size of a file that holds this tensor."""
    offset = place_of(stored).get("offset", "0")
    if not offset.isdecimal():
        raise ModelError(f"the model is damaged: the weight {stored.name} has the offset {offset!r}")
    return int(offset) + bytes_of([stored])


def embed_small(proto: onnx.ModelProto) -> None:
    """Read the small tensors into the model, as shape inference reads no external data."""
    for location, tensors in by_file(proto).items():
        size = -1 if location.startswith(ASTRAY) else Path(location).stat().st_size
        for stored in tensors:
            needed = bytes_of([stored])
            is_whole = end_of(stored) <= size and place_of(stored).get("length", str(needed)) == str(needed)
            if needed < MIN_BYTES and is_whole:
                embed(stored, Path)


def lacks_weights(model: onnx.ModelProto) -> bool:
    return any(location.startswith(ASTRAY) for location in by_file(model))
