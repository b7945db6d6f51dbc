"""Classification: the same top class, or the same set of labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from lar import text
from lar.inputs import names
from lar.judging import scores
from lar.judging.clues import Clues
from lar.judging.figures import LEAST_PROBABILITY
from lar.judging.masks import is_float
from lar.judging.tally import FEW_VALUES
from lar.judging.task import ItemOutcome, Sides, Task, TaskStanding, Totals, in_runs
from lar.judging.tasks import token_inputs
from lar.tensors import Array, Value

_CLASSIFIERS = ("TreeEnsembleClassifier", "LinearClassifier", "SVMClassifier")
_IMAGENET = (1000, 1001)
_CONFIDENT = 0.4
"""A probability this far from one half is a clear answer."""


class _Head(NamedTuple):
    kind: str
    """`label`, or `top` for scores of which one wins, or `set` for scores that each say yes or no."""
    reason: str
    axis: int | None = -1
    """The axis of the classes, from the end. A lone score or label has none."""
    is_sure: bool = True


class _Rows(NamedTuple):
    """One output's rows of each item."""

    same: Array
    nearly: Array
    kl: Array


@dataclass(frozen=True)
class Classification(Task):
    name = "classification"
    has_classes = True

    heads: dict[str, dict[str, Any]]
    """For each output, its `kind`, its `axis`, and whether it holds `probabilities` or else logits."""
    sure: bool = field(default=True, compare=False)

    @classmethod
    def recognise(cls, clues: Clues) -> Self | None:
        heads, items = dict[str, _Head](), None
        for name, value in clues.outputs.items():
            if (array := _as_array(value)) is not None and (head := _read(clues, name, value, array)):
                rows = _by_item(array, head.axis).shape[:2]
                if rows == (items := items or rows):
                    heads[name] = head
        if not heads or clues.about.is_stepped:
            return None
        fields = {
            name: {
                "kind": head.kind,
                "axis": head.axis,
                "probabilities": _are_probabilities(clues, name, head),
            }
            for name, head in heads.items()
        }
        reason = next(iter(heads.values())).reason
        return cls(list(heads), reason, fields, all(head.is_sure for head in heads.values()))

    @property
    def is_sure(self) -> bool:
        return self.sure

    def class_axis(self, name: str) -> int | None:
        return self.heads[name]["axis"] or -1

    def measure(self, sides: Sides) -> Iterator[ItemOutcome]:
        pairs = {name: self._pair(sides, name) for name in self.outputs}
        if len({pair[0].shape[:2] for pair in pairs.values()}) > 1 or not all(
            p[0].size for p in pairs.values()
        ):
            return
        found = {name: _compare(self.heads[name]["kind"], *pair) for name, pair in pairs.items()}
        same = np.all([rows.same for rows in found.values()], 0)
        nearly = np.all([rows.nearly for rows in found.values()], 0)
        scored = [rows for name, rows in found.items() if self.heads[name]["kind"] != "label"]
        if scored:  # A label follows its scores across a near tie.
            nearly |= np.all([r.nearly for r in scored], 0) & ~np.all([r.same for r in scored], 0)
        loss = np.sum([rows.kl for rows in scored], 0) / scores.KL_PER_FLIP if scored else ~same
        sums = {"rows": np.ones(same.shape), "same": same, "nearly": nearly, "loss": loss}
        sums = {key: each.sum(1) for key, each in sums.items()}
        if self._says_yes_or_no:
            answers = np.concatenate([side > 0 for pair in pairs.values() for side in pair], 2)
            sums |= {"yes": answers.sum((1, 2)), "no": (~answers).sum((1, 2))}
        faults = np.where(same.all(1), 0, 1 + loss.mean(1))
        yield from in_runs(sums, faults, partial(self._exhibit, sides, pairs, found))

    def assess(self, totals: Totals) -> TaskStanding:
        rows, same, loss = int(totals.sums["rows"]), int(totals.sums["same"]), totals.sums["loss"]
        # A model that always gives one answer would agree as well.
        if self._says_yes_or_no and not (totals.sums["yes"] and (totals.sums["no"] or rows < FEW_VALUES)):
            side = "above" if totals.sums["yes"] else "below"
            return TaskStanding(None, f"every probability is {side} one half, on both sides", 0, loss / rows)
        is_set = any(head["kind"] == "set" and head["axis"] for head in self.heads.values())
        counted = text.count(rows, "item" if rows == totals.items else "row")
        verb, noun = "has" if rows == 1 else "have", "labels" if is_set else "class"
        words = f"{same:,} of {counted} {verb} the same {noun}"
        return TaskStanding(same / rows, words, rows, loss / rows, firm=totals.sums["nearly"] / rows)

    @property
    def _says_yes_or_no(self) -> bool:
        return all(head["kind"] == "set" for head in self.heads.values())

    def _pair(self, sides: Sides, name: str) -> tuple[Array, Array]:
        """Return both sides' labels or logits, by item, row and class."""
        head, original = self.heads[name], sides.original[name]

        def read(value: Value) -> Array:
            array = _by_item(np.asarray(_as_array(value, original)), head["axis"])
            if head["kind"] == "label":
                return array
            logits = scores.as_logits(array, head["probabilities"])
            if head["kind"] == "set" and head["probabilities"]:
                logits -= np.log(np.maximum(1 - array.astype(np.float64), LEAST_PROBABILITY))
            return logits

        return read(original), read(sides.other[name])

    def _exhibit(
        self,
        sides: Sides,
        pairs: Mapping[str, tuple[Array, Array]],
        found: Mapping[str, _Rows],
        row: int,
    ) -> dict[str, Any]:
        name = next(name for name in found if not found[name].same[row].all())
        at, kind, value = int(found[name].same[row].argmin()), self.heads[name]["kind"], sides.original[name]
        width = pairs[name][0].shape[2]
        known = list(value[0]) if isinstance(value, list) else scores.class_names(sides.about, width)

        def spell(values: Array) -> str:
            if kind == "label":
                return str(values[0])
            if width == 1:
                return "yes" if values[0] > 0 else "no"
            chosen = np.flatnonzero(values > 0) if kind == "set" else [values.argmax()]
            return text.listing([str(known[n]) if known else f"class {n}" for n in chosen]) or "no label"

        was, now = (spell(side[row, at]) for side in pairs[name])
        return {"words": f"{was} becomes {now}", **token_inputs.text_of(sides.about, sides.inputs, row)}


