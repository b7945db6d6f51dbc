"""The range check under --check_all: it fails only NaN and infinities that matter."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from lar import EngineError, Finding, Flags, InputVariant, Iteration, Result, Rounds, Run, text
from lar.graph import Tensor, read_stored
from lar.tensors import Value
from lar_plugins.checks.range import failure, intent
from lar_plugins.checks.range.check import RangeCheck, Reported
from lar_plugins.checks.range.domain import suiting_inputs
from lar_plugins.checks.range.effects import Effect
from lar_plugins.checks.range.extent import Extent, arrays_in
from lar_plugins.checks.range.origins import Spread
from lar_plugins.checks.range.result import CHECK
from lar_plugins.checks.range.underflow import find_underflow

MAX_REPLAYS = 4
FILLING_OPS = ("Where", "Identity", "Expand", "Tile", "Concat", "ScatterND", "ScatterElements")


class FiniteCheck(RangeCheck):
    """It is `--range inf --range_harmful`, but goes by what the model's author meant.

    A mask may reach an output, a model may replace its own NaN, and what no experiment can judge is a gap.
    """

    def __init__(self, flags: Flags) -> None:
        super().__init__(flags, limit=math.inf, only_harmful=True)
        self._state_name += " under --check_all"
        self._flags |= {"range": math.inf, "range_harmful": True}
        self._is_patient = False
        self._damaged: list[Tensor] = []

    def why_not(self, run: Run) -> str | None:
        tensors = () if run.model.is_stepped else run.graph_model.graph.tensors.values()
        has_no_floats = tensors and all(tensor.dtype and not tensor.is_float for tensor in tensors)
        return "the model has no floats" if has_no_floats else super().why_not(run)

    def prepare(self, run: Run) -> None:
        super().prepare(run)
        self.rounds = Rounds()

    def check(self, run: Run, iteration: Iteration) -> None:
        super().check(run, iteration)
        if not self._totals.has_failed and (finding := find_underflow(run.graph_model, iteration)):
            self._totals.has_failed = True
            run.add_finding(finding)

    def result(self, run: Run) -> Result:
        for weight in () if self._totals.has_failed else self._damaged[:1]:
            self._totals.has_failed, reader = True, weight.consumers[0]
            details = [
                f"These inputs hide it, but others may not. {reader.name} ({reader.op_type}) reads it."
            ]
            details.append("Export the model again, from weights that are finite.")
            message = f"the {weight.kind} {weight.label} holds NaN"
            run.add_finding(Finding(CHECK, "error", message, weight.name, details=details))
        result = super().result(run)
        if self._clamping.masked_outputs and not self._totals.has_failed:
            masked = text.listing(sorted(self._clamping.masked_outputs), 2)
            return replace(result, summary=f"{result.summary}; a mask makes a part of {masked} infinite")
        return result

    def _probe(self, run: Run, iteration: Iteration) -> Reported:
        """Probe the graph on these inputs and, the first time, on padding and in the other branches."""
        is_first, reported = not self._totals.passes, super()._probe(run, iteration)
        passes, maker = self._totals.passes, run.inputs.maker
        if is_first and maker and not (run.inputs.origins or run.model.is_stepped):
            for variant in (variant for variant in maker.variants() if variant.is_in_use):
                if not self._totals.has_failed:
                    self._probe_variant(run, variant, iteration.index)
        self._totals.passes = passes  # It counts the run's own sets.
        return reported

    def _probe_variant(self, run: Run, variant: InputVariant, index: int) -> None:
        for _, inputs in variant.candidates:
            varied = Iteration(index, dict(inputs))
            try:
                spread = Spread.of(self._scan.find_offenders(varied))
            except EngineError:
                if run.engine.is_cancelled:
                    raise
                continue
            effects = self._judge(run, varied, spread)
            if self._blame(spread, effects):
                run.note(f"the range check also tries generated inputs with {variant.purpose}")
            self._conclude(run, varied, spread, effects)
            return

    def _judge_stored(self, run: Run, stored: Mapping[Tensor, Extent]) -> None:
        """Note each weight with NaN among its numbers, and warn of infinities in any that is no mask."""
        is_tested = any(node.op_type == "IsNaN" for node in self._graph.nodes)
        for tensor, extent in stored.items():
            is_suspect = math.isnan(extent.low) and tensor.consumers and tensor not in self._scan.ignored
            if is_suspect and not is_tested and not _is_filler(tensor):
                self._damaged.append(tensor)
        rest = {t: e for t, e in stored.items() if not e.within(math.inf) and t not in self._damaged}
        failure.warn_of_stored(
            run, self._scan, {t: e for t, e in rest.items() if not intent.is_stored_mask(t)}
        )

    def _judge(self, run: Run, iteration: Iteration, spread: Spread) -> dict[Tensor, Effect]:
        scan = self._scan
        masks = [
            origin for origin in spread.origins if intent.is_mask(origin, scan.extents, iteration.inputs)
        ]
        effects = intent.excuse(spread, scan.extents, masks)
        if intent.GUARDED in effects.values() and not _has_numbers(
            run.graph_model.outputs_for(iteration.inputs)
        ):
            effects = {origin: effect for origin, effect in effects.items() if effect != intent.GUARDED}
        rest = spread.without(effects)
        if rest.alarms:
            replays = scan.replays if scan.replays <= MAX_REPLAYS else 0
            masks = [mask for mask in masks if mask not in effects]
            effects |= self._clamping.judge(run, iteration.inputs, rest, scan.extents, masks, replays)
            for hidden in [origin for origin in rest.origins if origin not in spread.causes[origin]]:
                spread.promote(hidden)
        return {origin: effects[origin] for origin in spread.origins}

    def _blame(self, spread: Spread, effects: Mapping[Tensor, Effect]) -> Tensor | None:
        reaching = self._clamping.reaching_outputs(spread)
        tried = {t: effect for t, effect in effects.items() if t in reaching or not effect.is_untried}
        return self._clamping.first_to_blame(spread, tried)

    def _conclude(
        self, run: Run, iteration: Iteration, spread: Spread, effects: Mapping[Tensor, Effect]
    ) -> Reported:
        if blamed := self._blame(spread, effects):
            extents = self._scan.extents
            for words, inputs in suiting_inputs(run, blamed, iteration.inputs):
                suited = Iteration(iteration.index, inputs)
                other = Spread.of(self._scan.find_offenders(suited))
                if not self._blame(other, judged := self._judge(run, suited, other)):
                    what = f"{blamed.label} is not defined on the generated values"
                    run.note(f"{what}, so the range check took {words}")
                    self._conclude(run, suited, other, judged)
                    return frozenset(tensor.name for tensor in spread.alarms)
            self._scan.extents = extents
        else:
            for origin, effect in effects.items():
                if not effect.harmless:
                    run.warn_of_gap(CHECK, f"{origin.label} is not finite, and may matter: {effect.reason}")
                    break
        return super()._conclude(run, iteration, spread, effects)

    def _wrong_outputs(self, outputs: Mapping[str, Value]) -> Iterator[tuple[Tensor, Extent]]:
        for tensor, extent in super()._wrong_outputs(outputs):
            is_meant = tensor.is_fixed or tensor.key in self._clamping.masked_outputs
            if math.isnan(extent.low) or not is_meant:
                yield tensor, extent


def _is_filler(tensor: Tensor) -> bool:
    """Return whether a tensor stands for missing values: it is all NaN, and no weight to compute with."""
    is_weight = math.prod(tensor.stored_shape or ()) > 1 and any(
        node.op_type not in FILLING_OPS for node in tensor.consumers
    )
    return not (is_weight or any(np.isfinite(chunk).any() for chunk in read_stored(tensor)))


def _has_numbers(outputs: Mapping[str, Value]) -> bool:
    """Return whether anything but zeros is left, as a guard may have replaced every element."""
    return any(array.any() for value in outputs.values() for array in arrays_in(value))
