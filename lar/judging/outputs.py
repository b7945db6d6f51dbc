"""Judging a model's outputs over all items of a run, by the gates or else by the tolerance."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lar import text
from lar.context.coverage import warn_of_gap
from lar.context.run import Run
from lar.judging.figures import OutputFigures
from lar.judging.gates import Gates
from lar.judging.keys import GATES
from lar.results.findings import Finding
from lar.tensors import Discrepancy, Value

WORST_KEPT = 5
FIGURE_OF = {"min_snr": "snr_db", "min_agreement": "top1_agreement", "max_kl": "kl"}
"""The report's key for the figure that each gate bounds."""

_CACHE = re.compile(r"(^|[._/])(present|past|cache|kv)([._/\d]|$)", re.IGNORECASE)
_SCORES = re.compile(r"logit|score|prob|class|pred|softmax|label", re.IGNORECASE)
_FEATURES = re.compile(r"embed|hidden|feature|pool|box|audio|wave", re.IGNORECASE)

Item = dict[str, Any]


def is_cache(name: str) -> bool:
    return bool(_CACHE.search(name))


def looks_like_scores(name: str, rank: int | None) -> bool:
    """Whether users would want to see its agreement. This decides what is shown, and no verdict."""
    return not (is_cache(name) or _FEATURES.search(name)) and (bool(_SCORES.search(name)) or rank == 2)


def are_all_scores(outputs: Mapping[str, Value]) -> bool:
    """Whether the names and the shapes of all outputs but a cache are those of scores for classes."""
    own = {name: value for name, value in outputs.items() if not is_cache(name)}
    return bool(own) and all(
        isinstance(value, np.ndarray) and value.shape[-1:] > (1,) and looks_like_scores(name, None)
        for name, value in own.items()
    )