def _compare(kind: str, original: Array, other: Array) -> _Rows:
    shape, width = original.shape[:2], original.shape[2]
    if kind == "label":
        same = np.asarray(np.all(original == other, 2))
        return _Rows(same, same, np.zeros(shape))
    if kind == "top":
        return _Rows(
            *(
                a.reshape(shape)
                for a in scores.compare_tops(*(s.reshape(-1, width) for s in (original, other)))
            )
        )
    # Each label is a choice between no and yes.
    choices = (np.stack([np.zeros(side.size), side.reshape(-1)], 1) for side in (original, other))
    same, nearly, kl = (each.reshape(original.shape) for each in scores.compare_tops(*choices))
    return _Rows(np.asarray(same.all(2)), np.asarray(nearly.all(2)), kl.sum(2))


def _read(clues: Clues, name: str, value: Value, array: Array) -> _Head | None:
    """Return how an output gives its classes, if it does."""
    about, ops = clues.about, clues.about.ops_behind(name)
    maker = next((op for op in ops[:3] if op in _CLASSIFIERS), None)
    if not is_float(array):
        maker = maker or next((op for op in ops[:3] if op == "ArgMax"), None)
        is_one_each = array.size == len(np.atleast_1d(array))
        if clues.is_named or (maker and is_one_each):
            return _Head("label", f"{name} comes from {maker}", None)
        # Narrow integers may be quantised values.
        is_alone = not scores.floats_of(clues) and (array.dtype.kind not in "iu" or array.itemsize > 2)
        return (
            _Head("label", f"{name} has one label for each item", None) if is_one_each and is_alone else None
        )
    if not array.size or (
        array.ndim > 3 and array.size > array.shape[0] * max(array.shape[1:]) and not clues.is_named
    ):
        return None
    axes = [axis - array.ndim for axis in range(array.ndim > 1, array.ndim) if array.shape[axis] > 1]
    for axis in reversed(axes):
        # Few values may add up to 1 by chance.
        if scores.sums_to_one(array, axis) and (array.size > 2 * array.shape[axis] or _may_be_softmax(ops)):
            return _Head("top", f"{name} holds probabilities that add up to 1", axis)
    axis_or_none = _class_axis(clues, name, array, axes)
    if isinstance(value, list) or maker:
        return _Head("top" if axis_or_none else "set", f"{name} comes from a classifier", axis_or_none)
    is_vector, is_sigmoid = len(axes) <= 1, ops[:1] == ["Sigmoid"] or ops[:2] == ["ReduceMean", "Sigmoid"]
    problem, width = about.config.get("problem_type"), array.shape[axis_or_none] if axis_or_none else 1
    if problem == "regression" and not clues.is_named:
        return None
    if is_vector and scores.has_configured_classes(clues, width):
        if problem == "multi_label_classification":
            return _Head("set", "config.json says that it has several labels", axis_or_none)
        if width > 1 and not is_sigmoid and (architecture := about.architecture("Classification")):
            return _Head("top", f"config.json names {architecture}", axis_or_none)
    if is_sigmoid and is_vector and not names.is_features(name):
        # A Sigmoid also keeps a regression's quantities from 0 to 1, but those seldom lie at its ends.
        is_sure = clues.is_named or bool(np.mean(abs(array - 0.5) > _CONFIDENT) > 0.5)
        return _Head("set", f"{name} holds probabilities from a Sigmoid", axis_or_none, is_sure)
    if clues.is_named:
        is_unit = (
            "Softmax" not in ops[:1]
            and array.min() >= 0
            and array.max() <= 1
            and not scores.ends_in_linear_layer(about, name)
        )
        return _Head("set" if width == 1 or is_unit else "top", "", axis_or_none)
    return _read_logits(clues, name, array, axis_or_none) if is_vector else None


