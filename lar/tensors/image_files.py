"""Decoding a picture without losing its depth, and saying what else is lost."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from lar import extras
from lar.errors import UsageError
from lar.files.guard import unwatched
from lar.tensors.types import Array

_UNREADABLE = OSError, SyntaxError, ValueError, Image.DecompressionBombError
_NO_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
"""Pillow recognises these formats, but cannot decode them, or starts another program to do so."""
_ONE_PICTURE = {"MPO", "PSD"}
"""The further frames of these formats are previews or layers."""


class DecodedImage(NamedTuple):
    layers: list[Image.Image]
    """One image with all 8-bit channels, or one of floats for each channel, as Pillow has no deep colour."""
    white: float
    losses: list[str]
    frames: int


def open_picture(path: Path, mode: str, *, keeps_depth: bool) -> DecodedImage:
    """Return it upright, in Pillow's mode L, RGB or RGBA."""
    try:
        with _open(path) as file:
            deep_white = _deep_colour_white(file)
            frames = 1 if file.format in _ONE_PICTURE else getattr(file, "n_frames", 1)
            orientation = _orientation(file)
            image = ImageOps.exif_transpose(file)
    except _UNREADABLE as error:
        raise UsageError(f"cannot read the image {path}: {error}") from error
    losses = [f"the first of {frames} frames"] * (frames > 1)
    has_alpha = "A" in image.getbands() or "transparency" in image.info
    if mode != "RGBA" and has_alpha and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        losses.append("without its transparency")
    if deep_white and keeps_depth:
        layers = [_upright(channel, orientation) for channel in _deep_channels(path, mode, deep_white)]
        return DecodedImage(layers, deep_white, losses, frames)
    if deep_white:
        losses.append("cut to 8 bits")
    # Pillow would clip grey of 16 bits, or of floats, to 8 bits instead of scaling it.
    white = 65535 if image.mode.startswith("I") else 1 if image.mode == "F" else 255
    return DecodedImage([image.convert(mode if white == 255 else "F")], white, losses, frames)


def upright_size(path: Path) -> tuple[int, int] | None:
    """Return the width and the height that a file's header gives, or None if it is no image."""
    try:
        with _open(path) as file:
            return file.size[::-1] if _orientation(file) in (5, 6, 7, 8) else file.size
    except _UNREADABLE:
        return None


def is_picture(path: Path) -> bool:
    """Whether Pillow takes a file for a picture, by its header."""
    try:
        with unwatched(), _open(path):
            return True
    except (*_UNREADABLE, EOFError, NotImplementedError):
        return False


def _open(path: Path) -> Image.Image:
    file = Image.open(path)
    if file.format in _NO_PICTURES:
        file.close()
        raise ValueError(f"it is a file of the format {file.format}")
    return file


def _orientation(file: Image.Image) -> int:
    """Return the EXIF orientation that is still to be applied.

    Pillow and OpenCV both turn a TIFF file as they load it.
    """
    return 1 if file.format == "TIFF" else file.getexif().get(ExifTags.Base.Orientation, 1)


def _deep_colour_white(file: Image.Image) -> int | None:
    """Return the value of white in a file with several channels of over 8 bits. Call it before loading."""
    if len(file.getbands()) == 1:
        return None
    if file.format == "TIFF":
        return 65535 if np.max(file.getexif().get(ExifTags.Base.BitsPerSample, 8)) == 16 else None
    arguments = next((tile[3] for tile in getattr(file, "tile", ())), None)
    if file.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] > 255:
        return int(arguments[-1])
    return 65535 if file.format == "PNG" and ";16" in str(arguments) else None


def _deep_channels(path: Path, mode: str, white: int) -> list[Array]:
    extras.require("cv2", f"reading the 16-bit colours of {path}", "opencv-python-headless")
    import cv2

    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype != np.uint16 or pixels.ndim != 3 or pixels.shape[2] < 3:
        raise UsageError(
            f"cannot read the 16-bit colours of {path}", "Save it as PNG, or its pixels as .npy."
        )
    blue, green, red, *alpha = np.moveaxis(pixels.astype(np.float32), 2, 0)
    if mode == "L":
        return [0.299 * red + 0.587 * green + 0.114 * blue]  # The weights of Pillow's own grey.
    return [red, green, blue, alpha[0] if alpha else np.full_like(red, white)][: len(mode)]


def _upright(channel: Array, orientation: int) -> Image.Image:
    layer = Image.fromarray(np.ascontiguousarray(channel, np.float32))
    layer.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(layer)
