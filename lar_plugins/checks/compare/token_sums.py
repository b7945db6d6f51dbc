"""The figures of a language model's quality beyond the mean, in a fixed amount of memory."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from lar.generation.scoring import perplexity, surprisals
from lar.judging import OutputFigures
from lar.tensors import Array

STEP = 0.002
"""The width of a bin on a logarithmic scale, which is how exact a percentile is."""
LEAST, MOST = 1e-12, 1e12
PERCENTILES = {"kl_p50": 0.5, "kl_p90": 0.9, "kl_p99": 0.99, "kl_p999": 0.999}


class TokenSums:
    def __init__(self) -> None:
        self._bins = Counter[int]()
        self._worst = 0.0
        self._surprisals, self._scored = np.zeros(2), 0

    def add(self, figures: OutputFigures, ours: Array, theirs: Array, tokens: Array) -> None:
        """Add the figures of both models' logits for some tokens."""
        if figures.discrepancy.mismatch:
            return
        for divergences in figures.divergences:
            self._bins.update(np.rint(np.log(np.clip(divergences, LEAST, MOST)) / STEP).astype(int).tolist())
            self._worst = max(self._worst, float(divergences.max()))
        both = np.array([surprisals(ours, tokens), surprisals(theirs, tokens)], np.float64)
        self._surprisals += both.sum(1)
        self._scored += both.shape[1]

    def state(self) -> dict[str, Any]:
        bins = np.array(list(self._bins.items()), np.int64).reshape(-1, 2)
        return {"bins": bins, "sums": np.array([self._worst, *self._surprisals]), "scored": self._scored}

    def merge(self, state: Mapping[str, Any]) -> None:
        worst, *sums = state["sums"].tolist()
        self._bins.update(dict(state["bins"].tolist()))
        self._worst, self._scored = max(self._worst, worst), self._scored + state["scored"]
        self._surprisals += sums

    def as_json(self) -> dict[str, Any]:
        ours, theirs = (
            perplexity(total, self._scored) if self._scored else None for total in self._surprisals.tolist()
        )
        return {
            **{name: self._percentile(share) if self._bins else None for name, share in PERCENTILES.items()},
            "kl_max": self._worst if self._bins else None,
            "perplexity": ours,
            "reference_perplexity": theirs,
        }

    def _percentile(self, share: float) -> float:
        """Return a percentile, interpolated between the two nearest values, as numpy does."""
        bins, counts = np.array(sorted(self._bins.items())).T
        position = share * (counts.sum() - 1)
        ranks = [math.floor(position), math.ceil(position)]
        below, above = np.exp(STEP * bins[np.searchsorted(counts.cumsum(), ranks, side="right")])
        return min(self._worst, float(below + (above - below) * (position - ranks[0])))
