"""Detection: F1 of the objects, matched by class and overlap after decoding and suppression."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from lar import text
from lar.judging import pictures
from lar.judging.clues import Background, Clues
from lar.judging.objects import alignment
from lar.judging.objects.layout import ObjectLayout, Proposals, floats, numbers, require_same_shapes
from lar.judging.objects.levels import Levels
from lar.judging.objects.lists import Listed
from lar.judging.objects.matching import Detections, Match, match, smooth_error
from lar.judging.objects.queries import Queries
from lar.judging.objects.yolo import Yolo
from lar.judging.task import ItemOutcome, Sides, Task, TaskStanding, Totals, Values
from lar.results import Block
from lar.tensors import Array

LAYOUTS: dict[str, type[ObjectLayout]] = {"levels": Levels, "list": Listed, "queries": Queries, "yolo": Yolo}
"""In the order in which they are tried."""
_MOST_LABELLED = 8
_LEGEND = (
    "The original's objects are on the left, and the other model's on the right. Both find the green ones, "
    "and only one finds a red one. An amber one was a close call, and counts against neither."
)


@dataclass(frozen=True)
class Detection(Task):
    name = "detection"
    default_agreement = 97
    takes_any_shapes = True

    kind: str
    """A key of `LAYOUTS`."""
    settings: dict[str, Any]
    """The fields of that layout."""
    prototypes: str | None = None
    """The output with the masks that each object's coefficients mix, if there is one."""

    @classmethod
    def recognise(cls, clues: Clues) -> Self | None:
        if clues.about.is_stepped:
            return None
        seen = pictures.find_pictures(clues.inputs)
        for kind, layout in LAYOUTS.items():
            if found := layout.find(clues, seen):
                masks = _find_prototypes(found, clues, seen)
                return cls([*found.outputs, *filter(None, [masks])], found.words, kind, asdict(found), masks)
        return None

    @cached_property
    def _layout(self) -> ObjectLayout:
        return LAYOUTS[self.kind](**self.settings)

    def class_axis(self, name: str) -> int | None:
        return None

    def parts(self, name: str, value: Array) -> Mapping[str, Array]:
        return {} if name == self.prototypes else self._layout.parts(name, value)

    def measure(self, sides: Sides) -> Iterator[ItemOutcome]:
        if (items := self._read(sides)) is None:
            yield ItemOutcome({"unread": 1})
        for item, (original, other) in enumerate(items or ()):
            found, (error, weight) = match(original, other), smooth_error(original, other)
            sums = _count(found) | {"error": error, "weight": weight}
            yield ItemOutcome(sums, sums["missed"] + sums["others"], partial(_exhibit, sides, item, found))

    def assess(self, totals: Totals) -> TaskStanding:
        sums = totals.sums
        figures = {key: int(sums[key]) for key in ("shared", "missed", "others", "close_calls")}
        shared, missed, others, close_calls = figures.values()
        loss = sums["error"] / sums["weight"] if sums["weight"] else 0
        if sums["unread"]:
            words = (
                f"the outputs for {text.count(int(sums['unread']), 'input set')} cannot be read as objects"
            )
            return TaskStanding(None, words, 0, np.inf, figures=figures)
        if not (count := shared + missed + others):
            words = "all objects are close calls" if close_calls else "neither model finds an object"
            return TaskStanding(
                None, f"{words} in {text.count(totals.items, 'item')}", 0, loss, figures=figures
            )
        return TaskStanding(2 * shared / (shared + count), _spell(figures), count, loss, figures=figures)

    def aligned(self, sides: Sides, *, is_gated: bool) -> tuple[Values, Values]:
        both = sides.original, sides.other
        if self.kind == "levels" or self.settings.get("is_anchored"):
            return both
        # Leaving out rows must not hide a NaN.
        if not all(np.isfinite(floats(side[name])).all() for side in both for name in self.outputs):
            return both
        if not (items := self._read(sides)) or (items[0][0].is_anchored and self.kind != "list"):
            return both
        if is_gated:
            return alignment.objects_alone(self._layout, *both, items)
        if isinstance(layout := self._layout, Listed) and any(len(one) != len(two) for one, two in items):
            both = layout.without_rows_at_the_cut(*both), layout.without_rows_at_the_cut(*both[::-1])
            items = self._read(Sides(sides.inputs, *both, sides.about)) or []
        return both[0], alignment.reordered(layout, *both, items)

    @classmethod
    def show(cls, exhibits: Sequence[Mapping[str, Any]]) -> Iterable[Block]:
        return [pictures.gallery(exhibits, _LEGEND)]

    def _read(self, sides: Sides) -> list[tuple[Proposals, Proposals]] | None:
        """Return both sides' rows for each picture, or None if the outputs do not have the layout."""
        seen = pictures.find_pictures(sides.inputs)

        def read(side: Values) -> list[Proposals]:
            items = self._layout.read(side, sides.original, seen)
            if not (self.prototypes and seen):
                return items
            require_same_shapes([self.prototypes], side, sides.original)
            masks = floats(side[self.prototypes])
            stride = seen.size[0] / masks.shape[2]
            return [replace(rows, prototypes=m, stride=stride) for rows, m in zip(items, masks, strict=True)]

        try:
            return list(zip(read(sides.original), read(sides.other), strict=True))
        except ValueError:
            return None


