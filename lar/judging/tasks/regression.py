"""Regression: the error of each column against its own spread. It is also how unknown floats are read."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from lar import text
from lar.judging.clues import Clues
from lar.judging.maps import channel_axis
from lar.judging.masks import shared_masks
from lar.judging.scores import ALIVE, are_quantities, ends_in_linear_layer, floats_of
from lar.judging.tally import FAR_SMALLER, FEW_VALUES
from lar.judging.task import ItemOutcome, Sides, Task, TaskStanding, Totals, in_runs
from lar.judging.tasks.token_inputs import text_of
from lar.tensors import Array

_MOST_COLUMNS = 16
"""A wider output is judged whole, as features of one kind, unless something shows that it is none."""
_WIDEST_GUESSED, _WIDEST_WATCHED = 256, 4096
_APART, _DEAD = 1e-3, 1e-12
"""A column with less than this share of its output's power is hidden in it. One with this power is dead."""
_LEAST_FOR_SPREAD = 4
_CHUNK = 2**18
_CONSTANT = 1e-12
"""A variance below this share of the mean square is rounding."""
_CASES_IN_ITEM = 30
"""The values of one item depend on each other, so they count as no more cases than this."""


class _Column(NamedTuple):
    error: float
    """The power of the noise over that of the scale."""
    label: str
    scale: str
    cases: float


