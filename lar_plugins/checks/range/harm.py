"""Judging by experiment whether each origin does harm on the inputs at hand."""

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from lar import EngineError, Run
from lar.experiment.changes import Trial, experiment_on
from lar.experiment.searches import first_to_matter
from lar.experiment.switches import difference
from lar.graph import Builder, Graph, Ref, Tensor
from lar.tensors import DTYPES, Value
from lar_plugins.checks.range.extent import Extent, arrays_in, float_arrays_in, is_half
from lar_plugins.checks.range.origins import Spread, sources, unconverted

PATIENCE_S = 60
"""How long experiments may hold up a finding that does not depend on them."""
SETTINGS = ("nan_share", "to_one")
"""NaN becomes this share of the bound. If `to_one` is set, every offending element becomes 1 instead."""


class Effect(NamedTuple):
    harmless: bool | None
    """This is None if the experiment cannot decide, which never counts as harmless."""
    reason: str

    @classmethod
    def of(cls, origin: Mapping[str, Any]) -> "Effect":
        """Return the effect of an origin in the report."""
        return cls(origin["harmless"], origin["reason"])

    @property
    def word(self) -> str:
        return {True: "harmless", None: "undecided", False: "harmful"}[self.harmless]

    @property
    def gravity(self) -> int:
        return (True, None, False).index(self.harmless)


HARMLESS = Effect(True, "clamping it leaves the outputs within the tolerance")
IS_OUTPUT = Effect(False, "it is an output of the model")
NOT_PLAIN = Effect(None, "only plain tensors can be clamped")
MASKED_BY_NAN = Effect(None, "the outputs are not finite, whether it is clamped or not")


class Clamping:
    """Runs the experiments of one check, on a session that it keeps until `release`."""

    def __init__(self, graph: Graph, limit: float, *, is_patient: bool) -> None:
        self._graph, self._is_patient = graph, is_patient
        self._clamp = partial(_clamp, limit)
        self._trial: Trial | None = None
        self._clampable: dict[Tensor, None] = {}
        self._outputs = {unconverted(tensor) for tensor in graph.main.outputs}

    def release(self) -> None:
        self._trial = None

    def _trial_of(self, tensors: Iterable[Tensor]) -> Trial:
        """Return a trial that can clamp these. Earlier ones stay, or each item could cost a load."""
        wanted = self._clampable | dict.fromkeys(tensors)
        if not self._trial or len(wanted) > len(self._clampable):
            self.release()
            self._trial = experiment_on(self._graph, wanted, self._clamp, SETTINGS)
            self._clampable = wanted
        return self._trial

    def judge(
        self, run: Run, inputs: Mapping[str, Value], spread: Spread, extents: Mapping[Tensor, Extent]
    ) -> dict[Tensor, Effect]:
        """Return each origin's effect, in order. Origins that others were hiding are added to `spread`."""
        effects = {origin: NOT_PLAIN for origin in spread.origins if not origin.dtype}
        effects |= {origin: IS_OUTPUT for origin in spread.origins if origin in self._outputs}
        obstacle = "the outputs are empty, so they can show no change"
        if self._graph.is_random:
            obstacle = "the model has random operators, so its outputs change by themselves"
        elif len(effects) < len(spread.origins):
            deadline = math.inf if self._is_patient else time.monotonic() + PATIENCE_S
            try:
                trial = partial(self._trial_of(t for t in spread.alarms if t.dtype), inputs)
                inquiry = _Inquiry(run, trial, spread, self._outputs, extents)
                if any(array.size for value in inquiry.plain.values() for array in arrays_in(value)):
                    effects = inquiry.settle(effects, deadline)
            except EngineError as error:
                obstacle = _refusal(error).reason
        return {origin: effects.get(origin) or Effect(None, obstacle) for origin in spread.origins}

    def first_to_blame(self, spread: Spread, effects: Mapping[Tensor, Effect]) -> Tensor | None:
        """Return the first harmful origin, or else an undecided one, at best one that reaches an output."""
        reaching = spread.reaching(self._outputs)
        suspects = (origin for origin, effect in effects.items() if not effect.harmless)
        return max(
            suspects,
            key=lambda t: (effects[t].gravity, effects[t].harmless is None and t in reaching),
            default=None,
        )


