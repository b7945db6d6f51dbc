"""Running the model at given sizes, each only once."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from lar import EngineError, InputMaker, Run, UsageError
from lar.inputs.trial import try_inputs
from lar.onnxfile.declared import Contradiction, contradictions
from lar.runner.failure import engine_reason
from lar.tensors import Port, Value
from lar.timing.time_limit import OutOfTime

Sizes = Mapping[str, int]
Shapes = Mapping[str, tuple[int, ...]]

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
    shapes: Shapes = MappingProxyType({})
    """Those of the inputs and the outputs, if it runs."""
    seconds: float = 0.0
    with_nan: str | None = None
    """The first output that holds NaN."""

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
        self._believed = {port.name: port for port in run.model.visible.outputs}
        """The outputs' declarations, without the sizes that have turned out to be wrong."""
        self.outputs = run.model.visible.outputs
        self.misdeclared: dict[str, Contradiction] = {}
        """The first contradiction of each output whose declaration is at fault."""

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

    def as_given(self, sizes: Sizes) -> SizeOutcome:
        """Return the outcome of the run's own inputs, which have these sizes."""
        inputs = self._run.inputs
        return self._on(inputs.sets[0], sizes) if inputs.origins else self.at(sizes)

    def disbelieve(self, outcome: SizeOutcome) -> None:
        """Drop the declared sizes that an outcome contradicts, and judge all outcomes anew."""
        assert outcome.contradiction
        port, actual, _ = outcome.contradiction
        self.misdeclared.setdefault(port.name, outcome.contradiction)
        declared, shape = port.shape or (), None
        if len(declared) == len(actual):
            axes = range(len(declared))
            singles = (tuple(declared[n] if n == axis else None for n in axes) for axis in axes)
            are_wrong = (any(self._against(outcome.shapes, replace(port, shape=one))) for one in singles)
            shape = tuple(
                None if is_wrong else dim for dim, is_wrong in zip(declared, are_wrong, strict=True)
            )
        self._believed[port.name] = replace(port, shape=shape)
        self._outcomes = {key: self.judged(each) for key, each in self._outcomes.items()}

    def judged(self, outcome: SizeOutcome) -> SizeOutcome:
        """Return the outcome with its first contradiction of the declarations that are still believed."""
        found = self._against(outcome.shapes, *self._believed.values())
        return outcome._replace(contradiction=next(found, None))

    def _against(self, shapes: Shapes, *outputs: Port) -> Iterator[Contradiction]:
        values = {name: np.broadcast_to(False, shape) for name, shape in shapes.items()}
        signature = self._run.model.visible
        return contradictions(type(signature)(signature.inputs, outputs), values, values)

    def _generated(self, sizes: Sizes) -> SizeOutcome:
        """Run on inputs of these sizes, unless they would be too large, or contradict a formula."""
        try:
            inputs = self.maker.at(sizes) if self._elements(sizes) <= self._most else None
        except UsageError:
            inputs = None
        return SizeOutcome(sizes, is_tried=False) if inputs is None else self._on(inputs, sizes)

    def _on(self, inputs: Mapping[str, Value], sizes: Sizes) -> SizeOutcome:
        self._run.model.checked_inference()
        wall, cpu = time.perf_counter(), time.process_time()
        if isinstance(outputs := try_inputs(self._run, self._run.model, inputs), EngineError):
            reason = engine_reason(outputs)
            lacks_memory = any("bad_alloc" in line or "Failed to allocate" in line for line in reason)
            return SizeOutcome(sizes, reason, is_tried=not lacks_memory)
        # Other work on the machine inflates the one, and many threads the other.
        seconds = min(time.perf_counter() - wall, time.process_time() - cpu)
        values = {**inputs, **outputs}
        shapes = {name: value.shape for name, value in values.items() if isinstance(value, np.ndarray)}
        with_nan = next((name for name, value in outputs.items() if _has_nan(value)), None)
        return self.judged(SizeOutcome(sizes, shapes=shapes, seconds=seconds, with_nan=with_nan))

    def _elements(self, sizes: Sizes) -> int:
        products: dict[str, int] = {}
        for dim in self.maker.dims:
            for name, _ in dim.places:
                products[name] = products.get(name, 1) * sizes[dim.name]
        return max(products.values(), default=1)


def _has_nan(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and bool(np.isnan(value).any())
