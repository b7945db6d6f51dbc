"""Segmentation: the mean overlap of the classes' regions, so that background cannot hide a loss."""

import colorsys
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from lar import text
from lar.judging import pictures
from lar.judging.clues import Clues
from lar.judging.maps import find_map
from lar.judging.objects.layout import numbers
from lar.judging.task import ItemOutcome, Sides, Task, TaskStanding, Totals
from lar.results import Block
from lar.tensors import Array

_LEAST_PROBABILITY = 1e-7
_NEAR_TIE = 0.3
"""A lead of so much between logits of the usual spread."""
_LEGEND = (
    "The original's regions are on the left, and the other model's on the right, where red marks the pixels "
    "that have changed their class."
)


class _Layer(NamedTuple):
    """One map of an item, on both sides."""

    original: Array
    other: Array
    """Each pixel's class."""
    is_close: Array
    """Where the original has nearly chosen as the other has."""
    soft: Mapping[int, tuple[float, float]]
    """By class, the difference and the union of its regions with soft edges."""


class _Region(NamedTuple):
    words: str
    overlap: float
    firm: float
    loss: float
    weight: float


@dataclass(frozen=True)
class Segmentation(Task):
    name = "segmentation"
    default_agreement = 95

    maps: dict[str, dict[str, Any]]
    """For each output, its `kind`, its `axis`, and whether it holds `probabilities` or else logits."""
    sure: bool = True

    @classmethod
    def recognise(cls, clues: Clues) -> Self | None:
        guesses = {name: find_map(clues, name, value) for name, value in numbers(clues.outputs).items()}
        if not (found := {name: each for name, each in guesses.items() if each}):
            return None
        found = {name: each for name, each in found.items() if each.is_sure} or found
        maps = {
            n: {"kind": m.kind, "axis": m.axis, "probabilities": m.are_probabilities}
            for n, m in found.items()
        }
        first = next(iter(found.values()))
        return cls(list(found), first.reason, maps, first.is_sure)

    @property
    def is_sure(self) -> bool:
        return self.sure

    def class_axis(self, name: str) -> int | None:
        return self.maps[name]["axis"] if self.maps[name]["kind"] == "top" else None

    def measure(self, sides: Sides) -> Iterator[ItemOutcome]:
        arrays = {name: [self._by_item(name, side[name]) for side in sides[1:3]] for name in self.outputs}
        for item in range(min(len(pair[0]) for pair in arrays.values())):
            sums: dict[str, float] = {}
            layers = []
            for number, (name, (original, other)) in enumerate(arrays.items()):
                for channel, layer in enumerate(self._layers(name, original[item], other[item])):
                    sums |= {f"{number} {channel} {key}": value for key, value in _count(layer)}
                    layers.append(layer)
            sums["speck"] = min(max(layers[0].original.size / 2000, 1), 32)
            if not (regions := self._regions(sums, 1)):
                yield ItemOutcome(sums)
                continue
            error = 1 - _mean(regions, "overlap")
            sums |= {"seen": 1, "error": error, "squared": error**2}
            yield ItemOutcome(sums, error, partial(_exhibit, sides, item, layers, _spell(regions)))

    def assess(self, totals: Totals) -> TaskStanding:
        sums = totals.sums
        if not (regions := self._regions(sums, totals.items)):
            words = f"neither model marks a region in {text.count(totals.items, 'item')}"
            return TaskStanding(None, words, 0, 0)
        overlap = _mean(regions, "overlap")
        count = sum(value for key, value in sums.items() if key.endswith(" edge"))
        if (seen := sums["seen"]) > 1 and (spread := sums["squared"] - sums["error"] ** 2 / seen) > 0:
            # The pixels of one picture err together, which shows in how much the pictures differ.
            count = min(count, max(overlap * (1 - overlap) * seen * (seen - 1) / spread, seen))
        loss, firm = _mean(regions, "loss"), _mean(regions, "firm")
        return TaskStanding(overlap, _spell(regions), count, loss, firm, {"classes": len(regions)})

    @classmethod
    def show(cls, exhibits: Sequence[Mapping[str, Any]]) -> Iterable[Block]:
        return [pictures.gallery(exhibits, _LEGEND)]

    def _by_item(self, name: str, value: Any) -> Array:
        """Return an output as [item, class, *sides]."""
        if (axis := self.maps[name]["axis"]) is None:
            return np.asarray(value.reshape(-1, 1, *value.shape[-2:]))
        return np.moveaxis(np.asarray(value), axis, 1)

    def _layers(self, name: str, original: Array, other: Array) -> Iterator[_Layer]:
        kind = self.maps[name]["kind"]
        if kind == "label":
            ours, theirs = (np.nan_to_num(side[0], nan=-1).astype(np.int64) for side in (original, other))
            yield _Layer(ours, theirs, np.zeros(ours.shape, bool), {})
            return
        both: list[Array] = [side.astype(np.float32) for side in (original, other)]
        if self.maps[name]["probabilities"]:
            rests = [_log(1 - side) if kind == "set" else 0 for side in both]
            both = [_log(side) - rest for side, rest in zip(both, rests, strict=True)]
        both = [np.nan_to_num(side, nan=-1e4, posinf=1e4, neginf=-1e4) for side in both]
        if kind == "top":
            yield _compare(*both)
            return
        for pair in zip(*both, strict=True):
            yield _compare(*(np.stack([np.zeros_like(side), side]) for side in pair))

    def _regions(self, sums: Mapping[str, float], items: int) -> list[_Region]:
        """Return the regions of the output that agrees least, or none if each map is one class throughout."""
        layers: defaultdict[tuple[int, int], list[_Region]] = defaultdict(list)
        for key in sorted(key.removesuffix(" union") for key in sums if key.endswith(" union")):
            number, channel, label = map(int, key.split())
            union, both, near, *soft = (
                sums.get(f"{key} {k}", 0) for k in ("union", "both", "near", "off", "all")
            )
            is_set = self.maps[self.outputs[number]]["kind"] == "set"
            loss = soft[0] / soft[1] if soft[1] else 1 - both / union
            # A class of a few stray pixels would count for as much as any other.
            weight = min(union * items / sums["speck"], 1)
            region = _Region(
                f"class {channel if is_set else label}", both / union, near / union, loss, weight
            )
            layers[number, channel].append(region)
        outputs: defaultdict[int, list[_Region]] = defaultdict(list)
        for (number, _), regions in layers.items():
            if len(regions) > 1:
                # Of a region and its background, the smaller overlaps less.
                is_set = self.maps[self.outputs[number]]["kind"] == "set"
                outputs[number] += [min(regions, key=lambda r: (r.overlap, -r.loss))] if is_set else regions
        return min(
            outputs.values(), key=lambda each: (_mean(each, "overlap"), -_mean(each, "loss")), default=[]
        )