def _find_prototypes(layout: ObjectLayout, clues: Clues, seen: pictures.Pictures | None) -> str | None:
    """Return an output of maps with a channel for each of the rows' extras."""
    maps = {n: v for n, v in numbers(clues.outputs).items() if v.ndim == 4 and n not in layout.outputs}
    if not (maps and seen):
        return None
    with suppress(ValueError):
        widths = {rows.extras.shape[1] for rows in layout.read(clues.outputs, clues.outputs, seen)}
        return next((name for name, value in maps.items() if value.shape[1] in widths), None)
    return None


def _count(found: Match) -> dict[str, float]:
    shared, missed, others = (
        len(found.pairs[0]),
        found.original.is_disputed.sum(),
        found.other.is_disputed.sum(),
    )
    close_calls = len(found.original.is_shared) + len(found.other.is_shared) - 2 * shared - missed - others
    return {"shared": shared, "missed": int(missed), "others": int(others), "close_calls": int(close_calls)}


def _spell(counts: Mapping[str, float]) -> str:
    shared, missed, others = (int(counts[key]) for key in ("shared", "missed", "others"))
    if not shared + missed:
        return f"finds {text.count(others, 'object')} where the original finds none"
    rest = text.count(others, "other") if others else "no others"
    return f"finds {shared:,} of the original's {text.count(shared + missed, 'object')}, and {rest}"


def _exhibit(sides: Sides, item: int, found: Match) -> dict[str, Any]:
    seen, names = pictures.find_pictures(sides.inputs), _class_names(sides.about)
    boxes = found.original.objects.boxes if len(found.original.is_shared) else found.other.objects.boxes
    reach = np.maximum(boxes[:, 2:].max(0), 1e-9)
    width, height = seen.size[::-1] if seen else reach
    scale = np.ones(2) if reach.max() <= 2 else np.array([width, height])
    picture = pictures.backdrop(sides, item, (height, width))

    def outlines(side: Detections) -> Iterator[tuple[Array, tuple[int, int, int], str]]:
        labelled = np.flatnonzero(side.is_disputed)[:_MOST_LABELLED]
        for index in np.argsort(side.is_disputed, kind="stable"):
            _, box, score, label = (each[index] for each in side.objects)
            colour = pictures.AGREED if side.is_shared[index] else pictures.EXCUSED
            words = f"{names.get(str(label), f'class {label}')[:24]} {score:.2f}" if index in labelled else ""
            yield box / np.tile(scale, 2), pictures.DISPUTED if side.is_disputed[index] else colour, words

    drawn = (pictures.outlined(picture, outlines(side)) for side in (found.original, found.other))
    return {"words": _spell(_count(found)), "jpeg": pictures.side_by_side(*drawn)}


def _class_names(about: Background) -> dict[str, str]:
    """Return the classes' names by their numbers, from config.json or from ultralytics' metadata."""
    if isinstance(named := about.config.get("id2label"), dict):
        return {number: str(name) for number, name in named.items()}
    return dict(re.findall(r"(\d{1,6}): '([^']{1,80})'", about.metadata.get("names", "")))