class _Inquiry:
    """The experiments on one set of inputs.

    An origin is harmless only if clamping it changes nothing in each of three settings: alone, with all
    other origins clamped, and with all that the harmless ones spread to.
    """

    def __init__(
        self,
        run: Run,
        trial: Trial,
        spread: Spread,
        outputs: Collection[Tensor],
        extents: Mapping[Tensor, Extent],
    ) -> None:
        self._console, self._trial, self._spread = run.console, trial, spread
        self._changed = partial(difference, tolerance=run.tolerance)
        self.plain = trial(())
        self._with_nan = {tensor for tensor in spread.alarms if math.isnan(extents[tensor].low)}
        self._holding_nan = self._with_nan.intersection(spread.origins)
        self._miscast = spread.reaching(t for t in spread.alarms if _overflows_integer(t, extents[t]))
        self._origins = [origin for origin in spread.origins if origin.dtype]
        self._reaching = spread.reaching(outputs)

    def settle(self, known: Mapping[Tensor, Effect], deadline: float) -> dict[Tensor, Effect]:
        effects = dict(known)
        for step in (self._alone, self._among_others):
            has_culprit = any(effect.harmless is False for effect in effects.values())
            open_ones = [origin for origin in self._origins if effects.get(origin, HARMLESS).harmless]
            with self._console.progress("clamping origins", len(open_ones)) as advance:
                for origin in open_ones:
                    if time.monotonic() > deadline:
                        effects[origin] = Effect(None, "time ran out; --range_harmful tries every origin")
                        continue
                    try:
                        effects[origin] = step(origin, has_culprit)
                    except EngineError as error:
                        effects[origin] = _refusal(error)
                    advance()
        self._clamp_all_harmless(effects)
        for origin in (origin for origin in self._reaching if effects[origin].harmless):
            effects[origin] = Effect(None, "it spreads to an output, which stays out of range")
        self._search_behind_infinities(effects)
        if any(not effect.harmless for effect in effects.values()) and self._effect_of(()):
            drifting = Effect(None, "the outputs change from run to run by themselves")
            return dict.fromkeys(effects, drifting) | dict(known)
        return effects

    def _effect_of(self, tensors: Sequence[Tensor], **settings: float) -> str | None:
        """Return the first output that changes when these are clamped."""
        return self._changed(self.plain, self._trial(tensors, **settings))

    def _alone(self, origin: Tensor, has_culprit: bool) -> Effect:
        if name := self._effect_of([origin]):
            return Effect(False, f"clamping it changes the output {name}")
        # The largest finite number may well overflow again on its way.
        if self._leaves_infinities(origin, ()):
            return Effect(False, "it makes the outputs NaN or infinite")
        # That number and infinity also make the same senseless integer.
        if origin in self._miscast and (name := self._effect_of([origin], to_one=1)):
            return Effect(False, f"it is cast to an integer that cannot hold it, on which {name} depends")
        # NaN is nearest to no number, and a comparison treats it much like one of them.
        for share in (1, -1) if origin in self._holding_nan else ():
            if name := self._effect_of([origin], nan_share=share):
                return Effect(None, f"the output {name} depends on which number takes the place of its NaN")
        return HARMLESS

    def _among_others(self, origin: Tensor, has_culprit: bool) -> Effect:
        """Return an origin's effect while the other origins are clamped.

        One origin can hide another, as when both reach a Max, or both make the same output NaN.
        """
        others = [other for other in self._origins if other is not origin]
        without, with_it = (self._trial(others), self._all_clamped) if others else (self.plain, self.plain)
        if self._changed(without, with_it) or (others and self._leaves_infinities(origin, others)):
            # Beside an origin that does harm alone, the fault may be all that one's.
            harmless = None if has_culprit else False
            return Effect(harmless, "it changes the outputs once the other origins are clamped")
        return MASKED_BY_NAN if _not_finite(with_it) else HARMLESS

    @cached_property
    def _all_clamped(self) -> Mapping[str, Value]:
        return self._trial(self._origins)

    def _leaves_infinities(self, origin: Tensor, others: Sequence[Tensor]) -> bool:
        """Return whether more outputs are finite once its offending elements are 1, as the others' are."""
        if origin not in self._reaching or not _not_finite(self.plain):
            return False
        before = self._trial(others, to_one=1) if others else self.plain
        return _not_finite(self._trial([*others, origin], to_one=1)) < _not_finite(before)

    def _clamp_all_harmless(self, effects: dict[Tensor, Effect]) -> None:
        """Clamp all that seem harmless at once, and revise the effects of those that then matter.

        Small changes can add up, and a tensor that an origin spreads to can overflow by itself as well.
        """
        spread = self._spread

        def matters(tensors: Sequence[Tensor]) -> bool:
            shares = (0, 1, -1) if self._holding_nan else (0,)
            return any(self._effect_of(tensors, nan_share=s) for s in shares)

        while True:
            cleared = spread.cleared(origin for origin, effect in effects.items() if effect.harmless)
            # A lone origin has had this very trial.
            culprit = first_to_matter(cleared, matters) if len(cleared) > 1 else None
            if culprit is None:
                return
            causes = [origin for origin in spread.origins if origin in spread.causes[culprit]]
            effects |= dict.fromkeys(causes, Effect(None, f"it spreads to {culprit.label}, which is harmful"))
            if culprit in causes or self._offends_without(causes, culprit):
                spread.promote(culprit)
                reason = "clamping it along with earlier offenders changes the outputs"
                effects[culprit] = Effect(False, reason)
            else:  # A clamped value has overflowed again, as in a sum of squares.
                guilty = [origin for origin in causes if not self._offends_without([origin], culprit)]
                reason = f"it spreads to {culprit.label}, and clamping both changes the outputs"
                effects |= dict.fromkeys(guilty or causes, Effect(False, reason))

    def _offends_without(self, origins: Sequence[Tensor], tensor: Tensor) -> bool:
        """Return whether the tensor is still out of range, to some effect, once these origins are not."""
        return bool(self._changed(self._trial(origins, to_one=1), self._trial([*origins, tensor], to_one=1)))

    def _search_behind_infinities(self, effects: dict[Tensor, Effect]) -> None:
        """If no origin explains why the outputs are not finite, look among what they spread to."""
        spread = self._spread
        if MASKED_BY_NAN not in effects.values() or any(e.harmless is False for e in effects.values()):
            return
        left = _not_finite(self._trial(self._origins, to_one=1))

        def matters(tensors: Sequence[Tensor]) -> bool:
            return _not_finite(self._trial([*self._origins, *tensors], to_one=1)) < left

        culprit = first_to_matter([t for t in spread.alarms if t not in effects], matters)
        # A node that is handed a NaN has not made it, whatever it would do with other inputs.
        if culprit and self._with_nan.isdisjoint(sources(culprit.producer)):
            spread.promote(culprit)
            reason = "it makes the outputs NaN or infinite, even with its inputs in range"
            effects[culprit] = Effect(False, reason)
            # The culprit may have hidden the harm of an earlier origin that reaches the outputs another way.
            for origin in (origin for origin in self._origins if effects[origin] == MASKED_BY_NAN):
                others = [other for other in (*self._origins, culprit) if other is not origin]
                if self._leaves_infinities(origin, others):
                    reason = f"it makes the outputs NaN or infinite, even with {culprit.label} in range"
                    effects[origin] = Effect(False, reason)


