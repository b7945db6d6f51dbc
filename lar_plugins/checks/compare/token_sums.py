"""The figures of a language model's quality beyond the mean, in a fixed amount of memory."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lar.generation.scoring import perplexity
from lar.tensors import Array

STEP = 0.002
"""The width of a bin on a logarithmic scale, which is how exact a percentile is."""
LEAST, MOST = 1e-12, 1e12
PERCENTILES = {"kl_p50": 0.5, "kl_p90": 0.9, "kl_p99": 0.99, "kl_p999": 0.999}


class TokenSums:
    def __init__(self) -> None:
        self._bins = Counter[int]()
        self._worst = 0.0
        self._surprisals, self._scored = [0.0, 0.0], 0

    def add_divergences(self, parts: Iterable[Array]) -> None:
        for divergences in parts:
            self._bins.update(np.rint(np.log(np.clip(divergences, LEAST, MOST)) / STEP).astype(int).tolist())
            self._worst = max(self._worst, float(divergences.max()))

    def add_surprisals(self, ours: Array, theirs: Array) -> None:
        self._surprisals = [
            t + float(side.sum(dtype=np.float64))
            for t, side in zip(self._surprisals, (ours, theirs), strict=True)
        ]
        self._scored += len(ours)

    def state(self) -> dict[str, Any]:
        bins = np.array(list(self._bins.items()), np.int64).reshape(-1, 2)
        return {"bins": bins, "sums": np.array([self._worst, *self._surprisals]), "scored": self._scored}

    def merge(self, state: Mapping[str, Any]) -> None:
        worst, *surprisals = state["sums"].tolist()
        self._bins.update(dict(state["bins"].tolist()))
        self._worst, self._scored = max(self._worst, worst), self._scored + state["scored"]
        self._surprisals = [one + other for one, other in zip(self._surprisals, surprisals, strict=True)]

    def as_json(self) -> dict[str, Any]:
        ours, theirs = (
            perplexity(total, self._scored) if self._scored else None for total in self._surprisals
        )
        return {
            **{name: self._percentile(share) if self._bins else None for name, share in PERCENTILES.items()},
            "kl_max": self._worst if self._bins else None,
            "perplexity": ours,
            "reference_perplexity": theirs,
        }

    def _percentile(self, share: float) -> float:
        """Interpolated between the two nearest values, as numpy does."""
        bins, counts = np.array(sorted(self._bins.items())).T
        position = share * (counts.sum() - 1)
        ranks = [math.floor(position), math.ceil(position)]
        below, above = np.exp(STEP * bins[np.searchsorted(counts.cumsum(), ranks, side="right")])
        return min(self._worst, float(below + (above - below) * (position - ranks[0])))
