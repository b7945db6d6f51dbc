"""An oracle for detectors: `python benchmarks/objects.py MODEL ORIGINAL.onnx OTHER.onnx PICTURES.npy`.

It decodes each model as its makers do, and counts the objects that two files share. It has no code in common
with lar, and no mercy at the threshold unless it is given a `margin`.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime


class Object(NamedTuple):
    score: float
    label: int
    box: tuple[float, ...]
    """Left, top, right and bottom, in pixels."""


class Counts(NamedTuple):
    shared: int
    missed: int
    others: int

    @property
    def f1(self) -> float:
        return 2 * self.shared / (2 * self.shared + self.missed + self.others) if any(self) else math.nan

    def __str__(self) -> str:
        shared, missed, others = self
        return f"{shared} of {shared + missed} objects, and {others} others: F1 {self.f1:.3f}"


def overlap(a: Sequence[float], b: Sequence[float]) -> float:
    both = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return both and both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both)


def suppress(objects: Iterable[Object], most: float = 0.45) -> list[Object]:
    kept: list[Object] = []
    for one in sorted(objects, reverse=True):
        if all(other.label != one.label or overlap(one.box, other.box) <= most for other in kept):
            kept.append(one)
    return kept


def yolox(outputs: list[np.ndarray], height: int, width: int, least: float) -> list[Object]:
    cells = [
        (x, y, step) for step in (8, 16, 32) for y in range(height // step) for x in range(width // step)
    ]
    rows, found = outputs[0][0], []
    scores = rows[:, 4:5] * rows[:, 5:]
    for index in np.flatnonzero(scores.max(1) > least):
        (x, y, step), (dx, dy, log_width, log_height) = cells[index], rows[index, :4]
        box = _corners(
            (x + dx) * step, (y + dy) * step, math.exp(log_width) * step, math.exp(log_height) * step
        )
        found.append(Object(scores[index].max(), scores[index].argmax(), box))
    return suppress(found)


def yolov8(outputs: list[np.ndarray], height: int, width: int, least: float) -> list[Object]:
    rows = outputs[0][0].T
    sure = rows[rows[:, 4:].max(1) > least]
    return suppress(Object(row[4:].max(), row[4:].argmax(), _corners(*row[:4])) for row in sure)


def layout(outputs: list[np.ndarray], height: int, width: int, least: float) -> list[Object]:
    found = []
    for step, scores, sides in zip((8, 16, 32, 64), outputs[:4], outputs[4:], strict=True):
        for index, label in np.argwhere(scores[0] > least):
            row, column = divmod(index, math.ceil(width / step))
            x, y = (column + 0.5) * step, (row + 0.5) * step
            left, top, right, bottom = _softmax(sides[0, index].reshape(4, 8)) @ np.arange(8) * step
            found.append(Object(scores[0, index, label], label, (x - left, y - top, x + right, y + bottom)))
    return suppress(found)


def detr(outputs: list[np.ndarray], height: int, width: int, least: float) -> list[Object]:
    scores, boxes = _softmax(outputs[0][0])[:, :-1], outputs[1][0] * [width, height, width, height]
    found = (Object(row.max(), row.argmax(), _corners(*box)) for row, box in zip(scores, boxes, strict=True))
    return [one for one in found if one.score > least]


DECODERS: dict[str, tuple[Callable[..., list[Object]], float]] = {
    "yolox": (yolox, 0.25),
    "yolov8": (yolov8, 0.25),
    "layout": (layout, 0.4),
    "detr": (detr, 0.5),
}
"""Each model's decoder, and the score above which it has found an object."""


def detect(model: str, path: Path | str, pictures: np.ndarray, margin: float = 0) -> list[list[Object]]:
    """Return the objects in each picture, with those within `margin` below the threshold."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session, (decode, least) = onnxruntime.InferenceSession(path, options), DECODERS[model]
    runs = (session.run(None, {session.get_inputs()[0].name: picture[None]}) for picture in pictures)
    return [decode(outputs, *pictures.shape[2:], least - margin) for outputs in runs]


def count(model: str, original: list[list[Object]], other: list[list[Object]], margin: float = 0) -> Counts:
    """Return how many objects two results of `detect` share: those of one class that overlap by half.

    An object whose score is within `margin` of the threshold on both sides, or on its only side, is left out.
    """
    shared = missed = others = 0
    sure = DECODERS[model][1] + margin
    for truth, found in zip(original, other, strict=True):
        free = list(found)
        for one in sorted(truth, reverse=True):
            like = [each for each in free if each.label == one.label and overlap(one.box, each.box) >= 0.5]
            if like:
                free.remove(twin := max(like, key=lambda each: overlap(one.box, each.box)))
                shared += bool(max(one.score, twin.score) > sure)
            else:
                missed += bool(one.score > sure)
        others += sum(bool(one.score > sure) for one in free)
    return Counts(shared, missed, others)


def compare(
    model: str, original: Path | str, other: Path | str, pictures: np.ndarray, margin: float = 0
) -> Counts:
    """Return the counts of two files on some pictures."""
    return count(model, *(detect(model, path, pictures, margin) for path in (original, other)), margin)


def _corners(x: float, y: float, width: float, height: float) -> tuple[float, ...]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[1] not in DECODERS:
        sys.exit(f"{__doc__}\nModels: {', '.join(DECODERS)}")
    print(compare(*sys.argv[1:4], np.load(sys.argv[4])))
