"""How far a value is from the one that was expected."""

import math
import sys
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from lar import text
from lar.tensors.rounding import FLOAT32, Allowance
from lar.tensors.types import DTYPES, Array, Value, describe_value, map_item

# Its float64 copies stay in the processor's cache. For over 10,000, BLAS wakes threads that slow the engine.
_CHUNK = 10_000


@dataclass(frozen=True)
class Tolerance:
    """`maxerr`, or else `rtol` and `atol`. With none, floats may differ by rounding, and integers not at all.

    Integers of 32 and 64 bits are labels, indices and sizes, so only `atol` loosens them.
    """

    maxerr: float | None = None
    rtol: float | None = None
    atol: float | None = None
    rounding: float = field(default=FLOAT32.limit, compare=False, kw_only=True)
    """The default's limit, against an element's scale. Values of a coarser type get that type's."""
    fine_outputs: frozenset[str] = field(default=frozenset(), compare=False, kw_only=True)
    """The outputs that keep float32's limit, as no coarser node leads to them."""

    def of(self, output: str) -> "Tolerance":
        """Return the tolerance for one output."""
        return replace(self, rounding=FLOAT32.limit) if output in self.fine_outputs else self

    @property
    def is_default(self) -> bool:
        return self.maxerr is None and not self.is_additive

    @property
    def words(self) -> str:
        """The rule as a message names it: `rounding`, or the flags that were given."""
        return "rounding" if self.is_default else str(self)

    @property
    def is_additive(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def relative_limit(self) -> float:
        return FLOAT32.limit if self.maxerr is None else self.maxerr

    def as_json(self) -> dict[str, float]:
        if self.is_additive:
            return {"rtol": self.rtol or 0.0, "atol": self.atol or 0.0}
        return {"maxerr": self.relative_limit} | ({"by_rounding": True} if self.is_default else {})

    def __str__(self) -> str:
        """The limits as flags. The names of stored states hold this, so it stays as it is."""
        limits = (item for item in self.as_json().items() if item[0] != "by_rounding")
        return " ".join(f"--{name} {value:g}" for name, value in limits)


class Outlier(NamedTuple):
    excess: float
    """The larger, the further past the tolerance."""
    place: tuple[int | str, ...]
    """The element's index. For a sequence or a map, that starts with the item's position or key."""
    expected: Any
    actual: Any


@dataclass(slots=True)
class Discrepancy:
    """The errors, added up over all the pairs of values that it is given."""

    tolerance: Tolerance
    elements: int = 0
    over: int = 0
    """Elements past the tolerance."""
    worst: Outlier | None = None
    mismatch: str | None = None
    """How the two differ in shape or kind, so that their elements cannot be compared."""
    max_abs: float = 0.0
    max_rel: float = 0.0
    """The greatest |e - g| / max(1, min(|e|, |g|)), for the expected e and the given g.

    Both maxima are inf where only one side is NaN or infinite.
    """
    # Sums over the finite pairs: of e², g², e·g and (e - g)².
    _signal: float = 0.0
    _energy: float = 0.0
    _product: float = 0.0
    _noise: float = 0.0
    _worst_is_wide: bool = field(default=False, init=False)
    """Whether `worst` is an integer of 32 or 64 bits."""

    @property
    def passed(self) -> bool:
        return not (self.over or self.mismatch)

    @property
    def is_slight(self) -> bool:
        """Whether, by default, it passes but for small channels, such as the tail of a Gelu.

        That is enough for an inner tensor, as the tensors after it show whether those channels matter.
        """
        may_round = not self._is_lenient and self.worst is not None and isinstance(self.worst.actual, float)
        return self.passed or (may_round and max(self.max_rel, self.noise_ratio) <= FLOAT32.limit)

    @property
    def noise_ratio(self) -> float:
        """The norm of the difference over that of the expected values."""
        if self.mismatch or math.isinf(self.max_abs):
            return math.inf
        return math.sqrt(self._noise / self._signal) if self._signal else math.inf if self._noise else 0.0

    @property
    def snr_db(self) -> float:
        return decibels(self.noise_ratio)

    @property
    def cosine(self) -> float | None:
        if self.mismatch or math.isinf(self.max_abs):
            return None
        if not (self._signal and self._energy):
            return None if self._noise else 1.0
        return self._product / math.sqrt(self._signal) / math.sqrt(self._energy)

    def add(self, expected: Value, actual: Value, place: tuple[int | str, ...] = ()) -> "Discrepancy":
        if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
            self._add_tensors(expected, actual, place)
        elif classes := _shared_classes(expected, actual):
            self._add_scores(expected, actual, classes, place)
        elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
            for position, pair in enumerate(zip(expected, actual, strict=True)):
                self.add(*pair, (*place, position))
        elif isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
            for key in expected:
                self.add(map_item(expected[key]), map_item(actual[key]), (*place, key))
        elif isinstance(expected, dict) and isinstance(actual, dict):
            odd = text.listing(sorted(map(str, expected.keys() ^ actual.keys())))
            self.mismatch = self.mismatch or f"only one of the maps has {odd}"
        elif expected is not None or actual is not None:
            self._add_mismatch(describe_value(expected), describe_value(actual))
        return self

    def merge(self, other: "Discrepancy") -> None:
        self.mismatch = self.mismatch or other.mismatch
        if other.worst and (not self.worst or other.worst.excess > self.worst.excess):
            self.worst, self._worst_is_wide = other.worst, other._worst_is_wide
        self.max_abs, self.max_rel = max(self.max_abs, other.max_abs), max(self.max_rel, other.max_rel)
        for name in ("elements", "over", "_signal", "_energy", "_product", "_noise"):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def excused(self) -> "Discrepancy":
        """Return the same figures with nothing over the tolerance, once rounding is known to be the cause."""
        return replace(self, over=0, worst=None, mismatch=None)

    def state(self) -> dict[str, Any]:
        """Plain data, as keywords for a new one. It lacks the worst element."""
        left_out = ("tolerance", "worst", "_worst_is_wide")
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in left_out}

    def as_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "max_abs_error": None if self.mismatch else self.max_abs,
            "max_rel_error": None if self.mismatch else self.max_rel,
            "cosine": self.cosine,
            "snr_db": None if self.mismatch else self.snr_db,
            "elements": self.elements,
            "over_tolerance": self.over,
            "mismatch": self.mismatch,
        }

    def evidence(self) -> dict[str, Any]:
        """`as_json` with the worst element, for a finding."""
        _, index, expected, actual = self.worst or (None,) * 4
        return self.as_json() | {"index": index, "expected": expected, "actual": actual}

    def rows(self, other_side: str) -> list[tuple[str, str]]:
        """Return the rows that describe a failure in a finding's table.

        `other_side` introduces the expected value.
        """
        if self.mismatch or not self.worst:
            return [("value", self.mismatch or "")]
        _, index, expected, actual = self.worst
        where = f" at {list(index)}" if index else ""
        share = f"{self.over:,} of {self.elements:,} differ"
        rows = [("value", f"{_show(actual)}{where}, {other_side} {_show(expected)}; {share}")]
        if not isinstance(actual, str):
            rule = "more than rounding" if isinstance(actual, float) else "must be 0"
            if self._is_lenient:
                rule = f"limit {self.tolerance}"
            if self._worst_is_wide and self._is_lenient:
                atol = self.tolerance.atol
                rule = f"limit --atol {atol:g}" if atol else "must be 0, as only --atol loosens integers"
            rows.append(("error", f"{self.max_rel:.3g} relative, {self.max_abs:.3g} absolute; {rule}"))
        return rows

    @property
    def _is_lenient(self) -> bool:
        return not self.tolerance.is_default

    def _add_scores(
        self, expected: Any, actual: Any, classes: list[Any], place: tuple[int | str, ...]
    ) -> None:
        """Compare rows of scores by class as a matrix, in which each has neighbours to give it a scale."""
        tables = (np.array([[row[key] for key in classes] for row in side]) for side in (expected, actual))
        found = Discrepancy(self.tolerance).add(*tables)  # type: ignore[arg-type]
        if found.worst:
            row, column = found.worst.place
            found.worst = found.worst._replace(place=(*place, row, classes[int(column)]))
        self.merge(found)

    def _add_mismatch(self, expected: str, actual: str) -> None:
        self.mismatch = self.mismatch or f"{actual} instead of {expected}"

    def _add_tensors(self, expected: Array, actual: Array, place: tuple[int | str, ...]) -> None:
        kinds = [DTYPES[a.dtype.name].kind if a.dtype != object else "string" for a in (expected, actual)]
        if expected.shape != actual.shape:
            return self._add_mismatch(text.shape(expected.shape), f"the shape is {text.shape(actual.shape)}")
        if kinds.count("string") == 1:
            return self._add_mismatch(f"{kinds[0]}s", f"{kinds[1]}s")
        if "complex" in kinds:  # The two parts are compared as floats, along a further axis.
            expected, actual = (np.stack([a.real, a.imag], -1) for a in (expected, actual))
            return self._add_tensors(expected, actual, place)
        is_wide = any(a.dtype.kind in "iu" and a.dtype.itemsize >= 4 for a in (expected, actual))
        wanted, got = expected.reshape(-1), actual.reshape(-1)
        rule: Tolerance | Allowance = self.tolerance
        if is_wide or not ("float" in kinds or self._is_lenient):
            rule = Tolerance(atol=self.tolerance.atol or 0.0)
        elif not self._is_lenient:
            rule = Allowance(expected.shape, wanted, got, self.tolerance.rounding)
        self.elements += wanted.size
        with np.errstate(all="ignore"):
            for start in range(0, wanted.size, _CHUNK):
                e, g = wanted[start : start + _CHUNK], got[start : start + _CHUNK]
                excess = (e != g).astype(float) if "string" in kinds else self._add_numbers(e, g, rule, start)
                if excess is not None and (over := np.count_nonzero(excess > 0)):
                    self.over += int(over)
                    if "string" in kinds:
                        self.max_abs = self.max_rel = math.inf
                    at = int(excess.argmax())
                    if not self.worst or excess[at] > self.worst.excess:
                        index = map(int, np.unravel_index(start + at, expected.shape))
                        self.worst = Outlier(float(excess[at]), (*place, *index), e.item(at), g.item(at))
                        self._worst_is_wide = is_wide
        return None

    def _add_numbers(
        self, expected: Array, actual: Array, rule: Tolerance | Allowance, start: int
    ) -> Array | None:
        """Return how far each element is past the tolerance, or None if it is plain that none is."""
        e, g = expected.astype(np.float64), actual.astype(np.float64)
        distance, infinite = e - g, None
        np.abs(distance, out=distance)
        if expected.dtype.kind in "iu" and actual.dtype.kind in "iu":
            # float64 drops the last digits of a large integer.
            step = expected.astype(np.uint64) - actual.astype(np.uint64)
            distance = np.where(distance < 2**62, np.minimum(step, -step), distance)
        if not math.isfinite(farthest := distance.max()):
            is_odd = ~np.isfinite(distance)
            infinite = is_odd & (e != g) & ~(np.isnan(e) & np.isnan(g))
            e[is_odd] = g[is_odd] = distance[is_odd] = 0
            farthest = distance.max()
        self._signal += float(e.dot(e))
        self._energy += float(g.dot(g))
        self._product += float(e.dot(g))
        self._noise += float(distance.dot(distance))
        if infinite is not None and infinite.any():
            distance[infinite] = farthest = math.inf
        self.max_abs = max(self.max_abs, float(farthest))

        surely_within = 0.0
        if isinstance(rule, Tolerance):
            surely_within = (rule.atol or 0) if rule.is_additive else rule.relative_limit
        if farthest <= min(self.max_rel, surely_within) and farthest < math.inf:
            return None
        size = np.abs(e, out=e)
        lesser = np.minimum(size, np.abs(g, out=g), out=g)
        if isinstance(rule, Allowance) and farthest <= self.max_rel < math.inf:
            return rule.excess(start, distance, lesser)
        relative = distance / np.maximum(lesser, 1.0)
        self.max_rel = max(self.max_rel, largest := float(relative.max()))
        if isinstance(rule, Allowance):
            if (excess := rule.excess(start, distance, lesser)) is None:
                return None
        elif rule.is_additive:
            # An infinite rtol allows nothing where 0 is expected, and must not make a NaN there.
            rtol = min(rule.rtol or 0, sys.float_info.max)
            excess = distance - ((rule.atol or 0) + rtol * size)
        elif largest <= surely_within and largest < math.inf:
            return None
        else:
            excess = relative - surely_within
        if infinite is not None:
            excess[infinite] = math.inf  # Even past an infinite tolerance.
        return excess


def _shared_classes(one: Any, other: Any) -> list[Any]:
    """Return the keys of two equally long lists of maps, if all maps have those keys and hold floats."""
    if not (isinstance(one, list) and isinstance(other, list) and one and len(one) == len(other)):
        return []
    rows = [*one, *other]
    is_table = all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows)
    return (
        list(rows[0]) if is_table and all(isinstance(v, float) for row in rows for v in row.values()) else []
    )


def decibels(noise_ratio: float) -> float:
    """Return the signal-to-noise ratio in decibels."""
    return -20 * math.log10(noise_ratio) if noise_ratio else math.inf


def _show(element: Any) -> str:
    return f"{element:.8g}".replace("nan", "NaN") if isinstance(element, float) else repr(element)
