"""How far a step's logits may be from those of the whole pass."""

import math

import numpy as np

from lar.context.gates import Gates
from lar.context.run import Run
from lar.generation.exact import quantises_activations
from lar.generation.model import LOGITS, LanguageModel
from lar.judging import Judge, OutputFigures, is_mask
from lar.judging.blanks import RESPONSES, require_evidence
from lar.judging.masks import shared_masks
from lar.judging.rounding import for_whole_models
from lar.tensors import Array, Tolerance, Value

LEAST_LIMIT = 5e-4
"""The two passes add in different orders, and a deep model amplifies that."""
DEVICE_LIMIT = 5e-3
"""A device may compute float32 with fewer digits, and not say so."""
EIGHT_BIT_LIMIT = 0.1
"""For activations or a cache that even an exact copy rounds to 8 bits."""


class StepJudge(Judge):
    """Judges a step by the root mean square of the difference, over the logits' standard deviation."""

    def __init__(self, run: Run, model: LanguageModel) -> None:
        super().__init__(Gates(), run.tolerance)
        least = LEAST_LIMIT if run.engine.device.is_cpu else DEVICE_LIMIT
        if quantises_activations(model):
            least = EIGHT_BIT_LIMIT
        self.limit = float(f"{max(least, for_whole_models(Tolerance(), [model]).rounding):.2g}")
        self.has_own_limit = run.tolerance.is_default
        self.rule = f"limit {self.limit:g}" if self.has_own_limit else f"judged by {run.tolerance}"

    def measure(self, expected: Value, actual: Value, place: tuple[int, ...] = ()) -> OutputFigures:
        """Return figures whose noise ratio is the error: those of the open logits, less their mean."""
        figures, whole, step = OutputFigures.empty(self.tolerance), np.asarray(expected), np.asarray(actual)
        self.evidence.add(LOGITS, step)
        figures.unmasked.mismatch = figures.discrepancy.add(whole, step, place).mismatch
        if not figures.unmasked.mismatch:
            # Some models rule tokens out themselves. Logits that are all deep are merely shifted.
            is_open = ~shared_masks(whole, step) | (is_mask(whole).all() and whole.min() < whole.max())
            whole, step = (side[is_open].astype(np.float64) for side in (whole, step))
            if whole.size and np.isfinite(whole).all():
                mean = whole.mean() if whole.size > 1 else 0
                figures.unmasked.add(whole - mean, step - mean)
            else:
                figures.unmasked.mismatch = "the logits show nothing"
        return figures

    def tolerates(self, figures: OutputFigures) -> bool:
        error = figures.unmasked.noise_ratio
        return error <= self.limit if self.has_own_limit else error < math.inf and super().tolerates(figures)

    def agrees(self, whole: Array, step: Array) -> bool:
        return self.tolerates(self.measure(whole, step))

    def compare(self, expected: Array, actual: Array) -> tuple[float, bool]:
        """Return the greatest error of the last rows that both sides have, and whether all of those agree."""
        measured = list(map(self.measure, expected[::-1], actual[::-1]))
        return max(each.unmasked.noise_ratio for each in measured), all(map(self.tolerates, measured))

    def require_evidence(self, run: Run, check: str, *, is_required: bool) -> bool:
        """Keep a check from passing if every token had the same logits. Return whether they varied."""
        if seen := self.evidence.spreads.get(LOGITS):
            run.stash[RESPONSES][LOGITS] = seen.varies
        return require_evidence(run, check, self.evidence, is_required=is_required)

    def spell(self, error: float) -> str:
        return f"{error:.3g} of the logits' spread; {self.rule}"
