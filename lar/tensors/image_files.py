"""Decoding a picture, and saying what is lost."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from lar.errors import UsageError
from lar.files.guard import unwatched

_UNREADABLE = OSError, SyntaxError, ValueError, Image.DecompressionBombError
_NO_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
"""Pillow recognises these formats, but cannot decode them, or starts another program to do so."""
_ONE_PICTURE = {"MPO", "PSD"}
"""The further frames of these formats are previews or layers."""


class DecodedImage(NamedTuple):
    image: Image.Image
    white: float
    losses: list[str]
    frames: int


def open_picture(path: Path, mode: str, *, keeps_depth: bool) -> DecodedImage:
    """Return a picture upright, in Pillow's mode L, RGB or RGBA. Deep grey comes as floats."""
    try:
        with _open(path) as file:
            is_deep = _has_deep_colour(file)
            frames = 1 if file.format in _ONE_PICTURE else getattr(file, "n_frames", 1)
            image = ImageOps.exif_transpose(file)
    except _UNREADABLE as error:
        raise UsageError(f"cannot read the image {path}: {error}") from error
    losses = [f"the first of {frames} frames"] if frames > 1 else []
    has_alpha = "A" in image.getbands() or "transparency" in image.info
    if mode != "RGBA" and has_alpha and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        losses.append("without its transparency")
    if is_deep and keeps_depth:
        raise UsageError(
            f"{path} has colours of over 8 bits, and lar can read only 8",
            "Save its pixels as .npy, or the image with 8 bits.",
        )
    if is_deep:
        losses.append("cut to 8 bits")
    # Pillow would clip grey of 16 bits, or of floats, to 8 bits instead of scaling it.
    white = 65535 if image.mode.startswith("I") else 1 if image.mode == "F" else 255
    return DecodedImage(image.convert(mode if white == 255 else "F"), white, losses, frames)


def upright_size(path: Path) -> tuple[int, int] | None:
    """Return the width and the height that a file's header gives, or None if it is no image."""
    try:
        with _open(path) as file:
            # Pillow turns a TIFF file as it opens it.
            orientation = None if file.format == "TIFF" else file.getexif().get(ExifTags.Base.Orientation)
            return file.size[::-1] if orientation in (5, 6, 7, 8) else file.size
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


def _has_deep_colour(file: Image.Image) -> bool:
    """Return whether a file has several channels of over 8 bits. Pillow forgets that as it loads them."""
    if len(file.getbands()) == 1:
        return False
    if file.format == "TIFF":
        return bool(np.max(file.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8)
    arguments = next((tile[3] for tile in getattr(file, "tile", ())), None)
    if file.format == "PPM":
        return isinstance(arguments, tuple) and arguments[-1] > 255
    return file.format == "PNG" and ";16" in str(arguments)
