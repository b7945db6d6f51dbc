"""What the layouts of detectors' outputs have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from lar.judging.clues import Clues
from lar.judging.pictures import Pictures
from lar.judging.task import Values
from lar.tensors import Array

THRESHOLD = 0.25
"""The score above which a detector has found an object, unless its kind is known for another."""
MOST_QUERIES = 1000
"""A detector with more rows than this has one for each anchor, and leaves the suppression to its user."""
LEAST_PIXELS = 16
"""Coordinates that stay below this are not in pixels."""
ROUNDING = 1e-3
"""Scores within this share of each other may differ by rounding alone, in float16."""
_MASK_SIDE = 12
_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (8, 16, 32, 64, 128))


@dataclass(frozen=True)
class Proposals:
    """All that a detector proposes for one picture, before any threshold or suppression."""

    boxes: Array
    """The low corner and the high corner of each row."""
    scores: Array
    """Each row's probability for each class, or its only one if it has a label."""
    extras: Array
    """What else each row says of its object, such as keypoints, an angle, or a mask's coefficients."""
    is_anchored: bool
    """Whether a row stands for a fixed place. Then many find one object; otherwise their order is free."""
    labels: Array | None = None
    places: Array = field(default_factory=lambda: np.empty(0, int))
    """Each row's number among those of the whole batch, if their order is free."""
    threshold: float = THRESHOLD
    overlap_limit: float | None = None
    """The overlap above which the model itself has suppressed objects, if that is known."""
    is_top_k: bool = False
    """Whether the model keeps a fixed number of its best rows, which may cut between two that tie."""

    prototypes: Array | None = None
    """The masks that the extras mix into an object's own, as [mask, row, column]."""
    stride: float = 1
    """The size of a pixel of those masks, in the units of the boxes."""

    def __len__(self) -> int:
        return len(self.boxes)

    def best(self) -> tuple[Array, Array]:
        """Return each row's highest score, and the class that has it."""
        columns = self.scores.argmax(1)
        scores = np.nan_to_num(self.scores[np.arange(len(self)), columns], posinf=0, neginf=0)
        return scores, columns if self.labels is None else self.labels

    def masks(self, rows: Array, boxes: Array) -> Array:
        """Return the probabilities of some rows' masks, on a coarse grid within a box for each."""
        assert self.prototypes is not None
        steps = (np.arange(_MASK_SIDE) + 0.5) / _MASK_SIDE
        points = (boxes[:, :2, None] + (boxes[:, 2:] - boxes[:, :2])[..., None] * steps) / self.stride
        x, y = (np.clip(points[:, n], 0, self.prototypes.shape[2 - n] - 1).astype(int) for n in (0, 1))
        logits = np.einsum("nm,mnyx->nyx", self.extras[rows], self.prototypes[:, y[..., None], x[:, None]])
        return np.asarray(1 / (1 + np.exp(-logits.reshape(len(rows), -1))))

    def scores_of(self, label: int) -> Array:
        if self.labels is None:
            return self.scores[:, label]
        return np.where(self.labels == label, self.scores[:, 0], 0)


@dataclass(frozen=True)
class ObjectLayout(ABC):
    """A way in which outputs hold objects. Its fields are JSON data.

    They hold only what any item shows. What takes objects to tell, such as which column has the scores, is
    read anew from each item of the original, since the first picture may be empty.
    """

    outputs: list[str]

    @classmethod
    @abstractmethod
    def find(cls, clues: Clues, pictures: Pictures | None) -> Self | None:
        """Return the layout if the outputs have it."""

    @property
    @abstractmethod
    def words(self) -> str:
        """What it was recognised by."""

    @abstractmethod
    def read(self, values: Values, original: Values, pictures: Pictures | None) -> list[Proposals]:
        """Return one side's rows for each picture, or raise ValueError if its shapes do not fit."""

    def parts(self, name: str, value: Array) -> Mapping[str, Array]:
        """Return the scores and the boxes apart, if an output has both."""
        return {}

    def tidied(self, rows: Array, original: Values) -> Array:
        """Return rows of the first output with their columns in the order that `parts` expects."""
        return rows

    def unscored(self, rows: dict[str, Array], original: Values) -> dict[str, Array]:
        """Return some rows of each output of a list, with scores of 0."""
        return rows

    @property
    def by_row(self) -> list[str]:
        """The outputs that have an entry for each row."""
        return self.outputs


def numbers(values: Values) -> dict[str, Array]:
    """Return the outputs that are tensors of numbers."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    return {name: value for name, value in arrays.items() if value.dtype.kind not in "OUSc"}


def require_same_shapes(names: list[str], values: Values, original: Values) -> None:
    if any(np.asarray(values[name]).shape != np.asarray(original[name]).shape for name in names):
        raise ValueError("the shapes differ")


def floats(value: Any) -> Array:
    return np.asarray(value, np.float32)


def is_told(clues: Clues) -> bool:
    """Return whether the user, the metadata or the configuration says that the model is a detector."""
    is_declared = clues.about.metadata.get("task") in ("detect", "segment", "pose", "obb")
    return clues.is_named or is_declared or bool(clues.about.architecture("ObjectDetection"))


def are_probabilities(values: Array) -> bool:
    """Return whether values lie from 0 to 1, give or take a step of quantisation."""
    return not ((values < -0.01).any() or (values > 1.01).any())


def are_sparse(scores: Array) -> bool:
    """Return whether most scores are near 0, as most of a picture is background."""
    return bool(np.mean(scores < 0.1) > 0.6)


def are_corners(boxes: Array) -> bool:
    """Return whether boxes are given by two corners, and not by a centre and a size."""
    return not len(boxes) or bool(np.mean((boxes[:, 2:] >= boxes[:, :2]).all(1)) > 0.98)


def could_be_boxes(boxes: Array) -> bool:
    """Return whether rows of four values lie mostly within a picture, and are no probabilities of classes."""
    is_inside = np.mean(boxes[:, 2:] >= 0) > 0.98 and np.mean(boxes[:, :2] >= 0) > 0.7
    return bool(is_inside and not np.allclose(boxes.sum(1), 1, atol=0.02))


def corners(boxes: Array, *, is_centred: bool) -> Array:
    """Return boxes by their low and their high corner. One that is not finite becomes a point."""
    one, two = boxes[:, :2], boxes[:, 2:]
    if is_centred:
        one, two = one - two / 2, one + two / 2
    joined = np.hstack([np.minimum(one, two), np.maximum(one, two)], dtype=np.float64)
    return np.where(np.isfinite(joined).all(1, keepdims=True), joined, 0)


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def count_cells(pictures: Pictures, stride: int) -> int:
    return math.prod(math.ceil(side / stride) for side in pictures.size)


def cells(pictures: Pictures, *strides: int) -> Array:
    """Return the column, the row and the stride of each cell of some grids over the pictures."""
    grids = []
    for stride in strides:
        rows, columns = np.indices([math.ceil(side / stride) for side in pictures.size]).reshape(2, -1)
        grids.append(np.stack([columns, rows, np.full_like(rows, stride)], 1))
    return np.concatenate(grids)


def find_strides(pictures: Pictures | None, count: float) -> tuple[int, ...]:
    """Return the strides of the usual grids that have so many cells in all, or none."""
    if pictures is None:
        return ()
    return next((each for each in _PYRAMIDS if sum(count_cells(pictures, s) for s in each) == count), ())
