"""The one place that says whether values agree."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from lar.judging.evidence import Evidence
from lar.judging.examples import Example
from lar.judging.figures import OutputFigures
from lar.judging.gates import COLLAPSED, FIGURE_OF, spell_figure
from lar.judging.roles import is_cache
from lar.judging.rules import JudgeRules
from lar.judging.tally import Items as Items
from lar.judging.task import WORST_KEPT, Values
from lar.models.base import Predict
from lar.tensors import Value

_MUCH_WORSE_DB = 10

Entry = dict[str, Any]


class Judge(JudgeRules):
    """Takes expected and actual values item by item, and gives their figures and a verdict."""

    def clear(self) -> None:
        super().clear()
        self.totals: dict[str, OutputFigures] = {}
        self.failed: set[str] = set()
        """The outputs that an item has failed by itself, whatever their totals come to."""
        self.worst_items: dict[str, dict[str, list[Entry]]] = {}
        """By output and by figure, the worst first."""
        self.evidence = Evidence()
        """Whether the values could have shown a fault. `add` and `after` fill it."""

    def emptied(self) -> Self:
        """Return a judge with the same rules and the same task that has seen nothing."""
        judge = copy.copy(self)
        judge.clear()
        return judge

    def with_defaults(self, bounds: Mapping[str, float], others: Mapping[str, float] | None = None) -> Self:
        """Return a judge with these bounds and the task's default agreement, for a user who has given none.

        `others` bound the outputs that the task does not surely cover. By default that is an SNR of 20 dB.
        """
        judge, task = self.emptied(), self.task
        judge._other_bounds = others = {"min_snr": 20} if others is None else others
        own = dict(bounds if task and task.is_sure else others)
        if task:
            own["min_agreement"] = bounds.get("min_agreement", task.default_agreement)
        judge.gates = self.gates._replace(**own)  # type: ignore[arg-type]
        return judge

    # Taking values in.

    def add_task(
        self, inputs: Values, pairs: Mapping[str, tuple[Value, Value]], items: Items | None = None
    ) -> dict[str, tuple[Value, Value]]:
        """Show the task all expected and actual outputs for some inputs. Return them aligned, for `add`."""
        step = 1 if self._is_expected_original else -1
        original, other = ({name: pair[::step][side] for name, pair in pairs.items()} for side in (0, 1))
        expected, actual = self.tasks.add(inputs, original, other, items, self.gates)[::step]
        return {name: (expected[name], actual[name]) for name in pairs}

    def add(
        self,
        name: str,
        expected: Value,
        actual: Value,
        items: Items | None = None,
        *,
        is_rounding: bool = False,
    ) -> tuple[OutputFigures, bool]:
        """Take in one pair. Return its figures, and whether they fail at once, before any gate is applied.

        `is_rounding` says that the caller has found the difference to be no more than that, so the tolerance
        does not judge it.
        """
        self.evidence.add(name, actual)
        whole = self.figures_type.empty(self.tolerance)
        for item, figures in self._by_item(name, expected, actual, items):
            whole.merge(figures)
            self._rank(name, item, figures)
        return whole, self.add_figures(name, whole, is_rounding=is_rounding)

    def add_figures(
        self, name: str, figures: OutputFigures, items: Items | None = None, *, is_rounding: bool = False
    ) -> bool:
        """Take in what `measure` has given, and return whether that fails at once."""
        self._rank(name, items, figures)
        self._total(name).merge(figures)
        if has_failed := figures.is_broken if is_rounding else self._is_faulty(name, figures):
            self.failed.add(name)
        return has_failed

    def after(self, predict: Predict, examples: Iterable[Example], places: Sequence[Items] = ()) -> Self:
        """Return a judge with the same rules that has seen only a model's outputs for these examples.

        With the examples' `places`, it keeps the task's worst items.
        """
        judge = self.emptied()
        for number, example in enumerate(examples):
            found, truth = predict(example.inputs), {n: example.truth[n] for n in self.judged(example.truth)}
            items = places[number] if places else None
            truth, found = judge.tasks.add(example.inputs, truth, found, items, self.gates)  # type: ignore[assignment]
            for name in truth:
                judge.evidence.add(name, example.truth[name])
                # As in --compare, the other model's values are the expected ones.
                judge.add_figures(name, judge._measure(name, found[name], truth[name]))
        return judge

    def state(self) -> dict[str, Any]:
        """Return its figures as plain data, for `merge`."""
        totals = {name: total.state() for name, total in self.totals.items()}
        worst, evidence = copy.deepcopy(self.worst_items), self.evidence.state()
        state = {"totals": totals, "worst": worst, "failed": sorted(self.failed), "evidence": evidence}
        return state | {"tasks": self.tasks.state()}

    def merge(self, state: Mapping[str, Any]) -> None:
        """Take in the `state` of a judge with the same rules."""
        for name, sums in state["totals"].items():
            self._total(name).merge(self.figures_type.from_state(sums, self.tolerance))
        for name, lists in state["worst"].items():
            for figure, entries in lists.items():
                self._keep_worst(name, figure, entries)
        self.failed.update(state["failed"])
        self.tasks.merge(state.get("tasks", {"tallies": [], "has_missed_items": bool(state["totals"])}))
        self.evidence.merge(state.get("evidence", {}))

    # What it has found.

    def passes(self, name: str) -> bool:
        """Return the verdict on all that it has seen of an output."""
        return name not in self.failed and not self.missed(name, self.totals[name])

    @property
    def passed(self) -> bool:
        """Whether every output passes. A judge that has seen nothing has not passed."""
        return bool(self.totals) and all(map(self.passes, self.totals))

    @property
    def excess(self) -> float:
        """The greatest error, over what is allowed: noise power, KL divergence or rows that disagree."""
        return max(map(self._excess, self.totals), default=0.0)

    @property
    def loss(self) -> float:
        """A smooth form of `excess`, which has no steps. The losses of independent errors add up."""
        return max((self._excess(name, is_smooth=True) for name in self.totals), default=0.0)

    def task_entry(self) -> Entry | None:
        """Return the report's entry for the task, if there is one."""
        return self.tasks.entry(self.gates)

    def worst(self) -> dict[str, float | None]:
        """Return each figure for the output where it is worst, among those that it means something for."""
        every = {name: total.as_json(self._is_symmetric) for name, total in self.totals.items()}
        classes = [figures for name, figures in every.items() if not is_cache(name)]

        def known(figure: str, among: Iterable[Mapping[str, Any]]) -> list[float]:
            return [figures[figure] for figures in among if figures[figure] is not None]

        return {
            "snr_db": min(known("snr_db", every.values()), default=None),
            "top1_agreement": min(known("top1_agreement", classes), default=None),
            "kl": max(known("kl", classes), default=None),
        }

    def entries(self, ranks: Mapping[str, int | None]) -> list[Entry]:
        """Return the report's entry for each output, the worst first. `ranks` are their numbers of axes."""

        def soundness(name: str) -> tuple[bool, float, float]:
            snr = self.totals[name].snr_db
            excess = self._excess(name) if self.gates.bounds else 0
            return self.passes(name), -excess, math.inf if snr is None else snr

        return [
            {
                "name": name,
                **(total := self.totals[name]).discrepancy.as_json(),
                **total.as_json(self._is_symmetric),
                "passed": self.passes(name),
                "judged_by": self.judged_by(name, total),
                "is_scores": self._has_classes(name, ranks.get(name)),
                "snr_by_part": self.snr_by_part(name),
                "rows": total.rows,
            }
            for name in sorted(self.totals, key=soundness)
        ]

    def __str__(self) -> str:
        """The bounded figures, such as `17.3 dB` or `98% agreement, KL 0.02`."""
        return self._spell(self.gates.bounds)

    def spell_loss(self) -> str:
        """Return the figures behind `loss`: as `str` does, but with the KL divergence for the agreement."""
        has_kl = self.worst()["kl"] is not None and (
            not self.task or any(map(self._has_classes, self.totals))
        )
        return self._spell("max_kl" if has_kl and g == "min_agreement" else g for g in self.gates.bounds)

    def _spell(self, gates: Iterable[str]) -> str:
        worst, words = self.worst(), {"snr_db": "{}", "top1_agreement": "{} agreement", "kl": "KL {}"}
        missed = {gate for name, total in self.totals.items() for gate in self.missed(name, total)}
        figures = dict.fromkeys(
            FIGURE_OF[gate] for gate in (*gates, *sorted(missed - {COLLAPSED, "min_agreement"}))
        )
        if tally := self.tasks.deciding(self.gates):
            bounded = (t for n, t in self.totals.items() if "min_agreement" in self._bounds_on_rows(n, t))
            shares = [
                *(each.standing.agreement for each in self.tasks.tallies),
                *(total.agreement for total in bounded),
            ]
            worst["top1_agreement"] = min((share for share in shares if share is not None), default=None)
        spelt = [words[f].format(spell_figure(f, worst[f])) for f in figures if worst[f] is not None]
        parts = [(snr, part) for name in self.totals for part, snr in self.snr_by_part(name).items()]
        if parts and min(parts)[0] < max(self.gates.min_snr or 0, (worst["snr_db"] or 0) - _MUCH_WORSE_DB):
            spelt.append(f"{spell_figure('snr_db', min(parts)[0])} in {min(parts)[1]}")
        if tally and (COLLAPSED in missed or (missed and tally.standing.agreement is None)):
            spelt.append(tally.standing.words)
        for name, total in self.totals.items():
            if total.is_broken:
                return f"{total.discrepancy.mismatch or 'NaN or infinity'} in {name}"
            if name in self.failed:
                sums = total.discrepancy
                spelt.append(f"{name} differs in {sums.over:,} of {sums.elements:,}")
        return ", ".join(spelt) or "the same outputs"

    def _excess(self, name: str, *, is_smooth: bool = False) -> float:
        if (total := self.totals[name]).is_broken:
            return math.inf
        over = 1 + total.discrepancy.over / total.discrepancy.elements if name in self.failed else 0.0
        return max(over, self._over_bounds(name, total, is_smooth))

    def _total(self, name: str) -> OutputFigures:
        if name not in self.totals:
            self.totals[name] = self.figures_type.empty(self.tolerance)
        return self.totals[name]

    def _by_item(
        self, name: str, expected: Value, actual: Value, items: Items | None
    ) -> Iterator[tuple[Items | None, OutputFigures]]:
        # The classes lie along the last axis, so the values of a vector stay together.
        if (
            items
            and isinstance(expected, np.ndarray)
            and isinstance(actual, np.ndarray)
            and expected.shape == actual.shape
            and actual.ndim > 1
            and len(actual) == len(items.numbers) > 1
        ):
            for row in range(len(actual)):
                yield items.one(row), self._measure(name, expected[row], actual[row], (row,))
        else:
            yield items, self._measure(name, expected, actual)

    def _rank(self, name: str, items: Items | None, figures: OutputFigures) -> None:
        if items:
            known = figures.as_json(self._is_symmetric)
            entry = {"item": items.numbers.start, "source": items.words, **known}
            for figure in (figure for figure, value in known.items() if value is not None):
                self._keep_worst(name, figure, [entry])

    def _keep_worst(self, name: str, figure: str, entries: Iterable[Entry]) -> None:
        def goodness(entry: Entry) -> tuple[float, float, int]:
            kl = entry["kl"] or 0
            return -kl if figure == "kl" else entry[figure], -kl, entry["item"]

        lists, by_item = self.worst_items.setdefault(name, {}), dict[int, Entry]()
        for entry in sorted([*lists.get(figure, ()), *entries], key=goodness):
            by_item.setdefault(entry["item"], entry)  # A feed that starts again brings the same items again.
        lists[figure] = list(by_item.values())[:WORST_KEPT]