def _clamp(limit: float, ops: Builder, tensor: Tensor, value: Ref, settings: Mapping[str, Ref]) -> Ref:
    """Hold the value to the limit, or to the largest finite number of its type if that is less."""
    wide = "float64" if value.dtype == "float64" else "float32"
    largest = DTYPES["float16" if is_half(tensor) else value.dtype].limits[1]
    high, low = (ops.constant(sign * min(limit, largest), wide) for sign in (1, -1))
    given = ops.cast(value, wide)

    # Unlike IsNaN, a comparison has a kernel for every opset and provider.
    is_number = ops("Or", ops("Less", given, high), ops("Greater", given, low))
    for_nan = ops("Mul", ops.cast(settings["nan_share"], wide), high)
    clamped = ops("Where", is_number, ops("Max", ops("Min", given, high), low), for_nan)
    stays = ops("Or", ops("Less", ops("Abs", given), high), ops("Not", ops.cast(settings["to_one"], "bool")))
    return ops.cast(ops("Where", stays, clamped, ops.constant(1, wide)), value.dtype)


def _not_finite(outputs: Mapping[str, Value]) -> int:
    arrays = (array for value in outputs.values() for array in float_arrays_in(value))
    return sum(array.size - int(np.count_nonzero(np.isfinite(array))) for array in arrays)


def _overflows_integer(tensor: Tensor, extent: Extent) -> bool:
    casts = (node.outputs[0].dtype for node in tensor.consumers if node.op_type in ("Cast", "CastLike"))
    limits = (dtype.limits for dtype in casts if dtype and dtype.kind == "integer")
    return any(not (low <= extent.low and extent.high <= high) for low, high in limits)


def _refusal(error: EngineError) -> Effect:
    return Effect(None, f"the engine fails in the experiment: {(error.details or [error.message])[-1]}")
