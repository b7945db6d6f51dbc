"""A finished list of objects: boxes, scores and labels, in one output or in several, and in any order."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from lar.judging.clues import Background, Clues
from lar.judging.objects import layout
from lar.judging.objects.layout import THRESHOLD, ObjectLayout, Proposals
from lar.judging.pictures import Pictures
from lar.judging.task import Values
from lar.tensors import Array

if TYPE_CHECKING:
    from lar.graph import Node

_ORDERS = (
    *("bbbbs", "sbbbb"),
    *("bbbbsl", "bbbbls", "lsbbbb", "slbbbb", "lbbbbs", "sbbbbl"),
    *("nbbbbls", "nbbbbsl", "nlsbbbb"),
)
"""The columns of a row: its box, its score, its label, and the number of its picture. Extras may follow."""
_MOST_COLUMNS = 1024
"""No row is wider, even with the key points of a whole body."""
_MOST_SEARCHED = 300


@dataclass(frozen=True)
class Listed(ObjectLayout):
    """The first output has the boxes. Side by side with those that follow it, it makes one table."""

    columns: int
    """The number of outputs in that table. Any others have extras for each row, such as masks."""
    counter: str | None
    """The last output, if that has the number of objects in each picture."""
    threshold: float
    overlap_limit: float | None
    is_top_k: bool
    cut: float | None
    """The score below which the model itself leaves objects out, if its graph shows that."""

    @classmethod
    def find(cls, clues: Clues, pictures: Pictures | None) -> Self | None:
        arrays = layout.numbers(clues.outputs)
        for name, first in arrays.items():
            if (
                first.ndim not in (2, 3)
                or not 4 <= first.shape[-1] <= _MOST_COLUMNS
                or (pictures and first.shape[1:] == pictures.size)
            ):
                continue
            lead, others = first.shape[:-1], {n: value for n, value in arrays.items() if n != name}
            vectors = [n for n, value in others.items() if value.shape in (lead, (*lead, 1))]
            names = [name, *vectors[: max(6 - first.shape[-1], 0)]]
            table, chooser = _table(arrays, names), _find_chooser(name, clues.about)
            order = _find_order(table)
            if not (order and _is_list(table, order, lead, clues, pictures, is_chosen=bool(chooser))):
                continue
            others = {n: value for n, value in others.items() if n not in names}
            counter = next((n for n, value in others.items() if _counts(value, lead) is not None), None)
            extras = [n for n, value in others.items() if n != counter and value.shape[: len(lead)] == lead]
            overlap, least = _limits(chooser)
            cut = least or _find_cut(name, clues.about)
            outputs = [*names, *extras, *filter(None, [counter])]
            is_top_k = bool(chooser and chooser.op_type == "TopK")
            return cls(outputs, len(names), counter, max(cut or 0, THRESHOLD), overlap, is_top_k, cut)
        return None

    @property
    def words(self) -> str:
        return f"{self.outputs[0]} is a list of boxes with their scores"

    @property
    def by_row(self) -> list[str]:
        return [name for name in self.outputs if name != self.counter]

    def read(self, values: Values, original: Values, pictures: Pictures | None) -> list[Proposals]:
        arrays, names = layout.numbers(values), self.outputs[: self.columns]
        table, truth = _table(arrays, names), _table(layout.numbers(original), names)
        sample = truth if truth.any() else table
        if table.shape[1] != truth.shape[1] or not (order := _find_order(sample, is_forced=True)):
            raise ValueError("the columns differ")
        boxes, scores, labels, numbers, extras = (table[:, _where(order, role)] for role in "bslne")
        extras = np.hstack([extras, _table(arrays, self.by_row)[:, len(order) :]])
        live = sample[sample[:, order.index("s")] > 0]
        boxes = layout.corners(boxes, is_centred=not layout.are_corners(live[:, _where(order, "b")]))
        labels = np.nan_to_num(labels.sum(1), posinf=0, neginf=0).round().astype(int)
        found = []
        for own in self._split(arrays, numbers, pictures):
            is_anchored = len(own) > layout.MOST_QUERIES and not _is_sorted(sample[:, order.index("s")])
            limits = self.threshold, self.overlap_limit, self.is_top_k
            found.append(
                Proposals(boxes[own], scores[own], extras[own], is_anchored, labels[own], own, *limits)
            )
        return found

    def without_rows_at_the_cut(self, values: Values, original: Values) -> Values:
        """Return the outputs of one picture without the rows that only rounding has let in."""
        arrays = layout.numbers(values)
        lead, table = arrays[self.outputs[0]].shape[:-1], _table(arrays, self.outputs[: self.columns])
        if not self.cut or math.prod(lead[:-1]) != 1:
            return values
        scores = table[:, self._order(original if not len(table) else values).index("s")]
        stays = ~np.isclose(scores, self.cut, rtol=layout.ROUNDING, atol=0)
        found = {name: arrays[name].compress(stays, len(lead) - 1) for name in self.by_row}
        if self.counter and arrays[self.counter].size == 1:
            found[self.counter] = arrays[self.counter] - arrays[self.counter].dtype.type(np.sum(~stays))
        return {**values, **found}

    def tidied(self, rows: Array, original: Values) -> Array:
        order = self._order(original)[: rows.shape[1]]
        return rows[:, np.argsort(["bslne".index(role) for role in order], kind="stable")]

    def unscored(self, rows: dict[str, Array], original: Values) -> dict[str, Array]:
        column, found = self._order(original).index("s"), dict(rows)
        for name in self.outputs[: self.columns]:
            found[name] = rows[name].copy()
            found[name][:, np.arange(width := rows[name].shape[1]) == column] = 0
            column -= width
        return found

    def parts(self, name: str, value: Array) -> Mapping[str, Array]:
        if name != self.outputs[0] or value.shape[-1] == 4:
            return {}
        return {"the boxes": value[..., :4], "the scores": value[..., 4]}

    def _order(self, values: Values) -> str:
        return _find_order(_table(layout.numbers(values), self.outputs[: self.columns]), is_forced=True)

    def _split(self, arrays: Mapping[str, Array], numbers: Array, pictures: Pictures | None) -> list[Array]:
        """Return the numbers of each picture's rows."""
        lead = arrays[self.outputs[0]].shape[:-1]
        places = np.arange(math.prod(lead))
        counts = _counts(arrays[self.counter], lead) if self.counter else None
        if self.counter and counts is None:
            raise ValueError("the numbers of objects do not fit the list")
        if len(lead) == 2:
            return [
                own[: None if counts is None else counts[n]] for n, own in enumerate(places.reshape(lead))
            ]
        if counts is not None:
            return np.split(places, counts.cumsum())[:-1]
        if numbers.shape[1] and pictures:
            return [places[numbers[:, 0] == item] for item in range(len(pictures.pixels))]
        return [places]


