"""Pictures as tensors, laid out as the model's shape asks."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from lar import text
from lar.errors import UsageError
from lar.files import unwatched
from lar.preprocessing.config import WAY_OUT
from lar.preprocessing.pictures import PictureRecipe, from_config, with_flags
from lar.preprocessing.settings import PICTURE_FLAGS, Preprocessing
from lar.tensors.convert import Note, lay_out, names_channels
from lar.tensors.types import Array, Dim, Port

MODES: dict[Dim, str] = {1: "L", 3: "RGB", 4: "RGBA"}
MAX_PIXELS = 2**28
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


def read_image(path: Path, port: Port, preprocessing: Preprocessing, note: Note, gap: Note) -> Array:
    """Return a picture in the port's layout: from 0 to 1 for floats, and as stored for integers."""
    layout = _layout(port, path)
    assert port.dtype and port.shape
    dims = dict(zip(layout, port.shape, strict=True))
    mode, is_float = MODES.get(dims.get("C", 1), "RGB"), port.dtype.kind == "float"
    recipe = _recipe(port, len(mode), preprocessing, note)
    image, white, losses, frames = _open_picture(path, mode, keeps_depth=is_float or port.dtype.bits > 8)
    if frames > 1:
        gap(f"{port.name} gets only the first frame of an image that has several")
    colours = "grey" if mode == "L" else mode.replace("RGB", "BGR") if recipe.bgr else mode
    steps = [f"{colours} in {layout} order", *losses]

    pixels: Array = np.atleast_3d(np.asarray(_fit_size(image, recipe, dims, port, steps)))[np.newaxis]
    pixels = np.broadcast_to(pixels, (*pixels.shape[:3], len(mode)))
    if recipe.bgr and mode != "L":
        pixels = pixels[..., [2, 1, 0, 3][: len(mode)]]
    if is_float:
        pixels = _scaled(pixels, white, recipe, steps)
        with np.errstate(over="ignore"):
            wide, pixels = pixels, pixels.astype(port.dtype.numpy)
        if recipe.normalises and (np.isfinite(wide) != np.isfinite(pixels)).any():
            raise UsageError(f"{port.name} takes {port}, which the normalised {path} overflows")
    pixels = lay_out(pixels, "NHWC", layout, _fixed(dims.get("N"), 1), steps)
    if recipe.origin:
        steps.append(f"by {recipe.origin}")
    note(f"{port.name}: {path} as {', '.join(steps)}")
    return pixels


def has_sizes_already(path: Path, declared: Port, sized: Port) -> bool:
    """Say whether a file is an image that already has the sizes which `sized` adds to `declared`."""
    if not (declared.shape and sized.shape and (size := _upright_size(path))):
        return False
    own = {"W": size[0], "H": size[1], "C": 3}
    axes = zip(_layout(sized, path), declared.shape, sized.shape, strict=True)
    return all(after in (before, own.get(axis)) for axis, before, after in axes)


def _recipe(port: Port, channels: int, preprocessing: Preprocessing, note: Note) -> PictureRecipe:
    assert port.dtype
    flags, config = preprocessing.flags, preprocessing.config("image")
    preprocessing.used_flags |= {*PICTURE_FLAGS, "preprocessor"}
    unscaled = "it takes integers" if port.dtype.kind != "float" else None
    unscaled = "--input_range scales it" if port.name in preprocessing.ranged else unscaled
    if unscaled and flags.keys() & {"mean", "std"}:
        raise UsageError(f"--mean and --std cannot normalise {port.name}, as {unscaled}")
    recipe, obstacle = PictureRecipe(), unscaled
    if config and not obstacle:
        if not (configured := from_config(config)):
            obstacle = "that says nothing of images"
        elif not configured.fits(channels):
            obstacle = f"it has {text.count(channels, 'channel')}"
        else:
            recipe = configured
    if config and obstacle:
        if "preprocessor" in flags:
            raise UsageError(f"--preprocessor: {port.name} cannot follow {config.path}, as {obstacle}")
        note(f"{port.name} does not follow {config.path}, as {obstacle}")
    recipe = with_flags(recipe, flags)
    if not recipe.fits(channels):
        raise UsageError(
            f"{port.name} has {text.count(channels, 'channel')}",
            "--mean and --std take one value, or one for each channel.",
        )
    if recipe != PictureRecipe():
        preprocessing.recipes[port.name] = repr(replace(recipe, origin=""))
    return recipe