class OutputJudge:
    """Gates judge an output when the run ends. The tolerance judges one that no gate applies to."""

    def __init__(self, run: Run, check: str) -> None:
        self._run, self._check = run, check
        self.totals: dict[str, OutputFigures] = {}
        self._worst: dict[str, dict[str, list[Item]]] = {}
        """The worst items, by output and by figure."""
        self.failed: set[str] = set()
        """The outputs that have failed before the end."""

    @property
    def gates(self) -> Gates:
        return self._run.stash[GATES] or Gates()

    def add(
        self,
        name: str,
        expected: Value,
        actual: Value,
        iteration: int,
        variant: tuple[int, str] | None = None,
        *,
        is_rounding: bool = False,
    ) -> tuple[Discrepancy, bool]:
        """Take in one iteration's output. Return its discrepancy, and whether that fails at once.

        `variant` has the number and the label of a further set of generated inputs. `is_rounding` says that
        the caller has found the difference to be no more than that, so the tolerance does not judge it.
        """
        items = self._by_item(expected, actual, iteration)
        if variant:
            item = {"item": variant[0], "source": f"generated inputs with {variant[1]}"}
            items = ((item, figures) for _, figures in items)
        return self.add_figures(name, items, is_rounding=is_rounding)

    def add_figures(
        self, name: str, items: Iterable[tuple[Item, OutputFigures]], *, is_rounding: bool = False
    ) -> tuple[Discrepancy, bool]:
        """Do what `add` does, for figures that the caller has worked out."""
        whole = OutputFigures.empty(self._run.tolerance)
        for item, figures in items:
            whole.merge(figures)
            self._rank(name, item | figures.as_json())
        self.totals.setdefault(name, OutputFigures.empty(self._run.tolerance)).merge(whole)
        is_excused = is_rounding or gates_on(self.gates, name, whole) or self._is_passed_over(name, whole)
        if has_failed := whole.is_broken or not (is_excused or whole.discrepancy.passed):
            self.failed.add(name)
        return whole.discrepancy, has_failed

    def item_of(self, iteration: int) -> Item:
        """Return the number of an iteration's inputs, and words that lead the user to them."""
        inputs = self._run.inputs
        if inputs.reader:
            items, words = inputs.reader.locate(iteration)
            return {"item": items.start, "source": words}
        number = iteration if inputs.carried else iteration % len(inputs.sets)
        return {"item": number, "source": f"{'iteration' if inputs.carried else 'input set'} {number}"}

    def add_sums(self, name: str, sums: Discrepancy) -> None:
        """Take in earlier iterations of which only these sums are known."""
        self.totals.setdefault(name, OutputFigures.empty(sums.tolerance)).merge(
            OutputFigures(sums, sums, Discrepancy(sums.tolerance))
        )
        if not sums.passed:
            self.failed.add(name)

    def state(self) -> dict[str, Any]:
        totals = {name: total.state() for name, total in self.totals.items()}
        worst = {name: {f: list(items) for f, items in lists.items()} for name, lists in self._worst.items()}
        return {"totals": totals, "worst": worst, "failed": sorted(self.failed)}

    def merge(self, state: Mapping[str, Any]) -> None:
        tolerance = self._run.tolerance
        for name, sums in state["totals"].items():
            total = self.totals.setdefault(name, OutputFigures.empty(tolerance))
            total.merge(OutputFigures.from_state(sums, tolerance))
        for name, lists in state["worst"].items():
            for figure, items in lists.items():
                for item in items:
                    self._rank(name, item, figure)
        self.failed.update(state["failed"])

    def conclude(self, against: str) -> list[dict[str, Any]]:
        """Add a finding for each gate that fails, and return the report's entries, the worst first."""
        run, entries = self._run, []
        ranks = {port.name: port.shape and len(port.shape) for port in run.model.signature.outputs}
        for name, total in self.totals.items():
            figures, gates = total.as_json(), gates_on(self.gates, name, total)
            missed = [gate for gate in gates if not holds(gate, gates[gate], figures[FIGURE_OF[gate]])]
            shown_by = FIGURE_OF[next(iter(missed or gates), "min_snr")]
            entries.append(
                {
                    "name": name,
                    **total.discrepancy.as_json(),
                    **figures,
                    "passed": not (missed or name in self.failed),
                    "judged_by": list(gates) or ["tolerance"] * (not self._is_passed_over(name, total)),
                    "missed": missed,
                    "is_scores": looks_like_scores(name, ranks.get(name) or None),
                    "rows": total.rows,
                    "worst_items": self._worst.get(name, {}).get(shown_by, []),
                }
            )
        entries.sort(key=lambda e: (e["passed"], math.inf if e["snr_db"] is None else e["snr_db"]))
        failures = [(entry, gate) for entry in entries for gate in entry["missed"]] * (not run.interrupted)
        for number, (entry, gate) in enumerate(failures):
            run.add_finding(self._describe(entry, gate, against), show=number < len(FIGURE_OF))
        if caches := [entry["name"] for entry in entries if not entry["judged_by"]]:
            what = f"no gate applies to the cache {text.listing(caches, 2)}"
            warn_of_gap(run, self._check, f"{what}; add --min_snr, or leave it out with --compare_ignore")
        if empty := [entry["name"] for entry in entries if not (entry["elements"] or entry["mismatch"])]:
            noun, verb, seen = (
                ("outputs", "have", "their shapes") if empty[1:] else ("output", "has", "its shape")
            )
            what = f"the {noun} {text.listing(empty, 3)} {verb} no elements"
            warn_of_gap(run, self._check, f"{what}, so the {self._check} check saw only {seen}")
        return entries

    def _is_passed_over(self, name: str, figures: OutputFigures) -> bool:
        """A cache differs whenever the scores do, so the default tolerance would fail every such model."""
        return self._has_scores_gated and is_cache(name) and figures.snr_db is not None

    @cached_property
    def _has_scores_gated(self) -> bool:
        names = (port.name for port in self._run.model.visible.outputs)
        has_scores = any(not (is_cache(name) or self.gates.ignores(name)) for name in names)
        return has_scores and bool(self.gates.bounds) and self.gates.min_snr is None

    def _by_item(
        self, expected: Value, actual: Value, iteration: int
    ) -> Iterator[tuple[Item, OutputFigures]]:
        run = self._run
        items, words = run.inputs.reader.locate(iteration) if run.inputs.reader else (range(0), "")
        # The classes lie along the last axis, so the values of a vector stay together.
        if (
            isinstance(expected, np.ndarray)
            and isinstance(actual, np.ndarray)
            and expected.shape == actual.shape
            and actual.ndim > 1
            and len(actual) == len(items) > 1
        ):
            for row, item in enumerate(items):
                figures = OutputFigures.of(expected[row], actual[row], run.tolerance, (row,))
                yield {"item": item, "source": f"item {item}, among {words}"}, figures
        else:
            yield self.item_of(iteration), OutputFigures.of(expected, actual, run.tolerance)

    def _rank(self, name: str, item: Item, *only: str) -> None:
        lists = self._worst.setdefault(name, {})
        for figure in only or FIGURE_OF.values():
            if item[figure] is not None:
                # A feed that starts again brings the same items again.
                ranked = sorted([*lists.get(figure, ()), item], key=lambda seen: _goodness(seen, figure))
                firsts = {seen["item"]: seen for seen in reversed(ranked)}
                lists[figure] = [seen for seen in ranked if firsts.pop(seen["item"], None)][:WORST_KEPT]

    def _describe(self, entry: Mapping[str, Any], gate: str, against: str) -> Finding:
        name, figure, bound = entry["name"], FIGURE_OF[gate], self.gates.bounds[gate]
        total, value = self.totals[name], spell_figure(figure, entry[figure])
        agreeing = f"{total.agreeing_rows:,} of {text.count(total.rows, 'row')}"
        what = {
            "min_snr": f"has an SNR of {value} against {against}",
            "min_agreement": f"agrees with {against} in {agreeing} ({value})",
            "max_kl": f"has a KL divergence of {value} from {against}",
        }[gate]
        worst = [item for item in self._worst[name][figure] if not holds(gate, bound, item[figure])]
        rows = [(spell_figure(figure, item[figure]), item["source"]) for item in worst]
        is_many = self._run.feed or self._run.inputs.carried or len(self._worst[name][figure]) > 1
        details = ["The worst items:", *text.table(rows, right=[0])] if is_many and rows else []
        data = {"gate": gate, "bound": bound, figure: entry[figure], "worst_items": worst}
        message = f"{name} {what}, and --{gate} is {bound:g}{'%' * (gate == 'min_agreement')}"
        return Finding(self._check, "error", message, name, details=details, data=data)


def gates_on(gates: Gates, name: str, figures: OutputFigures) -> dict[str, float]:
    """Return the bounds that apply to an output. A cache has no classes."""
    known = figures.as_json()
    return {
        gate: bound
        for gate, bound in gates.bounds.items()
        if known[FIGURE_OF[gate]] is not None and (gate == "min_snr" or not is_cache(name))
    }


def spell_figure(figure: str, value: float | None) -> str:
    if value is None:
        return "-"
    if figure == "snr_db":
        return "exact" if value == math.inf else f"{value:.1f} dB"
    if figure == "kl":
        return f"{value:.3g}"
    return f"{math.floor(value * 1e4 + 1e-9) / 100:g}%"  # Rounded down, so that 100% means every row.


def holds(gate: str, bound: float, value: Any) -> bool:
    if gate == "max_kl":
        return bool(value <= bound and math.isfinite(value))
    # 29 rows of 100 make 28.999… percent.
    return bool(round(100 * value, 9) >= bound if gate == "min_agreement" else value >= bound)


def _goodness(item: Item, figure: str) -> tuple[float, float, int]:
    kl = item["kl"] or 0
    return -kl if figure == "kl" else item[figure], -kl, item["item"]
