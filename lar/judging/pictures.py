"""Finding the pictures among a model's inputs, and drawing on them what two models have seen."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lar.judging.task import Sides
from lar.results import Gallery, Thumbnail
from lar.tensors import Array, Value

if TYPE_CHECKING:
    from PIL.Image import Image

SIDE = 288
"""The longer side of a thumbnail, in pixels."""
AGREED, DISPUTED, EXCUSED = (0, 170, 70), (235, 20, 20), (240, 170, 0)
_LEAST_SIDE = 8
_GAP = 6


class Pictures(NamedTuple):
    """An input that holds pictures."""

    pixels: Array
    """Their values as [picture, row, column, channel]."""
    has_channels_last: bool

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width."""
        return self.pixels.shape[1], self.pixels.shape[2]


def find_pictures(inputs: Mapping[str, Value]) -> Pictures | None:
    """Return the largest input that has the shape of pictures, if there is one."""
    arrays = [each for each in inputs.values() if isinstance(each, np.ndarray) and each.dtype != object]
    for array in sorted(arrays, key=lambda each: -each.size):
        if array.ndim not in (3, 4) or not array.size:
            continue
        batch, channels = (array, (1, 3, 4)) if array.ndim == 4 else (array[None], (3,))
        for pixels, is_last in (np.moveaxis(batch, 1, -1), False), (batch, True):
            if pixels.shape[3] in channels and min(pixels.shape[1:3]) >= _LEAST_SIDE:
                return Pictures(pixels, is_last)
    return None


def backdrop(sides: Sides, item: int, size: tuple[float, float]) -> "Image":
    """Return an item's picture as a thumbnail, or a blank one in the proportions of a height and a width."""
    from PIL import Image

    pictures = find_pictures(sides.inputs) if sides.about.shows_items else None
    wanted = max(round(SIDE * size[1] / max(size)), 1), max(round(SIDE * size[0] / max(size)), 1)
    if pictures is None or item >= len(pictures.pixels):
        return Image.new("RGB", wanted, "gainsboro")
    step = max(max(pictures.size) // (4 * SIDE), 1)
    values = np.nan_to_num(pictures.pixels[item, ::step, ::step, :3].astype(np.float32), posinf=0, neginf=0)
    # The model's own normalisation is not known, and stretching the values undoes any.
    levels = (values - values.min()) / (np.ptp(values) or 1) * 255
    colours = np.broadcast_to(levels, (*levels.shape[:2], 3)).astype(np.uint8)
    return Image.fromarray(colours).resize(wanted, Image.Resampling.LANCZOS)


def outlined(picture: "Image", boxes: Iterable[tuple[Array, tuple[int, int, int], str]]) -> "Image":
    """Return a copy with boxes, each given by its corners from 0 to 1, its colour and its label."""
    from PIL import ImageDraw

    draw = ImageDraw.Draw(copy := picture.copy())
    for corners, colour, label in boxes:
        left, top, right, bottom = np.clip(corners, 0, 1) * (np.tile(picture.size, 2) - 1)
        draw.rectangle((left, top, right, bottom), outline=colour, width=2)
        if words := label.encode("ascii", "replace").decode():  # Pillow's plainest font has no more.
            place = max(min(left, picture.width - draw.textlength(words)), 0), max(top - 11, 0)
            draw.rectangle(draw.textbbox(place, words), colour)
            draw.text(place, words, "white")
    return copy


def tinted(picture: "Image", colours: Array) -> "Image":
    """Return a copy under a map of [row, column, red, green, blue and opacity], which may have any size."""
    from PIL import Image

    layer = Image.fromarray(colours.astype(np.uint8)).resize(picture.size, Image.Resampling.NEAREST)
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def side_by_side(*pictures: "Image") -> str:
    """Return thumbnails of one size in a row, as a JPEG in base64."""
    from PIL import Image

    width, height = pictures[0].size
    sheet = Image.new("RGB", ((width + _GAP) * len(pictures) - _GAP, height), "white")
    for number, picture in enumerate(pictures):
        sheet.paste(picture, ((width + _GAP) * number, 0))
    sheet.save(file := io.BytesIO(), "JPEG", quality=60, subsampling=0, optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def gallery(exhibits: Sequence[Mapping[str, Any]], legend: str) -> Gallery:
    """Return the block that shows the worst items."""
    shown = [Thumbnail(f"{each['source']}: {each['words']}", each["jpeg"]) for each in exhibits]
    return Gallery(shown, "The worst items", legend)
