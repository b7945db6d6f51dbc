"""One output of boxes beside one of the classes' scores, as DETR, SSD and YOLO-NAS have."""

from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np

from lar.inputs.names import Meaning
from lar.judging.clues import Clues
from lar.judging.objects import layout
from lar.judging.objects.layout import ObjectLayout, Proposals
from lar.judging.pictures import Pictures
from lar.judging.scores import sums_to_one
from lar.judging.task import Values
from lar.tensors import Array

_is_boxes = Meaning("box")
_LEAST_QUERIES = 5
_THRESHOLD_OF_SOFTMAX, _THRESHOLD_OF_LOGITS = 0.5, 0.3


@dataclass(frozen=True)
class Queries(ObjectLayout):
    """The outputs are the boxes and the scores."""

    has_queries_last: bool
    are_logits: bool
    background: int | None
    """The class that stands for no object, if the classes compete in a softmax."""

    @classmethod
    def find(cls, clues: Clues, pictures: Pictures | None) -> Self | None:
        arrays = {
            n: v for n, v in layout.numbers(clues.outputs).items() if v.size and v.dtype.kind not in "iub"
        }
        found = []
        for (box_name, boxes), (name, scores) in permutations(arrays.items(), 2):
            if boxes.shape[2:] not in ((4,), (1, 4)) or scores.ndim != 3 or len(scores) != len(boxes):
                continue
            # What a loop gives step by step is a sequence, such as the cells of a table.
            if not layout.is_told(clues) and "Loop" in clues.about.ops_behind(box_name)[:1]:
                continue
            if boxes.shape[1] in scores.shape[1:] and layout.could_be_boxes(
                layout.floats(boxes).reshape(-1, 4)
            ):
                is_last = scores.shape[1] != boxes.shape[1]
                table = layout.floats(scores.swapaxes(1, 2) if is_last else scores)
                is_regressed = clues.about.ops_behind(box_name)[:1] == ["Sigmoid"] and _is_boxes(box_name)
                is_told = layout.is_told(clues) or (is_regressed and bool(pictures))
                if reading := _read_scores(table, clues, is_told, bool(pictures)):
                    found.append((table.shape[2], cls([box_name, name], is_last, *reading)))
        # Some exports give the decoder's hidden states too, which are wider than the logits.
        return min(found, key=lambda pair: pair[0])[1] if found else None

    @property
    def words(self) -> str:
        return f"{self.outputs[1]} scores each box of {self.outputs[0]}"

    def read(self, values: Values, original: Values, pictures: Pictures | None) -> list[Proposals]:
        layout.require_same_shapes(self.outputs, values, original)
        boxes, scores = (layout.floats(values[name]) for name in self.outputs)
        scores, threshold = scores.swapaxes(1, 2) if self.has_queries_last else scores, layout.THRESHOLD
        if self.background is not None:
            scores = np.delete(layout.softmax(scores) if self.are_logits else scores, self.background, -1)
            threshold = _THRESHOLD_OF_SOFTMAX
        elif self.are_logits:
            scores, threshold = 1 / (1 + np.exp(-scores)), _THRESHOLD_OF_LOGITS
        is_centred = not layout.are_corners(layout.floats(original[self.outputs[0]]).reshape(-1, 4))
        count = boxes.shape[1]
        is_anchored = self.has_queries_last or count > layout.MOST_QUERIES
        is_anchored |= not self.are_logits and bool(layout.find_strides(pictures, count))
        return [
            Proposals(
                layout.corners(boxes[item].reshape(-1, 4), is_centred=is_centred),
                scores[item],
                np.empty((count, 0)),
                is_anchored,
                places=np.arange(count) + item * count,
                threshold=threshold,
            )
            for item in range(len(boxes))
        ]


def _read_scores(
    table: Array, clues: Clues, is_told: bool, has_pictures: bool
) -> tuple[bool, int | None] | None:
    """Return whether a detector's scores are logits, and its background class. None for other scores."""
    _, count, classes = table.shape
    rows = table.reshape(-1, classes)
    if count < _LEAST_QUERIES and not is_told:
        return None
    if layout.are_probabilities(rows):
        if classes == 1 or not np.allclose(rows.sum(1), 1, atol=0.02):
            return (False, None) if is_told or (has_pictures and layout.are_sparse(rows.max(1))) else None
        background = 0 if rows[:, 0].mean() > rows[:, -1].mean() else -1
        return (False, background) if is_told or np.median(rows[:, background]) > 0.5 else None
    named = clues.about.config.get("id2label")
    if is_told and isinstance(named, dict) and classes - len(named) in (0, 1):
        return True, -1 if classes > len(named) else None
    if np.median(rows.max(1)) < 0 and not sums_to_one(rows, -1):
        return (True, None) if is_told or has_pictures or layout.are_sparse(np.exp(rows.max(1))) else None
    first, last = (np.mean(rows.argmax(1) == index) for index in (0, classes - 1))
    if classes > 1 and (is_told or max(first, last) > 0.6 or (has_pictures and last > 0.1)):
        return True, 0 if first > max(last, 0.6) else -1
    return (True, None) if is_told else None