def _fit_size(
    image: Image.Image, recipe: PictureRecipe, dims: dict[str, Dim], port: Port, steps: list[str]
) -> Image.Image:
    def taken(size: tuple[int, int]) -> tuple[int, int]:
        return _fixed(dims["W"], size[0]), _fixed(dims["H"], size[1])

    own = image.size
    size = recipe.resized(own) or (own if recipe.crop else taken(own))
    crop = taken(size) if isinstance(recipe.crop, str) else recipe.crop or size
    if crop != taken(crop):
        raise UsageError(
            f"{port.name} takes {port}, but {recipe.origin} makes images of {_spelled(crop)}", WAY_OUT
        )
    if size != own:
        if size[0] * size[1] > MAX_PIXELS:
            raise UsageError(
                f"an image of {_spelled(own)} would become {_spelled(size)}, "
                f"over the limit of {MAX_PIXELS:,} pixels"
            )
        how = "" if recipe.interpolation == "bilinear" else f" ({recipe.interpolation})"
        steps.append(f"resized from {_spelled(own)} to {_spelled(size)}{how}")
        image = image.resize(size, Image.Resampling[recipe.interpolation.upper()])
    if crop != size:
        is_padded = crop[0] > size[0] or crop[1] > size[1]
        steps.append(f"{'padded with black' if is_padded else 'cropped'} to {_spelled(crop)}")
        left, top = recipe.corner(size, crop)
        image = image.crop((left, top, left + crop[0], top + crop[1]))
    return image


def _scaled(pixels: Array, white: float, recipe: PictureRecipe, steps: list[str]) -> Array:
    if white != 1 and recipe.interpolation in ("bicubic", "lanczos"):
        pixels = pixels.clip(0, white)  # These overshoot, and Pillow clips only channels of 8 bits.
    is_kept = white == recipe.white == 1
    steps.append("with its values as they are" if is_kept else f"scaled to [0, {text.number(recipe.white)}]")
    scaled: Array = pixels / white * recipe.white
    if recipe.normalises:
        mean, std = (",".join(map(text.number, values)) for values in (recipe.mean, recipe.std))
        steps.append(f"normalised with mean {mean} and std {std}")
        scaled = (scaled - recipe.mean) / recipe.std
    return scaled


def _spelled(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"


def _fixed(dim: Dim, otherwise: int) -> int:
    return dim if isinstance(dim, int) else otherwise


def _layout(port: Port, path: Path) -> str:
    shape = port.shape or ()
    if port.dtype and port.dtype.kind in ("float", "integer") and len(shape) in (2, 3, 4):
        if len(shape) == 2:
            return "HW"
        batch, first, last = "N" if len(shape) == 4 else "", shape[-3], shape[-1]
        if first in MODES and (last not in MODES or not (first == 1 and last == 3)):
            return batch + "CHW"
        if last in MODES:
            return batch + "HWC"
        for dim, layout in ((first, "CHW"), (last, "HWC")):
            if dim in ("c", "C") or names_channels(dim):
                return batch + layout
        if not batch and not isinstance(first, int):
            return "NHW"
    raise UsageError(
        f"{port.name} takes {port}, which does not say how to lay out the image {path}",
        "It needs a dimension of 1, 3 or 4 channels. Set one with --input_shape.",
    )


def _open_picture(path: Path, mode: str, *, keeps_depth: bool) -> DecodedImage:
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


def _upright_size(path: Path) -> tuple[int, int] | None:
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
