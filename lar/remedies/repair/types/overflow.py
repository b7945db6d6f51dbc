"""A float16 model that overflows.

The whole graph in float32 gives the range of each tensor, and the outputs to aim for. The tensors that do not
fit form regions, and a region is moved to float32 if the outputs suffer without it.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lar import text
from lar.context.run import Run
from lar.engine.settings import on_cpu
from lar.errors import EngineError, UsageError
from lar.experiment.float16_roles import FLOAT16_MAX, LEAST_NORMAL, find_masks, is_square, stored_span
from lar.experiment.ranges import ValueRange, measure_spans
from lar.experiment.swaps import group_by_shared
from lar.graph import Tensor
from lar.judging import Evidence
from lar.judging.blanks import find_blanks, spell_blanks
from lar.judging.evidence import arrays_of
from lar.judging.examples import Example
from lar.remedies.remedy import Change
from lar.remedies.repair.types.ladder import FLOAT16
from lar.remedies.repair.types.widening import Widening
from lar.remedies.repairing import Proof, Repair, Unproved, Unrepairable
from lar.remedies.speed.inline_functions import InlineFunctions
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import Discrepancy, Tolerance, Value

Values = Mapping[str, Value]

GOOD_DB, LEAST_DB = 40, 30
"""The SNR that rounding alone usually leaves, and the least that a repair must reach."""
MARGIN_DB = 3
ITEMS, LENGTH = 3, 24
HEADROOM = 2
"""Once a model overflows, a tensor that comes this near the limit is likely to do so on other inputs."""


class Float16Overflow(Repair):
    name = "float16-overflow"
    cause = "Some float16 tensors leave the range of that type, which spoils the outputs."
    cure = "The nodes that make and read them compute in float32."
    order = 60
    needs_inputs = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        assert self.job.run
        if not any(map(_is_half, self.job.run.graph_model.graph.tensors.values())):
            return []
        InlineFunctions().apply(plain := model.copy())
        self._trials = trials = OverflowTrials(self.job.run, plain)
        if not trials.input_sets or (before := trials.snr_db(plain)) >= GOOD_DB:
            trials.require_outputs_to_fit()
            return []
        if not (tensors := trials.harmful(before)):
            return []
        model.proto, self._before_db = (walk := Widening(plain, tensors)).widened().proto, before
        peak, name = max((trials.peaks.get(name, 0), name) for name in tensors)
        detail = f"{name} reaches {text.number(peak)}" if peak > FLOAT16_MAX else "small values vanish, too"
        return [Change(detail=detail), Change(walk.moved)]

    def prove(self, before: WorkingCopy, after: WorkingCopy) -> Proof:
        assert self.job.run
        trials, evidence = self._trials, Evidence()
        for outputs in trials.expected:
            evidence.add_all(outputs)
        blanks, has_evidence = find_blanks(self.job.run, evidence)
        if not has_evidence:
            raise Unproved(
                f"in float32 too, {spell_blanks(blanks)}", "Give real data with --input or --feed."
            )
        if (snr := trials.snr_db(after)) < LEAST_DB:
            message = f"without its overflows, the model is at {snr:.1f} dB against the graph in float32"
            raise Unproved(message, "Convert the float32 original again, with --convert float16.")
        sets = text.count(len(trials.input_sets), "input set")
        was = f"{self._before_db:.1f} dB" if math.isfinite(self._before_db) else "not finite"
        near = f"an SNR of {snr:.1f} dB against" if math.isfinite(snr) else "the outputs of"
        return Proof(
            "graph-in-float32", f"In true float16 on {sets}, it has {near} the graph in float32 (was {was})."
        )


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

    def harmful(self, before: float) -> set[str]:
        """Return the tensors to keep in float32, or none if their range is not what harms the outputs."""
        self.require_outputs_to_fit()
        self._measure()
        over = {name for name, peak in self.peaks.items() if peak > FLOAT16_MAX}
        if not over and math.isfinite(before):
            return set()
        near = {tensor.name for tensor in self._halves() if self._is_near(tensor)}
        tiny = {name for name, peak in self.peaks.items() if 0 < peak < LEAST_NORMAL}
        plain = (over | near) - self._masks
        for chosen in (plain, plain | over, plain | over | tiny, *self._rings(plain | over | tiny)):
            if chosen and (best := self._with(chosen)) >= LEAST_DB:
                break
        else:
            if over - self._masks or not math.isfinite(before):
                return plain | over  # The proof says how far that gets.
            return set()
        if best < before + MARGIN_DB:
            return set()
        for region in self._regions(chosen):
            is_precaution = region <= near - over
            if (
                not is_precaution
                and region != chosen
                and self._with(chosen - region) >= min(best - MARGIN_DB, GOOD_DB)
            ):
                chosen = chosen - region
        return chosen

    @property
    def _outputs(self) -> list[str]:
        return [info.name for info in self._model.proto.graph.output]

    def _halves(self) -> Iterator[Tensor]:
        return filter(_is_half, self._graph.tensors.values())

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
            if not _is_half(tensor) and (name := names.get(tensor.name, tensor.name)) in halves:
                self.peaks[name] = max(self.peaks.get(name, 0), span.magnitude)

    def _is_near(self, tensor: Tensor) -> bool:
        return self.peaks.get(tensor.name, 0) * HEADROOM ** (2 if is_square(tensor) else 1) > FLOAT16_MAX

    def _with(self, tensors: Collection[str]) -> float:
        return self.snr_db(Widening(self._model, tensors).widened(), is_strict=True)

    def _regions(self, names: Collection[str]) -> list[set[str]]:
        """Return the groups of these tensors that nodes connect."""
        tensors = [tensor for tensor in self._halves() if tensor.name in names]
        groups = group_by_shared(tensors, lambda t: [t.producer or t.scope.owner or t, *t.consumers])
        return [{tensor.name for tensor in group} for group in groups]

    def _rings(self, names: set[str]) -> Iterator[set[str]]:
        """Yield ever more of the tensors round these, for a result that needs digits as well as range."""
        for _ in range(3):
            nodes = [n for n in self._graph.nodes if any(t.name in names for t in (*n.needs, *n.outputs))]
            names = names | {tensor.name for node in nodes for tensor in node.outputs if _is_half(tensor)}
            yield names


def _is_half(tensor: Tensor) -> bool:
    return tensor.dtype == FLOAT16 and tensor.kind in ("computed", "argument")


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
