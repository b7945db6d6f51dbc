"""Pictures as tensors, laid out as the model's shape asks."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lar.errors import UsageError
from lar.tensors.convert import Note
from lar.tensors.types import Array, Dim, Port

MODES: dict[Dim, str] = {1: "L", 3: "RGB", 4: "RGBA"}


def read_image(path: Path, port: Port, note: Note) -> Array:
    """Floats get values from 0 to 1, and integers the stored ones. A fixed batch is filled with copies."""
    layout = _layout(port, path)
    assert port.dtype and port.shape
    dims = dict(zip(layout, port.shape, strict=True))
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"cannot read the image {path}: {error}") from error
    mode = MODES.get(dims.get("C", 1), "RGB")
    steps = [f"{'grey' if mode == 'L' else mode} in {layout} order"]
    # Pillow would clip grey of 16 bits, or of floats, to 8 bits instead of scaling it.
    white = 65535 if image.mode.startswith("I") else 1 if image.mode == "F" else 255
    image = image.convert(mode if white == 255 else "F")

    size = _fixed(dims["W"], image.width), _fixed(dims["H"], image.height)
    if size != image.size:
        steps.append(f"resized from {image.width}x{image.height} to {size[0]}x{size[1]}")
        image = image.resize(size, Image.Resampling.BILINEAR)
    pixels: Array = np.asarray(image).reshape(1, image.height, image.width, -1)
    pixels = np.broadcast_to(pixels, (*pixels.shape[:3], Image.getmodebands(mode)))
    if port.dtype.kind == "float":
        steps.append("with its values as they are" if white == 1 else "scaled to [0, 1]")
        pixels = (pixels / white).astype(port.dtype.numpy)
    if (copies := _fixed(dims.get("N"), 1)) != 1:
        steps.append(f"repeated {copies} times")
        pixels = pixels.repeat(copies, axis=0)
    note(f"{port.name}: {path} as {', '.join(steps)}")
    absent = [axis for axis in "NHWC" if axis not in layout]
    pixels = pixels.transpose(["NHWC".index(axis) for axis in (*absent, *layout)])
    return pixels.reshape(pixels.shape[len(absent) :])


def _fixed(dim: Dim, otherwise: int) -> int:
    return dim if isinstance(dim, int) else otherwise


def _layout(port: Port, path: Path) -> str:
    shape = port.shape or ()
    if port.dtype and port.dtype.kind in ("float", "integer") and len(shape) in (2, 3, 4):
        if len(shape) == 2:
            return "HW"
        batch, first, last = "N" * (len(shape) - 3), shape[-3], shape[-1]
        if first in MODES and (last not in MODES or not (first == 1 and last == 3)):
            return batch + "CHW"
        if last in MODES:
            return batch + "HWC"
        for dim, layout in ((first, "CHW"), (last, "HWC")):
            if isinstance(dim, str) and (dim.lower() == "c" or "chan" in dim.lower()):
                return batch + layout
        if not batch and not isinstance(first, int):
            return "NHW"
    raise UsageError(
        f"{port.name} takes {port}, which does not say how to lay out the image {path}",
        "It needs a dimension of 1, 3 or 4 channels. Set one with --input_shape.",
    )
