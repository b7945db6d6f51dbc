"""One output with a box and the classes' scores for each anchor, as the YOLO family has."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from lar.judging.clues import Background, Clues
from lar.judging.objects import layout
from lar.judging.objects.layout import LEAST_PIXELS, THRESHOLD, ObjectLayout, Proposals
from lar.judging.pictures import Pictures
from lar.judging.task import Values
from lar.tensors import Array

_LEAST_ANCHORS = 16


@dataclass(frozen=True)
class Yolo(ObjectLayout):
    """Each anchor has four values for its box, then perhaps an objectness, its classes, and any extras."""

    has_anchors_last: bool
    scores: int
    """The number of scores, with the objectness."""
    has_objectness: bool | None
    """None if only the values can tell."""
    is_decoded: bool
    """Whether the boxes are in the picture's coordinates. YOLOX's are relative to their cells."""
    is_anchored: bool
    """False for the queries that ultralytics' RT-DETR gives in this layout."""

    @classmethod
    def find(cls, clues: Clues, pictures: Pictures | None) -> Self | None:
        for name, value in layout.numbers(clues.outputs).items():
            if value.ndim != 3 or not value.size or (pictures and value.shape[1:] == pictures.size):
                continue
            is_wide = value.shape[2] > value.shape[1]
            for is_last in is_wide, not is_wide:
                table = layout.floats(value).swapaxes(1, 2) if is_last else layout.floats(value)
                # Only a tiny picture has fewer anchors than classes.
                is_likely = is_last == is_wide or _anchors_per_cell(pictures, table.shape[1])
                if is_likely and (found := cls._fit(name, table, is_last, clues, pictures)):
                    return found
        return None

    @classmethod
    def _fit(
        cls, name: str, table: Array, is_last: bool, clues: Clues, pictures: Pictures | None
    ) -> Self | None:
        _, count, width = table.shape
        rows, per_cell = table.reshape(-1, width), _anchors_per_cell(pictures, count)
        scores, has_objectness = _count_scores(rows, name, clues.about)
        if scores <= 0:
            return None
        # The masks that coefficients mix are an output of their own, with a channel for each.
        shapes = [each.shape for each in layout.numbers(clues.outputs).values()]
        mixed = [shape[1] for shape in shapes if len(shape) == 4 and shape[1] < width - 4]
        if len(shapes) == 2 and mixed:
            scores = min(scores, width - 4 - mixed[0])
        boxes, own = rows[:, :4], rows[:, 4 : 4 + scores]
        if scores > 1 and np.allclose(rows.sum(1), 1, atol=0.02):
            return None
        is_in_pixels = bool((boxes > LEAST_PIXELS).any(0).sum() >= 2)
        is_decoded = is_in_pixels or per_cell != 1 or _follow_grid(table[0], pictures)
        is_decoded |= is_last and layout.are_probabilities(boxes)
        is_sparse = layout.are_sparse(own[:, 0])
        if is_decoded and not layout.could_be_boxes(boxes):
            return None
        if per_cell or layout.is_told(clues):
            is_sure = True
        elif count < _LEAST_ANCHORS:
            is_sure = False
        elif is_in_pixels:
            is_spread = bool((boxes[:, :2].std(0) > 0.2 * boxes[:, :2].mean(0)).all())
            is_plain = is_sparse and is_spread and (bool(pictures) or width == 4 + scores)
            is_sure = is_plain or _joins_a_sigmoid(name, clues.about)
        else:
            is_central = bool((abs(np.median(boxes[:, :2], 0) - 0.5) < 0.3).all())
            is_sure = bool(pictures) and is_sparse and is_central and layout.are_probabilities(rows)
        if not is_sure:
            return None
        if has_objectness is None and (per_cell == 3 or not is_decoded or is_last or scores == 1):
            has_objectness = scores > 1 and (per_cell == 3 or not is_decoded)
        if has_objectness is None and is_sparse and not layout.are_sparse(own[:, 1:].max(1)):
            has_objectness = True
        is_anchored = bool(per_cell or is_in_pixels or is_last or count > layout.MOST_QUERIES)
        return cls([name], is_last, scores, has_objectness, is_decoded, is_anchored)

    @property
    def words(self) -> str:
        return f"{self.outputs[0]} has a box and scores for each {'anchor' if self.is_anchored else 'query'}"

    def read(self, values: Values, original: Values, pictures: Pictures | None) -> list[Proposals]:
        layout.require_same_shapes(self.outputs, values, original)
        table, truth = (self._turned(layout.floats(side[self.outputs[0]])) for side in (values, original))
        found, end = [], 4 + self.scores
        for number, (rows, true) in enumerate(zip(table, truth, strict=True)):
            boxes, scores = rows[:, :4], rows[:, 4:end]
            if self.has_objectness or (self.has_objectness is None and _shows_objectness(true[:, 4:end])):
                scores = scores[:, :1] * scores[:, 1:]
            if not self.is_decoded:
                if not (pictures and (strides := layout.find_strides(pictures, len(rows)))):
                    raise ValueError("no grid has so many cells")
                grid = layout.cells(pictures, *strides)
                boxes = np.hstack([boxes[:, :2] + grid[:, :2], np.exp(boxes[:, 2:])]) * grid[:, 2:]
            is_centred = not (self.is_decoded and layout.are_corners(true[:, :4]))
            boxes, places = layout.corners(boxes, is_centred=is_centred), np.arange(len(rows))
            found.append(
                Proposals(boxes, scores, rows[:, end:], self.is_anchored, places=places + number * len(rows))
            )
        return found

    def parts(self, name: str, value: Array) -> Mapping[str, Array]:
        boxes, scores, extras = np.split(self._turned(value), [4, 4 + self.scores], -1)
        parts = {"the boxes": boxes, "the scores": scores, "the values after the scores": extras}
        # The classes' scores are high at any anchor of such a model, and would drown its objectness.
        return parts | {"the objectness": scores[..., :1]} if self.has_objectness else parts

    def _turned(self, value: Array) -> Array:
        return value.swapaxes(1, 2) if self.has_anchors_last else value


