"""Opening a model file, and saying what it is when it is no model."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lar import text
from lar.errors import ModelError
from lar.files import MODEL_SUFFIXES
from lar.wire import Message, ModelField, TruncatedError, WireError

MAX_NESTING = 30
"""Subgraphs within subgraphs. protobuf, and so the engine, reads next to no more."""

_EXPORT = "Export it to ONNX first."
_OTHER_FORMATS = (
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the real file: git lfs pull"),
    (rb"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or an .npz", _EXPORT),
    (rb"\x1f\x8b", "a gzip archive", "Unpack it first."),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT),
    (rb"\x93NUMPY", "a numpy array", "Inputs go after --input."),
    (rb"GGUF", "a GGUF file", _EXPORT),
    (rb"....TFL3", "a TensorFlow Lite model", "Convert it, or install lar's example plugin lar-litert."),
    (rb'.{4}\0{4}\{"', "a safetensors file, which holds only weights", _EXPORT),
    (rb"(?i)\s*<(!doctype|html)", "a web page", "Download the file itself, not the page about it."),
)


def is_ort_file(path: Path) -> bool:
    try:
        return read_head(path)[4:8] == b"ORTM"
    except ModelError:
        return path.suffix.lower() == ".ort"  # Loading will say what is wrong.


def sole_model(folder: Path) -> Path | None:
    """Return the model in a folder that has exactly one, and None for any other path."""
    models = _models_in(folder) if os.path.isdir(folder) else []
    return models[0] if len(models) == 1 else None


def _models_in(folder: Path) -> list[Path]:
    """Return the models in a folder, or else in its folder onnx, where transformers.js keeps them."""
    for pattern in ("[!.]*", "onnx/[!.]*"):
        if models := sorted(file for file in folder.glob(pattern) if file.suffix.lower() in MODEL_SUFFIXES):
            return models
    return []


@contextmanager
def open_onnx(path: Path) -> Iterator[Message]:
    """Map an ONNX file, and yield its model message. Damage found in the block is reported too."""
    head = read_head(path)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # Serialisers write fields in order, so a model starts with its IR version.
        starts_like_onnx = head[0] == ModelField.IR_VERSION << 3
        for pattern, what, advice in _OTHER_FORMATS:
            if re.match(pattern, head, re.DOTALL):
                raise ModelError(f"{path} is not an ONNX model but {what}", advice)
        not_onnx = ModelError(f"{path} is not an ONNX model", "lar runs .onnx and .ort files.")
        damaged = ModelError(f"{path} is damaged, or not an ONNX model", "Download or export it again.")
        try:
            model = Message(data)
        except TruncatedError as error:
            if not starts_like_onnx:
                raise not_onnx from error
            raise ModelError(
                f"{path} is truncated: it has {len(data):,} bytes of at least {error.needed:,}",
                *damaged.details,
            ) from error
        except WireError as error:
            raise (damaged if starts_like_onnx else not_onnx) from error
        if not model.count(ModelField.GRAPH):
            lacking = ModelError(f"{path} holds no graph: it is truncated, or not an ONNX model")
            raise lacking if starts_like_onnx else not_onnx
        try:
            yield model
        except WireError as error:
            raise damaged from error


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ModelError(f"the model nests subgraphs more than {MAX_NESTING} deep, which is the limit")


def read_head(path: Path) -> bytes:
    """Return a model's first bytes, or raise a ModelError that says why there are none."""
    try:
        if path.is_dir():
            models = list(map(str, _models_in(path)))
            advice = [f"Name one in it: {text.listing(models)}"] if models else []
            raise ModelError(f"{path} is a folder with {text.count(len(models), 'model')}", *advice)
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is not a regular file", "Save the model to a file first.")
        with path.open("rb") as file:
            head = file.read(64)
    except FileNotFoundError as error:
        if path.is_symlink():
            raise ModelError(f"{path} is a link to {os.readlink(path)}, which does not exist") from error
        neighbours = map(str, path.parent.glob("*.o[nr][nt]*"))
        raise ModelError(f"no such model: {path}", *text.suggestion(str(path), neighbours)) from error
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    if not head:
        raise ModelError(f"{path} is empty", "Download or export it again.")
    return head