def _log(probabilities: Array) -> Array:
    return np.asarray(np.log(np.maximum(probabilities, _LEAST_PROBABILITY)))


def _compare(original: Array, other: Array) -> _Layer:
    """Return the layer of two sides' logits, whose classes lie along the first axis."""
    ours, theirs = original.argmax(0), other.argmax(0)
    # Logits of little spread are sharpened, or any change to them would look small.
    unit = min(float(np.ptp(original, 0).mean()) / 8, 1) or 1
    is_close = original.max(0) - np.take_along_axis(original, theirs[None], 0)[0] < _NEAR_TIE * unit
    present = np.flatnonzero(np.bincount(np.r_[ours.ravel(), theirs.ravel()]))
    powers = (
        np.exp((side[present] - side.max(0)) / unit).reshape(len(present), -1) for side in (original, other)
    )
    p, q = (each / each.sum(0) for each in powers)
    off = np.square(p - q).sum(1, dtype=float)
    soft = zip(off, off + (p * q).sum(1, dtype=float), strict=True)
    return _Layer(ours, theirs, is_close, dict(zip(present.tolist(), soft, strict=True)))


def _count(layer: _Layer) -> Iterator[tuple[str, float]]:
    """Yield the sums of each class that a layer has on either side."""
    labels = np.union1d(np.unique(layer.original), np.unique(layer.other))
    ours, theirs = (np.searchsorted(labels, side.ravel()) for side in (layer.original, layer.other))
    is_same, is_close = ours == theirs, layer.is_close.ravel() & (ours != theirs)

    def sizes(*chosen: Array) -> Array:
        return np.bincount(np.concatenate(chosen), minlength=len(labels))

    both, unions = sizes(ours[is_same]), sizes(ours, theirs[~is_same])
    near = both + sizes(ours[is_close], theirs[is_close])
    for index, label in enumerate(labels.tolist()):
        sums = {"union": unions[index], "both": both[index], "near": near[index]}
        sums |= zip(("off", "all"), layer.soft.get(label, ()), strict=False)
        # A region errs along its edge, which gives the number of its cases. The background has no edge.
        sums["edge"] = 0 if index == unions.argmax() else math.sqrt(unions[index]) * 2
        yield from ((f"{label} {key}", float(value)) for key, value in sums.items())


def _mean(regions: Sequence[_Region], figure: str) -> float:
    return float(np.average([getattr(each, figure) for each in regions], weights=[r.weight for r in regions]))


def _spell(regions: Sequence[_Region]) -> str:
    def percent(share: float) -> str:
        return f"{math.floor(round(share * 1000, 6)) / 10:g}%"

    words = f"its regions overlap the original's by {percent(_mean(regions, 'overlap'))}"
    if len(regions) == 1:
        return words
    worst = max(regions, key=lambda each: (1 - each.overlap) * each.weight)
    least = f", and by {percent(worst.overlap)} for {worst.words}" if worst.overlap < 1 else ""
    return f"{words} on average over {len(regions):,} classes{least}"


def _exhibit(sides: Sides, item: int, layers: Sequence[_Layer], words: str) -> dict[str, Any]:
    worst = max(layers, key=lambda layer: np.mean(layer.original != layer.other))
    ours, theirs = (side[len(side) // 2] if side.ndim > 2 else side for side in worst[:2])
    picture = pictures.backdrop(sides, item, ours.shape)
    labels, sizes = np.unique(ours, return_counts=True)
    # The hues stay clear of red, and neighbouring classes lie far apart.
    hues = (colorsys.hsv_to_rgb(0.15 + 0.65 * (number * 0.618 % 1), 0.9, 230) for number in range(64))
    palette = np.array([(*hue, 130) for hue in hues])
    left = palette[ours % len(palette)]
    left[ours == labels[sizes.argmax()], 3] = 0
    right = np.where((ours != theirs)[..., None], (*pictures.DISPUTED, 230), left)
    drawn = (pictures.tinted(picture, colours) for colours in (left, right))
    return {"words": words, "jpeg": pictures.side_by_side(*drawn)}
