"""Finding the float16 tensors whose range harms a model.

The whole graph in float32 gives the range of each tensor, and the outputs to aim for. The tensors that do not
fit form regions, and a region is moved to float32 if the outputs suffer without it.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lar import text
from lar.context.run import Run
from lar.engine.settings import on_cpu
from lar.errors import EngineError, UsageError
from lar.experiment.float16_roles import FLOAT16_MAX, LEAST_NORMAL, find_masks, stored_span
from lar.experiment.ranges import ValueRange, measure_spans
from lar.experiment.swaps import group_by_shared
from lar.graph import Tensor
from lar.judging.evidence import arrays_of
from lar.judging.examples import Example
from lar.remedies.repair.types.precautions import is_half, precautions
from lar.remedies.repair.types.widening import Widening
from lar.remedies.repairing import Unproved, Unrepairable
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import Discrepancy, Tolerance, Value

Values = Mapping[str, Value]

GOOD_DB, LEAST_DB = 40, 30
"""The SNR that rounding alone usually leaves, and the least that a repair must reach."""
MARGIN_DB = 3
ITEMS, LENGTH = 3, 24
OVERFLOWING = "a tensor overflows there"
VANISHING = "values are too small for float16 there"
IMPRECISE = "the outputs need more digits there too"


class OverflowTrials:
    """Runs a model with each float16 tensor rounded as a device does, which the CPU would leave out."""

    def __init__(self, run: Run, model: WorkingCopy) -> None:
        self._run, self._model = run, replace(model, engine=on_cpu(model.engine))
        self._graph, self._widening = self._model.graph(), Widening(self._model)
        self._wide = self._widening.widened().graph()
        self.input_sets: list[Values] = []
        self.expected: list[Values] = []
        infer = self._wide.engine.open(self._wide.source(), optimize=False, purpose="stepping").inference()
        for inputs in () if self._graph.is_random else (*model.input_sets, *_further_sets(run)):
            try:
                self.expected.append(dict(zip(self._outputs, infer(inputs), strict=True)))
                self.input_sets.append(inputs)
            except EngineError:
                if model.engine.is_cancelled:
                    raise
        self.peaks: dict[str, float] = {}
        self._masks: set[str] = set()

    def snr_db(self, model: WorkingCopy, *, is_strict: bool = False) -> float:
        """Return that of the worst output. `is_strict` also rounds within what a device would fuse."""
        engine = on_cpu(model.engine)
        graph = replace(
            model, engine=replace(engine, strict_float16=is_strict or engine.strict_float16)
        ).graph()
        infer, worst = engine.open(graph.source(), optimize=False, purpose="stepping").inference(), math.inf
        for inputs, expected in zip(self.input_sets, self.expected, strict=True):
            try:
                outputs = infer(inputs)
            except EngineError:  # An infinity has become an index or a size.
                if engine.is_cancelled:
                    raise
                return -math.inf
            for wanted, got in zip(expected.values(), outputs, strict=True):
                worst = min(worst, Discrepancy(Tolerance()).add(wanted, got).snr_db)
        return worst

    def require_outputs_to_fit(self) -> None:
        """Raise for a float16 output that is infinite only because of its type."""
        arrays = (
            array for outputs in self.expected for value in outputs.values() for array in arrays_of(value)
        )
        if not any(np.isinf(array).any() for array in arrays if array.dtype == np.float16):
            return
        self._measure()
        for name in (name for name in self._outputs if name not in self._masks):
            if FLOAT16_MAX < self.peaks.get(name, 0) < math.inf:
                raise Unrepairable(
                    f"the output {name} reaches {text.number(self.peaks[name])}, too much for float16",
                    "A repair keeps the types of the outputs. Convert again, and keep that one in float32.",
                )

    def harmful(self, before: float) -> dict[str, set[str]]:
        """Return the tensors to keep in float32 by reason, or none if their range does no harm."""
        self.require_outputs_to_fit()
        self._measure()
        over = {name for name, peak in self.peaks.items() if peak > FLOAT16_MAX}
        if math.isfinite(before):
            gain = self._with(over, is_strict=False) - before if over else 0
            if gain < 2 * MARGIN_DB:  # The rest is rounding.
                return {}
        peaks = {name: peak for name, peak in self.peaks.items() if name not in self._masks}
        at_risk = precautions(self._graph, peaks, is_generated=not self._run.inputs.origins)
        near = set[str]().union(*at_risk.values())
        tiny = {name for name, peak in self.peaks.items() if 0 < peak < LEAST_NORMAL}
        plain = (over | near) - self._masks
        for chosen in (plain, plain | over, plain | over | tiny, *self._rings(plain | over | tiny)):
            if chosen and (best := self._with(chosen)) >= LEAST_DB:
                break
        else:
            raise Unproved(
                "float16 spoils the outputs, and moving the nodes that leave its range is not enough",
                "Convert the float32 original again, with --convert float16.",
            )
        for region in self._regions(chosen):
            is_precaution = region <= near - over
            if (
                not is_precaution
                and region != chosen
                and self._with(chosen - region) >= min(best - MARGIN_DB, GOOD_DB)
            ):
                chosen = chosen - region
        reasons = {OVERFLOWING: over, **at_risk, VANISHING: tiny, IMPRECISE: chosen}
        return {reason: names & chosen for reason, names in reasons.items() if names & chosen}

    @property
    def _outputs(self) -> list[str]:
        return [info.name for info in self._model.proto.graph.output]

    def _halves(self) -> Iterator[Tensor]:
        return filter(is_half, self._graph.tensors.values())

    def _measure(self) -> None:
        if self.peaks:
            return
        file, wide = self._run.graph_model, self._wide
        spans = measure_spans(file, {file: wide}, [Example(each, {}) for each in self.input_sets], ())
        stored: dict[Tensor, ValueRange] = {
            t: stored_span(t) for t in wide.tensors.values() if t.is_fixed and t.is_float
        }
        names, halves = self._widening.stand_ins, {tensor.name for tensor in self._halves()}
        self._masks = {names.get(tensor.name, tensor.name) for tensor in find_masks(wide, stored)}
        for tensor, span in spans.items():
            if not is_half(tensor) and (name := names.get(tensor.name, tensor.name)) in halves:
                self.peaks[name] = max(self.peaks.get(name, 0), span.magnitude)

    def _with(self, tensors: Collection[str], *, is_strict: bool = True) -> float:
        return self.snr_db(Widening(self._model, tensors).widened(), is_strict=is_strict)

    def _regions(self, names: Collection[str]) -> list[set[str]]:
        """Return the groups of these tensors that nodes connect."""
        tensors = [tensor for tensor in self._halves() if tensor.name in names]
        groups = group_by_shared(tensors, lambda t: [t.producer or t.scope.owner or t, *t.consumers])
        return [{tensor.name for tensor in group} for group in groups]

    def _rings(self, names: set[str]) -> Iterator[set[str]]:
        """Yield ever more of the tensors round these, for a result that needs digits as well as range."""
        for _ in range(3):
            nodes = [n for n in self._graph.nodes if any(t.name in names for t in (*n.needs, *n.outputs))]
            names = names | {tensor.name for node in nodes for tensor in node.outputs if is_half(tensor)}
            yield names


def _further_sets(run: Run) -> Iterator[Values]:
    """Yield more generated inputs that the model is plainly made for: longer ones, and padded ones."""
    if not (maker := run.inputs.maker) or run.inputs.origins:
        return
    short = [dim for dim in maker.dims if dim.size == 1 and not dim.is_chosen]
    if short:
        sizes = {dim.name: dim.size for dim in maker.dims}
        with suppress(UsageError):
            yield maker.at(sizes | {dim.name: ITEMS if dim.is_batch else LENGTH for dim in short})
    for variant in maker.variants():
        if variant.is_in_use and (candidate := next(iter(variant.candidates), None)):
            yield candidate.inputs
