"""The figures by which an output is judged when it is meant to differ: SNR, agreement and KL divergence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lar.tensors import DTYPES, Array, Discrepancy, Tolerance, Value

MASK_LEVEL = -1e4
"""A value at or below this that both sides have is a mask, whose size would drown all noise."""
LEAST_PROBABILITY = 1e-12
"""A probability that was rounded to 0 counts as this, or it would make the divergence infinite."""
_CHUNK = 2**16


@dataclass
class OutputFigures:
    """Sums over one output's values. The model's values are the truth of the KL divergence."""

    discrepancy: Discrepancy
    unmasked: Discrepancy
    """The same without masks, for the SNR. It has no elements if the values are labels."""
    rows: int = 0
    agreeing_rows: int = 0
    scored_rows: int = 0
    """The rows that have a KL divergence, which labels do not."""
    kl_sum: float = 0.0
    divergences: list[Array] = field(default_factory=list)
    """The KL divergence of each single row. These are neither merged nor stored."""

    @classmethod
    def empty(cls, tolerance: Tolerance) -> "OutputFigures":
        return cls(Discrepancy(tolerance), Discrepancy(tolerance))

    @classmethod
    def of(
        cls, expected: Value, actual: Value, tolerance: Tolerance, place: tuple[int, ...] = ()
    ) -> "OutputFigures":
        """`place` is the index of these values in the whole output."""
        discrepancy = Discrepancy(tolerance).add(expected, actual, place)
        figures = cls(discrepancy, Discrepancy(tolerance))
        if not discrepancy.mismatch:
            figures._add(expected, actual, is_whole=True)
        return figures

    @classmethod
    def from_state(cls, state: Mapping[str, Any], tolerance: Tolerance) -> "OutputFigures":
        sums = {name: Discrepancy(tolerance, **state[name]) for name in ("discrepancy", "unmasked")}
        return cls(**{**state, **sums})

    def state(self) -> dict[str, Any]:
        sums = {name: value for name, value in vars(self).items() if name != "divergences"}
        return sums | {"discrepancy": self.discrepancy.state(), "unmasked": self.unmasked.state()}

    @property
    def is_broken(self) -> bool:
        """Whether the shapes differ, or only one side has a NaN or an infinity. No bound admits that."""
        is_infinite = math.isinf(self.discrepancy.max_abs) and bool(self.unmasked.elements)
        return bool(self.discrepancy.mismatch) or is_infinite

    @property
    def snr_db(self) -> float | None:
        return self.unmasked.snr_db if self.unmasked.elements else None

    @property
    def agreement(self) -> float | None:
        return self.agreeing_rows / self.rows if self.rows else None

    @property
    def kl(self) -> float | None:
        return self.kl_sum / self.scored_rows if self.scored_rows else None

    def merge(self, other: "OutputFigures") -> None:
        self.discrepancy.merge(other.discrepancy)
        self.unmasked.merge(other.unmasked)
        for name in ("rows", "agreeing_rows", "scored_rows", "kl_sum"):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def as_json(self) -> dict[str, float | None]:
        return {"snr_db": self.snr_db, "top1_agreement": self.agreement, "kl": self.kl}

    def _add(self, expected: Any, actual: Any, *, is_whole: bool = False) -> None:
        if isinstance(expected, list):
            for pair in zip(expected, actual, strict=True):
                self._add(*pair)
        elif isinstance(expected, dict):  # A classifier's probabilities, by label.
            self._add(*(_as_array([side[key] for key in expected]) for side in (expected, actual)))
        elif expected is not None and expected.size:
            is_float = _is_float(expected) or _is_float(actual)
            if is_float or (actual.dtype.kind in "iu" and actual.itemsize < 4):
                self._add_signal(expected, actual, is_whole)
            if not _is_float(actual):
                self.rows += actual.size
                self.agreeing_rows += int(np.count_nonzero(expected == actual))
            elif actual.ndim and actual.shape[-1] > 1:
                self._add_scores(*(side.reshape(-1, actual.shape[-1]) for side in (actual, expected)))

    def _add_signal(self, expected: Array, actual: Array, is_whole: bool) -> None:
        with np.errstate(all="ignore"):
            is_mask = (expected <= MASK_LEVEL) & (expected == actual) if _is_float(expected) else np.False_
        if is_mask.any() and not is_mask.all():
            self.unmasked.add(expected[~is_mask], actual[~is_mask])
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
            self.divergences.append(_divergences(p, q))
            self.kl_sum += float(self.divergences[-1].sum())
        self.rows += len(truth)
        self.scored_rows += len(truth)


def _divergences(truth: Array, other: Array) -> Array:
    """Return each row's KL divergence. A second softmax would flatten probabilities, and hide any change."""
    with np.errstate(all="ignore"):
        if truth.min() >= 0 and np.abs(truth.sum(1) - 1).max() < 0.01:
            truth, other = (np.log(np.maximum(side, LEAST_PROBABILITY)) for side in (truth, other))
        log_p, log_q = _log_softmax(truth), _log_softmax(other)
        p = np.exp(log_p)
        divergences: Array = np.where(p == 0, 0, p * (log_p - log_q)).sum(1)
    return np.where(np.isnan(divergences), math.inf, np.maximum(divergences, 0))


def _log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def _is_float(array: Array) -> bool:
    return array.dtype != object and DTYPES[array.dtype.name].kind == "float"


def _as_array(values: list[Any]) -> Array:
    return np.array(values, object if any(isinstance(value, str) for value in values) else None)