def _read_logits(clues: Clues, name: str, array: Array, axis: int | None) -> _Head | None:
    """Return the head of raw scores. They may be a regression's quantities, so it takes several clues."""
    width, is_linear = array.shape[axis] if axis else 1, scores.ends_in_linear_layer(clues.about, name)
    has_picture = any(isinstance(value, np.ndarray) and value.ndim == 4 for value in clues.inputs.values())
    has_text = token_inputs.token_ids(clues.inputs) is not None
    if is_linear and has_picture and width in _IMAGENET:
        return _Head("top", f"a linear layer gives {name} a score for each of ImageNet's classes", axis)
    if not {"logit", "logits"}.intersection(names.words(name)) or scores.are_quantities(array, axis):
        return None
    if axis is None:
        is_lone = is_linear and not has_text and np.abs(array).max() > 0.25
        return (
            _Head("set", f"a linear layer gives each item one logit in {name}", None, False)
            if is_lone
            else None
        )
    if is_linear and (has_picture or has_text):
        source = "picture" if has_picture else "text"
        return _Head("top", f"a linear layer gives each {source} {width:,} {name}", axis)
    is_wide = np.ptp(array, axis).mean() > 0.5
    return _Head("top", f"{name} has the shape and the range of logits", axis, False) if is_wide else None


def _class_axis(clues: Clues, name: str, array: Array, axes: list[int]) -> int | None:
    if array.ndim == 1 and clues.about.has_free_axis(name, -1):
        return None
    if len(axes) > 1:
        listed = [axis for axis in axes if scores.class_names(clues.about, array.shape[axis])]
        is_planar = any("Conv" in op for op in clues.about.ops_behind(name)[:3])
        is_turned = any(
            n.op_type == "Transpose" for n, _ in zip(clues.about.nodes_behind(name), range(3), strict=False)
        )
        return listed[-1] if listed else axes[0] if is_planar and not is_turned else axes[-1]
    return axes[0] if axes else None


def _may_be_softmax(ops: list[str]) -> bool:
    return not ops or ops[0] not in (*scores.LINEAR, "Sigmoid", "Relu", "Tanh", "Add", "Conv")


def _are_probabilities(clues: Clues, name: str, head: _Head) -> bool:
    array = np.asarray(_as_array(clues.outputs[name]))
    if head.kind == "label" or not (array.min() >= 0 and array.max() <= 1):
        return False
    if head.kind == "top":
        return scores.sums_to_one(array, head.axis or -1)
    return not scores.ends_in_linear_layer(clues.about, name)


def _as_array(value: Value, like: Value = None) -> Array | None:
    """Return a tensor as it is, and ZipMap's rows as a matrix with the columns in the order of `like`."""
    if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
        keys = list((like or value)[0])
        return np.array([[row.get(key, np.nan) for key in keys] for row in value], np.float32)
    return value if isinstance(value, np.ndarray) else None


def _by_item(array: Array, axis: int | None) -> Array:
    """Return an output's values by item, by row within the item, and by class."""
    array = (
        np.atleast_1d(array)[..., None]
        if axis is None or array.ndim < -axis
        else np.moveaxis(array, axis, -1)
    )
    array = array if array.ndim > 1 else array[None]
    return array.reshape(len(array), int(np.prod(array.shape[1:-1])), array.shape[-1])
