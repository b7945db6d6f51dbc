"""Statistics of latencies. They have long tails and come in streaks, so all rests on medians."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lar.tensors.types import Array

__all__ = [
    "BLOCKS",
    "MIN_SAMPLE",
    "Estimate",
    "Sample",
    "around",
    "median",
    "paired_ratio",
    "quantile",
    "ratio",
    "summarize",
    "thinned",
]

Sample: TypeAlias = Sequence[float] | Array

BLOCKS = 10
MIN_SAMPLE = 6
"""With fewer values, even the least and the greatest do not enclose the median with 95% confidence."""
MAX_SORTED = 100_000
_Z = 1.96
# Student's t for 95%, by the number of blocks.
_T = {6: 2.571, 7: 2.447, 8: 2.365, 9: 2.306, 10: 2.262}


class Estimate(NamedTuple):
    """A figure with its uncertainty."""

    value: float
    interval: tuple[float, float] | None
    """The interval at 95% confidence, if the sample is large enough for that."""

    def is_above(self, limit: float) -> bool:
        return self.interval is not None and self.interval[0] > limit

    def is_below(self, limit: float) -> bool:
        return self.interval is not None and self.interval[1] < limit

    def as_factor(self) -> str:
        """Spell an estimate of a ratio, with its interval."""
        bounds = "too few runs for an interval"
        if self.interval:
            bounds = f"95% interval {self.interval[0]:.3f} to {self.interval[1]:.3f}"
        return f"{self.value:.3f}× ({bounds})"


def around(value: float, uncertainty: float) -> Estimate:
    """Return an estimate whose interval reaches this share of the value to either side."""
    return Estimate(value, (value / (1 + uncertainty), value * (1 + uncertainty)))


def thinned(sample: Sample) -> Array:
    """Return an even selection of a long sample, so that the copies which sorting makes stay small."""
    return np.asarray(sample)[:: len(sample) // MAX_SORTED + 1]


def quantile(sample: Sample, share: float) -> float:
    """Return an interpolated quantile.

    It is that of `np.quantile`, whose first call imports `numpy.ma` and would cost a plain run 15 ms.
    """
    return float(np.interp(share * (len(sample) - 1), np.arange(len(sample)), np.sort(sample)))


def median(sample: Sample) -> Estimate:
    """Return the median of a sample that is in the order of time, with its interval.

    The interval from ranks takes the values for independent. The one from the medians of consecutive blocks
    does not, so it widens with drift. The result spans both.
    """
    values = thinned(sample)
    count, middle = len(values), quantile(values, 0.5)
    if count < MIN_SAMPLE:
        return Estimate(middle, None)
    rank = max(0, math.floor((count - 1 - _Z * math.sqrt(count)) / 2))
    least, low, high, greatest = np.sort(values)[[0, rank, -1 - rank, -1]].tolist()
    blocks = [quantile(block, 0.5) for block in np.array_split(values, min(BLOCKS, count))]
    margin = _T[len(blocks)] * float(np.std(blocks, ddof=1)) / math.sqrt(len(blocks))
    return Estimate(
        middle, (max(least, min(low, middle - margin)), min(greatest, max(high, middle + margin)))
    )


def fewest_for(share: float) -> int:
    """Return the size from which on a sample's greatest value lies above a quantile with 97.5% confidence."""
    return math.ceil(math.log(0.025) / math.log(share))


def percentile(sample: Sample, share: float) -> Estimate | None:
    """Return an upper quantile of a sample that is in the order of time, or None if that is too small.

    Its interval is from ranks, and is wider the more the high values bunch in some blocks of the sample.
    """
    values = np.asarray(sample)
    if (count := len(values)) < fewest_for(share):
        return None
    ordered = np.sort(values)
    value = float(np.interp(share * (count - 1), np.arange(count), ordered))
    margin = max(_Z * math.sqrt(share * (1 - share) / count), _margin_of_mean(values > value))
    low = max(0, math.floor((share - margin) * count) - 1)
    high = min(count - 1, math.ceil((share + margin) * count))
    return Estimate(value, (float(ordered[low]), float(ordered[high])))


def mean(sample: Sample) -> Estimate:
    """Return the mean of a sample that is in the order of time, with an interval that drift widens."""
    value = float(np.mean(sample))
    if len(sample) < MIN_SAMPLE:
        return Estimate(value, None)
    margin = _margin_of_mean(sample)
    return Estimate(value, (value - margin, value + margin))


def _margin_of_mean(sample: Sample) -> float:
    blocks = [float(block.mean()) for block in np.array_split(np.asarray(sample), min(BLOCKS, len(sample)))]
    return _T[len(blocks)] * float(np.std(blocks, ddof=1)) / math.sqrt(len(blocks))


def paired_ratio(numerators: Sample, denominators: Sample) -> Estimate:
    """Return the median ratio of times that were taken in turn, so that each pair met the same conditions."""
    middle, interval = median(np.log(np.divide(numerators, denominators)))
    return Estimate(math.exp(middle), interval and (math.exp(interval[0]), math.exp(interval[1])))


def ratio(numerator: Estimate, denominator: Estimate) -> Estimate:
    """Return the ratio of two medians that were measured apart."""
    value = numerator.value / denominator.value
    if not (numerator.interval and denominator.interval):
        return Estimate(value, None)
    ours = [math.log(bound / numerator.value) for bound in numerator.interval]
    theirs = [math.log(bound / denominator.value) for bound in denominator.interval]
    down, up = math.hypot(ours[0], theirs[1]), math.hypot(ours[1], theirs[0])
    return Estimate(value, (value * math.exp(-down), value * math.exp(up)))


def summarize(latencies_ns: Sample) -> dict[str, Any]:
    """Return the statistics of latencies, in milliseconds.

    A percentile needs a run beyond it: p90 takes 10 runs, and p99 takes 100.
    """
    names = ("mean", "median", "median_interval", "min", "max", "stddev", "p90", "p99")
    count = len(latencies_ns)
    if not count:
        return {"iterations": 0} | {f"{name}_ms": None for name in names}
    every, times = np.asarray(latencies_ns), thinned(latencies_ns) / 1e6
    average, chunks = float(every.mean()), np.array_split(every, count // MAX_SORTED + 1)
    squares = sum(float(np.square(chunk - average).sum()) for chunk in chunks)
    figures = (
        average / 1e6,
        *median(times),
        float(every.min()) / 1e6,
        float(every.max()) / 1e6,
        math.sqrt(squares / max(1, count - 1)) / 1e6,
        quantile(times, 0.9) if count >= 10 else None,
        quantile(times, 0.99) if count >= 100 else None,
    )
    return {"iterations": count} | {f"{name}_ms": figure for name, figure in zip(names, figures, strict=True)}
