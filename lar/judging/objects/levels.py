"""Scores and distances for each level of a pyramid, as PicoDet, NanoDet and SCRFD have."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lar.judging.clues import Clues
from lar.judging.objects import layout
from lar.judging.objects.layout import ObjectLayout, Proposals
from lar.judging.pictures import Pictures
from lar.judging.task import Values
from lar.tensors import Array

_THRESHOLD = 0.4
"""These heads learn the overlap as their score, so the background's is higher than in others."""
_STRIDES = (4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Levels(ObjectLayout):
    """The outputs are the scores and the distances of each level in turn.

    A cell gives the distance to each side of its box in strides, or logits of a distribution over those.
    """

    strides: list[int]
    anchors: int
    """The number of rows for each cell."""

    @classmethod
    def find(cls, clues: Clues, pictures: Pictures | None) -> Self | None:
        if pictures is None:
            return None
        arrays = {n: layout.floats(v) for n, v in layout.numbers(clues.outputs).items() if v.ndim in (2, 3)}
        for anchors in 1, 2:
            outputs, strides = [], []
            for stride in _STRIDES:
                count = anchors * layout.count_cells(pictures, stride)
                level = {name: value for name, value in arrays.items() if value.shape[-2] == count}
                scores = [name for name, value in level.items() if layout.are_probabilities(value)]
                sides = [
                    name for name, value in level.items() if name not in scores and value.shape[-1] % 4 == 0
                ]
                if len(scores) == len(sides) == 1 and scores[0] not in outputs:
                    outputs += [*scores, *sides]
                    strides.append(stride)
            if len(strides) > 1 and len({arrays[name].shape[-1] for name in outputs[::2]}) == 1:
                return cls(outputs, strides, anchors)
        return None

    @property
    def words(self) -> str:
        return f"the outputs have scores and boxes for {len(self.strides)} grids over the picture"

    def read(self, values: Values, original: Values, pictures: Pictures | None) -> list[Proposals]:
        layout.require_same_shapes(self.outputs, values, original)
        if pictures is None:
            raise ValueError("there is no picture to lay the grids over")
        grid, items = layout.cells(pictures, *self.strides).repeat(self.anchors, 0), len(pictures.pixels)

        def joined(names: list[str]) -> Array:
            levels = (layout.floats(values[name]) for name in names)
            return np.concatenate([each.reshape(items, -1, each.shape[-1]) for each in levels], 1)

        scores, sides = joined(self.outputs[::2]), joined(self.outputs[1::2]).reshape(items, len(grid), 4, -1)
        bins = sides.shape[-1]
        distances = layout.softmax(sides) @ np.arange(bins, dtype=np.float32) if bins > 1 else sides[..., 0]
        boxes = (np.tile(grid[:, :2] + 0.5, 2) + distances * [-1, -1, 1, 1]) * grid[:, 2:]
        return [
            Proposals(layout.corners(own, is_centred=False), scored, own[:, :0], True, threshold=_THRESHOLD)
            for own, scored in zip(boxes, scores, strict=True)
        ]
