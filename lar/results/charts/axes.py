"""A chart's axes: how far each reaches, and its ticks."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lar.tensors import Array

MAX_TICKS = 5
"""This many labels fit side by side on a phone."""
SMALLEST, LARGEST = 1e-150, 1e150
"""Between these bounds, an axis's span and the ratio of its ends neither overflow nor underflow."""


@dataclass(frozen=True)
class ChartAxis:
    low: float
    high: float
    ticks: list[tuple[float, str]]
    is_log: bool = False

    def share(self, values: Array | float) -> Array:
        """Return how far along the axis each value lies, from 0 to 1."""
        scale = np.log10 if self.is_log else np.asarray
        return np.asarray((scale(values) - scale(self.low)) / (scale(self.high) - scale(self.low)))


def spell_tick(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 and value == round(value) else f"{value:.6g}"


def linear_axis(low: float, high: float, spell: Callable[[float], str], *, is_whole: bool) -> ChartAxis:
    """Return an axis that covers `low` to `high`. With `is_whole`, no tick lies between two whole numbers."""
    if math.isclose(low, high, abs_tol=SMALLEST):
        margin = 1 if abs(low) <= (10 if is_whole else SMALLEST) else abs(low) / 10
        low, high = low - margin if low else 0, high + margin
    unit = 10.0 ** math.floor(math.log10((high - low) / MAX_TICKS))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * MAX_TICKS >= high - low)
    step = max(step, 1) if is_whole else step
    ticks = (number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1))
    return ChartAxis(low, high, [(tick, _label(tick, spell)) for tick in ticks])


def log_axis(low: float, high: float, spell: Callable[[float], str]) -> ChartAxis:
    low, high = low / 1.5, high * 1.5
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    factors = (1, 2, 5) if high / low < 100 else (1,)
    ticks = [tick for power in powers for factor in factors if low <= (tick := factor * 10.0**power) <= high]
    return ChartAxis(
        low, high, [(tick, _label(tick, spell)) for tick in ticks[:: -(-len(ticks) // 7) or 1]], True
    )


def _label(tick: float, spell: Callable[[float], str]) -> str:
    """Return a tick's label without needless zeros, as in `20.0 ms`."""
    return re.sub(r"\.0+\b", "", spell(tick)) if tick else "0"