def _table(arrays: Mapping[str, Array], names: list[str]) -> Array:
    rank = arrays[names[0]].ndim - 1
    count = math.prod(arrays[names[0]].shape[:rank])
    return np.hstack(
        [layout.floats(arrays[n]).reshape(count, math.prod(arrays[n].shape[rank:])) for n in names]
    )


def _where(order: str, role: str) -> list[int]:
    return [column for column, each in enumerate(order) if each == role]


def _find_order(table: Array, *, is_forced: bool = False) -> str:
    """Return the likeliest order of a table's columns, or nothing if none fits and none is forced."""
    width = table.shape[1]
    table = table[np.isfinite(table).all(1) & ~(table == -1).any(1)]  # Padding is often -1.
    is_whole = (table == table.round()).all(0)

    def fitness(order: str) -> tuple[bool, ...]:
        score, boxes = order.index("s"), table[:, _where(order, "b")]
        fits = (
            layout.are_probabilities(table[:, score])
            and is_whole[_where(order, "l") + _where(order, "n")].all()
        )
        return bool(fits), not is_whole[score], layout.are_corners(boxes), _is_sorted(table[:, score])

    orders = [each for each in _ORDERS if len(each) == width] + ["bbbbsl".ljust(width, "e")] * (width > 6)
    best = max(orders, key=fitness, default="")
    return best if best and (is_forced or fitness(best)[0]) else ""