@dataclass(frozen=True)
class Regression(Task):
    name = "regression"
    default_agreement = 99
    least_in_part = FEW_VALUES

    columns: dict[str, int]
    """The number of columns along each output's last axis. An output that is judged whole has 1."""
    watched: dict[str, int]
    """For an output that is judged whole, the axis along which a far smaller column counts by itself."""
    class_axes: dict[str, int]
    """Where each output would have its classes, if it held scores after all."""
    sure: bool = field(default=False, compare=False)
    has_spread: bool = True
    """Whether the items differ as those in use will. Generated ones often give nearly the same outputs."""

    @classmethod
    def recognise(cls, clues: Clues) -> Self | None:
        if clues.about.is_stepped or not (floats := floats_of(clues)):
            return None
        reason = _reason(clues, floats)
        columns = {name: _count_columns(clues, name, value, bool(reason)) for name, value in floats.items()}
        axes = {name: _find_axis(clues, name, value) for name, value in floats.items() if columns[name] == 1}
        class_axes = {name: channel_axis(clues, name, value) or -1 for name, value in floats.items()}
        watched = {name: axis for name, axis in axes.items() if axis}
        words, has_spread = (
            reason or "nothing shows what the outputs are for",
            not clues.about.are_inputs_generated,
        )
        return cls(list(floats), words, columns, watched, class_axes, bool(reason), has_spread)

    @classmethod
    def beside(cls, task: Task, clues: Clues) -> Self | None:
        """Return the reading of the floats that another task leaves out, or is not sure of."""
        sure = task.outputs if task.is_sure else ()
        doubtful = {
            name: value for name, value in floats_of(clues).items() if value.size and name not in sure
        }
        if isinstance(task, cls) or not (found := cls.recognise(clues._replace(outputs=doubtful))):
            return None
        # What may be scores has columns of one kind, and one that seldom counts may be noisy.
        guessed = [name for name in doubtful if name in task.outputs]
        axes = {name: axis for name in guessed if (axis := _find_axis(clues, name, doubtful[name]))}
        return replace(
            found,
            reason=f"{task.name} is only a guess" if guessed else found.reason,
            columns=found.columns | dict.fromkeys(guessed, 1),
            watched=found.watched | axes,
        )

    @property
    def is_sure(self) -> bool:
        return self.sure

    def class_axis(self, name: str) -> int:
        return self.class_axes[name]

    def parts(self, name: str, value: Array) -> Mapping[str, Array]:
        width = self._width(name, value)
        return {f"column {number}": value[..., number] for number in range(width)} if width > 1 else {}

    def measure(self, sides: Sides) -> Iterator[ItemOutcome]:
        pairs = {name: self._pair(sides, name) for name in self.outputs}
        lengths = {
            len(one) if one.ndim > 1 or sides.about.has_free_axis(n, 0) else 1
            for n, (one, _) in pairs.items()
        }
        items = max(1, lengths.pop()) if len(lengths) == 1 else 1
        sums = {}
        for name, (one, other) in pairs.items():
            is_watched = name in self.watched and one.ndim > 1 and 0 < one.shape[-1] <= _WIDEST_WATCHED
            width = one.shape[-1] if is_watched else self._width(name, one)
            sums[f"{width} {name}"] = _sums(
                *(side.reshape(items, side.size // items // width, width) for side in (one, other))
            )
        # The spreads are not known yet, so the items are ranked by their errors against the batch's sizes.
        errors = {
            key: s[:, 3] / np.maximum(self._sizes(key, s[:, 2].mean(0)), 1e-300) for key, s in sums.items()
        }
        faults = np.max([each.max(1) for each in errors.values()], 0)
        return in_runs(sums, faults, partial(self._exhibit, sides, errors, items))

    def assess(self, totals: Totals) -> TaskStanding:
        columns = [
            column for key, sums in totals.sums.items() for column in self._columns(key, sums, totals.items)
        ]
        if not columns:
            return TaskStanding(None, "the outputs have no finite values", 0, 0)
        worst = max(columns)
        # The logarithm of a ratio of two variances has a variance of about 4 over the count.
        factor = math.exp(1.96 * math.sqrt(4 / worst.cases))
        bounds = max(0, 1 - worst.error * factor), max(0, 1 - worst.error / factor)
        words = f"the error of {worst.label} is {100 * math.sqrt(worst.error):.3g}% of its {worst.scale}"
        if not worst.error:
            words = "the values are the same"
        elif math.isinf(worst.error):
            words = f"the error of {worst.label} is beyond any share of its {worst.scale}"
        elif len(columns) > 1:
            words += f", the worst of {len(columns):,}"
        return TaskStanding(max(0, 1 - worst.error), words, worst.cases, worst.error, bounds=bounds)

    def _width(self, name: str, value: Array) -> int:
        return self.columns[name] if value.shape[-1:] == (self.columns[name],) else 1

    def _pair(self, sides: Sides, name: str) -> tuple[Array, Array]:
        """Return both sides of an output, with its columns along the last axis."""
        one, other = np.asarray(sides.original[name]), np.asarray(sides.other[name])
        is_turned = self.watched.get(name) == 1 and one.ndim == 3
        return (one.swapaxes(1, 2), other.swapaxes(1, 2)) if is_turned else (one, other)

    def _sizes(self, key: str, squares: Array) -> Array:
        """Return what each column's error is held against, to rank the items."""
        return (
            np.where(squares < _APART * squares.mean(), squares, squares.mean())
            if key.partition(" ")[2] in self.watched
            else squares
        )

    def _columns(self, key: str, sums: Array, items: int) -> Iterator[_Column]:
        name = key.partition(" ")[2]
        labels = [f"column {number} of {name}" for number in range(sums.shape[1])]
        if name in self.watched or len(labels) == 1:
            counts, _, squares, _, _, zeros = sums
            # A feature that is often 0 is small because it is seldom active, and not by its unit.
            is_apart = (squares < _APART * squares.mean()) & (squares > _DEAD * counts)
            apart = np.flatnonzero(is_apart & (counts >= FEW_VALUES) & (zeros == 0))
            labels = [name, *(labels[number] for number in apart)]
            sums = np.hstack([sums.sum(1, keepdims=True), sums[:, apart]])
        counts, totals, squares, noises, shifts, _ = sums
        sizes = squares / np.maximum(counts, 1)
        for number in np.flatnonzero(counts):
            count, size = counts[number], sizes[number]
            variance, noise = size - (totals[number] / count) ** 2, noises[number] / count
            # The side that is taken for the truth may be the one that has gone dead.
            if variance <= _CONSTANT * size < (varied := noise - (shifts[number] / count) ** 2):
                variance = varied if 0 < ALIVE * size < varied else 0
            if self.has_spread and count >= _LEAST_FOR_SPREAD and variance > _CONSTANT * size:
                scale, power = "spread", variance
            else:
                # Among few values one may be near 0 by chance, so only a far smaller column has its own size.
                is_apart = size and (count >= FEW_VALUES or size < FAR_SMALLER * sizes.max())
                scale, power = "size", size if is_apart else sizes.mean()
            error = noise / power if power else math.inf if noise else 0
            yield _Column(
                math.inf if math.isnan(error) else float(error),
                labels[number],
                scale,
                min(count, _CASES_IN_ITEM * items),
            )

    def _exhibit(self, sides: Sides, errors: Mapping[str, Array], items: int, row: int) -> dict[str, Any]:
        key = max(errors, key=lambda key: errors[key][row].max())
        name, column, width = key.partition(" ")[2], errors[key][row].argmax(), errors[key].shape[1]
        was, now = (
            side.reshape(items, -1, width)[row, :, column].astype(np.float64)
            for side in self._pair(sides, name)
        )
        at, label = (
            np.where(was == now, 0, np.abs(was - now)).argmax(),
            f"column {column} of {name}" if width > 1 else name,
        )
        words = f"in {label}, {text.number(was[at])} becomes {text.number(now[at])}"
        return {"words": words, **text_of(sides.about, sides.inputs, row)}


def _sums(original: Array, other: Array) -> Array:
    """Return by item and column the count, the sum, the squares, the error's squares and sum, the zeros."""
    # Copies in float64 of a large output would take several times its memory.
    if original.size > _CHUNK and original.shape[axis := int(np.argmax(original.shape[:2]))] > 1:
        halves = list(map(_sums, np.array_split(original, 2, axis), np.array_split(other, 2, axis)))
        return np.asarray(halves[0] + halves[1]) if axis else np.concatenate(halves)
    counted = ~shared_masks(original, other)
    original, errors = original.astype(np.float64), other.astype(np.float64)
    counted &= np.isfinite(original)
    errors -= original
    original[~counted] = errors[~counted] = 0
    squares, noises = (np.einsum("irc,irc->ic", each, each) for each in (original, errors))
    return np.stack(
        [counted.sum(1), original.sum(1), squares, noises, errors.sum(1), (counted & (original == 0)).sum(1)],
        1,
    )


def _count_columns(clues: Clues, name: str, value: Array, is_sure: bool) -> int:
    if value.ndim not in (2, 3) or clues.about.has_free_axis(name, -1):
        return 1
    return max(1, value.shape[-1]) if is_sure or value.shape[-1] <= _MOST_COLUMNS else 1


def _find_axis(clues: Clues, name: str, value: Array) -> int | None:
    """Return the shortest fixed axis of a table or a series, along which it may have unlike quantities."""
    fixed = [axis for axis in range(1, value.ndim) if not clues.about.has_free_axis(name, axis)]
    axes = [axis for axis in fixed if value.ndim < 4 and 1 < value.shape[axis] <= _WIDEST_WATCHED]
    return min(reversed(axes), key=lambda axis: value.shape[axis], default=None)


def _reason(clues: Clues, floats: Mapping[str, Array]) -> str | None:
    """Return what shows that the outputs are quantities, and not scores for classes."""
    if clues.is_named:
        return "--task names it"
    if clues.about.config.get("problem_type") == "regression":
        return "config.json says so"
    makers = [
        next((op for op in clues.about.ops_behind(n)[:3] if op.endswith("Regressor")), None) for n in floats
    ]
    if all(makers):
        return f"{next(iter(floats))} comes from a {makers[0]}"
    if all(value.ndim in (1, 2) and value.size for value in floats.values()):
        name = next(iter(floats))
        if all(value.shape[-1] <= _WIDEST_GUESSED and are_quantities(value, -1) for value in floats.values()):
            return f"{name} has values that are too large or too unlike for scores"
        if all(v.shape[1:] in ((), (1,)) and ends_in_linear_layer(clues.about, n) for n, v in floats.items()):
            return f"a linear layer gives each item one value in {name}"
    return None
