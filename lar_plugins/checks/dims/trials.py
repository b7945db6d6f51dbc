"""Running the model at given sizes, each only once."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from lar import EngineError, InputMaker, Run, UsageError
from lar.inputs.trial import try_inputs
from lar.onnxfile.declared import Contradiction, contradictions
from lar.runner.failure import engine_reason
from lar.tensors import Value
from lar.timing.time_limit import OutOfTime

Sizes = Mapping[str, int]

MAX_ELEMENTS = 2**24
"""The most elements along the free dimensions of one input.

Larger sizes are tried only if the run's own are as large.
"""


class SizeOutcome(NamedTuple):
    sizes: Sizes
    error: list[str] | None = None
    """The engine's words, if it fails."""
    contradiction: Contradiction | None = None
    is_tried: bool = True

    @property
    def works(self) -> bool:
        return self.is_tried and self.error is None and self.contradiction is None

    @property
    def breaks(self) -> bool:
        return self.is_tried and not self.works


class SizeTrials:
    def __init__(self, run: Run, maker: InputMaker, advance: Callable[[], None]) -> None:
        self._run, self.maker, self._advance = run, maker, advance
        self._outcomes: dict[tuple[tuple[str, int], ...], SizeOutcome] = {}
        self._deadline = run.pace.clock.now() + (run.pace.max_seconds or math.inf)
        self._most = max(MAX_ELEMENTS, 8 * self._elements({dim.name: dim.size for dim in maker.dims}))

    @property
    def runs(self) -> int:
        return sum(outcome.is_tried for outcome in self._outcomes.values())

    @property
    def breaks(self) -> int:
        return sum(outcome.breaks for outcome in self._outcomes.values())

    def at(self, sizes: Sizes) -> SizeOutcome:
        key = tuple(sorted(sizes.items()))
        if key not in self._outcomes:
            if self._outcomes and self._run.pace.clock.now() > self._deadline:
                raise OutOfTime
            self._outcomes[key] = self._generated(sizes)
            self._advance()
        return self._outcomes[key]

    def _generated(self, sizes: Sizes) -> SizeOutcome:
        """Run on inputs of these sizes, unless they would be too large, or contradict a formula."""
        try:
            inputs = self.maker.at(sizes) if self._elements(sizes) <= self._most else None
        except UsageError:
            inputs = None
        return SizeOutcome(sizes, is_tried=False) if inputs is None else self.on(inputs, sizes)

    def on(self, inputs: Mapping[str, Value], sizes: Sizes) -> SizeOutcome:
        model = self._run.model
        if isinstance(outputs := try_inputs(self._run, model, inputs), EngineError):
            reason = engine_reason(outputs)
            lacks_memory = any("bad_alloc" in line or "Failed to allocate" in line for line in reason)
            return SizeOutcome(sizes, reason, is_tried=not lacks_memory)
        return SizeOutcome(sizes, contradiction=next(contradictions(model.visible, inputs, outputs), None))

    def _elements(self, sizes: Sizes) -> int:
        products: dict[str, int] = {}
        for dim in self.maker.dims:
            for name, _ in dim.places:
                products[name] = products.get(name, 1) * sizes[dim.name]
        return max(products.values(), default=1)
