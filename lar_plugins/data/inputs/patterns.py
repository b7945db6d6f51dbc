"""Values with structure, for models that make nothing of noise. Pictures and voices lie between 0 and 1."""

from __future__ import annotations

import math
from functools import cache
from itertools import pairwise

import numpy as np

from lar.tensors import Array

# A letter is a few lines through points of two digits: 0 to 4 to the right, and 0 to 9 downwards.
_BOWL = "44 33 13 04 06 17 37 46"
LETTERS = (
    f"{_BOWL},43 47",
    f"{_BOWL} 44,00 07",
    _BOWL,
    f"{_BOWL},40 47",
    "05 45 44 33 13 04 06 17 47",
    "00 07,04 13 33 44 47",
    "03 07,04 13 33 44 47",
    f"{_BOWL} 44",
    f"{_BOWL} 44,03 09",
    "13 17,15 23 43",
    "43 13 04 15 35 46 37 07",
    "11 16 27 37,03 33",
    "03 06 17 37 46,43 47",
    "03 27 43",
)
WORDS = b"the model runs on 12 of 30.5 items, if (x = y) { return name; } # <a> key: 'value' end\n".split(
    b" "
)
"""Prose, code and data are mixed, so that a classifier is not sure of any."""
RATE = 16_000
VOWELS = ((730, 1090, 2440), (270, 2290, 3010), (530, 1840, 2480), (570, 840, 2410), (300, 870, 2240))
"""The three lowest resonances of each, in hertz."""
_LEAST_SIDE = 24
"""A smaller picture has no room for a letter, and stays noise."""
_STRIP = 96
"""A picture of less height holds a single line of text."""


def pictures(rng: np.random.Generator, shape: tuple[int, ...], channel_axis: int) -> Array:
    """Return a picture for each item of a batch."""
    *batch, channels, height, width = shape if channel_axis == -3 else (*shape[:-3], shape[-1], *shape[-3:-1])
    if min(height, width) < _LEAST_SIDE:
        return rng.random(shape, np.float32)
    drawn = np.array([_picture(rng, height, width) for _ in range(math.prod(batch))])
    drawn = drawn[:, np.arange(channels) % 3].reshape(*batch, channels, height, width)
    return np.moveaxis(drawn, -3, channel_axis)


def voices(rng: np.random.Generator, shape: tuple[int, ...], time_axis: int) -> Array:
    """Return a voice for each item of a batch."""
    length, rest = shape[time_axis], shape[:time_axis] + shape[time_axis + 1 :]
    drawn = np.array([_voice(rng, length) for _ in range(math.prod(rest))])
    return np.moveaxis(drawn.reshape(*rest, length), -1, time_axis)


def texts(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Return the bytes of words, among which a few bytes have any value."""
    size = math.prod(shape)
    words = b" ".join(WORDS[number] for number in rng.integers(len(WORDS), size=size // 2 + 1))
    strays = rng.integers(256, size=size, dtype=np.uint8)
    return np.where(rng.random(size) < 0.02, strays, np.frombuffer(words, np.uint8, size)).reshape(shape)


def _picture(rng: np.random.Generator, height: int, width: int) -> Array:
    """Return three channels with a heading, paragraphs and coloured shapes on pale paper."""
    canvas = np.full((3, height, width), rng.uniform(0.9, 0.96), np.float32)
    if height < _STRIP:
        _write(rng, canvas, height)
    else:
        margin, heading, line = width // 16, height // 7, max(14, height // 50)
        page = canvas[:, height // 24 :, margin : width - margin]
        _write(rng, page[:, :heading], heading)
        parts = np.array_split(page[:, heading + line // 2 :], 2, axis=1)
        text, figure = parts if rng.random() < 0.5 else parts[::-1]
        _write(rng, text[:, line // 2 :], line)
        _paint(rng, figure[:, : -line // 2])
    # No two pixels are alike in a photo, and ties would make the choice of a maximum a matter of rounding.
    canvas += rng.random(canvas.shape, np.float32) * 0.04
    return canvas


def _voice(rng: np.random.Generator, length: int) -> Array:
    """Return sung vowels at the rate of most models for speech, with silence at 0.5."""
    syllable = min(length, RATE // 4)
    time, parts = np.arange(syllable) / RATE, []
    for _ in range(min(-(-length // syllable), 16)):
        pitch, peaks = rng.uniform(110, 220), np.array(VOWELS[rng.integers(len(VOWELS))])
        phase = 2 * np.pi * pitch * time * (1 + rng.uniform(-0.2, 0.2) * time)
        numbers = np.arange(1, int(4000 / pitch))
        gains = (1 / np.hypot(1, (numbers[:, None] * pitch - peaks) / 60)).sum(1) / numbers
        wave = gains @ np.sin(numbers[:, None] * phase)
        parts.append(wave / (np.abs(wave).max() or 1) * np.sin(np.linspace(0.3, 2.9, syllable)))
    return np.asarray(0.5 + 0.3 * np.resize(parts, length) + rng.uniform(-0.004, 0.004, length), np.float32)


def _write(rng: np.random.Generator, area: Array, line: int) -> None:
    """Fill an area with lines of words, each `line` pixels high."""
    letters, ink = _letters(line), np.float32(rng.uniform(0.02, 0.15))
    count = area.shape[2] // letters.shape[2]
    for top in range(0, area.shape[1] - line + 1, line) if count else ():
        row = letters[rng.integers(len(letters), size=count)]
        row[(ends := np.cumsum(rng.integers(4, 9, count)))[ends < count]] = 0
        cover = np.hstack(list(row))
        part = area[:, top : top + line, : cover.shape[1]]
        part += cover * (ink - part)


@cache
def _letters(line: int) -> Array:
    """Return how much ink covers each pixel of each letter."""
    unit = line / 13
    rows, columns = np.mgrid[:line, : max(1, round(5.6 * unit))]
    pixels = (columns + 0.5) / unit - 0.8 + 1j * ((rows + 0.5) / unit - 2)
    covers = []
    for letter in LETTERS:
        paths = ([complex(int(x), int(y)) for x, y in map(tuple, path.split())] for path in letter.split(","))
        distances = [
            np.abs(pixels - start - ((pixels - start) / (end - start)).real.clip(0, 1) * (end - start))
            for path in paths
            for start, end in pairwise(path)
        ]
        covers.append(((0.45 - np.min(distances, axis=0)) * unit + 0.5).clip(0, 1))
    return np.array(covers, np.float32)


def _paint(rng: np.random.Generator, area: Array) -> None:
    """Fill an area with shaded discs and boxes before a gradient."""
    _, height, width = area.shape
    rows, columns = (axis.astype(np.float32) for axis in np.ogrid[:height, :width])
    top, bottom = rng.uniform(0.2, 0.9, (2, 3, 1, 1))
    area[:] = top + (bottom - top) * rows / max(height, 1)
    for number in range(6):
        radius = rng.uniform(0.15, 0.4) * max(min(height, width), 1)
        down = np.abs(rows - rng.uniform(0.25, 0.75) * height) / radius
        across = np.abs(columns - rng.uniform(0.1, 0.9) * width) / radius
        distance = np.hypot(down, across) if number % 2 else np.maximum(down, across * rng.uniform(0.7, 2))
        np.copyto(area, rng.uniform(0.05, 0.95, (3, 1, 1)) * (1 - 0.4 * distance**2), where=distance < 1)