def _anchors_per_cell(pictures: Pictures | None, count: int) -> int:
    return next((each for each in (1, 3) if layout.find_strides(pictures, count / each)), 0)


def _count_scores(rows: Array, name: str, about: Background) -> tuple[int, bool | None]:
    """Return how many columns after the box are scores, and whether the metadata shows an objectness."""
    producer = about.producer(name)
    # A step of quantisation that suits the boxes may round a score up to 2.
    most = 2 if producer and producer.op_type == "DequantizeLinear" else 1.01
    is_outside = ((rows[:, 4:] < -0.01) | (rows[:, 4:] > most)).any(0)
    count = int(is_outside.argmax()) if is_outside.any() else rows.shape[1] - 4
    classes = len(re.findall(r"[{,] ?\d+: ['\"]", about.metadata.get("names", "")))
    if 0 < classes <= count and about.metadata.get("task"):
        return classes, False
    return count, count > classes if classes and count in (classes, classes + 1) else None


def _follow_grid(rows: Array, pictures: Pictures | None) -> bool:
    """Return whether the boxes' centres move along with their cells, as decoded ones do."""
    assert pictures
    grid = layout.cells(pictures, *layout.find_strides(pictures, len(rows)))
    return bool(np.corrcoef(rows[:, 0], grid[:, 0] * grid[:, 2])[0, 1] > 0.7)


def _joins_a_sigmoid(name: str, about: Background) -> bool:
    if about.ops_behind(name)[:1] != ["Concat"]:
        return False
    joint = next(node for node in about.nodes_behind(name) if node.op_type == "Concat")
    return any(about.ops_behind(each.key)[:1] == ["Sigmoid"] for each in joint.inputs[1:] if each)


def _shows_objectness(scores: Array) -> bool:
    """Return whether the first score is an objectness: where it is high, so is that of some class."""
    first, best = scores[:, 0], scores[:, 1:].max(1)
    if (first > THRESHOLD).any():
        is_shared = np.mean(best[first > THRESHOLD] > THRESHOLD / 2) > 0.5
        # YOLOv6 has an objectness of 1 throughout.
        return bool(is_shared or (first == 1).all())
    return not layout.are_sparse(best)
