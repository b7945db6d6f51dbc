"""The figures by which an output is judged when it is meant to differ: SNR, agreement and KL divergence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lar.judging.masks import is_float, shared_masks
from lar.tensors import Array, Discrepancy, Tolerance, Value

LEAST_PROBABILITY = 1e-12
"""A probability that was rounded to 0 counts as this, or it would make the divergence infinite."""
_CHUNK = 2**16
_SUMS = ("discrepancy", "unmasked", "masks")


@dataclass
class OutputFigures:
    """Sums over one output's values. The model's values are the truth of the KL divergence."""

    discrepancy: Discrepancy
    unmasked: Discrepancy
    """The same without masks, whose size would drown all noise. Labels have no part in it."""
    masks: Discrepancy
    """The masks that may be real values: those that differ, and those with nothing beside them."""
    rows: int = 0
    agreeing_rows: int = 0
    scored_rows: int = 0
    """The rows that have a KL divergence, which labels do not."""
    kl_sum: float = 0.0
    divergences: list[Array] = field(default_factory=list)
    """The KL divergence of each single row. These are neither merged nor stored."""

    @classmethod
    def empty(cls, tolerance: Tolerance) -> "OutputFigures":
        return cls(Discrepancy(tolerance), Discrepancy(tolerance), Discrepancy(tolerance))

    @classmethod
    def of(
        cls,
        expected: Value,
        actual: Value,
        tolerance: Tolerance,
        place: tuple[int, ...] = (),
        class_axis: int | None = -1,
    ) -> "OutputFigures":
        """Return the figures of one pair. `place` is the index of these values in the whole output."""
        figures = cls.empty(tolerance)
        if not figures.discrepancy.add(expected, actual, place).mismatch:
            figures._add(expected, actual, class_axis, is_whole=True)
        return figures

    @classmethod
    def from_state(cls, state: Mapping[str, Any], tolerance: Tolerance) -> "OutputFigures":
        # An older checkpoint has its masks among the other values.
        return cls(**{**state, **{name: Discrepancy(tolerance, **state.get(name, {})) for name in _SUMS}})

    def state(self) -> dict[str, Any]:
        counts = {name: value for name, value in vars(self).items() if name != "divergences"}
        return counts | {name: counts[name].state() for name in _SUMS}

    @property
    def is_broken(self) -> bool:
        """Whether the shapes differ, or only one side has a NaN or an infinity. No bound admits that."""
        is_infinite = math.isinf(self.discrepancy.max_abs) and self.snr_db is not None
        return bool(self.discrepancy.mismatch) or is_infinite

    @property
    def snr_db(self) -> float | None:
        return self._snr_db(is_symmetric=False)

    @property
    def agreement(self) -> float | None:
        return self.agreeing_rows / self.rows if self.rows else None

    @property
    def kl(self) -> float | None:
        return self.kl_sum / self.scored_rows if self.scored_rows else None

    def merge(self, other: "OutputFigures") -> None:
        for name in _SUMS:
            getattr(self, name).merge(getattr(other, name))
        for name in ("rows", "agreeing_rows", "scored_rows", "kl_sum"):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def as_json(self, is_symmetric: bool = False) -> dict[str, float | None]:
        """Return the figures that gates bound. With `is_symmetric`, the weaker side is the SNR's signal."""
        return {"snr_db": self._snr_db(is_symmetric), "top1_agreement": self.agreement, "kl": self.kl}

    def _snr_db(self, is_symmetric: bool) -> float | None:
        """Return the lower of the SNRs with and without masks, so they neither drown nor hide noise."""
        sums = [self.unmasked] if self.unmasked.elements else []
        if self.masks.elements:
            sums.append(replace(self.masks))
            sums[-1].merge(self.unmasked)
        if is_symmetric:
            sums += [replace(each, _signal=each._energy) for each in sums]
        return min((each.snr_db for each in sums), default=None)

    def _add(self, expected: Any, actual: Any, axis: int | None, *, is_whole: bool = False) -> None:
        if isinstance(expected, list):
            for pair in zip(expected, actual, strict=True):
                self._add(pair[0], pair[1], axis)
        elif isinstance(expected, dict):  # A classifier's probabilities, by label.
            one, other = (_as_array([side[key] for key in expected]) for side in (expected, actual))
            self._add(one, other, axis)
        elif expected is not None and expected.size:
            if is_float(expected) or is_float(actual) or (actual.dtype.kind in "iu" and actual.itemsize < 4):
                self._add_signal(expected, actual, is_whole)
            if not is_float(actual):
                self.rows += actual.size
                self.agreeing_rows += int(np.count_nonzero(expected == actual))
            elif axis is not None and actual.ndim >= -axis and (width := actual.shape[axis]) > 1:
                self._add_scores(*(np.moveaxis(s, axis, -1).reshape(-1, width) for s in (actual, expected)))

    def _add_signal(self, expected: Array, actual: Array, is_whole: bool) -> None:
        if (masked := shared_masks(expected, actual)).any():
            self.unmasked.add(expected[~masked], actual[~masked])
            counted = masked if masked.all() else masked & (expected != actual)
            self.masks.add(expected[counted], actual[counted])
        elif is_whole:
            self.unmasked.merge(self.discrepancy)
        else:
            self.unmasked.add(expected, actual)

    def _add_scores(self, truth: Array, other: Array) -> None:
        step = max(1, _CHUNK // truth.shape[1])
        for start in range(0, len(truth), step):
            p, q = (side[start : start + step].astype(np.float64) for side in (truth, other))
            # argmax takes a NaN for the greatest value.
            has_nan = np.isnan(p).any(1) | np.isnan(q).any(1)
            self.agreeing_rows += int(np.count_nonzero((p.argmax(1) == q.argmax(1)) & ~has_nan))
            self.divergences.append(divergences(p, q))
            self.kl_sum += float(self.divergences[-1].sum())
        self.rows += len(truth)
        self.scored_rows += len(truth)


def divergences(truth: Array, other: Array) -> Array:
    """Return each row's KL divergence. A second softmax would flatten probabilities, and hide any change."""
    with np.errstate(all="ignore"):
        if truth.min() >= 0 and np.abs(truth.sum(1) - 1).max() < 0.01:
            truth, other = (np.log(np.maximum(side, LEAST_PROBABILITY)) for side in (truth, other))
        log_p, log_q = _log_softmax(truth), _log_softmax(other)
        p = np.exp(log_p)
        found: Array = np.where(p == 0, 0, p * (log_p - log_q)).sum(1)
    return np.where(np.isnan(found), math.inf, np.maximum(found, 0))


def _log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def _as_array(values: list[Any]) -> Array:
    return np.array(values, object if any(isinstance(value, str) for value in values) else None)
