"""Latencies in a size that does not grow with the run."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lar import stats

MAX_POINTS = 1000
MAX_BINS = 60
FENCE = 10
"""The histogram ends this many interquartile ranges above the third quartile.

One that reached to the greatest latency would be a single bar.
"""


def over_time(latencies_ns: Sequence[int], first: int) -> dict[str, Any]:
    """Return a point for each stretch of iterations.

    Each has the stretch's greatest latency, which keeps a spike in sight.
    """
    every = np.asarray(latencies_ns)
    starts = range(0, len(every), math.ceil(len(every) / MAX_POINTS))
    stretches = [every[start : start + starts.step] for start in starts]
    return {
        "stretch": starts.step,
        "iteration": [first + start for start in starts],
        "median_ms": [stats.quantile(stretch, 0.5) / 1e6 for stretch in stretches],
        "slowest": [
            first + start + int(part.argmax()) for start, part in zip(starts, stretches, strict=True)
        ],
        "max_ms": [stretch.max() / 1e6 for stretch in stretches],
    }


def histogram(latencies_ns: Sequence[int]) -> dict[str, Any]:
    every, sample = np.asarray(latencies_ns), stats.thinned(latencies_ns)
    lower, upper = stats.quantile(sample, 0.25), stats.quantile(sample, 0.75)
    least = int(every.min())
    end = max(least + 1, min(every.max(), upper + FENCE * (upper - lower)))
    counts, edges = np.histogram(every, min(MAX_BINS, math.ceil(3 * len(every) ** 0.5)), (least, end))
    return {"edges_ms": edges / 1e6, "counts": counts, "slower": len(every) - counts.sum()}