def _is_list(
    table: Array,
    order: str,
    lead: tuple[int, ...],
    clues: Clues,
    pictures: Pictures | None,
    *,
    is_chosen: bool,
) -> bool:
    """Return whether a table whose columns could be those of a list is one."""
    labels, scores = table[:, _where(order, "l")], table[:, order.index("s")]
    is_grid = any(layout.find_strides(pictures, lead[-1] / each) for each in (1, 3))
    # The scores of anchors are whole numbers too, once they have all been rounded to 0.
    if (is_grid or lead[-1] > layout.MOST_QUERIES or "e" in order) and not (is_chosen or (labels > 1).any()):
        return False
    boxes = table[scores > 0][:, _where(order, "b")]
    if not len(boxes):
        is_blank = not table.any() or (table == -1).any()
        return bool(is_blank and (is_chosen or layout.is_told(clues) or (pictures and "l" in order)))
    if not layout.could_be_boxes(boxes) or np.allclose(table.sum(1), 1, atol=0.02):
        return False
    if is_chosen or (layout.is_told(clues) and (labels.size or _is_sorted(scores))):
        return True
    if not layout.are_corners(boxes):
        return bool(pictures and (labels > 1).any() and len(boxes) > 2 and (scores % 1).any())
    has_objects = len(boxes) > 2 and (labels.size or _is_sorted(scores)) and (scores % 1).any()
    return bool(has_objects or (pictures and labels.size))


def _is_sorted(scores: Array) -> bool:
    """Return whether scores fall, but for where another picture or class begins."""
    return len(scores) < 2 or bool(np.mean(np.diff(scores) <= 0) > 0.9)


def _counts(value: Array, lead: tuple[int, ...]) -> Array | None:
    """Return the number of objects in each picture, if an output can be that for a list of this shape."""
    counts = layout.floats(value).ravel()
    if value.ndim > 2 or not ((counts == counts.round()) & (counts >= 0) & (counts <= lead[-1])).all():
        return None
    fits = len(counts) == lead[0] if len(lead) == 2 else len(counts) and counts.sum() <= lead[0]
    return counts.astype(int) if fits else None


def _find_chooser(name: str, about: Background) -> "Node | None":
    """Return the node that has chosen an output's rows: one that suppresses, or else a TopK."""
    nodes = list(_since_the_network(name, about))
    suppressors = (each for each in nodes if each.op_type == "NonMaxSuppression" or "NMS" in each.op_type)
    return next(suppressors, None) or next((each for each in nodes if each.op_type == "TopK"), None)


def _since_the_network(name: str, about: Background) -> Iterator["Node"]:
    """Yield the nodes before an output, the nearest first, back to the last layers that have weights."""
    queue = list(filter(None, [about.producer(name)]))
    for node in queue:
        if node.op_type not in ("Conv", "MatMul", "Gemm") and len(queue) < _MOST_SEARCHED:
            tensors = [*node.inputs, *(tensor for body in node.bodies for tensor in body.outputs)]
            queue += (t.producer for t in tensors if t and t.producer and t.producer not in queue)
        yield node


def _limits(chooser: "Node | None") -> tuple[float | None, float | None]:
    """Return the overlap and the score at which a node suppresses, where they are stored."""
    if not chooser or chooser.op_type != "NonMaxSuppression":
        return None, None
    return _stored(chooser, 3), _stored(chooser, 4)


def _find_cut(name: str, about: Background) -> float | None:
    """Return the score that a row must exceed to be in a list of a free length, if the graph shows it."""
    if not about.has_free_axis(name, -2):
        return None
    tests = (each for each in _since_the_network(name, about) if each.op_type.startswith("Greater"))
    limits = {limit for each in tests if (limit := _stored(each, 1)) and 0 < limit < 1}
    # Another test, as of a box's size, would make it unclear which is that of the score.
    return limits.pop() if len(limits) == 1 else None


def _stored(node: "Node", position: int) -> float | None:
    """Return a node's input, if it is one stored number."""
    from onnx import numpy_helper

    tensor = node.inputs[position] if position < len(node.inputs) else None
    proto = tensor and (tensor.stored or (tensor.producer and tensor.producer.attribute("value")))
    if not proto or proto.external_data or math.prod(proto.dims) != 1:
        return None
    return float(numpy_helper.to_array(proto).ravel()[0])
