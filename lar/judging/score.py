"""How far a model's outputs are from the truth, in units of what the bounds allow."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lar.judging.examples import Example
from lar.judging.figures import OutputFigures
from lar.judging.gates import Gates
from lar.judging.outputs import FIGURE_OF, gates_on, holds, is_cache, looks_like_scores, spell_figure
from lar.models.base import Predict
from lar.tensors import Discrepancy, Tolerance

KL_PER_FLIP = 0.1
"""Agreement moves in steps, so searches steer by the KL divergence. This is a rough rate of exchange."""
_LEAST_ALLOWANCE = 1e-30


@dataclass
class Score:
    """The figures of the judged outputs. The tolerance judges one that no gate applies to."""

    gates: Gates
    tolerance: Tolerance = field(default_factory=Tolerance)
    outputs: dict[str, OutputFigures] = field(default_factory=dict)

    def after(self, predict: Predict, examples: Iterable[Example]) -> "Score":
        """Return a new score under the same rules, of a model's outputs for these examples."""
        score = replace(self, outputs={})
        for example in examples:
            found = predict(example.inputs)
            for name in self.judged(example.truth):
                figures = OutputFigures.of(found[name], example.truth[name], self.tolerance)
                score.outputs.setdefault(name, OutputFigures.empty(self.tolerance)).merge(figures)
        return score

    def judged(self, names: Iterable[str]) -> list[str]:
        """Return the names of the outputs to judge.

        A cache differs whenever the scores do, so beside them only a bound on its SNR applies to it.
        """
        wanted = [name for name in names if not self.gates.ignores(name)]
        others = [name for name in wanted if not is_cache(name)]
        return others if others and self.gates.min_snr is None else wanted

    @property
    def passed(self) -> bool:
        return all(self._passes(name) for name in self.outputs)

    @property
    def excess(self) -> float:
        """The greatest error, over what is allowed: noise power, KL divergence or rows that disagree."""
        return max((self._excess(name, is_smooth=False) for name in self.outputs), default=0.0)

    @property
    def loss(self) -> float:
        """A smooth form of `excess`, which has no steps. The losses of independent errors add up."""
        return max((self._excess(name, is_smooth=True) for name in self.outputs), default=0.0)

    def worst(self) -> dict[str, float | None]:
        """Return each figure for the output where it is worst, among those that it means something for."""
        every = {name: self._figures(name) for name in self.outputs}
        classes = [figures for name, figures in every.items() if not is_cache(name)]

        def known(figure: str, among: Iterable[Mapping[str, Any]]) -> list[float]:
            return [figures[figure] for figures in among if figures[figure] is not None]

        return {
            "snr_db": min(known("snr_db", every.values()), default=None),
            "top1_agreement": min(known("top1_agreement", classes), default=None),
            "kl": max(known("kl", classes), default=None),
        }

    def __str__(self) -> str:
        """The bounded figures, such as `17.3 dB` or `98% agreement, KL 0.02`."""
        worst, words = self.worst(), {"snr_db": "{}", "top1_agreement": "{} agreement", "kl": "KL {}"}
        figures = [FIGURE_OF[gate] for gate in self.gates.bounds]
        spelt = [words[f].format(spell_figure(f, worst[f])) for f in figures if worst[f] is not None]
        for name, sums in self.outputs.items():
            if sums.is_broken:
                return f"{sums.discrepancy.mismatch or 'NaN or infinity'} in {name}"
            if not (gates_on(self.gates, name, sums) or sums.discrepancy.passed):
                spelt.append(f"{name} differs in {sums.discrepancy.over:,} of {sums.discrepancy.elements:,}")
        return ", ".join(spelt) or "the same outputs"

    def spell_loss(self) -> str:
        """Return the figures behind `loss`: as `str` does, but with the KL divergence for the agreement."""
        if self.gates.min_agreement is None or self.worst()["kl"] is None:
            return str(self)
        return str(replace(self, gates=self.gates._replace(min_agreement=None, max_kl=math.inf)))

    def entries(self, ranks: Mapping[str, int | None]) -> list[dict[str, Any]]:
        """Return the report's entry for each output, the worst first."""
        order = sorted(self.outputs, key=lambda name: (self._passes(name), -self._excess(name, False)))
        return [
            {
                "name": name,
                **self.outputs[name].discrepancy.as_json(),
                **self._figures(name),
                "passed": self._passes(name),
                "judged_by": list(gates_on(self.gates, name, self.outputs[name])) or ["tolerance"],
                "is_scores": looks_like_scores(name, ranks.get(name)),
                "rows": self.outputs[name].rows,
            }
            for name in order
        ]

    def _figures(self, name: str) -> dict[str, Any]:
        """The weaker side is the SNR's signal, so that a bound holds whichever is taken as the reference."""
        sums = self.outputs[name]
        figures = sums.as_json()
        if figures["snr_db"] is not None:
            figures["snr_db"] = min(sums.unmasked.snr_db, _mirrored(sums.unmasked).snr_db)
        return figures

    def _passes(self, name: str) -> bool:
        sums, figures = self.outputs[name], self._figures(name)
        if not (bounds := gates_on(self.gates, name, sums)):
            return sums.discrepancy.passed
        return not sums.is_broken and all(holds(g, b, figures[FIGURE_OF[g]]) for g, b in bounds.items())

    def _excess(self, name: str, is_smooth: bool) -> float:
        sums, figures = self.outputs[name], self._figures(name)
        if sums.is_broken:
            return math.inf
        if not (bounds := gates_on(self.gates, name, sums)):
            return sums.discrepancy.over and 1 + sums.discrepancy.over / sums.discrepancy.elements
        ratios = []
        for gate, bound in bounds.items():
            if gate == "min_snr":
                ratios.append(10 ** min((bound - figures["snr_db"]) / 10, 300))
            elif gate == "max_kl":
                ratios.append(figures["kl"] / max(bound, _LEAST_ALLOWANCE))
            elif is_smooth and figures["kl"] is not None:
                ratios.append(figures["kl"] / (KL_PER_FLIP * max(1 - bound / 100, 0.001)))
            else:
                ratios.append((1 - figures["top1_agreement"]) / max(1 - bound / 100, 0.5 / sums.rows))
        return float(max(ratios))


def _mirrored(sums: Discrepancy) -> Discrepancy:
    """Return the sums as they would be with the expected and the actual values exchanged."""
    state = sums.state()
    state["_signal"], state["_energy"] = state["_energy"], state["_signal"]
    return Discrepancy(sums.tolerance, **state)
