"""Judging by experiment whether each origin does harm on the inputs at hand."""

import math
import time
from collections.abc import Mapping, Sequence

from lar import EngineError, Run
from lar.graph import Graph, Tensor
from lar.tensors import Value
from lar_plugins.checks.range.effects import (
    IS_OUTPUT,
    NOT_PLAIN,
    RANDOM,
    Effect,
    refusal,
)
from lar_plugins.checks.range.extent import Extent
from lar_plugins.checks.range.inquiry import Inquiry
from lar_plugins.checks.range.origins import Spread, unconverted
from lar_plugins.checks.range.trials import Clamps, without_masked

PATIENCE_S = 60
"""How long experiments may hold up a finding that does not depend on them."""


class Clamping:
    """Runs the experiments of one check."""

    def __init__(self, graph: Graph, limit: float, *, is_patient: bool) -> None:
        self._graph, self._is_patient = graph, is_patient
        self._clamps = Clamps(graph, limit)
        self._outputs = {tensor.key: unconverted(tensor) for tensor in graph.main.outputs}
        self.masked_outputs: set[str] = set()
        """The outputs that have been infinite only where a mask made them so."""

    def release(self) -> None:
        self._clamps.release()

    def judge(
        self,
        run: Run,
        inputs: Mapping[str, Value],
        spread: Spread,
        extents: Mapping[Tensor, Extent],
        masks: Sequence[Tensor] = (),
        replays: int = 0,
    ) -> dict[Tensor, Effect]:
        """Return each origin's effect, in order. Origins that others were hiding are added to `spread`.

        The origins in `masks` may make a part of an output infinite. A random graph is tried only with
        `replays`, the number of the run whose draws are to be repeated.
        """
        plain = [origin for origin in spread.origins if origin.dtype]
        effects = {origin: NOT_PLAIN for origin in spread.origins if not origin.dtype}
        outputs, obstacle = set(self._outputs.values()), RANDOM
        is_needed = masks or not outputs.issuperset(plain)
        if is_needed and (replays or not self._graph.is_random):
            deadline = math.inf if self._is_patient else time.monotonic() + PATIENCE_S
            try:
                if self._graph.is_random:
                    trial = self._clamps.replaying(inputs, replays)
                else:
                    trial = self._clamps.on(inputs, (t for t in spread.alarms if t.dtype))
                if masks and spread.reaching(outputs):
                    trial, cured = without_masked(trial, masks)
                    self.masked_outputs |= cured
                    outputs = {tensor for name, tensor in self._outputs.items() if name not in cured}
                known = effects | dict.fromkeys(outputs.intersection(spread.origins), IS_OUTPUT)
                effects = Inquiry(run, trial, spread, outputs, extents).settle(known, masks, deadline)
            except EngineError as error:
                obstacle = refusal(error)
        effects |= dict.fromkeys(outputs.intersection(spread.origins), IS_OUTPUT)
        return {origin: effects.get(origin, obstacle) for origin in spread.origins}

    def reaching_outputs(self, spread: Spread) -> set[Tensor]:
        return spread.reaching(self._outputs.values())

    def first_to_blame(self, spread: Spread, effects: Mapping[Tensor, Effect]) -> Tensor | None:
        """Return the first harmful origin, or else an undecided one, at best one that reaches an output."""
        reaching = self.reaching_outputs(spread)
        suspects = (origin for origin, effect in effects.items() if not effect.harmless)
        return max(
            suspects,
            key=lambda t: (effects[t].gravity, effects[t].harmless is None and t in reaching),
            default=None,
        )
