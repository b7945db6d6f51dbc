"""The trials that tell which of the origins do harm on one set of inputs."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial

from lar import EngineError, Run
from lar.experiment.searches import first_to_matter
from lar.experiment.switches import difference
from lar.graph import Node, Tensor
from lar.graph.strict import COPYING_OPS
from lar.tensors import Value
from lar_plugins.checks.range.effects import (
    DRIFTING,
    EMPTY,
    HARMLESS,
    MASKED_BY_NAN,
    TIMED_OUT,
    Effect,
    refusal,
)
from lar_plugins.checks.range.extent import Extent, arrays_in
from lar_plugins.checks.range.origins import Spread, sources
from lar_plugins.checks.range.trials import Clamped, count_not_finite

NOISE_SIZES = (1, 1, 30, 30, 1000, 1000, 1, 1000)
"""Each is one more draw, as the top one of two classes stays the same in half of them."""
_RANKING_OPS = ("ArgMax", "Hardmax", "TopK")
_CARRYING_OPS = COPYING_OPS | {"Shape", "Size"}


class Inquiry:
    """The experiments on one set of inputs.

    An origin is harmless only if clamping it changes nothing in each of three settings: alone, with all
    other origins clamped, and with all that the harmless ones spread to.
    """

    def __init__(
        self,
        run: Run,
        trial: Clamped,
        spread: Spread,
        outputs: Collection[Tensor],
        extents: Mapping[Tensor, Extent],
    ) -> None:
        self._console, self._trial, self._spread = run.console, trial, spread
        self._changed = partial(difference, tolerance=run.tolerance)
        self.plain = trial(())
        self._with_nan = {tensor for tensor in spread.alarms if math.isnan(extents[tensor].low)}
        self._overflowed = {tensor for tensor in spread.alarms if extents[tensor].high == math.inf}
        self._holding_nan = self._with_nan.intersection(spread.origins)
        self._miscast = spread.reaching(t for t in spread.alarms if _overflows_integer(t, extents[t]))
        self._origins = [origin for origin in spread.origins if origin.dtype]
        self._reaching = spread.reaching(outputs)

    def settle(
        self, known: Mapping[Tensor, Effect], masks: Sequence[Tensor], deadline: float
    ) -> dict[Tensor, Effect]:
        effects = dict(known)
        # A model may have a mask in each layer, and two runs for each would be slow.
        if masks and not (_not_finite(self.plain) or self._holding_nan or self._effect_of(masks)):
            effects |= dict.fromkeys(masks, HARMLESS)
        untried = [origin for origin in self._origins if origin not in effects]
        for step in (self._alone, self._among_others):
            has_culprit = any(effect.harmless is False for effect in effects.values())
            open_ones = [origin for origin in untried if effects.get(origin, HARMLESS).harmless]
            with self._console.progress("clamping origins", len(open_ones)) as advance:
                for origin in open_ones:
                    if time.monotonic() > deadline:
                        effects[origin] = TIMED_OUT
                        continue
                    try:
                        effects[origin] = step(origin, has_culprit)
                    except EngineError as error:
                        effects[origin] = refusal(error)
                    advance()
        self._clamp_all_harmless(effects)
        for origin in (origin for origin in self._reaching if effects[origin].harmless):
            effects[origin] = Effect(None, "it spreads to an output, which stays out of range")
        self._search_behind_infinities(effects)
        self._search_behind_decisions(effects)
        if not any(array.size for value in self.plain.values() for array in arrays_in(value)):
            effects = {origin: EMPTY if effect.harmless else effect for origin, effect in effects.items()}
        if any(not effect.harmless for effect in effects.values()) and self._effect_of(()):
            return dict.fromkeys(effects, DRIFTING) | dict(known)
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

    def _search_behind_decisions(self, effects: dict[Tensor, Effect]) -> None:
        """Revise the effects of origins whose NaN or infinities end in a node that decides by them.

        With one number in the place of each, an ArgMax would decide as it did. So they get noise.
        """

        def decides_by(node: Node, tensor: Tensor) -> bool:
            if tensor not in self._with_nan:
                return tensor in self._overflowed and node.op_type in _RANKING_OPS
            return node.op_type not in _CARRYING_OPS and self._with_nan.isdisjoint(node.outputs)

        def matters(tensors: Sequence[Tensor]) -> bool:
            return any(self._effect_of(tensors, noise=size) for size in NOISE_SIZES)

        cleared = self._spread.cleared(origin for origin, effect in effects.items() if effect.harmless)
        deciders = {t: node for t in cleared if t.dtype for node in t.consumers if decides_by(node, t)}
        if culprit := first_to_matter(list(deciders), matters):
            node = deciders[culprit]
            reason = f"{node.name} ({node.op_type}) hides it, and so decides the outputs by chance"
            effects |= dict.fromkeys(self._spread.causes[culprit], Effect(False, reason))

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


def _not_finite(outputs: Mapping[str, Value]) -> int:
    return count_not_finite(outputs.values())


def _overflows_integer(tensor: Tensor, extent: Extent) -> bool:
    casts = (node.outputs[0].dtype for node in tensor.consumers if node.op_type in ("Cast", "CastLike"))
    limits = (dtype.limits for dtype in casts if dtype and dtype.kind == "integer")
    return any(not (low <= extent.low and extent.high <= high) for low, high in limits)
