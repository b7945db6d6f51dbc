"""Seeded pictures with objects in them: `python benchmarks/pictures.py MODEL COUNT FILE.npy [FIRST_SEED]`.

Characters and pages are drawn. Photos are cut from those that the packages of `PHOTOS` ship, so they
depend on which of these are installed. Each seed gives one picture, so ranges of seeds that do not overlap
give pictures that a search has not seen.
"""

import importlib.util
import random
import string
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

Size = tuple[int, int]
"""A width and a height."""

PHOTOS = {
    "ultralytics": ("assets/bus.jpg", "assets/zidane.jpg"),
    "skimage": ("data/astronaut.png", "data/chelsea.png", "data/coffee.png", "data/motorcycle_left.png"),
    "matplotlib": ("mpl-data/sample_data/grace_hopper.jpg",),
    "sklearn": ("datasets/images/flower.jpg",),
}
PEOPLE = ("bus.jpg", "zidane.jpg", "astronaut.png", "grace_hopper.jpg")
WORDS = (Path(__file__).parent / "sentences.txt").read_text("utf-8").split()


def characters(rng: random.Random, size: Size) -> Image.Image:
    """Return tilted characters of several sizes and colours, among lines on a pale ground."""
    picture = Image.new("RGB", size, _colour(rng, 170, 255))
    for _ in range(6):
        ends = [rng.randrange(side) for side in size * 2]
        ImageDraw.Draw(picture).line(ends, _colour(rng, 120, 230), rng.randint(1, 3))
    width, height = size[0] // 4, size[1] // 4
    for cell in rng.sample(range(16), rng.randint(5, 10)):
        stencil, font = Image.new("L", (width, height)), _font(int(height * rng.uniform(0.4, 0.7)))
        letter = rng.choice(string.ascii_uppercase + string.digits)
        ImageDraw.Draw(stencil).text((width / 2, height / 2), letter, 255, font, "mm", stroke_width=1)
        stencil = stencil.rotate(rng.uniform(-25, 25), Image.Resampling.BILINEAR)
        place = cell % 4 * width + rng.randint(-10, 10), cell // 4 * height + rng.randint(-10, 10)
        picture.paste(_colour(rng, 0, 140), place, stencil)
    return picture


def page(rng: random.Random, size: Size) -> Image.Image:
    """Return a page with one or two columns of headings, paragraphs, tables and charts."""
    picture = Image.new("RGB", size, "white")
    draw, margin, columns = ImageDraw.Draw(picture), size[0] // 14, rng.choice((1, 2, 2))
    width = (size[0] - margin) // columns - margin

    def write(x: float, y: float, room: float, height: int, stroke: int = 0) -> None:
        line = ""
        while _font(height).getlength(longer := f"{line} {rng.choice(WORDS)}".strip()) < room:
            line = longer
        draw.text((x, y), line, "black", _font(height), stroke_width=stroke)

    write(margin, margin / 2, size[0] / 3, 9)
    for left in range(margin, size[0] - width, width + margin):
        top = margin * 3 // 2
        while top < size[1] - margin - 100:
            kind = rng.choice(("heading", "text", "text", "text", "table", "chart"))
            rows = 2 if kind == "heading" else rng.randint(4, 7)
            for row in range(rows if kind in ("text", "table") else 0):
                y = top + 14 * row
                if kind == "text":
                    write(left, y, width, 10)
                    continue
                for x in np.linspace(left, left + width, 5)[:-1]:
                    draw.rectangle((x, y, x + width / 4, y + 14), outline="black")
                    draw.text((x + 6, y + 1), f"{rng.uniform(0, 99):.2f}", "black", _font(10))
            if kind == "heading":
                write(left, top + 6, width * 0.7, 15, stroke=1)
            elif kind == "chart":
                bottom = top + 14 * rows
                draw.rectangle((left, top, left + width, bottom), outline="black")
                for x in range(left + 8, left + width - 20, 24):
                    draw.rectangle(
                        (x, rng.randint(top + 4, bottom - 4), x + 14, bottom), _colour(rng, 0, 220)
                    )
                write(left + width / 4, bottom + 4, width / 2, 9)
                top += 14
            top += 14 * rows + rng.randint(14, 24)
    return picture


def photo(rng: random.Random, size: Size, among: tuple[str, ...] = ()) -> Image.Image:
    """Return a crop of one photo, or a mosaic of two or four. Half of the crops are mirrored."""
    picture, (across, down) = Image.new("RGB", size), rng.choice(((1, 1), (2, 1), (2, 2)))
    width, height = size[0] // across, size[1] // down
    for tile in range(across * down):
        source = rng.choice(_photos(among))
        cuts = [int(side * rng.uniform(0, 0.15)) for side in source.size * 2]
        crop = ImageOps.fit(ImageOps.crop(source, tuple(cuts)), (width, height))
        place = tile % across * width, tile // across * height
        picture.paste(ImageOps.mirror(crop) if rng.random() < 0.5 else crop, place)
    return picture


class Recipe(NamedTuple):
    """The pictures that suit a model, and how their values from 0 to 255 become its input."""

    draw: Callable[[random.Random, Size], Image.Image]
    size: Size
    mean: tuple[float, ...] = (0, 0, 0)
    deviation: tuple[float, ...] = (1, 1, 1)


IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
RECIPES = {
    "yolox": Recipe(characters, (416, 416)),
    "layout": Recipe(page, (608, 800), *IMAGENET),
    "ocr_detect": Recipe(page, (384, 384), (127.5,) * 3, (127.5,) * 3),
    "yolov8": Recipe(partial(photo, among=PEOPLE), (320, 320), deviation=(255,) * 3),
    "detr": Recipe(photo, (384, 384), *IMAGENET),
}


def inputs_for(model: str, seeds: range, size: Size | None = None) -> np.ndarray:
    """Return one picture for each seed as a model's input, in an array of [seeds, 3, height, width]."""
    recipe = RECIPES[model]
    pixels = np.stack([np.asarray(recipe.draw(random.Random(seed), size or recipe.size)) for seed in seeds])
    values = (pixels - np.float32(recipe.mean)) / np.float32(recipe.deviation)
    return np.ascontiguousarray(values.transpose(0, 3, 1, 2))


def _colour(rng: random.Random, low: int, high: int) -> tuple[int, ...]:
    return tuple(rng.randint(low, high) for _ in range(3))


@cache
def _font(height: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(height)


@cache
def _photos(among: tuple[str, ...]) -> list[Image.Image]:
    specs = {package: importlib.util.find_spec(package) for package in PHOTOS}
    folders = {package: Path(spec.origin).parent for package, spec in specs.items() if spec and spec.origin}
    paths = [folders[package] / name for package in folders for name in PHOTOS[package]]
    if not (paths := [path for path in paths if not among or path.name in among]):
        sys.exit("Photos need scikit-image, matplotlib or ultralytics.")
    return [Image.open(path).convert("RGB") for path in paths]


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5) or sys.argv[1] not in RECIPES:
        sys.exit(f"{__doc__}\nModels: {', '.join(RECIPES)}")
    first = int(sys.argv[4]) if sys.argv[4:] else 0
    np.save(sys.argv[3], inputs_for(sys.argv[1], range(first, first + int(sys.argv[2]))))
