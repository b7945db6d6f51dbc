"""Which bounds apply to an output, and whether its figures meet them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar

from lar.context.gates import Gates
from lar.judging.by_task import TaskJudge
from lar.judging.figures import OutputFigures
from lar.judging.gates import FIGURE_OF, holds
from lar.judging.roles import is_cache
from lar.judging.scores import KL_PER_FLIP
from lar.judging.task import Task
from lar.tensors import Tolerance, Value

_LEAST_ALLOWANCE = 1e-30


class JudgeRules:
    """The rules of a Judge.

    Gates judge the totals of an output, and the tolerance judges one that no gate applies to. The outputs
    that the model's task covers have the task's agreement, and no gate admits a task that has collapsed.
    """

    figures_type: ClassVar[type[OutputFigures]] = OutputFigures

    def __init__(
        self,
        gates: Gates,
        tolerance: Tolerance,
        *,
        outputs: Collection[str] = (),
        is_symmetric: bool = False,
        tasks: TaskJudge | None = None,
        is_expected_original: bool = True,
    ) -> None:
        """Start without figures.

        `outputs` are all that the model has, which tells whether a cache lies beside scores. With
        `is_symmetric`, a bound on the SNR holds whichever side is taken for the signal.
        `is_expected_original` says which side the task takes for the truth.
        """
        self.gates, self.tolerance, self._is_symmetric = gates, tolerance, is_symmetric
        self.tasks, self._is_expected_original = tasks or TaskJudge(), is_expected_original
        self._other_bounds: Mapping[str, float] | None = None
        """Default bounds for the outputs that the task does not surely cover, in place of the gates."""
        self._spared = set(filter(is_cache, outputs)).difference(self.judged(outputs))
        self.clear()

    def clear(self) -> None:
        """Forget all figures, and keep the rules."""
        self.tasks = self.tasks.emptied()

    @property
    def task(self) -> Task | None:
        """What the model is for, once the first outputs have shown that."""
        return self.tasks.task

    def measure(self, expected: Value, actual: Value, place: tuple[int, ...] = ()) -> OutputFigures:
        """Return the figures of one pair, and keep nothing. `place` is its index in the whole output."""
        return self.figures_type.of(expected, actual, self.tolerance, place)

    def tolerates(self, figures: OutputFigures) -> bool:
        """Return whether values that no gate applies to are close enough."""
        return figures.discrepancy.passed

    def bounds_on(self, name: str, figures: OutputFigures) -> dict[str, float]:
        """Return the bounds that apply to an output, by their flags' names. A cache has no classes."""
        bounds = self._bounds_on_rows(name, figures)
        is_by_task = self.tasks.has_agreement(name, figures.discrepancy.elements) or (
            bounds and self.tasks.covers(name)
        )
        if is_by_task and self.gates.min_agreement is not None:
            bounds["min_agreement"] = self.gates.min_agreement
        return bounds

    def judged(self, names: Iterable[str]) -> list[str]:
        """Return those of a model's outputs that count.

        A cache differs whenever the scores do, so beside gated scores only a bound on its SNR applies to it.
        """
        wanted = [name for name in names if not self.gates.ignores(name)]
        others = [name for name in wanted if not is_cache(name)]
        return others if others and self.gates.bounds and self.gates.min_snr is None else wanted

    def judged_by(self, name: str, figures: OutputFigures) -> list[str]:
        """Return the gates that judge an output, or else `tolerance`, or nothing for a cache left out."""
        if name in self._spared and figures.snr_db is not None:
            return []
        return list(self.bounds_on(name, figures)) or ["tolerance"]

    def admits(self, name: str, figures: OutputFigures) -> bool:
        """Return the verdict on one item by itself, for which the gates must hold too."""
        return not (self._is_faulty(name, figures) or self._missed_by_rows(name, figures))

    def missed(self, name: str, figures: OutputFigures) -> list[str]:
        """Return the gates that an output fails, given its totals, and `collapsed` if its task has."""
        missed, bound = self._missed_by_rows(name, figures), self.gates.min_snr
        if bound is not None and any(snr < bound for snr in self.snr_by_part(name).values()):
            missed.append("min_snr")
        return list(dict.fromkeys(missed + self.tasks.missed(name, self.gates)))

    def snr_by_part(self, name: str) -> dict[str, float]:
        """Return the SNR of each part that the task tells apart in an output, the worst first."""
        return self.tasks.snr_by_part(name, self._is_symmetric)

    def _has_classes(self, name: str, rank: int | None = None) -> bool:
        """Return whether users would want to see an output's top class and its KL divergence."""
        if self.task and self.tasks.covers(name):
            return self.task.has_classes and self.task.class_axis(name) is not None
        return rank == 2 and not is_cache(name)

    def _bounds_on_rows(self, name: str, figures: OutputFigures) -> dict[str, float]:
        """Return the bounds on an output's own figures, which leaves out the task's agreement."""
        known, bounds, is_replaced = figures.as_json(), self.gates.bounds, self.tasks.replaces_rows(name)
        if self._other_bounds is not None and self.task and not self.tasks.is_sure_of(name):
            bounds = dict(self._other_bounds)
        return {
            gate: bound
            for gate, bound in bounds.items()
            if known[FIGURE_OF[gate]] is not None
            and (gate == "min_snr" or not is_cache(name))
            and not (gate == "min_agreement" and is_replaced)
        }

    def _missed_by_rows(self, name: str, figures: OutputFigures) -> list[str]:
        known, bounds = figures.as_json(self._is_symmetric), self._bounds_on_rows(name, figures)
        return [gate for gate, bound in bounds.items() if not holds(gate, bound, known[FIGURE_OF[gate]])]

    def _measure(
        self, name: str, expected: Value, actual: Value, place: tuple[int, ...] = ()
    ) -> OutputFigures:
        if (axis := self.tasks.class_axis(name)) == -1 and name not in self.tolerance.fine_outputs:
            return self.measure(expected, actual, place)
        return self.figures_type.of(expected, actual, self.tolerance.of(name), place, axis)

    def _is_faulty(self, name: str, figures: OutputFigures) -> bool:
        is_by_tolerance = self.judged_by(name, figures) == ["tolerance"]
        return figures.is_broken or (is_by_tolerance and not self.tolerates(figures))

    def _over_bounds(self, name: str, total: OutputFigures, is_smooth: bool) -> float:
        """Return the greatest of an output's errors, each over what its bound allows."""
        figures: Mapping[str, Any] = total.as_json(self._is_symmetric)
        ratios = [self.tasks.excess(name, self.gates, is_smooth=is_smooth)]
        for gate, bound in self._bounds_on_rows(name, total).items():
            if gate == "min_snr":
                least = min([figures["snr_db"], *self.snr_by_part(name).values()])
                ratios.append(10 ** min((bound - least) / 10, 300))
            elif gate == "max_kl":
                ratios.append(figures["kl"] / max(bound, _LEAST_ALLOWANCE))
            elif is_smooth and figures["kl"] is not None:
                ratios.append(figures["kl"] / (KL_PER_FLIP * max(1 - bound / 100, 0.001)))
            else:
                ratios.append((1 - figures["top1_agreement"]) / max(1 - bound / 100, 0.5 / total.rows))
        return float(max(ratios))
