"""Setting an item's outputs in two settings against each other."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import filterfalse
from typing import Any, NamedTuple

from lar import EngineError, Run
from lar.comparison.jitter import Jitter
from lar.comparison.ties import with_ties_in_order
from lar.inputs.trial import try_inputs
from lar.judging import Evidence, Items, OutputFigures, judge_for
from lar.judging.blanks import Design
from lar.tensors import Discrepancy, Value
from lar_plugins.checks.batch.layout import Setting, shape_of
from lar_plugins.checks.batch.onset import SHARED_SCALE, Mixing, Onset, find_onset
from lar_plugins.checks.batch.ragged import Pair, own_values

Outputs = Mapping[str, Value]

LIKE_NOISE = 8
"""Two effects of one source of noise may differ by this factor."""


class BatchTrial(NamedTuple):
    cause: str
    item: int
    settings: tuple[Setting, Setting]
    """The item by itself, as far as the model allows, and in the company that may change it."""
    outputs: tuple[Outputs, Outputs]


class Dependence(NamedTuple):
    trial: BatchTrial
    output: str
    discrepancy: Discrepancy
    snr_db: float
    mixing: Mixing | None = None


class BatchTrials:
    """Judges trials, and keeps the figures of all."""

    def __init__(self, run: Run, *, admits_shared_scale: bool) -> None:
        self._run, self._admits_shared_scale = run, admits_shared_scale
        # It spares no cache, as the same model must fill that alike for an item in any company.
        self.judge = judge_for(run, among=())
        judged = (port.name for port in run.model.visible.outputs if not run.gates.ignores(port.name))
        # A shape or a table of anchors belongs to no item, even if it is as long as the batch.
        self.names = list(filterfalse(Design(run).is_constant, judged))
        self.clear()

    def clear(self) -> None:
        self.judge.clear()
        self.effects: dict[str, dict[str, Any]] = {}
        """For each kind of trial, their number and the worst of their effects."""
        self.evidence = Evidence()
        self.gaps: dict[str, None] = {}
        """What has been left out, in order."""
        self.without_items: set[str] = set()
        """The outputs that differ in company, but have no axis for the items."""
        self.shared_scale: Dependence | None = None
        """The first effect of a quantiser that takes one scale for all items."""
        self.worst: Dependence | None = None
        self._explained: dict[tuple[str, str], float] = {}
        """By cause and output, the noise that has been shown to come from no mixing of items."""

    def attempt(self, inputs: Mapping[str, Value]) -> Outputs | None:
        outputs = try_inputs(self._run, self._run.model, inputs)
        return None if isinstance(outputs, EngineError) else outputs

    def measure(self, trial: BatchTrial, items: Items | None = None) -> dict[str, OutputFigures]:
        """Note the effect of a trial, and return the figures of the outputs that fail.

        A gate has to hold for each item. With `items`, the model's task is shown the outputs too.
        """
        judge, pairs = self.judge, self._pairs(trial)
        if items and trial.settings[0].count == 1:
            whole = {
                n: pair for n, pair in pairs.items() if shape_of(pair[0]) == shape_of(trial.outputs[0][n])
            }
            pairs |= (
                judge.add_task(trial.settings[0].inputs, whole, items) if len(whole) == len(pairs) else {}
            )
        pairs = with_ties_in_order(self._run.model, pairs, judge.tolerance)
        measured = {name: OutputFigures.of(*pair, judge.tolerance.of(name)) for name, pair in pairs.items()}
        if not measured:
            return {}
        for name in measured:
            self.evidence.add(name, trial.outputs[0][name])
        failing = {name: figures for name, figures in measured.items() if not judge.admits(name, figures)}
        found = _worst(trial, failing or measured)
        if not self.worst or found.snr_db < self.worst.snr_db:
            self.worst = found
        known = self.effects.get(
            kind := "padding" if trial.cause == "padding" else "neighbours", {"trials": 0}
        )
        if not known["trials"] or found.snr_db < float(known["snr_db"]):
            effect = {"output": found.output, "max_abs_error": found.discrepancy.max_abs}
            known = known | effect | {"snr_db": found.snr_db}
        self.effects[kind] = known | {"trials": known["trials"] + 1}
        return failing

    def dependence(
        self, trial: BatchTrial, failing: Mapping[str, OutputFigures] | None = None
    ) -> Dependence | None:
        """Return how an item depends on its company, unless the outputs agree or only rounding parts them."""
        failing = self.measure(trial) if failing is None else failing
        noise = {name: figures.discrepancy.noise_ratio for name, figures in failing.items()}
        if all(ratio < self._explained.get((trial.cause, name), 0) for name, ratio in noise.items()):
            return None
        found, onset = _worst(trial, failing), find_onset(self._run.graph_model, failing, trial.settings)
        quantisers = [mixing for mixing in onset.mixings if _is_quantiser(mixing)]
        others = [mixing for mixing in onset.mixings if not _is_quantiser(mixing)]
        sure = [mixing for mixing in others if not mixing.unseen]
        is_lenient = self.judge.tolerance.is_default and not self.judge.gates.bounds
        if sure or not is_lenient or (quantisers and not self._admits_shared_scale):
            return found._replace(mixing=next(iter(sure or onset.mixings), None))
        if quantisers:
            self.shared_scale = self.shared_scale or found._replace(mixing=quantisers[0])
        elif not self._is_rounding(trial, found, onset):
            return found._replace(mixing=next(iter(others), None))
        self._explained |= {(trial.cause, name): min(LIKE_NOISE * ratio, 1) for name, ratio in noise.items()}
        return None

    def located(self, found: Dependence) -> Dependence:
        mixings = find_onset(self._run.graph_model, [found.output], found.trial.settings).mixings
        return found._replace(mixing=next(iter(mixings), None))

    def _is_rounding(self, trial: BatchTrial, found: Dependence, onset: Onset) -> bool:
        """Return whether rounding explains a difference that no node is known to make."""
        # Kernels round alike for other neighbours, and rounding makes no NaN.
        if trial.cause == "neighbours" or math.isinf(found.discrepancy.max_abs):
            return False
        if onset.is_amplified:
            return True
        if onset.is_hidden or onset.mixings:
            return False
        # Only the optimised kernels differ, so the question is what rounding can do to the item at all.
        (first, _), pair = trial.settings, self._pairs(trial)[found.output]
        if shape_of(pair[0]) != shape_of(trial.outputs[0][found.output]):
            return False
        jitter = Jitter(self._run.model, self.judge.tolerance)
        try:
            return jitter.excuses(first.inputs, found.output, *pair)
        finally:
            jitter.release()

    def _pairs(self, trial: BatchTrial) -> dict[str, Pair]:
        pairs, tolerance = {}, self.judge.tolerance
        for name in (name for name in self.names if name in trial.outputs[0]):
            one, other = (outputs[name] for outputs in trial.outputs)
            found = own_values(one, other, trial.settings, tolerance, self._op_types)
            if found and (trial.cause == "padding" or not found[1]):
                pairs[name] = found[0]
            elif getattr(one, "size", 1) == 0:
                self.evidence.add(name, one)
            elif not (found and Discrepancy(tolerance).add(*found[0]).passed):
                self.without_items.add(name)
                self.gaps[f"the output {name}, in which it cannot tell the items apart"] = None
        return pairs

    @cached_property
    def _op_types(self) -> set[str]:
        return {node.op_type for node in self._run.graph_model.graph.nodes}


def _is_quantiser(mixing: Mixing) -> bool:
    return bool(mixing.tensor.producer and mixing.tensor.producer.op_type in SHARED_SCALE)


def _worst(trial: BatchTrial, measured: Mapping[str, OutputFigures]) -> Dependence:
    name = min(measured, key=lambda name: _snr_db(measured[name]))
    return Dependence(trial, name, measured[name].discrepancy, _snr_db(measured[name]))


def _snr_db(figures: OutputFigures) -> float:
    """Return the SNR that --min_snr bounds, which leaves masks out. Labels have only the plain one."""
    return figures.discrepancy.snr_db if figures.snr_db is None else figures.snr_db
