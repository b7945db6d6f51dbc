"""Embedding: the same nearest neighbours among the items."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from lar import text
from lar.inputs import names
from lar.judging import scores
from lar.judging.clues import Clues
from lar.judging.tally import FEW_VALUES
from lar.judging.task import ItemOutcome, Sides, Task, TaskStanding, Totals, Values
from lar.judging.tasks import token_inputs
from lar.tensors import Array

NEIGHBOURS = 10
_LEAST_WIDTH = 16
_TIED = 0.01
"""Two neighbours are nearly tied if their cosines are this close, and closer than most."""
_UNIT = 2e-3
_OTHER_LENGTH = 0.1
"""A vector that should have a length of 1 has lost that if it is so far off."""
_LOST_PER_COSINE = 10
"""About this many percent of the neighbours change as the cosine falls by one percent."""


@dataclass(frozen=True)
class Embedding(Task):
    name = "embedding"
    default_agreement = 90

    takes_first: bool = False
    """Whether a text's vector is that of its first token, and not the mean of all."""
    has_neighbours: bool = True
    """Whether the items are unlike enough to have any. Generated ones are all about as near as each other."""

    @classmethod
    def recognise(cls, clues: Clues) -> Self | None:
        floats, about = scores.floats_of(clues), clues.about
        reasons = {name: reason for name, value in floats.items() if (reason := _reason(clues, name, value))}
        # Features beside other outputs are a by-product.
        if not reasons or about.is_stepped or (len(reasons) < len(floats) and not clues.is_named):
            return None
        first = floats[next(iter(reasons))]
        alike = [n for n in reasons if (len(floats[n]), floats[n].shape[-1]) == (len(first), first.shape[-1])]
        takes_first = about.read("1_Pooling/config.json").get("pooling_mode_cls_token") is True
        return cls(alike, reasons[alike[0]], takes_first, not about.are_inputs_generated)

    def class_axis(self, name: str) -> None:
        return None

    def aligned(self, sides: Sides, *, is_gated: bool) -> tuple[Values, Values]:
        """Return the outputs, under gates with zeros for the padding's states, which nothing reads."""

        def blanked(value: Any) -> Any:
            if not is_gated or value.ndim != 3:
                return value
            is_real = token_inputs.real_tokens(sides.inputs, value.shape[:2])[..., None]
            # Pooling multiplies by the mask, which leaves a NaN as it is.
            return np.where(is_real | ~np.isfinite(value), value, value.dtype.type(0))

        original, other = (
            {n: blanked(side[n]) for n in self.outputs} for side in (sides.original, sides.other)
        )
        return original, other

    def measure(self, sides: Sides) -> Iterator[ItemOutcome]:
        pooled = [
            [self._pool(sides, side[name]) for name in self.outputs] for side in (sides.original, sides.other)
        ]
        if len({each.shape for each in pooled[0]}) > 1:
            return
        vectors = [np.stack(side, 1) for side in pooled]
        lengths = [np.linalg.norm(side, axis=2) for side in vectors]
        original, other = (
            v / np.maximum(n, 1e-300)[..., None] for v, n in zip(vectors, lengths, strict=True)
        )
        # Users of vectors of length 1 take their dot products for cosines.
        is_resized = ((abs(lengths[0] - 1) < _UNIT) & (abs(lengths[1] - 1) > _OTHER_LENGTH)).any(1)
        # Half the squared distance of unit vectors is 1 minus their cosine, and is 0 for two blank ones.
        distances = np.square(original - other).sum(2) / 2
        distances[original.any(2) != other.any(2)] = 1
        for row, distance in enumerate(np.nan_to_num(distances, nan=2).max(1)):
            exhibit = partial(_exhibit, sides, row, distance)
            sums = {"distance": distance, "resized": is_resized[row]}
            yield ItemOutcome(sums, distance, exhibit, (original[row], other[row]))

    def assess(self, totals: Totals) -> TaskStanding:
        least, loss = 1 - totals.worst_fault, _LOST_PER_COSINE * totals.sums["distance"] / totals.items
        count, figures = len(totals.kept), {"least_cosine": least}
        if (resized := int(totals.sums["resized"])) > totals.items / 2:
            words = f"{resized:,} of {text.count(totals.items, 'vector')} no longer have a length of 1"
            share = 1 - resized / totals.items
            return TaskStanding(
                share, words, totals.items, loss + 1, firm=share, firm_count=1e6, figures=figures
            )
        if count < FEW_VALUES or not self.has_neighbours:
            words = f"it takes {FEW_VALUES} real items to have neighbours, so this is only an estimate"
            words += f" from the least cosine, {least:.4f}"
            estimate = max(0, 1 - _LOST_PER_COSINE * totals.worst_fault)
            return TaskStanding(estimate, words, 0, loss, firm=max(0, least), firm_count=1e6, figures=figures)
        near, (original, other) = min(NEIGHBOURS, count // 4), map(np.stack, zip(*totals.kept, strict=True))
        pairs = [(original[:, n], other[:, n]) for n in range(original.shape[1])]
        share, firm = min(_shared_neighbours(*pair, near) for pair in pairs)
        words = f"an item keeps {share * near:.3g} of its {text.count(near, 'nearest neighbour')}"
        # A turned space keeps all neighbours, but matches none of the vectors that users have stored.
        if (in_place := min(_share_in_place(*pair, near) for pair in pairs)) < share:
            words += f", but only {in_place:.0%} lie near their own vector of the original"
        words = f"among {totals.sample}, {words}; the least cosine is {least:.4f}"
        figures["neighbours"] = near
        return TaskStanding(
            min(share, in_place), words, count, loss, firm=min(firm, in_place), figures=figures
        )

    def _pool(self, sides: Sides, value: Any) -> Array:
        """Return a vector for each item."""
        vectors = np.atleast_2d(value).astype(np.float64)
        if vectors.ndim == 3:
            is_real = token_inputs.real_tokens(sides.inputs, vectors.shape[:2])
            if self.takes_first:
                is_real = is_real & (is_real.cumsum(1) == 1)
            vectors = np.where(is_real[..., None], vectors, 0).sum(1)
        return vectors.reshape(len(vectors), int(np.prod(vectors.shape[1:])))


def _shared_neighbours(original: Array, other: Array, near: int) -> tuple[float, float]:
    """Return the share of each item's nearest neighbours that stay, and that share with near ties excused."""
    # einsum, as BLAS would wake threads that slow the engine.
    was, now = (np.nan_to_num(np.einsum("id,jd->ij", side, side), nan=-2) for side in (original, other))
    tied = min(_TIED, was[np.triu_indices(len(was), 1)].std() / 4)
    for cosines in was, now:
        np.fill_diagonal(cosines, -3)
    nearest, chosen = (np.argsort(-cosines, axis=1, kind="stable")[:, :near] for cosines in (was, now))
    ahead = np.take_along_axis(was, chosen, 1) - np.take_along_axis(was, nearest[:, -1:], 1)
    stays = (chosen[:, :, None] == nearest[:, None, :]).any(2)
    return float(stays.mean()), float(np.mean(ahead >= -tied))


def _share_in_place(original: Array, other: Array, near: int) -> float:
    """Return the share of the other's vectors that have their own among the nearest of the original's."""
    cosines = np.nan_to_num(np.einsum("id,jd->ij", other, original), nan=-2)
    return float(np.mean((cosines > cosines.diagonal()[:, None]).sum(1) < near))


def _exhibit(sides: Sides, row: int, distance: float) -> dict[str, Any]:
    return {
        "words": f"the cosine is {1 - distance:.4f}",
        **token_inputs.text_of(sides.about, sides.inputs, row),
    }


def _reason(clues: Clues, name: str, value: Array) -> str | None:
    """Return what shows that an output holds embeddings, or the states that they are pooled from."""
    about, width = clues.about, value.shape[-1] if value.ndim else 0
    if clues.is_named:
        return "--task names it" if width > 1 or value.ndim > 2 else None
    if width < _LEAST_WIDTH or not value.size or about.config.get("is_encoder_decoder"):
        return None
    ops = about.ops_behind(name)
    is_normalised = any("Norm" in op for op in ops[:2]) or ops[:4] == ["Add", "Mul", "Div", "Sub"]
    if value.ndim == 3:
        has_tokens = token_inputs.token_ids(clues.inputs, value.shape[:2]) is not None
        is_state = is_normalised or width == about.config.get("hidden_size")
        is_state |= names.is_features(name) and not scores.sums_to_one(value, -1)
        return f"{name} has a hidden state for each token" if has_tokens and is_state else None
    if value.ndim != 2 or scores.sums_to_one(value, -1):
        return None
    lengths = np.linalg.norm(value.astype(np.float64), axis=1)
    if (
        np.abs(lengths - 1).max() < _UNIT
        and np.abs(value).max() < 0.99
        and not scores.ends_in_linear_layer(about, name)
    ):
        return f"{name} holds vectors of length 1"
    if {"embedding", "embeddings", "embeds", "pooler", "pooled"}.intersection(names.words(name)):
        return f"{name} has a vector of {width:,} features for each item"
    return None
